"""Reaches the gate over Kafka: messages go to the requests topic, and one thread reads the answers and the notices."""

import asyncio
import io
import json
import logging
import threading
import uuid
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from importlib.resources import files
from typing import Any

import fastavro
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from fastavro.schema import fingerprint, to_parsing_canonical_form

from ._transport import Answer, Approval, Unavailable

ANSWER_SCHEMA = fastavro.parse_schema(json.loads(files("precedent").joinpath("answer.avsc").read_bytes()))
# Avro's single-object encoding starts with two marker bytes and the schema's fingerprint.
ANSWER_HEADER = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(ANSWER_SCHEMA), "CRC-64-AVRO"))
# The most that the requests topics take.
RECORD_BYTES_MAX = 8 << 20
NOTICES_KEPT = 10_000

log = logging.getLogger("precedent")


class KafkaTransport:
    def __init__(self, brokers: str, prefix: str, tenant: str | None, timeout: float, settings: Mapping[str, Any]):
        suffix = f".{tenant}" if tenant else ""
        self._requests, self._answers, self._notices = (
            f"{prefix}.{name}{suffix}" for name in ("requests", "answers", "notices")
        )
        self._settings = {**settings, "bootstrap.servers": brokers}
        self._group = f"{prefix}.agent"
        self._timeout = timeout
        self._producer: Producer | None = None
        self._reader: threading.Thread | None = None
        self._starting = threading.Lock()
        self._closed = threading.Event()
        self._awaited_answers: dict[bytes, Future[Any]] = {}
        self._recent_notices: dict[str, Approval] = {}
        self._new_notice = threading.Condition()

    def send(self, message: str, session: str | None) -> Answer:
        correlation = uuid.uuid4().bytes
        awaited = self._awaited_answers[correlation] = Future()
        try:
            producer = self._connect()
            producer.produce(self._requests, message.encode(), session, headers=[("correlation", correlation)])
            producer.poll(0)
            return _answer(awaited.result(self._timeout))
        except (KafkaException, BufferError, TimeoutError) as error:
            raise Unavailable(f"the gate has not answered over Kafka: {error!r}") from error
        finally:
            del self._awaited_answers[correlation]

    def approval(self, decision: str, seconds: float) -> Approval:
        with self._new_notice:
            self._new_notice.wait_for(lambda: decision in self._recent_notices, seconds)
            return self._recent_notices.get(decision, Approval("unknown"))

    async def asend(self, message: str, session: str | None) -> Answer:
        return await asyncio.to_thread(self.send, message, session)

    async def aapproval(self, decision: str, seconds: float) -> Approval:
        # A wait for a person must not keep one of the loop's few threads.
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while decision not in self._recent_notices:
                    await asyncio.sleep(0.1)
        return self.approval(decision, 0)

    def close(self) -> None:
        self._closed.set()
        if self._reader:
            self._reader.join()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def _connect(self) -> Producer:
        with self._starting:
            if self._producer is None:
                self._reader = threading.Thread(target=self._read, args=[self._consumer_at_end()], daemon=True)
                self._reader.start()
                limits = {"message.max.bytes": RECORD_BYTES_MAX, "message.timeout.ms": int(self._timeout * 1000)}
                self._producer = Producer({"acks": "all", "linger.ms": 0, **limits, **self._settings})
            return self._producer

    def _consumer_at_end(self) -> Consumer:
        """The ends are fixed before anything is sent, so that no answer can slip past."""
        # It joins no group and commits nothing. A record stands only once it is committed, together with its event.
        reading = {"enable.auto.commit": False, "isolation.level": "read_committed", "fetch.wait.max.ms": 20}
        consumer = Consumer({"group.id": self._group, **self._settings, **reading})
        try:
            consumer.assign([end for name in (self._answers, self._notices) for end in self._ends(consumer, name)])
        except KafkaException:
            consumer.close()
            raise
        return consumer

    def _ends(self, consumer: Consumer, name: str) -> list[TopicPartition]:
        topic = consumer.list_topics(name, self._timeout).topics[name]
        if topic.error:
            raise KafkaException(topic.error)
        marks = {n: consumer.get_watermark_offsets(TopicPartition(name, n), self._timeout) for n in topic.partitions}
        return [TopicPartition(name, number, end) for number, (_start, end) in marks.items()]

    def _read(self, consumer: Consumer) -> None:
        while not self._closed.is_set():
            record = consumer.poll(0.2)
            if record is None or record.error():
                continue
            take = self._take_answer if record.topic() == self._answers else self._take_notice
            try:
                take(record.value() or b"")
            except (ValueError, LookupError, EOFError):
                log.exception("a record of %s is unreadable", record.topic())
        consumer.close()

    def _take_answer(self, record: bytes) -> None:
        if not record.startswith(ANSWER_HEADER):
            raise ValueError("the answer has another schema; upgrade precedent-client")
        answer: Any = fastavro.schemaless_reader(io.BytesIO(record[len(ANSWER_HEADER) :]), ANSWER_SCHEMA)
        awaited = self._awaited_answers.get(answer["correlation"])
        if awaited and not awaited.done():
            awaited.set_result(answer)

    def _take_notice(self, record: bytes) -> None:
        notice = json.loads(record)
        with self._new_notice:
            self._recent_notices[notice["decision"]] = Approval(notice["status"], notice["by"], notice["comment"])
            if len(self._recent_notices) > NOTICES_KEPT:
                del self._recent_notices[next(iter(self._recent_notices))]
            self._new_notice.notify_all()


def _answer(answer: Any) -> Answer:
    if answer["status"] == "retry":
        raise Unavailable(answer["error"])
    if answer["status"] not in ("decided", "duplicate"):
        return Answer(error=answer["error"] or answer["status"])
    decision = answer["decision"]
    if decision is None:
        return Answer()
    is_let_through = decision["outcome"] in ("allow", "warn") or not decision["enforced"]
    return Answer(
        is_repeat=answer["status"] == "duplicate",
        goes_ahead=is_let_through or decision["released"] is not None,
        decision=decision["event_id"],
        outcome=decision["outcome"],
        rule=decision["rule"],
        reason=decision["reason"],
    )
