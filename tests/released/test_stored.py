"""The stages go on from what a released version wrote on Kafka. store.py wrote it, and tells what happened."""

import json
from contextlib import closing
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from cluster import Topics
from gate import ROOT, Gate, stack_settings, until
from kafka_agent import ANSWER, Agent, as_avro
from recording import Loader, read_messages, stored_records
from served import Served
from store import as_json, call
from trails import archived

STORED = Path(__file__).with_name("kafka-1")
EXPORTED = (STORED / "events.jsonl").read_text()
EVENTS = [json.loads(line) for line in EXPORTED.splitlines()]
SECRETS = json.loads((STORED / "secrets.json").read_text())
VERIFY = ["audit", "verify", "--checkpoint", STORED / "shop.checkpoint"]


def decisions(events):
    return [event for event in events if event["kind"] == "action.decided"]


def first_decision(request_id):
    [event] = [event for event in decisions(EVENTS) if event["request_id"] == request_id]
    return event


def without_snapshots(records):
    return [
        replace(record, value=None) if record.topic == "state" and record.key.startswith("snapshot/") else record
        for record in records
    ]


def answers(gate):
    """The status of each answer on the topic, by its correlation."""
    found = {}
    for message in read_messages(Topics(gate.env), "answers"):
        answer = ANSWER.decode(message.value())
        found.setdefault(answer["correlation"].decode(errors="replace"), []).append(answer["status"])
    return found


def check_history_reads_as_it_was(gate):
    assert gate.run("audit", "export").stdout == EXPORTED
    verified = gate.json(*VERIFY)
    assert (verified["intact"], verified["events"], verified["erased"]) == (True, len(EVENTS), 1)
    report = gate.json("replay")
    assert (report["compared"], report["changed_count"]) == (len(decisions(EVENTS)), 0)


def check_open_requests_are_answered_once(gate):
    until(lambda: {"evaluated", "unread"} <= set(answers(gate)), "the requests that were under way")
    assert answers(gate) == {
        "first": ["decided"],
        "masked": ["decided"],
        "invalid": ["refused"],
        "evaluated": ["decided"],
        "unread": ["decided"],
    }


def check_retries_get_the_first_answer(agent):
    # The first is in the snapshot and the archive. The second came after both, and has a masked argument.
    for proposal in [call("first", "read", {"path": "Zoë\n"}), call("masked", "pay", {"n": 30, "pin": 4711})]:
        for request in [as_json(proposal), as_avro(proposal)]:
            answer = agent.ask(request)
            assert answer["status"] == "duplicate"
            assert answer["decision"]["event_id"] == first_decision(proposal["id"])["id"]
    assert agent.ask(as_json(call("masked", "pay", {"n": 30, "pin": 1234})))["status"] == "conflict"


def check_tokens_keep_their_terms(server):
    server.get("/v1/whoami", token=SECRETS["expired"], status=401)
    server.get("/v1/whoami", token=SECRETS["revoked"], status=401)
    server.get("/v1/events", token=SECRETS["agent"], status=403)
    server.get("/v1/events", token=SECRETS["approver"])
    elsewhere = call("confined", "read", {}, tenant="stall", agent="b", session="other")
    event = server.post("/v1/decisions", elsewhere, token=SECRETS["agent"])
    assert (event["tenant"], event["agent"]) == ("shop", "a")


def check_holds_are_released_once(server):
    agent = SECRETS["agent"]
    server.post("/v1/approvals/released/release", call("released", "pay", {"n": 50}), token=agent, status=409)
    waiting = call("waiting", "pay", {"n": 45})
    server.post("/v1/approvals/waiting/release", waiting, token=agent, status=409)
    server.post("/v1/approvals/waiting/grant", {}, token=SECRETS["approver"])
    server.post("/v1/approvals/waiting/release", waiting, token=agent)
    server.post("/v1/approvals/waiting/release", waiting, token=agent, status=409)


