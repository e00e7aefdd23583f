"""A proposal of up to 16 MiB is decided on all of its content, and a large input is recorded by its hash."""

import json

import pytest
from gating import decisions, review
from served import Served
from test_hook import denial, hook, use
from test_mcp_proxy import call, proxy, text_of

POLICY = """\
version: 1
default: allow
rules:
  - {id: no-keys, when: {args.text: {contains: PRIVATE KEY}}, outcome: block}
  - {id: ask-first, when: {args.text: {contains: deploy}}, outcome: require_approval}
"""


def large(ending, size=300_000):
    return {"agent": "bot", "action": "Write", "args": {"text": "x" * size + ending}, "context": {"cwd": "/app"}}


def test_the_end_of_the_largest_call_is_read(running):
    running.apply(POLICY)
    size = (16 << 20) - 200
    allowed, blocked = (running.decide(large(ending, size)) for ending in ("", "PRIVATE KEY"))
    assert (allowed["outcome"], blocked["outcome"]) == ("allow", "block")
    assert (blocked["withheld"], blocked["context"], blocked.get("args")) == (
        {"args": "not_stored"},
        {"cwd": "/app"},
        None,
    )
    assert "16 MiB" in running.run("decide", stdin=json.dumps(large("", 16 << 20)), status=2).stderr
    assert running.json("replay")["not_replayed"]["reasons"] == {"not_stored": 2}
    assert running.json("audit", "verify")["intact"]


def test_only_the_large_call_that_was_approved_is_released_over_rest(running):
    running.apply(POLICY)
    with Served(running) as served:
        hold = served.post("/v1/decisions", large("deploy", 5 << 20))
        review(running, "grant")
        served.post(f"/v1/approvals/{hold['id']}/release", large("deploy!", 5 << 20), status=409)
        served.post(f"/v1/approvals/{hold['id']}/release", large("deploy", 5 << 20))
        served.post("/v1/decisions", large("", 16 << 20), status=413)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_the_hook_and_the_proxy_take_large_calls(embedded, mode):
    embedded.apply(f"{POLICY}mode: {mode}")
    good, bad = (large(ending)["args"] for ending in ("", "PRIVATE KEY"))
    assert hook(embedded, use("a", tool_input=good)).stdout == ""
    answer = hook(embedded, use("b", tool_input=bad))
    assert "no-keys" in denial(answer) if mode == "enforce" else answer.stdout == ""
    with proxy(embedded) as wire:
        assert text_of(wire.ask(call(good["text"]))) == good["text"]
    assert [event["outcome"] for event in decisions(embedded)] == ["allow", "block", "allow"]
