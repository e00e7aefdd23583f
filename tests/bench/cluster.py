"""A deployment on the Kafka and S3 servers that the environment names, under topics and a prefix of its own."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import TARGET, Bench, size_of
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from measure import BenchError, Service, Usage, clean_environment, once, program, running

PATIENCE = 60.0
# The most requests under way when the load waits for the gate: enough to fill every stage's batches.
WINDOW = 50_000


def tool() -> Path:
    return program("KAFKA_BENCH_BIN", TARGET / "release/examples/kafka-bench", "run `cargo build --release --examples`")


@dataclass(frozen=True)
class Load:
    """What `kafka-bench load` saw. Times are seconds since 1970, and latencies milliseconds."""

    started: float
    first_seen: float
    last_seen: float
    p50: float
    p99: float
    bytes_sent: int
    bytes_seen: int

    @property
    def seconds(self) -> float:
        return self.last_seen - self.started


@dataclass(frozen=True)
class Deployment:
    bench: Bench
    prefix: str
    env: dict[str, str]
    admin: Any

    def run(self, *arguments: str | Path) -> Usage:
        return once([self.bench.binary, "--json", *arguments], self.env)

    def start(self, binary: Path, *arguments: str) -> contextlib.AbstractContextManager[Service]:
        return running([binary, *arguments], self.bench.folder("logs") / f"{'-'.join(arguments)}.log", self.env)

    def load(self, proposals: Path, **plan: float) -> Load:
        """Sends requests and waits for them all; `plan` holds the flags of `kafka-bench load`."""
        flags = [f"--{name}={value}" for name, value in plan.items()]
        return Load(**json.loads(once([tool(), "load", proposals, *flags], self.env).output))

    def configure(self, topic: str, settings: Mapping[str, int]) -> None:
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, f"{self.prefix}.{topic}", incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result(PATIENCE)

    def stored_bytes(self) -> int | None:
        """The size of its topics on the broker's disk, if the broker is the local stack's."""
        folders = Path(os.environ.get("PRECEDENT_STACK_DIR", os.devnull), "kafka").glob(f"{self.prefix}.*")
        return sum(size_of(folder, "*.log") for folder in folders) or None


@contextlib.contextmanager
def deployment(bench: Bench, policy: Path | None) -> Iterator[Deployment]:
    """Its topics are deleted afterwards."""
    brokers, archive = os.environ.get("PRECEDENT_KAFKA"), os.environ.get("PRECEDENT_ARCHIVE")
    if not (brokers and archive):
        raise BenchError("this needs Kafka and S3: start it with `tests/run`, or set PRECEDENT_KAFKA and _ARCHIVE")
    prefix = f"bench-{uuid.uuid4().hex[:8]}"
    env = clean_environment() | {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    env |= {
        "PRECEDENT_KAFKA": brokers,
        "PRECEDENT_TOPIC_PREFIX": prefix,
        "PRECEDENT_ARCHIVE": f"{archive.rstrip('/')}-{prefix}",
        "PRECEDENT_DATA": str(bench.work / "kafka" / prefix),
    }
    made = Deployment(bench, prefix, env, AdminClient({"bootstrap.servers": brokers}))
    made.run("topics", "create")
    try:
        if policy:
            made.run("policy", "apply", policy)
        yield made
    finally:
        ours = [name for name in made.admin.list_topics(timeout=PATIENCE).topics if name.startswith(f"{prefix}.")]
        for deletion in made.admin.delete_topics(ours).values():
            deletion.result(PATIENCE)
