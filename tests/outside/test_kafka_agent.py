"""An agent with a plain Kafka client and the files in schemas/, against the real services."""

import json
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from gate import ROOT, Gate, until
from kafka_agent import ANSWER, REQUEST, Agent, Codec, as_avro, may_go_ahead
from trails import POLICY

PAYMENT = {"agent": "billing", "action": "pay", "args": {"amount": 40}}


def as_json(proposal):
    return json.dumps(proposal).encode()


either_encoding = pytest.mark.parametrize("encode", [as_json, as_avro])


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with Gate.on_kafka(tmp_path_factory.mktemp("services")) as gate:
        gate.run("topics", "create", "--tenant", "fleet")
        gate.apply(POLICY)
        gate.start("run", "all")
        yield gate


def connect(gate, tenant=None):
    return closing(Agent(gate.env["PRECEDENT_KAFKA"], gate.env["PRECEDENT_TOPIC_PREFIX"], tenant))


@pytest.fixture(scope="module")
def agent(services):
    with connect(services) as agent:
        yield agent


@pytest.fixture
def tenant():
    return f"t{uuid.uuid4().hex[:8]}"


def records(gate, isolation="read_committed"):
    """Every record of the installation, by the topic's name without the prefix."""
    prefix = gate.env["PRECEDENT_TOPIC_PREFIX"] + "."
    settings = {
        "bootstrap.servers": gate.env["PRECEDENT_KAFKA"],
        "group.id": f"{prefix}reader",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "isolation.level": isolation,
        "fetch.wait.max.ms": 10,
    }
    with closing(Consumer(settings)) as consumer:
        topics = {name: topic for name, topic in consumer.list_topics().topics.items() if name.startswith(prefix)}
        unread = {(name, partition) for name, topic in topics.items() for partition in topic.partitions}
        consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unread])
        found = {name.removeprefix(prefix): [] for name in topics}
        while unread:
            message = until(lambda: consumer.consume(1, 0.5), "the end of the topics")[0]
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                unread.discard((message.topic(), message.partition()))
            else:
                found[message.topic().removeprefix(prefix)].append(message)
        return found


def rejection(gate, answer):
    rejected = [Codec("rejected").decode(message.value()) for message in records(gate)["rejected"]]
    (record,) = [record for record in rejected if record["request"] == answer["request"]]
    return record


@either_encoding
def test_each_request_is_answered_with_its_event(services, agent, tenant, encode):
    proposals = [PAYMENT, PAYMENT | {"args": {"amount": 9007199254740993}}, {"agent": "billing", "action": "db.drop"}]
    answers = [agent.ask(encode(proposal | {"tenant": tenant})) for proposal in proposals]
    assert [(a["status"], a["decision"]["outcome"], a["decision"]["rule"], may_go_ahead(a)) for a in answers] == [
        ("decided", "allow", None, True),
        ("decided", "require_approval", "large", False),
        ("decided", "block", "no-drop", False),
    ]
    events = services.events("--tenant", tenant, "--kind", "action.decided")
    assert [(event["id"], event["seq"], event.get("args")) for event in events] == [
        (answer["decision"]["event_id"], answer["decision"]["seq"], proposal.get("args"))
        for answer, proposal in zip(answers, proposals, strict=True)
    ]


def test_a_retry_gets_the_first_answer_in_either_encoding_and_other_content_conflicts(services, agent, tenant):
    proposal = PAYMENT | {"id": "call-1", "tenant": tenant}
    first = agent.ask(as_json(proposal))
    for again in (as_json(proposal), as_avro(proposal | {"time": datetime(2024, 3, 1, tzinfo=UTC)})):
        answer = agent.ask(again)
        assert (answer["status"], answer["id"], answer["decision"]) == ("duplicate", "call-1", first["decision"])
    conflict = agent.ask(as_avro(proposal | {"args": {"amount": 41}}))
    assert (conflict["status"], conflict["decision"], may_go_ahead(conflict)) == ("conflict", None, False)
    assert first["decision"]["event_id"] in conflict["error"]
    assert len(services.events("--tenant", tenant, "--kind", "action.decided")) == 1


def test_a_tenants_topic_binds_the_tenant(services):
    with connect(services, "fleet") as agent:
        own = agent.ask(as_json(PAYMENT))
        other = agent.ask(as_json(PAYMENT | {"tenant": "victim"}))
    assert (own["status"], own["tenant"]) == ("decided", "fleet")
    assert (other["status"], other["tenant"], other["decision"]) == ("refused", "fleet", None)
    assert [event["kind"] for event in services.events("--tenant", "fleet")][1:] == [
        "action.decided",
        "request.refused",
    ]
    assert "victim" not in {event["tenant"] for event in services.events()}
    assert "fleet" not in {ANSWER.decode(message.value())["tenant"] for message in records(services)["answers"]}


