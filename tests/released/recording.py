"""Saves an installation on Kafka to a folder, and loads it again under a fresh topic prefix.

| In the folder  | Holds                                                             |
|----------------|-------------------------------------------------------------------|
| topics.json    | The prefix, each topic's id and settings, the evaluators' offsets |
| records.jsonl  | Every committed record but the replies, with its offset           |
| archive/       | The files in the bucket                                           |
| data/          | The keys and the tokens' hashes                                   |

Stored records refer to each other by offset, so each one is loaded at the offset that it had. They also name topics
and topic ids, which differ in the copy. Old and new names have the same length, so they are replaced in the bytes,
and the records are never decoded and encoded again.
"""

import base64
import itertools
import json
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cluster import PARTITIONS, Topics, patiently
from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, ConfigSource, NewTopic, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from gate import PATIENCE, until
from trails import contents, locate

TIMESTAMP_TYPE = "message.timestamp.type"


@dataclass
class Record:
    """Its value and its headers' values are in base64."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: str | None
    headers: dict[str, str]
    value: str | None


def topic_id(topics: Topics, name: str) -> str:
    """As the gate writes it."""
    topic = topics.prefix + name

    def describe() -> Any:
        return topics.admin.describe_topics(TopicCollection([topic]))[topic].result()

    uuid = patiently(describe, f"the id of {topic}").topic_id
    halves = [uuid.get_most_significant_bits(), uuid.get_least_significant_bits()]
    return "".join(half.to_bytes(8, signed=True).hex() for half in halves)


def own_settings(topics: Topics, name: str) -> dict[str, str]:
    """The topic's settings that are not the broker's defaults."""
    resource = ConfigResource(ResourceType.TOPIC, topics.prefix + name)
    entries = topics.admin.describe_configs([resource])[resource].result()
    own_source = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
    return {key: entry.value for key, entry in sorted(entries.items()) if entry.source == own_source}


def read_messages(topics: Topics, name: str, partitions: int = PARTITIONS) -> list[Any]:
    """Every committed message of a topic, by partition and offset."""
    messages = []
    unread = set(range(partitions))

    def read_more(consumer: Consumer) -> bool:
        for message in consumer.consume(1000, 0.1):
            error = message.error()
            if error is None:
                messages.append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                raise KafkaException(error)
        return not unread

    with closing(topics.reader([])) as consumer:
        consumer.assign(topics.places([name])[:partitions])
        until(lambda: read_more(consumer), f"the end of {name}")
    return sorted(messages, key=lambda message: (message.partition(), message.offset()))


def as_record(topic: str, message: Any) -> Record:
    key = message.key()
    value = message.value()
    return Record(
        topic=topic,
        partition=message.partition(),
        offset=message.offset(),
        timestamp=message.timestamp()[1],
        key=None if key is None else key.decode(),
        headers={name: base64.b64encode(data).decode() for name, data in message.headers() or []},
        value=None if value is None else base64.b64encode(value).decode(),
    )


def evaluator_offsets(topics: Topics) -> list[int]:
    """How far the evaluators have read each partition of the requests topic."""
    group = topics.prefix + "evaluator"
    request = ConsumerGroupTopicPartitions(group, topics.places(["requests"], OFFSET_INVALID))
    found = topics.admin.list_consumer_group_offsets([request])[group].result()
    return [place.offset for place in sorted(found.topic_partitions, key=lambda place: place.partition)]


def save(gate: Any, folder: Path) -> None:
    """No stage may be running."""
    topics = Topics(gate.env)
    described = {}
    lines = []
    for topic, metadata in sorted(topics.admin.list_topics(timeout=PATIENCE).topics.items()):
        if not topic.startswith(topics.prefix):
            continue
        name = topic.removeprefix(topics.prefix)
        partitions = len(metadata.partitions)
        described[name] = {
            "id": topic_id(topics, name),
            "settings": own_settings(topics, name),
            "ends": [end_offset(topics, name, partition) for partition in range(partitions)],
        }
        if name == "replies":
            continue  # Only the process that asked would read them, and it has ended.
        for message in read_messages(topics, name, partitions):
            lines.append(json.dumps(asdict(as_record(name, message))) + "\n")
    summary = {"prefix": topics.prefix, "evaluator_offsets": evaluator_offsets(topics), "topics": described}
    (folder / "topics.json").write_text(json.dumps(summary, indent=2) + "\n")
    (folder / "records.jsonl").write_text("".join(lines))

    for name, data in contents(gate, gate.archive).items():
        path = folder / "archive" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    # The files in `signed` are about one archive's URL, which the copy does not have.
    shutil.copytree(gate.data, folder / "data", ignore=shutil.ignore_patterns("*.lock", "signed"))


def end_offset(topics: Topics, name: str, partition: int) -> int:
    place = TopicPartition(topics.prefix + name, partition)
    latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
    asked = topics.admin.list_offsets({place: latest}, isolation_level=IsolationLevel.READ_UNCOMMITTED)
    return int(asked[place].result().offset)


def stored_records(folder: Path) -> list[Record]:
    return [Record(**json.loads(line)) for line in (folder / "records.jsonl").read_text().splitlines()]


def consecutive_runs(records: list[Record]) -> Iterator[list[Record]]:
    """Splits one partition's records at each gap in their offsets."""
    run: list[Record] = []
    for record in records:
        if run and record.offset != run[-1].offset + 1:
            yield run
            run = []
        run.append(record)
    if run:
        yield run


