"""Prompts, receipts, releases and the ends of sessions, in each way that they can be sent."""

import json
import subprocess
import sys

import pytest
from gate import ROOT, until
from kafka_agent import about, may_go_ahead, records
from served import Served
from test_kafka_agent import agent, connect, services, tenant  # noqa: F401
from trails import POLICY, stamp

CALL = {"id": "call", "agent": "billing", "session": "s1", "action": "pay", "args": {"amount": 40}}
LARGE = CALL | {"args": {"amount": 5000}}
PROMPT = {"kind": "prompt", "id": "prompt", "agent": "billing", "session": "s1", "text": "Pay the rent."}
RECEIPT = {"kind": "receipt", "id": "call", "decision": "call", "status": "ok", "result": {"password": "hunter2"}}
END = {"kind": "session", "id": "end", "agent": "billing", "session": "s1", "outcome": "completed"}
KINDS = ["prompt.recorded", "action.decided", "receipt.recorded", "session.ended"]
HASTY = "version: 1\ndefault: allow\nrules: [{id: hasty, match: {action: pay}, outcome: require_approval, expires: 1s}]"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
BAD = {
    "unknown kind": (PROMPT | {"kind": "promt"}, "prompt"),
    "a vote": ({"kind": "approval.granted", "decision": "call"}, "kind"),
    "no text": (PROMPT | {"text": None}, "text"),
    "no session": (END | {"session": None}, "session"),
    "unknown field": (RECEIPT | {"reslt": 1}, "result"),
    "unknown decision": (RECEIPT | {"decision": "nothing"}, "nothing"),
    "no proposal": ({"kind": "release", "decision": "call"}, "proposal"),
}


def vote(gate, how, hold, *args):
    gate.run("approvals", how, hold, "--as", "lead", "--group", "finance", *args)


def kinds(gate, *filters):
    return [event["kind"] for event in gate.events(*filters) if not event["kind"].startswith(("policy.", "token."))]


def test_a_kafka_client_lives_the_whole_lifecycle_and_repeats_change_nothing(services):  # noqa: F811
    def twice(message):
        first, again = own.say(message, "s1"), own.say(message, "s1")
        assert (first["status"], again["status"]) == ("decided", "duplicate"), first["error"]
        assert again["decision"] == first["decision"]
        return first

    release = about(LARGE, "release") | {"proposal": LARGE}
    with connect(services, "fleet") as own:
        own.watch_notices()
        twice(PROMPT)
        held = twice(LARGE)
        assert not may_go_ahead(held)
        assert own.say(release | {"id": "early"})["status"] == "refused"
        vote(services, "grant", held["decision"]["event_id"])
        notice = own.await_notice(held["decision"])
        assert (notice["request_id"], notice["status"], notice["by"]) == ("call", "approved", "lead")
        assert not may_go_ahead(own.say(release | {"id": "other", "proposal": LARGE | {"args": {"amount": 5001}}}))
        assert may_go_ahead(twice(release))
        assert not may_go_ahead(own.say(release | {"id": "second"}))
        assert not may_go_ahead(twice(RECEIPT))
        twice(END)
        assert list(records(own.notices, 0.5)) == []
    recorded = [kind for kind in kinds(services, "--tenant", "fleet") if kind != "request.refused"]
    assert recorded == [*KINDS[:2], "approval.granted", "action.released", *KINDS[2:]]
    assert "hunter2" not in services.run("audit", "export").stdout
    assert services.json("replay", "--tenant", "fleet")["changed_count"] == 0


def test_a_denials_comment_reaches_the_agent(services, agent, tenant):  # noqa: F811
    proposal = LARGE | {"tenant": tenant}
    agent.watch_notices()
    decision = agent.say(proposal)["decision"]
    vote(services, "deny", decision["event_id"], "--comment", "Use the other account.")
    notice = agent.await_notice(decision)
    assert (notice["status"], notice["comment"]) == ("denied", "Use the other account.")
    assert agent.say(about(proposal, "release") | {"proposal": proposal})["status"] == "refused"
    with Served(services) as server:
        denial = server.get(f"/v1/approvals/{decision['event_id']}")["denial"]
    assert denial == {"by": "lead", "comment": "Use the other account."}


def test_an_expiry_is_noticed(services, agent, tenant):  # noqa: F811
    services.apply(HASTY, "--tenant", tenant)
    agent.watch_notices()
    assert agent.await_notice(agent.say(CALL | {"tenant": tenant})["decision"])["status"] == "expired"


