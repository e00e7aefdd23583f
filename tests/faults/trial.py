"""One trial: traffic, faults in lanes, an outage half-way, and then the checker."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass
from random import Random
from typing import Any

import checker
import outage
import proxy
from cluster import PARTITIONS, Follower, Stack, Topics
from duckdb import DuckDBPyConnection
from evidence import Book
from faults import COMPACTED, EXPIRING, SEGMENT_SECONDS, Fault, Faults
from fleet import STAGES, Fleet
from gate import until
from traffic import OWN_TOPICS, Json, policy
from trails import on_disk

from clients import KafkaClients, RestClients

REST_CLIENTS, REST_SHARE = 4, 0.1
# The most seconds between a lane's faults in a long run. These two stop or slow all work, which must get its turn.
LONG_PAUSES = {"policies": 60, "brokers": 40}


@dataclass
class Plan:
    seed: int
    rate: int
    outage: int
    # Faults are repeated until both of these are reached. With neither, each is played once.
    decisions: int
    faults: int


@dataclass
class Result:
    evidence: DuckDBPyConnection
    violations: dict[str, list[str]]
    figures: Json


class Threads:
    """The first thread to fail ends the trial, with its error. The others are left behind."""

    def __init__(self) -> None:
        self.all: list[Future[Any]] = []

    def start(self, work: Callable[..., Any], *args: Any) -> Future[Any]:
        def run() -> None:
            try:
                future.set_result(work(*args))
            except BaseException as error:  # noqa: BLE001 - it is raised again by `join`
                future.set_exception(error)

        future: Future[Any] = Future()
        self.all.append(future)
        threading.Thread(target=run, daemon=True).start()
        return future

    def join(self, futures: list[Future[Any]]) -> None:
        while True:
            done = [future for future in self.all if future.done()]
            for future in done:
                future.result()
            if set(futures) <= set(done):
                return
            wait(set(self.all) - set(done), return_when=FIRST_COMPLETED)


class Trial:
    def __init__(self, plan: Plan, stack: Stack, gate: Any) -> None:
        self.plan, self.stack, self.gate = plan, stack, gate
        self.book, self.topics, self.threads = Book(gate.folder / "evidence"), Topics(gate.env), Threads()
        self.no_more_calls, self.over = threading.Event(), threading.Event()
        self.began = time.monotonic()

    def run(self) -> Result:
        # On busy cores, each change of thread waits for the scheduler, so a thread had better finish its batch.
        sys.setswitchinterval(0.25)
        names = (name for name in self.gate.env if name.startswith(("PRECEDENT_", "AWS_")))
        with proxy.started(self.gate.env["AWS_ENDPOINT"]) as store:
            settings = {name: self.gate.env[name] for name in names} | {"AWS_ENDPOINT": store.url()}
            with closing(Fleet(self.gate.folder, settings, self.plan.rate)) as fleet:
                try:
                    faults = self.set_up(store, fleet)
                    seen = self.disturb(faults)
                    s3 = {"requests": store.count("request"), "seconds": store.count("millisecond") // 1000}
                finally:
                    self.no_more_calls.set()
                    self.over.set()
                    self.book.close()
        disturbed = time.monotonic()
        evidence = self.book.open(on_disk(self.gate, f"{self.gate.archive}/events", self.book.folder / "archive"))
        violations = checker.violations(evidence, self.gate)

        def tally(key: str, rows: str) -> dict[str, int]:
            return dict(evidence.execute(f"SELECT {key}, count(*) FROM {rows} GROUP BY 1 ORDER BY 1").fetchall())

        counts = sorted(self.book.counts.items())
        figures = {
            "plan": vars(self.plan),
            "faults": faults.injected.total(),
            "decisions": checker.count(evidence, "decisions"),
            "violations": {promise: len(lines) for promise, lines in violations.items()},
            "seconds": {"trial": round(disturbed - self.began), "checker": round(time.monotonic() - disturbed)},
            "faults by kind": dict(sorted(faults.injected.items())),
            "events": tally("kind", "trail"),
            "outcomes": tally("outcome", "decisions"),
            "answers": tally("interface || ' ' || status", "answers"),
            "retries": {name.removeprefix("retry: "): count for name, count in counts if name.startswith("retry: ")},
            "messages": tally("split_part(name, '-', 1) || ' ' || status", "message_answers"),
            "hostile records": checker.count(evidence, "hostile"),
            "removed from Kafka": dict(faults.removed),
            "S3": s3,
            "outage": seen,
        }
        return Result(evidence, violations, figures)

    def set_up(self, store: proxy.Store, fleet: Fleet) -> Faults:
        plan, rng = self.plan, Random(self.plan.seed)
        self.gate.run("topics", "create", "--partitions", PARTITIONS, "--tenant", OWN_TOPICS)
        self.topics.configure(EXPIRING + COMPACTED, {"segment.ms": SEGMENT_SECONDS * 1000})
        self.topics.configure(COMPACTED, {"min.cleanable.dirty.ratio": 0.01})
        # The cleaner would merge the audit topic's small segments into one, which never grows old enough to go.
        self.topics.configure(["audit"], {"min.cleanable.dirty.ratio": 1})
        fleet.workers.update({stage: fleet.start(stage, rng) for stage in STAGES})
        fleet.await_takeover("chainer")
        self.gate.apply(policy(rng, plan.rate))
        fleet.servers += [fleet.serve(), fleet.serve()]
        kafka = KafkaClients(self.topics, self.book, plan.seed, plan.rate * (1 - REST_SHARE), sends_messages=True)
        rest = RestClients(fleet.servers, self.book, plan.seed)
        witness = Follower(self.topics, ["audit"], self.book.witnessed)
        return Faults(self.stack, self.topics, store, fleet, self.book, kafka, rest, witness, plan.rate)

    def disturb(self, faults: Faults) -> Json:
        """Gives what was seen of the outage."""
        plan, start, kafka, rest = self.plan, self.threads.start, faults.kafka, faults.rest
        followers = [start(follower.run, self.over) for follower in (kafka.answers, faults.witness)]
        clients = [start(kafka.run, self.no_more_calls), start(rest.follow_up, kafka, self.no_more_calls)]
        for number in range(REST_CLIENTS):
            clients.append(start(rest.run, f"rest{number}", plan.rate * REST_SHARE / REST_CLIENTS, self.no_more_calls))
        start(self.report, faults)
        self.threads.join([start(kafka.await_new_answers)])

        is_long = bool(plan.decisions or plan.faults)
        self.play(faults, is_long, 0.5)
        seen = start(outage.run, faults, plan.outage, Random(f"{plan.seed}/outage"))
        self.threads.join([seen])
        if is_long:
            self.play(faults, is_long, 1)

        self.threads.join([start(until, lambda: self.book.counts["releases"], "a release")])
        self.no_more_calls.set()
        self.threads.join([start(self.wind_down, faults, clients)])
        self.over.set()
        self.threads.join(followers)
        return dict(seen.result())

    def play(self, faults: Faults, is_long: bool, share: float) -> None:
        """Each lane plays its faults in a seeded order, until this share of the plan is reached."""

        def is_short() -> bool:
            decided, injected = self.book.counts["decisions"], faults.injected.total()
            return decided < self.plan.decisions * share or injected < self.plan.faults * share

        def lane(name: str, deck: list[Fault]) -> None:
            is_first = share < 1
            for round_number in range(1 << 30):
                for place, fault in enumerate(Random(f"{seed}/{name}/{round_number}").sample(deck, len(deck))):
                    if self.over.is_set() or not (is_first or is_short()):
                        return
                    rng = Random(f"{seed}/{name}/{round_number}/{place}")
                    time.sleep(rng.uniform(0, LONG_PAUSES.get(name, 6) if is_long else 1))
                    fault(rng)
                is_first = False

        seed = f"{self.plan.seed}/{share}"
        self.threads.join([self.threads.start(lane, name, deck) for name, deck in faults.lanes(is_long).items()])

    def wind_down(self, faults: Faults, clients: list[Future[Any]]) -> None:
        """The workers that met the faults must finish the work by themselves, and then stop cleanly."""
        until(lambda: all(client.done() for client in clients) and not faults.kafka.open, "the last answers")
        fleet = faults.fleet
        for process in [
            *(server.process for server in fleet.servers),
            *map(fleet.workers.get, ("evaluator", "chainer")),
        ]:
            fleet.stop(process)
        faults.kafka.answers.catch_up()
        faults.witness.catch_up()
        faults.await_archive()
        fleet.stop(fleet.workers["archiver"])

    def report(self, faults: Faults) -> None:
        while not self.over.wait(30):
            seconds, decided = time.monotonic() - self.began, self.book.counts["decisions"]
            print(
                f"{seconds:4.0f} s: {faults.injected.total()} faults, {decided} decisions, {len(faults.kafka.open)} open"
            )
