"""The checker fails on a real trial's evidence once that is made wrong on purpose."""

import hashlib
import json
from random import Random

import pytest
from checker import PROMISES, broken, unreplayed, unverified
from traffic import history, policy


def one(table, where):
    return f"{table} WHERE rowid = (SELECT min(rowid) FROM {table} WHERE {where})"


def lose(table, where):
    return f"DELETE FROM {one(table, where)}"


def repeat(table, where):
    return f"INSERT INTO {table} FROM {one(table, where)}"


def change(table, where, to):
    return f"UPDATE {one(table, where)}".replace(" WHERE ", f" SET {to} WHERE ", 1)


ALLOWED = "kind = 'action.decided' AND outcome = 'allow' AND target LIKE 'kafka%'"
ANSWER, RELEASED = "interface = 'kafka' AND status = 'decided' AND name IS NOT NULL", "kind = 'action.released'"
DOCTORED = {
    "recorded once, as answered": [
        (lose("trail", ALLOWED), "0 times"),
        (repeat("trail", ALLOWED), "2 times"),
        (lose("proposals", "awaited"), "never proposed"),
        (change("trail", ALLOWED, """args = '{"amount":0}'"""), "other content"),
        (change("trail", ALLOWED, "outcome = 'block'"), "does not hold"),
        (change("answers", "interface = 'rest' AND outcome = 'block'", "outcome = 'allow'"), "does not hold"),
        (change("answers", "status = 'duplicate'", "seq = seq + 1"), "does not hold"),
    ],
    "answered once": [
        (lose("answers", ANSWER), "0 answers"),
        (repeat("answers", ANSWER), "2 answers"),
        (repeat("answers", "interface = 'rest' AND status = 'decided'"), "decided 2 times"),
        (change("answers", ANSWER, "status = 'refused'"), "a valid proposal"),
        (change("answers", "status = 'refused'", "status = 'decided'"), "the hostile record"),
        (change("answers", "status = 'refused'", "status = 'retry'"), "the hostile record"),
        (lose("answers", "status = 'conflict'"), "the hostile record"),
        (lose("hostile", "true"), "nobody asked"),
    ],
    "one chain": [
        (lose("trail", ALLOWED), "breaks"),
        (repeat("trail", ALLOWED), "breaks"),
        (change("trail", ALLOWED, "prev_hash = hash"), "breaks"),
    ],
    "within budget": [
        (change("trail", "rule = 'budget'", "outcome = 'allow'"), "overspent"),
        (change("trail", "rule = 'pace'", "outcome = 'allow'"), "overspent"),
        (change("trail", RELEASED, """args = '{"amount":10000000}'"""), "overspent"),
        (change("trail", ALLOWED, "outcome = 'block'"), "within its limits"),
        (change("trail", ALLOWED, "policy_hash = hash"), "policy in force"),
        (lose("trail", "kind = 'policy.activated' AND tenant = 'acme'"), "any limit"),
        (change("trail", RELEASED, '"at" = "at" - INTERVAL 1 HOUR'), "backwards"),
        (change("trail", ALLOWED, '"at" = "at" + INTERVAL 2 DAY'), "in the future"),
        (change("trail", ALLOWED, "recorded_at = recorded_at + INTERVAL 2 DAY"), "in the future"),
    ],
    "released once": [
        (repeat("trail", RELEASED), "released 2 times"),
        ("DELETE FROM trail WHERE kind = 'approval.granted'", "no grant"),
        (repeat("releases", "true"), "more often"),
        (f"DELETE FROM trail WHERE {RELEASED}", "more often"),
    ],
    "messages recorded once": [
        (lose("trail", "kind = 'prompt.recorded'"), "0 times"),
        (repeat("trail", "kind = 'receipt.recorded'"), "2 times"),
        (change("trail", "kind = 'receipt.recorded'", "ref = id"), "not so"),
        (change("message_answers", "status = 'duplicate'", "event_id = name"), "does not hold"),
        (change("message_answers", "name LIKE 'receipt%'", "status = 'refused'"), "a valid message"),
        (repeat("message_answers", "status = 'decided'"), "as new 2 times"),
    ],
    "archive equals topic": [
        ("DELETE FROM archive WHERE tenant = 'acme' AND seq = 2", "not archived"),
        (change("archive", ALLOWED, "args = '{}'"), "differs"),
        (change("archive", ALLOWED, "matched = ['budget']"), "differs"),
        (lose("trail", ALLOWED), "differs"),
        (change("archive", ALLOWED, "args = NULL, context = NULL"), "differs"),
        (f"INSERT INTO erased SELECT target FROM {one('trail', ALLOWED)}", "differs"),
    ],
}


@pytest.mark.parametrize(("promise", "edit", "complaint"), [(p, *case) for p in PROMISES for case in DOCTORED[p]])
def test_the_checker_finds(trial, promise, edit, complaint):
    trial.evidence.begin()
    try:
        trial.evidence.execute(edit)
        assert any(complaint in line for line in set(broken(trial.evidence, promise)) - set(trial.violations[promise]))
    finally:
        trial.evidence.rollback()


def test_the_checker_finds_a_wrong_hash_and_a_changed_decision(embedded):
    def export(events):
        return embedded.write("export.jsonl", "".join(json.dumps(e, separators=(",", ":")) + "\n" for e in events))

    embedded.apply(policy(Random(1), 50))
    embedded.ingest(history(Random(1), range(300)))
    chain = embedded.events("--tenant", "acme")
    *before, blocked = chain[: [event.get("outcome") for event in chain].index("block") + 1]
    events, decisions, forged = len(before) + 1, len(before), blocked | {"outcome": "allow"}
    assert not unverified(embedded, events, export([*before, blocked]))
    assert not unreplayed(embedded, decisions, export([*before, blocked]))
    assert unverified(embedded, events, export([*before, forged]))
    assert unverified(embedded, events, export(before))
    assert unreplayed(embedded, decisions, export(before))

    # With its hash made right again, only replay can tell.
    hashed = {name: value for name, value in forged.items() if name not in ("hash", "prev_hash", "args", "context")}
    canonical = json.dumps(hashed, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    forged["hash"] = hashlib.sha256((canonical + forged["prev_hash"]).encode()).hexdigest()
    assert not unverified(embedded, events, export([*before, forged]))
    assert unreplayed(embedded, decisions, export([*before, forged]))
