"""Brokers with other settings than the stack's, and records from another version of precedent."""

import json
import struct

from brokers import proxied
from confluent_kafka import Producer, TopicCollection
from gate import Gate, stack_settings, until
from gating import decisions
from test_doctor import admin, examine, named
from test_kafka_agent import records

PAY = {"agent": "billing", "action": "pay"}
JOIN_GROUP = 11


def session_timeouts(proxy, group):
    """Those of the requests to join this group. The timeout follows the group's name."""
    joins = [request for request in proxy.requests if struct.unpack_from(">h", request, 4) == (JOIN_GROUP,)]
    rests = [join.partition(group.encode())[2] for join in joins]
    return {int.from_bytes(rest[:4]) for rest in rests if rest}


def test_a_stage_joins_with_the_session_timeout_that_is_given(kafka):
    with proxied(kafka) as proxy:
        kafka.start("run", "chainer", "-X", "session.timeout.ms=30000")
        timeouts = until(lambda: session_timeouts(proxy, named(kafka, "chainer")), "the chainer to join its group")
    assert timeouts == {30000}


def test_doctor_does_not_fail_a_setting_that_the_broker_does_not_have(kafka):
    with proxied(kafka, {b"unclean.leader.election.enable": b"a.setting.of.some.other.broker"}):
        check = examine(kafka)["topics"]
    assert check["status"] != "failed", check["detail"]
    assert "--add-config" not in (check["fix"] or "")


def test_topics_are_made_on_a_broker_that_refuses_some_settings(tmp_path):
    """The broker refuses a setting whose name the proxy has spoilt, as a managed one refuses those that it keeps."""
    with Gate(tmp_path, stack_settings()) as gate, proxied(gate) as proxy:
        proxy.spoilt = {b"cleanup.policy": b"cleanup.p0licy"}
        assert "cannot create" in gate.run("topics", "create", status=1).stderr
        proxy.spoilt = {b"segment.": b"s3gment.", b"unclean.leader": b"uncl3an.leader"}
        assert "without segment.bytes" in gate.run("topics", "create").stderr
        gate.apply("version: 1\ndefault: allow\n")
        assert gate.decide(PAY)["outcome"] == "allow"
        assert examine(gate)["topics"]["status"] != "failed"


def test_a_topic_with_no_id_is_refused_before_its_requests_are_taken_for_repeats(kafka):
    """Brokers from before topic ids give every topic an id of zero."""
    kafka.run("topics", "create", "--tenant", "fleet")
    names = [named(kafka, "requests"), named(kafka, "requests.fleet")]
    client = admin(kafka)
    ids = [found.result().topic_id for found in client.describe_topics(TopicCollection(names)).values()]
    zeroed = {
        struct.pack(">qq", each.get_most_significant_bits(), each.get_least_significant_bits()): bytes(16)
        for each in ids
    }
    producer = Producer({"bootstrap.servers": kafka.env["PRECEDENT_KAFKA"]})
    for name in names:
        producer.produce(name, json.dumps(PAY), partition=0)
    producer.flush()

    with proxied(kafka, zeroed):
        evaluator = kafka.start("run", "evaluator")
        until(lambda: "no id" in evaluator.log.read_text() or records(kafka)["decisions"], "the evaluator")
        kafka.stop(evaluator)
    assert records(kafka)["decisions"] == []


def test_a_submission_with_an_unknown_schema_halts_its_partition(kafka):
    kafka.apply("version: 1\ndefault: allow\n")
    chainer = kafka.start("run", "chainer")
    until(lambda: "taking over" in chainer.log.read_text(), "the chainer")
    first = kafka.decide(PAY)

    producer = Producer({"bootstrap.servers": kafka.env["PRECEDENT_KAFKA"]})
    unknown_fingerprint = bytes(range(8))
    for partition in (0, 1):
        producer.produce(named(kafka, "decisions"), b"\xc3\x01" + unknown_fingerprint + b"datum", partition=partition)
    producer.flush()

    kafka.run("decide", "--no-stand-in", "--timeout", "3s", stdin=json.dumps(PAY), status=1)
    assert decisions(kafka) == [first]
    assert "schema" in chainer.log.read_text()
