"""A three-node Kafka cluster and an S3 server from deploy/local-stack, and what an operator can do to them."""

import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ElectionType,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from gate import ROOT, until

NODES, PARTITIONS = [1, 2, 3], 2
# Leaders move only when a fault moves them, and retention looks for work every second. Records may bear any
# time, as they could before Kafka 4, so that a fast clock is for the gate to notice.
BROKER_SETTINGS = """
auto.leader.rebalance.enable=false
log.retention.check.interval.ms=1000
log.initial.task.delay.ms=1000
log.segment.delete.delay.ms=1000
log.index.size.max.bytes=1048576
log.message.timestamp.after.max.ms=9223372036854775807
"""
Places = dict[tuple[str, int], int]


class Stack:
    def __init__(self, folder: Path, port: int) -> None:
        self.env = os.environ | {
            "PRECEDENT_STACK_DIR": str(folder),
            "PRECEDENT_STACK_PORT": str(port),
            "PRECEDENT_STACK_NODES": str(len(NODES)),
            "PRECEDENT_STACK_BROKER_SETTINGS": BROKER_SETTINGS,
        }

    def run(self, *args: object) -> str:
        command = [str(ROOT / "deploy/local-stack"), *map(str, args)]
        return subprocess.run(command, env=self.env, check=True, stdout=subprocess.PIPE, text=True).stdout


def patiently(call: Callable[[], Any], what: str) -> Any:
    """The result of a call to the cluster, which is made again while it fails."""

    def attempt() -> list[Any]:
        with suppress(KafkaException):
            return [call()]
        time.sleep(0.3)
        return []

    return until(attempt, what)[0]


class Topics:
    """One installation's topics, named without their prefix."""

    def __init__(self, settings: dict[str, str]) -> None:
        self.prefix = settings["PRECEDENT_TOPIC_PREFIX"] + "."
        # The clients would print every connection that a fault breaks.
        quiet = logging.getLogger("kafka")
        quiet.disabled = True
        self.client: dict[str, Any] = {
            "bootstrap.servers": settings["PRECEDENT_KAFKA"],
            "reconnect.backoff.max.ms": 1000,
            "logger": quiet,
        }
        self.admin = AdminClient(self.client)

    def places(self, names: Iterable[str], offset: int = OFFSET_BEGINNING) -> list[TopicPartition]:
        return [TopicPartition(self.prefix + name, number, offset) for name in names for number in range(PARTITIONS)]

    def reader(self, names: Iterable[str]) -> Consumer:
        """Of committed records, from the first that is kept."""
        consumer = Consumer(
            self.client
            | {
                "group.id": self.prefix + "witness",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 200,
                "fetch.queue.backoff.ms": 50,
            }
        )
        consumer.assign(self.places(names))
        return consumer

    def offsets(self, names: Iterable[str], spec: Any) -> Places:
        wanted = dict.fromkeys(self.places(names), spec)

        def ask() -> Places:
            # The client goes on asking a dead leader until its metadata is renewed, and gives no error but an offset.
            self.admin.list_topics(timeout=5)
            asked = self.admin.list_offsets(wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=5)
            got = {(at.topic.removeprefix(self.prefix), at.partition): it.result().offset for at, it in asked.items()}
            if min(got.values()) < 0:
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
            return got

        found: Places = patiently(ask, "offsets")
        return found

    def starts(self, names: Iterable[str]) -> Places:
        return self.offsets(names, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def ends(self, names: Iterable[str]) -> Places:
        return self.offsets(names, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def configure(self, names: Iterable[str], settings: dict[str, object]) -> None:
        entries = [
            ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET) for key, value in settings.items()
        ]
        topics = [ConfigResource(ResourceType.TOPIC, self.prefix + name, incremental_configs=entries) for name in names]

        def alter() -> object:
            return [done.result() for done in self.admin.incremental_alter_configs(topics, request_timeout=5).values()]

        patiently(alter, "a topic's settings to change")

    def delete(self, name: str) -> None:
        topic = self.prefix + name
        self.admin.delete_topics([topic])[topic].result()
        until(lambda: (topic, 0) not in self.partitions(), f"{topic} to be gone")

    def partitions(self) -> dict[tuple[str, int], Any]:
        """Kafka's own topics too, whose leaders coordinate the groups and transactions."""
        time.sleep(0.2)  # It is asked in loops.
        topics = patiently(lambda: self.admin.list_topics(timeout=5), "metadata").topics
        return {(name, number): found for name, topic in topics.items() for number, found in topic.partitions.items()}

    def await_replicas(self) -> None:
        until(lambda: all(len(found.isrs) == len(NODES) for found in self.partitions().values()), "every replica")

    def leaders(self) -> Places:
        return {place: found.leader for place, found in self.partitions().items()}

    def elect_preferred_leaders(self) -> None:
        patiently(lambda: self.admin.elect_leaders(ElectionType.PREFERRED).result(), "an election")

    def oldest(self, name: str, count: int) -> set[tuple[int, int]]:
        """The partition and offset of each partition's first `count` records, or of all if it has fewer."""
        found: dict[int, list[int]] = {number: [] for number in range(PARTITIONS)}
        unread = set(found)

        def read() -> bool:
            for message in consumer.consume(count, 0.2):
                number, offset = message.partition() or 0, message.offset() or 0
                if not (error := message.error()):
                    found[number].append(offset)
                if len(found[number]) >= count or (error and error.code() == KafkaError._PARTITION_EOF):
                    unread.discard(number)
            return not unread

        with closing(self.reader([name])) as consumer:
            until(read, f"the start of {name}")
        return {(number, offset) for number, offsets in found.items() for offset in offsets[:count]}


class Follower:
    """Hands on every committed record of some topics as it comes, before retention can take it."""

    def __init__(self, topics: Topics, names: list[str], each: Callable[[list[bytes]], None]) -> None:
        self.topics, self.names, self.each = topics, names, each
        self.reached: Places = {}

    def run(self, over: threading.Event) -> None:
        with closing(self.topics.reader(self.names)) as consumer:
            while not over.is_set():
                records, reached = [], {}
                for message in consumer.consume(5000, 0.1):
                    place = (str(message.topic()).removeprefix(self.topics.prefix), message.partition() or 0)
                    if not (error := message.error()):
                        records.append(message.value() or b"")
                        reached[place] = (message.offset() or 0) + 1
                    elif error.code() == KafkaError._PARTITION_EOF:
                        reached[place] = message.offset() or 0
                    elif error.fatal():
                        raise KafkaException(error)
                self.each(records)
                self.reached.update(reached)

    def catch_up(self) -> None:
        ends = self.topics.ends(self.names)
        until(lambda: all(self.reached.get(place, 0) >= end for place, end in ends.items()), f"the end of {self.names}")
