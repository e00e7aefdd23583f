"""An agent that asks the gate over Kafka, with nothing but confluent-kafka, fastavro and the files in schemas/.

Usage: python3 kafka_agent.py '{"agent": "billing", "action": "payments.transfer", "args": {"amount": 40}}'

It reads PRECEDENT_KAFKA and PRECEDENT_TOPIC_PREFIX, and prints the answer. Exit 0 means that the action may go ahead.
"""

import io
import json
import os
import sys
import time
import uuid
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


class Agent:
    """With a `tenant`, it uses that tenant's own topics, which `precedent topics create --tenant` makes.

    `settings` are further client properties, such as those for TLS and SASL.
    """

    def __init__(
        self, brokers: str, prefix: str = "precedent", tenant: str | None = None, settings: dict[str, Any] | None = None
    ) -> None:
        client = (settings or {}) | {"bootstrap.servers": brokers}
        suffix = f".{tenant}" if tenant else ""
        self.requests, answers = f"{prefix}.requests{suffix}", f"{prefix}.answers{suffix}"
        self.producer = Producer({**client, "acks": "all"})
        self.consumer = Consumer(
            {
                **client,
                # It joins no group and commits nothing, so every agent can name the same one.
                "group.id": f"{prefix}.agent",
                "enable.auto.commit": False,
                # An answer stands only once it is committed, together with its event.
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 20,
            }
        )
        # The ends are fixed before anything is sent, so that no answer can slip past.
        topic = self.consumer.list_topics(answers, TIMEOUT).topics[answers]
        if topic.error:
            raise KafkaException(topic.error)
        ends = {
            n: self.consumer.get_watermark_offsets(TopicPartition(answers, n), TIMEOUT)[1] for n in topic.partitions
        }
        self.consumer.assign([TopicPartition(answers, n, end) for n, end in ends.items()])

    def ask(self, request: bytes) -> Any:
        """Sends a proposal, as JSON or Avro, and waits for its answer."""
        correlation = uuid.uuid4().bytes
        self.producer.produce(self.requests, request, headers=[("correlation", correlation)])
        self.producer.flush(TIMEOUT)
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            message = self.consumer.poll(0.5)
            if message is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            answer = ANSWER.decode(message.value() or b"")
            if answer["correlation"] == correlation:
                return answer
        raise TimeoutError("the gate did not answer; do not act, and ask again with the same id")

    def close(self) -> None:
        self.consumer.close()


def main() -> int:
    proposal = {"id": str(uuid.uuid4())} | json.loads(sys.argv[1])
    agent = Agent(os.environ["PRECEDENT_KAFKA"], os.environ.get("PRECEDENT_TOPIC_PREFIX", "precedent"))
    try:
        # `retry` means that the policy changed while the request was on its way, and nothing was recorded.
        while (answer := agent.ask(as_avro(proposal)))["status"] == "retry":
            time.sleep(0.1)
    finally:
        agent.close()
    print(json.dumps({name: answer[name] for name in ("id", "status", "decision", "error")}, default=str))
    return 0 if may_go_ahead(answer) else 1


if __name__ == "__main__":
    sys.exit(main())