BAD = {
    "empty": (b"", "empty"),
    "broken": (b'{"agent":', "JSON"),
    "not-utf-8": (b'{"agent":"\xff","action":"pay"}', "UTF-8"),
    "no-action": (b'{"agent":"billing"}', "action"),
    "unknown-field": (b'{"agent":"billing","action":"pay","argz":{}}', "argz"),
    "repeated-key": (b'{"agent":"billing","action":"pay","args":{"amount":1,"amount":5000}}', "amount"),
    "tenant": (as_json(PAYMENT | {"tenant": "../x"}), "tenant"),
    "reserved-tenant": (as_json(PAYMENT | {"tenant": "_default"}), "tenant"),
    "too-deep": (b'{"agent":"a","action":"b","args":{"x":' + b"[" * 70 + b"]" * 70 + b"}}", "64"),
    "too-large": (as_json(PAYMENT | {"target": "x" * 300_000}), "target"),
    "cut-avro": (as_avro(PAYMENT)[:-9], "request.avsc"),
    "other-schema": (b"\xc3\x01" + bytes(12), "request.avsc"),
    "registry-frame": (b"\x00\x00\x00\x00\x07data", "registry"),
    "fields-inside-args": (REQUEST.encode(PAYMENT | {"args": '{},"tenant":"other"'}), "args"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_record_is_rejected_with_its_cause_and_stalls_nothing(services, agent, case):
    record, word = BAD[case]
    answer = agent.ask(record)
    assert (answer["status"], answer["decision"], may_go_ahead(answer)) == ("refused", None, False)
    assert word in answer["error"]
    rejected = rejection(services, answer)
    assert (rejected["cause"], rejected["record"]) == (answer["error"], b"")
    assert agent.ask(as_json(PAYMENT))["status"] == "decided"


def test_a_rejected_record_is_kept_while_no_policy_masks(kafka):
    kafka.apply("version: 1\ndefault: allow\n")
    kafka.start("run", "all")
    with connect(kafka) as agent:
        assert rejection(kafka, agent.ask(b"not a proposal"))["record"] == b"not a proposal"


def test_odd_headers_stall_nothing(services, agent, tenant):
    cases = {
        "bad-name": ([(b"\xff\xfe", b"x"), ("correlation", b"kept")], b"kept"),
        "no-value": ([("correlation", None)], b""),
        "long": ([("correlation", b"\xff" * 100_000)], b"\xff" * 1024),
        "many": ([(f"h{n}", b"") for n in range(2000)], b""),
        "tenant": ([("tenant", b"victim")], b""),
    }
    for name, (headers, _) in cases.items():
        proposal = as_json(PAYMENT | {"id": name, "tenant": tenant})
        agent.producer.produce(agent.requests, proposal, key=b"\xff", headers=headers)
    agent.producer.flush()

    def answered():
        answers = [ANSWER.decode(message.value()) for message in records(services)["answers"]]
        own = sorted((a["id"], a["status"], a["correlation"]) for a in answers if a["tenant"] == tenant)
        return len(own) >= len(cases) and own

    assert until(answered, "the answers") == sorted((name, "decided", echo) for name, (_, echo) in cases.items())


def test_a_masked_value_goes_no_further_than_the_requests_topic(services, agent, tenant):
    secret = "masked-value-7731"
    proposal = PAYMENT | {
        "id": "m",
        "tenant": tenant,
        "args": {"password": secret, "to": "plain-value"},
        "model_output": f"I use {secret}.",
    }
    requests = [
        as_json(proposal),
        as_avro(proposal | {"id": "n"}),
        as_json(proposal | {"target": "other"}),
        as_json(proposal | {"unknown": 1}),
        as_json(proposal)[:-1],
        as_json(proposal | {"args": secret}),
    ]
    assert [agent.ask(request)["status"] for request in requests] == ["decided"] * 2 + ["conflict"] + ["refused"] * 3
    topics = records(services, "read_uncommitted")

    def holding(value):
        return {name for name, found in topics.items() if any(value.encode() in (m.value() or b"") for m in found)}

    assert holding(secret) == {"requests"}
    assert holding("plain-value") == {"requests", "decisions", "audit"}
    assert not any(secret in process.log.read_text() for process in services.processes)


def test_the_audit_topic_reads_with_its_schema(services, agent, tenant):
    agent.ask(as_json(PAYMENT | {"tenant": tenant}))
    events = [Codec("event").decode(message.value()) for message in records(services)["audit"]]
    assert [(event["seq"], event["hash"]) for event in events if event["tenant"] == tenant] == [
        (event["seq"], event["hash"]) for event in services.events("--tenant", tenant)
    ]


@pytest.mark.parametrize(("action", "status", "outcome"), [("pay", 0, "allow"), ("db.drop", 1, "block")])
def test_the_example_runs_as_a_script(services, action, status, outcome):
    command = [sys.executable, ROOT / "examples/kafka_agent.py", json.dumps(PAYMENT | {"action": action})]
    done = subprocess.run(command, env=services.env, capture_output=True, check=False)
    assert (done.returncode, json.loads(done.stdout)["decision"]["outcome"]) == (status, outcome)