class Loader:
    """Loads a saved installation into a gate that has no topics yet."""

    def __init__(self, gate: Any, folder: Path) -> None:
        self.gate = gate
        self.folder = folder
        self.topics = Topics(gate.env)
        self.summary = json.loads((folder / "topics.json").read_text())
        self.new_names = {self.summary["prefix"]: self.topics.prefix}
        self.misplaced: list[str] = []

    def load(self, records: list[Record]) -> None:
        self.create_topics()
        self.write_records(records)
        for name, topic in self.summary["topics"].items():
            if TIMESTAMP_TYPE in topic["settings"]:
                self.topics.configure([name], {TIMESTAMP_TYPE: topic["settings"][TIMESTAMP_TYPE]})
        self.commit_evaluator_offsets()
        self.upload_archive()
        shutil.copytree(self.folder / "data", self.gate.data)

    def renamed(self, data: bytes) -> bytes:
        for old, new in self.new_names.items():
            assert len(old) == len(new), f"{new} cannot take the place of {old}"
            data = data.replace(old.encode(), new.encode())
        return data

    def create_topics(self) -> None:
        """Until the records are in, the topics keep the time that each one is given. Retention never takes them."""
        wanted = []
        for name, topic in self.summary["topics"].items():
            settings = topic["settings"] | {TIMESTAMP_TYPE: "CreateTime", "retention.ms": "-1"}
            wanted.append(NewTopic(self.topics.prefix + name, len(topic["ends"]), config=settings))
        for creation in self.topics.admin.create_topics(wanted).values():
            creation.result()
        for name, topic in self.summary["topics"].items():
            self.new_names[topic["id"]] = topic_id(self.topics, name)

    def write_records(self, records: list[Record]) -> None:
        """A gap in the offsets is where a transaction was committed, so committing one there makes the same gap."""
        plain = Producer(self.topics.client | {"enable.idempotence": True})
        transactional = Producer(self.topics.client | {"transactional.id": self.topics.prefix + "loader"})
        transactional.init_transactions(PATIENCE)
        for producer in (plain, transactional):
            # A producer that learns of a topic only when it first writes there waits a second each time.
            for name in self.summary["topics"]:
                producer.list_topics(self.topics.prefix + name, PATIENCE)
        for (name, partition), group in itertools.groupby(records, lambda record: (record.topic, record.partition)):
            end = self.summary["topics"][name]["ends"][partition]
            for run in consecutive_runs(list(group)):
                if run[-1].offset + 1 == end:
                    self.send(plain, run)
                else:
                    self.send_in_transaction(transactional, run)
        assert not self.misplaced, self.misplaced

    def send_in_transaction(self, producer: Producer, run: list[Record]) -> None:
        producer.begin_transaction()
        self.send(producer, run)
        producer.commit_transaction(PATIENCE)
        # The broker writes the commit marker after it has answered.
        last = run[-1]
        until(
            lambda: self.misplaced or end_offset(self.topics, last.topic, last.partition) > last.offset + 1, "a marker"
        )

    def send(self, producer: Producer, run: list[Record]) -> None:
        for record in run:

            def check_offset(error: Any, message: Any, record: Record = record) -> None:
                if error or message.offset() != record.offset:
                    self.misplaced.append(f"{record.topic} offset {record.offset}: {error or message.offset()}")

            producer.produce(
                self.topics.prefix + record.topic,
                partition=record.partition,
                timestamp=record.timestamp,
                key=record.key,
                headers=[(name, base64.b64decode(data)) for name, data in record.headers.items()],
                value=None if record.value is None else self.renamed(base64.b64decode(record.value)),
                on_delivery=check_offset,
            )
        assert producer.flush(PATIENCE) == 0, "the broker did not take the records"

    def commit_evaluator_offsets(self) -> None:
        group = self.topics.prefix + "evaluator"
        places = [
            TopicPartition(self.topics.prefix + "requests", partition, offset)
            for partition, offset in enumerate(self.summary["evaluator_offsets"])
        ]
        self.topics.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, places)])[group].result()

    def upload_archive(self) -> None:
        """The archiver's marks have the audit topic's id in their names."""
        bucket, root = locate(self.gate, self.gate.archive)
        for name, data in contents(self.gate, self.folder / "archive").items():
            with bucket.open_output_stream(f"{root}/{self.renamed(name.encode()).decode()}", compression=None) as file:
                file.write(data)
