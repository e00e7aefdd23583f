"""The stages under process faults, and the checker on evidence that is wrong on purpose. See docs/faults.md."""

import hashlib
import json
import os
import random
from collections import Counter
from dataclasses import replace
from datetime import datetime

import faults
import pytest
from faults import check_answered, check_archive, check_budgets, check_recorded, check_releases, decisions
from gate import Gate

SEED = int(os.environ.get("FAULT_SEED", "1"))
SECONDS = int(os.environ.get("FAULT_SECONDS", "0"))
RATE = int(os.environ.get("FAULT_RATE", "60"))
STRETCH = int(os.environ.get("FAULT_STRETCH", "0"))
HISTORY = int(os.environ.get("FAULT_HISTORY", "1500"))


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    with Gate.on_kafka(tmp_path_factory.mktemp("faults")) as gate:
        yield gate


@pytest.fixture(scope="module")
def run(tried):
    run = faults.run_trial(tried, SEED, SECONDS, RATE, STRETCH)
    print(f"\nseed {SEED}:", dict(sorted(Counter(run.injected).items())))
    print("decisions:", dict(Counter(event["outcome"] for event in decisions(run.trail))))
    print("answers:", dict(Counter(answer["status"] for answer in run.answers)))
    return run


@pytest.mark.parametrize("check", [check_recorded, check_answered, check_budgets, check_releases, check_archive])
def test_the_promises_hold(run, check):
    assert list(check(run))[:10] == []


def test_the_trail_verifies_and_replays(tried, run):
    assert list(faults.check_chains(tried)) == []
    assert list(faults.check_replay(tried, len(run.proposals))) == []


def test_the_trial_met_limits_holds_and_retries(run):
    assert {event["outcome"] for event in decisions(run.trail)} == {"allow", "block", "require_approval"}
    assert any(answer["status"] == "duplicate" for answer in run.answers)
    assert run.releases


@pytest.mark.skipif(not STRETCH, reason="FAULT_STRETCH asks for it")
def test_the_stretch_crossed_a_snapshot(tried, run):
    """A policy change brings a snapshot too, so this one must lie well inside the stretch."""
    times = [datetime.fromisoformat(event["at"]).timestamp() for event in run.trail if event["tenant"] == "acme"]
    snapshots = [record for record in faults.records(tried, "state") if record.key().endswith(b"snapshot/0")]
    assert any(times[STRETCH // 2] < record.timestamp()[1] / 1000 < times[STRETCH - 100] for record in snapshots)


def first(rows, **fields):
    return next(row for row in rows if fields.items() <= row.items())


def without(rows, **fields):
    gone = first(rows, **fields)
    return [row for row in rows if row is not gone]


def repeating(rows, **fields):
    return [*rows, first(rows, **fields)]


def changing(rows, change, **fields):
    old = first(rows, **fields)
    return [row | change if row is old else row for row in rows]


DECIDED, RELEASED = {"kind": "action.decided"}, {"kind": "action.released"}
ALLOW, BLOCK = {"outcome": "allow"}, {"outcome": "block"}
DOCTORED = {
    "a lost event": (check_recorded, "trail", lambda rows: without(rows, **DECIDED), "0 times"),
    "a repeated event": (check_recorded, "trail", lambda rows: repeating(rows, **DECIDED), "2 times"),
    "another outcome": (check_recorded, "trail", lambda rows: changing(rows, BLOCK, **ALLOW), "does not hold"),
    "other content": (check_recorded, "trail", lambda rows: changing(rows, {"args": {}}, **ALLOW), "other content"),
    "a lost answer": (check_answered, "answers", without, "0 answers"),
    "a repeated answer": (check_answered, "answers", repeating, "2 answers"),
    "an overspent budget": (check_budgets, "trail", lambda rows: changing(rows, ALLOW, **BLOCK), "overspent"),
    "a needless block": (check_budgets, "trail", lambda rows: changing(rows, BLOCK, **ALLOW), "within its limits"),
    "a second release": (check_releases, "trail", lambda rows: repeating(rows, **RELEASED), "released twice"),
    "a second go-ahead": (check_releases, "releases", lambda holds: holds + holds[:1], "more often"),
    "a lost row": (check_archive, "archive", lambda rows: [row for row in rows if row["seq"] != 2], "not archived"),
    "an edited row": (check_archive, "archive", lambda rows: changing(rows, {"args": "{}"}, **ALLOW), "differs"),
    "a row from nowhere": (check_archive, "topic", without, "differs"),
    "a repeated seq": (check_archive, "topic", repeating, "repeats a seq"),
}


@pytest.mark.parametrize("name", DOCTORED)
def test_the_checker_finds(run, name):
    check, part, doctor, complaint = DOCTORED[name]
    assert any(complaint in found for found in check(replace(run, **{part: doctor(getattr(run, part))})))


def test_the_checker_finds_a_broken_chain_and_a_changed_decision(embedded, run):
    def export(events):
        return embedded.write("export.jsonl", "".join(json.dumps(e, separators=(",", ":")) + "\n" for e in events))

    chain = [event for event in run.trail if event["tenant"] == "acme"]
    *before, blocked = chain[: chain.index(first(chain, **BLOCK)) + 1]
    count, forged = len(decisions(before)) + 1, blocked | ALLOW
    assert not list(faults.check_chains(embedded, export([*before, blocked])))
    assert not list(faults.check_replay(embedded, count, export([*before, blocked])))
    assert list(faults.check_chains(embedded, export([*before, forged])))

    # With its hash made right again, only replay can tell.
    hashed = {name: value for name, value in forged.items() if name not in ("hash", "prev_hash", "args", "context")}
    canonical = json.dumps(hashed, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    forged["hash"] = hashlib.sha256((canonical + forged["prev_hash"]).encode()).hexdigest()
    assert not list(faults.check_chains(embedded, export([*before, forged])))
    assert list(faults.check_replay(embedded, count, export([*before, forged])))


def test_a_killed_ingest_ends_as_an_undisturbed_one(gate, tmp_path):
    def outcomes(gate):
        fields = ("tenant", "seq", "target", "at", "args", "outcome", "rule")
        return [[event.get(field) for field in fields] for event in decisions(gate.events())]

    path = gate.write("history.jsonl", "\n".join(map(json.dumps, faults.history(SEED, HISTORY))))
    with Gate(tmp_path / "undisturbed") as undisturbed:
        for each in (gate, undisturbed):
            each.apply(faults.policy(random.Random(SEED)))
        undisturbed.run("ingest", path)
        print(f"\nkills of ingest: {faults.ingest_under_kills(gate, path, SEED)}")
        assert outcomes(gate) == outcomes(undisturbed)
    assert len({row["id"] for row in decisions(faults.archived(gate))}) == HISTORY
    assert list(faults.check_chains(gate)) == []
    assert list(faults.check_replay(gate, HISTORY)) == []
