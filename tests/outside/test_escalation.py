"""Only a deliberate request for attention skips the rules. A tool that is named `escalate` does not."""

import json

import pytest
from kafka_agent import Codec, as_avro
from served import Served
from test_hook import denial, hook, use
from test_kafka_agent import as_json, connect
from test_mcp_proxy import call, proxy, seen
from trails import stamp

CLOSED = "version: 1\ndefault: block\n"
ESCALATION = {"agent": "triage", "action": "escalate", "args": {"category": "security"}}
TOOL_CALL = ESCALATION | {"tool_call": True}


@pytest.fixture
def closed(embedded):
    embedded.apply(CLOSED)
    return embedded


@pytest.fixture(params=["local", "remote"])
def flags(closed, request):
    """The flags that reach the gate, by its log or by a server."""
    if request.param == "local":
        yield []
        return
    with Served(closed) as served:
        yield ["--url", served.url, "--token", served.token("write:decisions")]


def outcomes(gate):
    return [(event["action"], event["outcome"]) for event in gate.events() if "outcome" in event]


def test_a_tool_call_is_decided_by_the_rules_and_an_escalation_is_not(gate):
    gate.apply(CLOSED)
    escalation = gate.decide(ESCALATION)
    assert (escalation["outcome"], escalation["route"]) == ("allow", "email-immediate")
    assert gate.decide(ESCALATION | {"tool_call": False})["outcome"] == "allow"

    tool_call = gate.decide(TOOL_CALL)
    assert (tool_call["kind"], tool_call["outcome"]) == ("action.decided", "block")
    assert "route" not in tool_call
    assert gate.json("replay")["changed_count"] == 0


def test_a_tool_call_counts_in_a_limit(embedded):
    embedded.apply("""
version: 1
default: allow
rules:
  - {id: once, match: {action: escalate}, limit: {max: 1, window: 1h}, outcome: block}
""")
    assert embedded.decide(TOOL_CALL)["outcome"] == "allow"
    assert embedded.decide(TOOL_CALL)["outcome"] == "block"


def test_the_hook_blocks_a_tool_named_escalate(closed, flags):
    done = hook(closed, use("hello", tool_name="escalate"), *flags)
    assert outcomes(closed) == [("escalate", "block")]
    assert denial(done)


def test_the_proxy_blocks_a_tool_named_escalate(closed, flags):
    message = call("hello")
    message["params"]["name"] = "escalate"
    with proxy(closed, *flags) as wire:
        answer = wire.ask(message)
    assert outcomes(closed) == [("escalate", "block")]
    assert answer["result"]["isError"] is True
    assert seen(closed) == []


def test_authzen_refuses_an_action_named_escalate(closed):
    question = {
        "subject": {"type": "agent", "id": "triage"},
        "action": {"name": "escalate"},
        "resource": {"type": "ticket", "id": "7"},
    }
    with Served(closed) as served:
        assert served.post("/access/v1/evaluation", question)["decision"] is False
        assert served.post("/v1/decisions", TOOL_CALL)["goes_ahead"] is False
        assert served.post("/v1/decisions", ESCALATION)["goes_ahead"] is True


HISTORIES = {
    "claude-code": {
        "type": "assistant",
        "sessionId": "s1",
        "timestamp": stamp(0),
        "message": {"content": [{"type": "tool_use", "id": "toolu_1", "name": "escalate", "input": {}}]},
    },
    "openai": {
        "role": "assistant",
        "tool_calls": [{"id": "call_1", "type": "function", "function": {"name": "escalate", "arguments": "{}"}}],
    },
}


@pytest.mark.parametrize("source", HISTORIES)
def test_an_imported_call_of_a_tool_named_escalate_is_blocked(closed, source):
    closed.run("ingest", "-", "--from", source, stdin=json.dumps(HISTORIES[source]))
    assert outcomes(closed) == [("escalate", "block")]


def test_a_kafka_agent_marks_a_tool_call_in_either_encoding(kafka):
    kafka.apply(CLOSED)
    kafka.start("run", "all")
    with connect(kafka) as agent:
        assert agent.ask(as_avro(ESCALATION))["decision"]["outcome"] == "allow"

        answer = agent.ask(as_json(TOOL_CALL))
        assert answer["status"] == "decided", answer["error"]
        assert answer["decision"]["outcome"] == "block"

        plain = {"agent": "triage", "action": "escalate"}
        assert agent.ask(Codec("request").encode(plain))["decision"]["outcome"] == "allow"
        assert agent.ask(Codec("request-2").encode(plain | {"tool_call": True}))["decision"]["outcome"] == "block"
