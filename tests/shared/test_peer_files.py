"""Policies and histories in other tools' formats."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from corpus import records, shared, shared_records

CASES = {peer: shared_records(f"peers/{peer}/cases.jsonl") for peer in ("shadowaudit", "memnox")}
POLICIES = sorted({(peer, case["policy"]) for peer, cases in CASES.items() for case in cases})
SHADOW, MEMNOX = "peers/shadowaudit/history", "peers/memnox/history/audit_derived.jsonl"


def copy(gate, name):
    """A writable copy, since opening an SQLite file leaves other files beside it."""
    source = shared(name)
    return shutil.copyfile(source, gate.folder / source.name)


def calls(case):
    """The calls that use up the rate limit's slots, then the case's own."""
    call = {key: case[key] for key in ("agent", "action", "args", "target", "environment", "time") if key in case}
    call["context"] = case.get("context", {}) | {key: case[key] for key in ["risk_category"] if key in case}
    # Only a call that goes ahead takes a slot, and in staging none is held.
    return [call | {"environment": "staging"}] * case.get("prior", 0) + [call]


def test_the_cases_are_all_there():
    plain = {peer: sum("quirk" not in case for case in cases) for peer, cases in CASES.items()}
    assert plain == {"shadowaudit": 238, "memnox": 79}


@pytest.mark.parametrize(("peer", "name"), POLICIES)
def test_an_imported_policy_gives_the_peers_answers(embedded, peer, name):
    imported = embedded.run("policy", "import", "--from", peer, shared(f"peers/{peer}/policies/{name}"))
    policy = embedded.write("imported.yaml", imported.stdout)
    for case in (case for case in CASES[peer] if case["policy"] == name and "quirk" not in case):
        done = embedded.run("--json", "policy", "eval", policy, stdin="\n".join(map(json.dumps, calls(case))))
        decision = records(done.stdout)[-1]
        assert decision["outcome"] == case["expected"], case
        if "approvers" in case:
            assert sorted(decision["approvers"]) == sorted(case["approvers"]), case
            assert decision["quorum"] == case["min_approvals"], case


@pytest.mark.parametrize(
    ("name", "source", "count"),
    [
        ("traffic/native/claude-code-init.jsonl", "claude-code", 12),
        ("traffic/native/claude-code-subagents.jsonl", "claude-code", 21),
        ("traffic/native/openai-chat-airline.json", "openai", 8),
        ("traffic/native/otel-otlp-adk.json", "otel", 2),
        ("traffic/native/otel-tempo-kagent.json", "otel", 1),
        ("traffic/native/otel-flat-openai-agents.json", "otel", 5),
        ("traffic/native/opa-envoy-decisions.jsonl", "opa", 2),
        (f"{SHADOW}/audit.db", "shadowaudit", 31),
        (f"{SHADOW}/audit_export.json", "shadowaudit", 31),
        (f"{SHADOW}/trace.jsonl", "shadowaudit", 31),
        (f"{SHADOW}/upstream_financial_trace.jsonl", "shadowaudit", 10),
        (MEMNOX, "memnox", 10),
    ],
)
def test_a_history_gives_its_number_of_calls(embedded, name, source, count):
    history, policy = copy(embedded, name), embedded.write("open.yaml", "version: 1\ndefault: allow\n")
    assert embedded.json("replay", history, "--policy", policy)["total"] == count
    assert not embedded.data.exists()

    detected, named = embedded.json("ingest", history), embedded.json("ingest", history, "--from", source)
    assert (detected["ingested"], detected["rejected"]) == (count, 0)
    assert (named["ingested"], named["duplicates"]) == (0, count + detected.get("messages", 0))
    assert len({event["request_id"] for event in embedded.events("--kind", "action.decided")}) == count
    assert embedded.json("audit", "verify")["intact"]


@pytest.mark.parametrize(
    ("name", "source", "outcomes"),
    [
        ("traffic/native/opa-envoy-decisions.jsonl", "opa", {"allow": 1, "block": 1}),
        (f"{SHADOW}/audit.db", "shadowaudit", {"allow": 14, "require_approval": 7, "block": 10}),
        (MEMNOX, "memnox", {"allow": 5, "require_approval": 2, "block": 3}),
    ],
)
def test_a_recorded_outcome_is_kept_and_marked_as_imported(embedded, name, source, outcomes):
    embedded.run("ingest", copy(embedded, name))
    events = embedded.events("--kind", "action.decided")
    assert Counter(event["outcome"] for event in events) == outcomes
    assert {event["imported_from"] for event in events} == {source}


def test_shadowaudit_rows_replay_once_their_trace_gives_the_arguments(embedded):
    original = shared("peers/shadowaudit/policies/docs_readme.yaml")
    policy = embedded.write("imported.yaml", embedded.run("policy", "import", "--from", "shadowaudit", original).stdout)
    replay = ["replay", copy(embedded, f"{SHADOW}/audit.db"), "--policy", policy]
    assert embedded.json(*replay)["not_replayed"]["reasons"] == {"not_stored": 28}
    # Three calls passed against the policy: one approved, one in observe mode and one bypassed.
    report = embedded.json(*replay, "--payloads", shared(f"{SHADOW}/trace.jsonl"))
    assert (report["compared"], report["loosened"], report["tightened"]) == (31, 0, 3)


def assert_break_is_reported(gate, history, cause):
    report = gate.run("ingest", history, status=2).stderr
    assert "own chain breaks" in report and cause in report, report


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("UPDATE audit_events SET agent_id = 'other' WHERE id = 9", "content-mismatch in row 9"),
        ("UPDATE audit_events SET entry_hash = '' WHERE id = 9", "content-mismatch in row 9"),
        ("DELETE FROM audit_events WHERE id = 9", "prev-hash-mismatch"),
    ],
)
def test_a_tampered_shadowaudit_database_is_reported(embedded, edit, cause):
    history = copy(embedded, f"{SHADOW}/audit.db")
    with closing(sqlite3.connect(history)) as database, database:
        database.execute(edit)
    assert_break_is_reported(embedded, history, cause)


def test_a_tampered_shadowaudit_export_is_reported(embedded):
    rows = json.loads(shared(f"{SHADOW}/audit_export.json").read_text(encoding="utf-8"))
    rows = [row | {"agent_id": "other"} if row["id"] == 9 else row for row in rows]
    assert_break_is_reported(embedded, embedded.write("export.json", json.dumps(rows)), "content-mismatch in row 9")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        pytest.param(lambda rows: [rows[0] | {"effect": "allow"}, *rows[1:]], "content-mismatch", id="edited"),
        pytest.param(lambda rows: rows[:3] + rows[4:], "prev-hash-mismatch", id="removed"),
        pytest.param(lambda rows: [*rows[:3], rows[4], rows[3], *rows[5:]], "prev-hash-mismatch", id="swapped"),
    ],
)
def test_a_tampered_memnox_log_is_reported(embedded, edit, cause):
    history = embedded.write("audit.jsonl", "\n".join(map(json.dumps, edit(shared_records(MEMNOX)))))
    assert_break_is_reported(embedded, history, cause)
