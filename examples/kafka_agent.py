"""An agent that asks the gate over Kafka, with nothing but confluent-kafka, fastavro and the files in schemas/.

Usage: python3 kafka_agent.py '{"agent": "billing", "action": "payments.transfer", "args": {"amount": 40}}'

It reads PRECEDENT_KAFKA and PRECEDENT_TOPIC_PREFIX. It proposes the action, waits for a person if the policy asks for
one, releases the action, sends a receipt, and prints the last answer before the tool. Exit 0 means that the action ran.

Set PRECEDENT_TENANT to use that tenant's own topics, which `precedent topics create --tenant NAME` makes. Do so in any
real fleet: on the shared topics, an agent can speak for every tenant and read every answer.
"""

import io
import json
import os
import sys
import time
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from fastavro.schema import fingerprint, to_parsing_canonical_form

SCHEMAS = Path(__file__).resolve().parents[1] / "schemas"
TIMEOUT = 30.0


class Codec:
    """Avro's single-object encoding: two marker bytes, the schema's fingerprint, then the record."""

    def __init__(self, name: str) -> None:
        self.schema = fastavro.parse_schema(json.loads((SCHEMAS / f"{name}.avsc").read_bytes()))
        self.header = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(self.schema), "CRC-64-AVRO"))

    def encode(self, record: dict[str, Any]) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.schema, record)
        return self.header + body.getvalue()

    def decode(self, data: bytes) -> Any:
        if not data.startswith(self.header):
            raise ValueError("the record was written with another schema")
        return fastavro.schemaless_reader(io.BytesIO(data[len(self.header) :]), self.schema)


REQUEST, ANSWER = Codec("request"), Codec("answer")


def as_avro(proposal: dict[str, Any]) -> bytes:
    """The gate also takes the proposal as plain JSON. In Avro, `args` and `context` are JSON text."""
    return REQUEST.encode(
        proposal | {name: json.dumps(proposal[name]) for name in ("args", "context") if name in proposal}
    )


def may_go_ahead(answer: dict[str, Any]) -> bool:
    """An answer with no decision is a block."""
    decision = answer["decision"]
    if answer["status"] not in ("decided", "duplicate") or decision is None:
        return False
    return decision["outcome"] in ("allow", "warn") or not decision["enforced"] or decision["released"] is not None


def about(proposal: dict[str, Any], kind: str) -> dict[str, Any]:
    """The start of a release or a receipt. Each kind of message has ids of its own, so it can reuse the proposal's."""
    return {"kind": kind, "id": proposal["id"], "tenant": proposal.get("tenant"), "decision": proposal["id"]}


def reader_at_end(client: dict[str, Any], prefix: str, name: str) -> Consumer:
    """The ends are fixed before anything is sent, so that no record can slip past."""
    consumer = Consumer(
        {
            **client,
            # It joins no group and commits nothing, so every agent can name the same one.
            "group.id": f"{prefix}.agent",
            "enable.auto.commit": False,
            # A record stands only once it is committed, together with its event.
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 20,
        }
    )
    topic = consumer.list_topics(name, TIMEOUT).topics[name]
    if topic.error:
        raise KafkaException(topic.error)
    ends = {n: consumer.get_watermark_offsets(TopicPartition(name, n), TIMEOUT)[1] for n in topic.partitions}
    consumer.assign([TopicPartition(name, n, end) for n, end in ends.items()])
    return consumer


def records(consumer: Consumer, seconds: float) -> Iterator[bytes]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        message = consumer.poll(0.5)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        yield message.value() or b""


class Agent:
    """With a `tenant`, it uses that tenant's own topics, which `precedent topics create --tenant` makes.

    `settings` are further client properties, such as those for TLS and SASL.
    """

    def __init__(
        self, brokers: str, prefix: str = "precedent", tenant: str | None = None, settings: dict[str, Any] | None = None
    ) -> None:
        client = (settings or {}) | {"bootstrap.servers": brokers}
        suffix = f".{tenant}" if tenant else ""
        self.requests = f"{prefix}.requests{suffix}"
        self.producer = Producer({**client, "acks": "all"})
        self.answers = reader_at_end(client, prefix, f"{prefix}.answers{suffix}")
        self.open_notices = partial(reader_at_end, client, prefix, f"{prefix}.notices{suffix}")
        self.notices: Consumer | None = None

    def ask(self, request: bytes, key: str | None = None) -> Any:
        """Sends a proposal or a message, as JSON or Avro, and waits for its answer."""
        correlation = uuid.uuid4().bytes
        self.producer.produce(self.requests, request, key, headers=[("correlation", correlation)])
        self.producer.flush(TIMEOUT)
        for record in records(self.answers, TIMEOUT):
            answer = ANSWER.decode(record)
            if answer["correlation"] == correlation:
                return answer
        raise TimeoutError("the gate did not answer; do not act, and ask again with the same id")

    def say(self, message: dict[str, Any], session: str | None = None) -> Any:
        """Sends JSON until the gate takes it. The session is the key, which keeps its messages in order."""
        # `retry` means that nothing was recorded, as when the policy changed while the request was on its way.
        while (answer := self.ask(json.dumps(message).encode(), session))["status"] == "retry":
            time.sleep(0.1)
        return answer

    def watch_notices(self) -> Consumer:
        """Call this before you propose what may be held. Notices are read from the first call on."""
        if self.notices is None:
            self.notices = self.open_notices()
        return self.notices

    def await_notice(self, decision: dict[str, Any]) -> Any:
        """Waits until a held action is approved, denied or expired."""
        seconds_left = decision["expires_at"].timestamp() - time.time()
        for record in records(self.watch_notices(), max(seconds_left, 0) + TIMEOUT):
            notice = json.loads(record)
            if notice["decision"] == decision["event_id"]:
                return notice
        raise TimeoutError("no notice came; do not act")

    def clear(self, proposal: dict[str, Any]) -> Any:
        """The answer that says whether the action may go ahead. The proposal must have an `id`."""
        self.watch_notices()
        session = proposal.get("session")
        answer = self.say(proposal, session)
        decision = answer["decision"]
        if may_go_ahead(answer) or decision is None or decision["outcome"] != "require_approval":
            return answer
        print(f"waiting for approval of {decision['event_id']}", file=sys.stderr, flush=True)
        notice = self.await_notice(decision)
        if notice["status"] != "approved":
            comment = f": {notice['comment']}" if notice["comment"] else ""
            return answer | {"error": f"the approval is {notice['status']}{comment}"}
        # A notice permits nothing. The release checks that this is the approved action, and works once.
        return self.say(about(proposal, "release") | {"proposal": proposal}, session)

    def close(self) -> None:
        self.answers.close()
        if self.notices is not None:
            self.notices.close()


def run_tool(proposal: dict[str, Any]) -> dict[str, Any]:
    """Stands for the real tool."""
    return {"ran": proposal["action"]}


def main() -> int:
    proposal = {"id": str(uuid.uuid4())} | json.loads(sys.argv[1])
    prefix = os.environ.get("PRECEDENT_TOPIC_PREFIX", "precedent")
    agent = Agent(os.environ["PRECEDENT_KAFKA"], prefix, os.environ.get("PRECEDENT_TENANT"))
    try:
        answer = agent.clear(proposal)
        if may_go_ahead(answer):
            agent.say(about(proposal, "receipt") | {"result": run_tool(proposal)}, proposal.get("session"))
    finally:
        agent.close()
    print(json.dumps({name: answer[name] for name in ("id", "status", "decision", "error")}, default=str))
    return 0 if may_go_ahead(answer) else 1


if __name__ == "__main__":
    sys.exit(main())