def test_the_example_waits_releases_and_sends_its_receipt(services):  # noqa: F811
    services.run("topics", "create", "--tenant", "example")
    command = [sys.executable, ROOT / "examples/kafka_agent.py", json.dumps(LARGE)]
    env = services.env | {"PRECEDENT_TENANT": "example"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as example:
        waiting = next(line for line in example.stderr if line.startswith("waiting"))
        vote(services, "grant", waiting.split()[-1])
        example.communicate()
    assert example.returncode == 0
    assert kinds(services, "--tenant", "example")[-2:] == ["action.released", "receipt.recorded"]


@pytest.mark.parametrize("case", BAD)
def test_a_bad_message_is_refused_with_its_cause_and_stalls_nothing(agent, tenant, case):  # noqa: F811
    message, word = BAD[case]
    answer = agent.say(message | {"tenant": tenant})
    assert (answer["status"], may_go_ahead(answer)) == ("refused", False)
    assert word in answer["error"]
    assert may_go_ahead(agent.say(CALL | {"tenant": tenant}))


def test_a_receipt_finds_a_decision_that_an_earlier_chainer_made(kafka):
    kafka.apply(POLICY)
    decision = kafka.decide(CALL)
    kafka.run("archive")
    kafka.start("run", "all")
    with connect(kafka) as late:
        assert late.say(RECEIPT)["status"] == "decided"
        assert late.say(RECEIPT | {"id": "again", "decision": decision["id"]})["status"] == "decided"
    assert [event["ref"] for event in kafka.events("--kind", "receipt.recorded")] == [decision["id"]] * 2


def test_rest_takes_a_conversation_in_one_batch_and_again(running):
    running.apply(POLICY)
    with Served(running) as server:
        for status in ("decided", "duplicate"):
            answers = server.post("/v1/messages", {"messages": [PROMPT, CALL, RECEIPT, END]})["answers"]
            assert [(each["status"], each["kind"]) for each in answers] == [(status, kind) for kind in KINDS]
            assert [each["goes_ahead"] for each in answers] == [False, True, False, False]
        assert kinds(running) == KINDS
        server.post("/v1/messages", PROMPT | {"text": "Something else."}, status=409)
        for message, word in BAD.values():
            assert word in server.post("/v1/messages", message | {"id": None}, status=422)["detail"]
        # An agent's token speaks for no other agent.
        other = server.token("write:decisions", agent="support")
        for message in (PROMPT, RECEIPT, END):
            assert server.request("POST", "/v1/messages", message | {"id": "theirs"}, token=other).status >= 400


def test_rest_releases_once(running):
    running.apply(POLICY)
    with Served(running) as server:
        vote(running, "grant", server.post("/v1/messages", LARGE)["id"])
        release = about(LARGE, "release") | {"proposal": LARGE}
        answers = [server.post("/v1/messages", release) for _ in range(2)]
        assert [(each["status"], each["goes_ahead"]) for each in answers] == [("decided", True), ("duplicate", True)]
        assert server.request("POST", "/v1/messages", release | {"id": "second"}).status >= 400
    assert kinds(running).count("action.released") == 1


def conversation():
    messages = [PROMPT | {"id": None}, CALL, RECEIPT | {"id": None}, END | {"id": None}]
    return [message | {"time": stamp(hour)} for hour, message in enumerate(messages)]


def test_ingest_takes_messages_and_finds_their_repeats(gate):
    gate.apply(POLICY)
    for _ in range(2):
        gate.ingest(conversation())
        assert kinds(gate) == KINDS
    assert [event["at"] for event in gate.events("--session", "s1")] == [stamp(hour) for hour in range(4)]


def test_eval_gives_a_message_a_line_with_no_outcome(embedded):
    calls = embedded.write("calls.jsonl", "".join(json.dumps(message) + "\n" for message in conversation()))
    printed = embedded.run("--json", "policy", "eval", embedded.write("policy.yaml", POLICY), calls).stdout
    lines = [json.loads(line) for line in printed.splitlines()]
    assert [line.get("outcome") or line["kind"] for line in lines] == [KINDS[0], "allow", *KINDS[2:]]


def test_decide_takes_messages(embedded):
    embedded.apply(POLICY)
    assert [embedded.decide(message)["kind"] for message in (PROMPT, CALL, RECEIPT, END)] == KINDS


def test_a_traceparent_goes_from_the_request_to_the_event_and_the_answer(services, agent, tenant):  # noqa: F811
    headers = [("traceparent", TRACEPARENT.encode())]
    agent.producer.produce(agent.requests, json.dumps(CALL | {"tenant": tenant}), headers=headers)
    answer = until(lambda: agent.producer.flush(0.1) == 0 and agent.answers.consume(1, 0.5), "the answer")[0]
    assert headers[0] in answer.headers()
    with Served(services) as server:
        for sent, kept in ((TRACEPARENT, TRACEPARENT), ("00-0-0-0", None)):
            proposal = CALL | {"tenant": tenant, "id": sent}
            answer = server.request("POST", "/v1/decisions", proposal, headers={"traceparent": sent})
            assert (answer.status, answer.headers["traceparent"]) == (200, kept)
    events = services.events("--tenant", tenant, "--kind", "action.decided")
    assert [event.get("detail", {}).get("traceparent") for event in events] == [TRACEPARENT, TRACEPARENT, None]
