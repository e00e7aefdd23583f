"""The section that measures Kafka and object storage, under topics and an archive prefix of its own."""

import contextlib
import itertools
import json
import os
import subprocess
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import traffic
from bench import CANDIDATE, CURRENT, Bench, counts
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from measure import BenchError, Usage, agree, clean_environment, once

PATIENCE = 60.0
WARM_UP = 100


@contextlib.contextmanager
def deployment(bench: Bench) -> Iterator[dict[str, str]]:
    """Yields the environment of a new, empty deployment, and deletes its topics afterwards."""
    prefix = f"bench-{uuid.uuid4().hex[:8]}"
    brokers = os.environ["PRECEDENT_KAFKA"]
    env = clean_environment() | {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    env |= {
        "PRECEDENT_KAFKA": brokers,
        "PRECEDENT_TOPIC_PREFIX": prefix,
        "PRECEDENT_ARCHIVE": f"{os.environ['PRECEDENT_ARCHIVE'].rstrip('/')}-{prefix}",
        "PRECEDENT_DATA": str(bench.work / "kafka" / prefix),
        "PRECEDENT_LOG": "warn",
    }
    once([bench.binary, "topics", "create"], env)
    try:
        once([bench.binary, "policy", "apply", CURRENT], env)
        yield env
    finally:
        admin = AdminClient({"bootstrap.servers": brokers})
        ours = [name for name in admin.list_topics(timeout=PATIENCE).topics if name.startswith(f"{prefix}.")]
        for deletion in admin.delete_topics(ours).values():
            deletion.result()


class Client:
    """A plain producer of requests and consumer of committed answers."""

    def __init__(self, env: dict[str, str]) -> None:
        broker, prefix = {"bootstrap.servers": env["PRECEDENT_KAFKA"]}, env["PRECEDENT_TOPIC_PREFIX"]
        self.requests, answers = f"{prefix}.requests", f"{prefix}.answers"
        self.producer = Producer({**broker, "enable.idempotence": True, "linger.ms": 20})
        self.consumer = Consumer(
            {
                **broker,
                "group.id": f"{prefix}.client",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 20,
            }
        )
        partitions = self.consumer.list_topics(answers, PATIENCE).topics[answers].partitions
        self.consumer.assign([TopicPartition(answers, n, OFFSET_BEGINNING) for n in partitions])

    def ask(self, requests: list[bytes]) -> Counter[str]:
        """Sends all the requests as fast as it can, and counts the outcomes of their answers."""
        for request in requests:
            while True:
                try:
                    self.producer.produce(self.requests, request)
                    break
                except BufferError:
                    self.producer.poll(0.05)
        self.producer.flush(PATIENCE)
        outcomes: Counter[str] = Counter()
        heard = time.monotonic()
        while (missing := len(requests) - outcomes.total()) > 0:
            for answer in self.consumer.consume(min(missing, 10_000), 0.1):
                if answer.error():
                    raise BenchError(f"reading answers failed: {answer.error()}")
                headers = dict(answer.headers() or [])
                label = headers.get("outcome") or headers.get("status")
                outcomes[label.decode() if isinstance(label, bytes) else str(label)] += 1
                heard = time.monotonic()
            if time.monotonic() - heard > PATIENCE:
                raise BenchError(f"{missing} requests got no answer")
        return outcomes


def used_by(pid: int) -> tuple[float, float]:
    """A running process's CPU seconds and peak MiB."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak_kib = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(peak_kib) / 1024


def history(bench: Bench) -> dict[str, int]:
    proposals = bench.proposals(bench.kafka_count)
    with deployment(bench) as env:
        ingest = once([bench.binary, "--json", "ingest", proposals], env)
        bench.show("Kafka: ingest", ingest, bench.kafka_count)
        bench.show("Kafka: archive what is left", once([bench.binary, "archive"], env))
        replay = once([bench.binary, "--json", "replay", "--policy", CANDIDATE], env)
        bench.show("Kafka: replay from the archive", replay, bench.kafka_count)
    outcomes = counts(json.loads(ingest.output)["outcomes"])
    agree("proposals and ingested decisions", bench.kafka_count, sum(outcomes.values()))
    agree("ingest's and replay's outcomes", outcomes, counts(json.loads(replay.output)["before"]))
    return outcomes


def live(bench: Bench, expected: dict[str, int]) -> None:
    requests = [line.encode() for line in traffic.scaled(bench.source, bench.kafka_count, timed=False)]
    first_calls = list(itertools.repeat(b'{"agent":"bench","action":"files.read","args":{}}', WARM_UP))
    with deployment(bench) as env, subprocess.Popen([bench.binary, "run", "all"], env=env) as service:
        try:
            client = Client(env)
            with contextlib.closing(client.consumer):
                client.ask(first_calls)
                idle_cpu, _ = used_by(service.pid)
                started = time.perf_counter()
                outcomes = client.ask(requests)
                wall = time.perf_counter() - started
                cpu, peak_mib = used_by(service.pid)
        finally:
            service.terminate()
    agree("live and ingested outcomes", dict(outcomes), expected)
    bench.show("Kafka: live, request to answer", Usage(wall, cpu - idle_cpu, peak_mib, ""), len(requests))


def kafka(bench: Bench) -> None:
    if not (os.environ.get("PRECEDENT_KAFKA") and os.environ.get("PRECEDENT_ARCHIVE")):
        print("  not measured: set PRECEDENT_KAFKA and PRECEDENT_ARCHIVE")
        return
    live(bench, history(bench))
