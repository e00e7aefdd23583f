"""A retry gets the first answer, however busy the tenant has been, and also when it is for a release."""

import json

from served import Served
from trails import POLICY

PAY = {"agent": "billing", "action": "pay", "args": {"amount": 2000}}
APPROVER = ["--as", "finance-lead", "--group", "finance"]


def approved(gate):
    """The id of a held payment that has its approval."""
    gate.apply(POLICY)
    held = gate.decide(PAY)["id"]
    gate.run("approvals", "grant", held, *APPROVER)
    return held


def releases(gate):
    return [event["id"] for event in gate.events("--kind", "action.released")]


def test_a_retry_after_100_000_other_events_gets_the_first_answer(gate):
    """Each command is a new process, so the id also outlasts a restart of the chainer."""
    gate.apply("version: 1\ndefault: allow\n")
    proposal = PAY | {"id": "first"}
    first = gate.decide(proposal)
    gate.ingest({"id": f"other-{n}", "agent": "busy", "action": "read", "time": first["at"]} for n in range(100_100))
    again = gate.decide(proposal)
    assert (again["seq"], again["id"]) == (first["seq"], first["id"])

    changed = gate.run("decide", stdin=json.dumps(proposal | {"args": {"amount": 1}}), status=None)
    assert "conflict" in changed.stderr


def test_a_release_is_answered_again_only_for_the_same_caller_key_and_request(gate):
    held = approved(gate)
    path = f"/v1/approvals/{held}/release"
    key = {"Idempotency-Key": "attempt-1"}
    with Served(gate) as served:
        caller = served.token("write:decisions", agent="billing")
        first = served.post(path, PAY, token=caller, headers=key)
        assert served.post(path, PAY, token=caller, headers=key) == first

    with Served(gate) as served:
        assert served.post(path, PAY, token=caller, headers=key) == first
        served.post(path, PAY, token=caller, status=409)
        served.post(path, PAY, token=caller, headers={"Idempotency-Key": "attempt-2"}, status=409)
        served.post(path, PAY | {"args": {"amount": 9000}}, token=caller, headers=key, status=409)
        served.post(path, PAY, token=served.token("write:decisions"), headers=key, status=409)
    assert releases(gate) == [first["id"]]


def test_the_release_command_takes_a_key(gate):
    release = ["approvals", "release", approved(gate)]
    text = json.dumps(PAY)
    first = gate.json(*release, "--idempotency-key", "attempt-1", stdin=text)
    gate.run("archive")
    assert gate.json(*release, "--idempotency-key", "attempt-1", stdin=text) == first
    gate.run(*release, "--idempotency-key", "attempt-2", stdin=text, status=1)
    gate.run(*release, stdin=text, status=1)
    assert releases(gate) == [first["id"]]
