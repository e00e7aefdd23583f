"""Recorded conversations, with their prompts and receipts, through `ingest` and over Kafka."""

import gzip
import json
from collections import Counter

from confluent_kafka import Producer
from corpus import shared
from gate import PATIENCE, Gate
from test_traffic import await_records

CONVERSATIONS = shared("traffic/conversations.jsonl.gz")
RECORDS = [json.loads(line) for line in gzip.decompress(CONVERSATIONS.read_bytes()).splitlines()]
EVENT_KINDS = {"prompt": "prompt.recorded", "receipt": "receipt.recorded", None: "action.decided"}


def assert_holds(gate, records):
    """Every record is one event, and each receipt is about the decision that it names."""
    events = [event for event in gate.events() if event["kind"] != "policy.activated"]
    assert Counter(event["kind"] for event in events) == Counter(EVENT_KINDS[each.get("kind")] for each in records)
    names = {event["id"]: event["request_id"] for event in events if event["kind"] == "action.decided"}
    about = Counter(names[event["ref"]] for event in events if event["kind"] == "receipt.recorded")
    assert about == Counter(each["decision"] for each in records if each.get("kind") == "receipt")
    assert gate.json("audit", "verify")["intact"]
    assert gate.json("replay")["changed_count"] == 0


def test_ingest_takes_them_once(embedded):
    embedded.run("policy", "apply", shared("replay/current.yaml"))
    first, again = embedded.json("ingest", CONVERSATIONS), embedded.json("ingest", CONVERSATIONS)
    assert (first["rejected"], again["rejected"], again["duplicates"]) == (0, 0, len(RECORDS))
    assert_holds(embedded, RECORDS)


def test_they_keep_their_order_over_kafka_when_keyed_by_session(tmp_path):
    records = RECORDS[:15_000]
    with Gate.on_kafka(tmp_path) as gate:
        client, prefix = {"bootstrap.servers": gate.env["PRECEDENT_KAFKA"]}, gate.env["PRECEDENT_TOPIC_PREFIX"]
        gate.run("policy", "apply", shared("replay/current.yaml"))
        gate.start("run", "all")
        sessions = {each["id"]: each["session"] for each in records if "kind" not in each}
        producer = Producer(client | {"enable.idempotence": True})
        for each in records:
            producer.produce(f"{prefix}.requests", json.dumps(each), each.get("session") or sessions[each["decision"]])
        assert producer.flush(PATIENCE) == 0
        await_records(client, f"{prefix}.answers", len(records))
        assert_holds(gate, records)