def check_limits_and_sessions_go_on(agent):
    def outcome(proposal):
        return agent.ask(as_json(proposal))["decision"]["outcome"]

    # Of 150, the shop has spent 50, 30, 4, 6 and 45.
    assert outcome(call("too-much", "pay", {"n": 16})) == "block"
    assert outcome(call("the-rest", "pay", {"n": 15})) == "allow"
    # The stall has a policy of its own, and has spent 15 of 20.
    assert outcome(call("too-much", "pay", {"n": 6}, tenant="stall")) == "block"
    assert outcome(call("the-rest", "pay", {"n": 5}, tenant="stall")) == "allow"
    # Only the first of these sessions has read something.
    assert outcome(call("tainted", "send", {})) == "warn"
    assert outcome(call("clean", "send", {}, session="new")) == "allow"


def check_old_and_new_events_make_one_trail(gate):
    events = gate.events()
    until(lambda: archived(gate) == events, "the archiver to catch up")
    assert all(event in events for event in EVENTS)
    verified = gate.json(*VERIFY)
    assert (verified["intact"], verified["events"]) == (True, len(events))
    report = gate.json("replay")
    assert (report["compared"], report["changed_count"]) == (len(decisions(events)), 0)


@pytest.mark.parametrize("has_snapshots", [True, False], ids=["from its snapshots", "from its events alone"])
def test_the_stages_go_on(tmp_path, has_snapshots):
    records = stored_records(STORED)
    if not has_snapshots:
        records = without_snapshots(records)
    with Gate(tmp_path, stack_settings() | {"PRECEDENT_NO_STAND_IN": "true"}) as gate:
        Loader(gate, STORED).load(records)
        check_history_reads_as_it_was(gate)

        chainer = gate.start("run", "chainer")
        evaluator = gate.start("run", "evaluator")
        archiver = gate.start("run", "archiver", "--archive-interval", "1s")
        check_open_requests_are_answered_once(gate)
        agent = Agent(gate.env["PRECEDENT_KAFKA"], gate.env["PRECEDENT_TOPIC_PREFIX"])
        with closing(agent), Served(gate) as server:
            check_retries_get_the_first_answer(agent)
            check_tokens_keep_their_terms(server)
            check_holds_are_released_once(server)
            check_limits_and_sessions_go_on(agent)
        check_old_and_new_events_make_one_trail(gate)

        # A chainer that cannot use a snapshot rebuilds its state, which would pass every check above.
        has_rebuilt = "rebuilding" in chainer.log.read_text()
        assert has_rebuilt != has_snapshots
        for process in [evaluator, chainer, archiver]:
            assert gate.stop(process) == 0, process.log.read_text()


def promises(document, node=None, place="", followed=()):
    """Every value in an OpenAPI document but its prose, with its place. References are followed, and lists are sets."""
    node = document["paths"] if node is None else node
    if isinstance(node, list):
        for item in node:
            yield from promises(
                document, item, f"{place}/{item.get('name', '') if isinstance(item, dict) else ''}", followed
            )
    elif not isinstance(node, dict):
        yield f"{place} = {node}"
    else:
        for key, value in node.items():
            if key == "$ref" and value not in followed:
                target = reduce(getitem, value.split("/")[1:], document)
                yield from promises(document, target, place, (*followed, value))
            elif not (key in ("description", "summary") and isinstance(value, str)):
                yield from promises(document, {} if value is None else value, f"{place}/{key}", followed)


def test_the_openapi_document_has_lost_nothing():
    [released] = ROOT.glob("target/released/*/schemas/openapi.json")
    old, new = (set(promises(json.loads(path.read_text()))) for path in (released, ROOT / "schemas/openapi.json"))
    # A dry run has an answer of its own, beside the one that was released.
    new |= {promise.replace("/schema/anyOf//", "/schema/") for promise in new}
    assert len(old) > 1000 and old - new == set()
