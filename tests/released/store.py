"""Writes a small installation on Kafka with a released binary, and saves it for test_stored.py.

    tests/run env PRECEDENT_BIN=target/released/precedent PYTHONPATH=tests/faults:tests/outside:examples \\
        python tests/released/store.py tests/released/kafka-N

Later versions must go on from what it wrote, so run it once for each new format, and never over an old folder.
Its keys and tokens protect nothing.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import recording
from cluster import PARTITIONS, Topics
from confluent_kafka import Producer
from gate import PATIENCE, Gate, stack_settings, until
from kafka_agent import as_avro

POLICY = """
version: 1
default: allow
rules:
  - {id: budget, match: {action: pay}, limit: {sum: args.n, max: MAX, per: [agent], window: 3650d}, outcome: block}
  - {id: large, match: {action: pay}, when: {args.n: {gt: 40}}, outcome: require_approval, expires: 3650d}
  - {id: tainted, match: {action: send}, after: {match: {action: read}, within: 3650d}, outcome: warn}
record: {mask: [args.pin]}
"""
TOKENS = {
    "agent": ["--scope", "write:decisions", "--tenant", "shop", "--agent", "a"],
    "approver": ["--scope", "write:approvals,read:sessions", "--user", "approver", "--expires", "3650d"],
    "expired": ["--scope", "admin", "--expires", "1s"],
    "revoked": ["--scope", "admin"],
}


def call(name: str, action: str, args: dict[str, Any], **other: str) -> dict[str, Any]:
    return {"id": name, "tenant": "shop", "agent": "a", "session": "s", "action": action, "args": args} | other


def send(topics: Topics, correlation: str, request: bytes, partition: int = 0) -> None:
    producer = Producer(topics.client)
    producer.produce(topics.prefix + "requests", request, partition=partition, headers={"correlation": correlation})
    assert producer.flush(PATIENCE) == 0, "the broker did not take the request"


def await_more(topics: Topics, name: str, before: int) -> None:
    until(lambda: len(recording.read_messages(topics, name)) > before, f"a new record on {name}")


def ask(topics: Topics, correlation: str, request: bytes, partition: int = 0) -> None:
    before = len(recording.read_messages(topics, "answers"))
    send(topics, correlation, request, partition)
    await_more(topics, "answers", before)


def as_json(proposal: dict[str, Any]) -> bytes:
    return json.dumps(proposal).encode()


def write_archived_events(gate: Any, topics: Topics) -> None:
    gate.apply(POLICY.replace("MAX", "100"))
    gate.decide(call("erased", "read", {"path": "notes"}, session="gone"))
    ask(topics, "first", as_json(call("first", "read", {"path": "Zoë\n"})), partition=1)
    released = call("released", "pay", {"n": 50})
    gate.decide(released)
    gate.run("approvals", "grant", "released", "--as", "approver")
    gate.run("approvals", "release", "released", stdin=json.dumps(released))
    gate.decide(call("over", "pay", {"n": 60}))
    gate.run("audit", "erase", "--tenant", "shop", "--session", "gone", "--reason", "asked", "--yes")
    gate.run("archive")


def write_unarchived_events(gate: Any, topics: Topics) -> None:
    """The chainer takes a snapshot at each activation, so the decisions here come after its last one."""
    gate.apply(POLICY.replace("MAX", "20"), "--tenant", "stall")
    gate.apply(POLICY.replace("MAX", "150"))
    gate.decide(call("own-policy", "pay", {"n": 15}, tenant="stall"))
    ask(topics, "masked", as_avro(call("masked", "pay", {"n": 30, "pin": 4711})))
    gate.decide(call("waiting", "pay", {"n": 45}))
    ask(topics, "invalid", as_json({"tenant": "shop", "agent": "a"}))


def create_tokens(gate: Any) -> dict[str, str]:
    secrets = {name: gate.json("token", "create", "--name", name, *terms)["token"] for name, terms in TOKENS.items()}
    gate.run("token", "revoke", secrets["revoked"])
    return secrets


def store(gate: Any, folder: Path) -> None:
    gate.run("topics", "create", "--partitions", PARTITIONS)
    topics = Topics(gate.env)
    chainer = gate.start("run", "chainer")
    evaluator = gate.start("run", "evaluator")
    write_archived_events(gate, topics)
    (folder / "shop.checkpoint").write_text(gate.run("audit", "checkpoint", "--tenant", "shop").stdout)
    write_unarchived_events(gate, topics)
    (folder / "secrets.json").write_text(json.dumps(create_tokens(gate), indent=2) + "\n")

    # One request is left between the evaluator and the chainer, and one before the evaluator.
    assert gate.stop(chainer) == 0
    submissions = len(recording.read_messages(topics, "decisions"))
    send(topics, "evaluated", as_json(call("evaluated", "pay", {"n": 4})))
    await_more(topics, "decisions", submissions)
    assert gate.stop(evaluator) == 0
    send(topics, "unread", as_json(call("unread", "pay", {"n": 6})))

    (folder / "events.jsonl").write_text(gate.run("audit", "export").stdout)
    recording.save(gate, folder)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir()
    settings = stack_settings() | {"PRECEDENT_USER": "owner", "USER": "owner", "PRECEDENT_NO_STAND_IN": "true"}
    with tempfile.TemporaryDirectory() as scratch, Gate(scratch, settings) as gate:
        store(gate, folder)


if __name__ == "__main__":
    main()
