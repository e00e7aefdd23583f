"""A small installation on Kafka, for a fault that needs a quiet moment or an exact order. It ends with the checker."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from random import Random
from typing import Any

import checker
import proxy
from cluster import PARTITIONS, Follower, Topics
from duckdb import DuckDBPyConnection
from evidence import Book
from fleet import Fleet
from gate import until
from traffic import OWN_TOPICS, Json, daily_policy, proposal
from trails import on_disk
from trial import Threads

from clients import KafkaClients

# It only sets the sizes of the archiver's batches.
RATE = 150


class Scene:
    """An evaluator and a chainer are running. Nothing is sent or archived until a test asks for it."""

    def __init__(self, gate: Any, seed: int) -> None:
        self.gate = gate
        self.rng = Random(seed)
        self.numbers = itertools.count()
        self.book = Book(gate.folder / "evidence")
        self.topics = Topics(gate.env)
        settings = {name: value for name, value in gate.env.items() if name.startswith(("PRECEDENT_", "AWS_"))}
        self.fleet = Fleet(gate.folder, settings, RATE)
        self.kafka = KafkaClients(self.topics, self.book, seed, rate=0)
        self.witness = Follower(self.topics, ["audit"], self.book.witnessed)
        self.threads = Threads()
        self.over = threading.Event()

    def set_up(self) -> None:
        self.create_topics()
        self.start("chainer")
        self.start("evaluator")
        self.fleet.await_takeover("chainer")
        self.gate.apply(daily_policy(self.rng))
        self.threads.start(self.kafka.answers.run, self.over)
        self.threads.start(self.witness.run, self.over)

    def close(self) -> None:
        self.over.set()
        self.fleet.close()

    def create_topics(self) -> None:
        """Only those that are missing are made."""
        self.gate.run("topics", "create", "--partitions", PARTITIONS, "--tenant", OWN_TOPICS)

    def start(self, stage: str) -> Any:
        self.fleet.workers[stage] = self.fleet.start(stage, self.rng)
        return self.fleet.workers[stage]

    def stop(self, stage: str) -> None:
        self.fleet.stop(self.fleet.workers.pop(stage))

    def send(self, count: int, partition: int | None = None, **fields: str) -> list[Json]:
        """Gives the new proposals once the brokers have them. `fields` replace those that the seed chose."""
        bodies = [proposal(self.rng, f"kafka-{next(self.numbers)}") | fields for _ in range(count)]
        with self.kafka.lock:
            for body in bodies:
                self.kafka.send(self.book.proposed(body), partition=partition)
        until(lambda: self.kafka.producer.flush(1) == 0, "the requests to be delivered")
        return bodies

    def await_answers(self) -> None:
        """To every request, and to every retry that follows from one."""

        def is_answered() -> bool:
            self.threads.join([])
            with self.kafka.lock:
                return not self.kafka.open

        until(is_answered, "every request to be answered")

    def decide(self, count: int, **fields: str) -> list[Json]:
        bodies = self.send(count, None, **fields)
        self.await_answers()
        return bodies

    def expect_erased(self, bodies: list[Json]) -> None:
        """The checker then wants the inputs of these proposals gone from every file, and all others still there."""
        for body in bodies:
            self.book.add("erased", {"name": body["target"]})

    @contextmanager
    def behind_proxy(self, role: str) -> Iterator[tuple[Any, proxy.Store]]:
        """A gate whose processes reach S3 through a proxy of their own, and that proxy."""
        with proxy.started(self.gate.env["AWS_ENDPOINT"]) as store, self.fleet.gate(role) as gate:
            gate.env["AWS_ENDPOINT"] = store.url()
            yield gate, store

    def check(self) -> DuckDBPyConnection:
        """Stops the workers, which must all be alive, and holds the gate to its promises. Gives the evidence.

        The archive is taken as it is, since one more run of the archiver could mend what a fault has left.
        """
        for stage in list(self.fleet.workers):
            self.stop(stage)
        self.kafka.answers.catch_up()
        self.witness.catch_up()
        self.over.set()
        self.threads.join(self.threads.all)
        self.book.close()
        files = on_disk(self.gate, f"{self.gate.archive}/events", self.book.folder / "archive")
        evidence = self.book.open(files)
        checker.insist(evidence, self.gate)
        return evidence


@contextmanager
def staged(gate: Any, seed: int) -> Iterator[Scene]:
    with closing(Scene(gate, seed)) as scene:
        scene.set_up()
        yield scene
