"""The faults. Each waits until it has really struck, and then until the gate has got over it."""

import json
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

import hostile
from cluster import NODES, PARTITIONS, Follower, Stack, Topics
from evidence import Book
from fleet import STAGES, Clock, Fleet, Trap
from gate import PATIENCE, until
from proxy import Store
from traffic import OWN_POLICY, history, policy

from clients import ANSWERS, REQUESTS, KafkaClients, RestClients

Fault = Callable[[Random], None]
EXPIRING, COMPACTED = [*REQUESTS, *ANSWERS, "decisions", "audit"], ["state"]
SEGMENT_SECONDS = 5
# Retention's horizon moves on between two settings of it, so it is kept this far behind what is still needed.
MARGIN_SECONDS = 20
CLOCK_STEP = -3600
CLOCK_LEAP = 2 * 24 * 3600
HISTORY_AT_ONCE = 400


def kill_until_done(start: Callable[[], Any], rng: Random) -> int:
    """Kills a command later each time, until a run succeeds by itself. Gives the number of kills."""
    delay, kills, deadline = 0.01, 0, time.monotonic() + 3 * PATIENCE
    while True:
        process = start()
        with suppress(subprocess.TimeoutExpired):
            process.wait(delay)
        process.kill()
        if process.wait() == 0:
            return kills
        assert time.monotonic() < deadline, f"gave up waiting for a run to succeed:\n{process.log.read_text()}"
        if process.returncode == -signal.SIGKILL:
            delay, kills = min(PATIENCE, delay * rng.uniform(1.8, 2.6)), kills + 1


@dataclass
class Faults:
    stack: Stack
    topics: Topics
    store: Store
    fleet: Fleet
    book: Book
    kafka: KafkaClients
    rest: RestClients
    witness: Follower
    rate: int
    began: float = field(default_factory=time.time)
    injected: Counter[str] = field(default_factory=Counter)
    # By topic: the offsets that retention removed, and the records that were seen and then gone by compaction.
    removed: Counter[str] = field(default_factory=Counter)
    ingested: int = 0

    def lanes(self, thorough: bool) -> dict[str, list[Fault]]:
        """The faults of one lane follow each other, and lanes overlap. `thorough` adds variants."""
        each = [self.kill, self.pause, self.scale, self.panic]
        lanes: dict[str, list[Fault]] = {stage: [partial(fault, stage) for fault in each] for stage in STAGES}
        lanes["evaluator"].append(partial(self.step_clock, "evaluator"))
        lanes["archiver"].append(self.kill_before_commit)
        for stage in ("chainer", "archiver") if thorough else ():
            lanes[stage] += [partial(self.kill_twice, stage), partial(self.step_clock, stage)]
        return lanes | {
            "servers": [self.kill_server, self.kill_server, self.step_server_clock, self.leap_server_clock],
            "store": [partial(self.break_store, mode) for mode in ("down", "slow", "forgetful")],
            "brokers": [self.kill_broker],
            "cleaner": [self.expire, self.compact],
            "policies": [partial(self.switch_policy, scope) for scope in ("default", "tenant")],
            "input": [self.send_hostile, self.send_oversized, self.kill_ingest],
        }

    def replace(self, stage: str, rng: Random) -> None:
        self.fleet.workers[stage] = self.fleet.start(stage, rng)
        self.fleet.await_takeover(stage)
        self.await_work(stage)

    def await_work(self, stage: str) -> None:
        if stage == "archiver":
            self.await_archive()
        else:
            self.kafka.await_new_answers()

    def await_archive(self) -> None:
        ends = {number: end for (_, number), end in self.topics.ends(["audit"]).items()}
        until(lambda: self.store.has_archived(ends), "the archiver to catch up")

    def kill(self, stage: str, rng: Random) -> None:
        self.fleet.kill(self.fleet.workers[stage])
        self.injected[f"{stage} killed"] += 1
        self.replace(stage, rng)

    def kill_twice(self, stage: str, rng: Random) -> None:
        """The second kill meets the successor while it restores its state or works off the backlog."""
        self.fleet.kill(self.fleet.workers[stage])
        self.injected[f"{stage} killed"] += 1
        self.fleet.workers[stage] = self.fleet.start(stage, rng)
        self.fleet.await_takeover(stage, 1)
        time.sleep(rng.uniform(0, 0.5))
        self.kill(stage, rng)

    def kill_before_commit(self, rng: Random) -> None:
        held = self.store.count("held mark")
        self.store.hold_marks(True)
        until(lambda: self.store.count("held mark") > held, "the archiver to upload a file")
        self.fleet.kill(self.fleet.workers["archiver"])
        self.store.hold_marks(False)
        self.injected["archiver killed between upload and commit"] += 1
        self.replace("archiver", rng)

    def pause(self, stage: str, rng: Random) -> None:
        zombie = self.fleet.workers[stage]
        zombie.send_signal(signal.SIGSTOP)
        self.replace(stage, rng)
        zombie.send_signal(signal.SIGCONT)
        self.injected[f"{stage} paused, replaced and woken"] += 1
        self.drop_one(stage, zombie, rng)

    def scale(self, stage: str, rng: Random) -> None:
        self.drop_one(stage, self.fleet.start(stage, rng), rng)
        self.injected[f"{stage} added and one removed"] += 1

    def drop_one(self, stage: str, other: Any, rng: Random) -> None:
        """Lets two workers share a stage for a while, then stops either."""
        pair = [self.fleet.workers[stage], other]
        time.sleep(rng.uniform(2, 4))
        self.fleet.workers[stage] = pair.pop(rng.randrange(2))
        self.fleet.stop(pair[0])
        self.await_work(stage)

    def panic(self, stage: str, rng: Random) -> None:
        """It strikes the stage's own thread or the worker of one partition. The whole process must end."""
        trap = Trap(self.fleet.gate("trap").folder)
        old = self.fleet.workers[stage]
        worker = self.fleet.start(stage, rng, trap)
        self.fleet.workers[stage] = worker
        self.fleet.stop(old)
        self.fleet.await_takeover(stage)
        self.await_work(stage)
        trap.spring(worker, rf"{stage}(-\d+)?", rng)
        self.injected[f"{stage} panicked"] += 1
        self.fleet.await_end(worker, 1)
        self.replace(stage, rng)

    def step_clock(self, stage: str, rng: Random) -> None:
        clock, old = Clock(self.fleet.gate("clock").folder), self.fleet.workers[stage]
        self.fleet.workers[stage] = self.fleet.start(stage, rng, clock)
        self.fleet.stop(old)
        self.await_work(stage)
        clock.shift(CLOCK_STEP)
        time.sleep(rng.uniform(2, 3))
        # S3 may refuse a signature from another hour, and the other two stages need S3.
        if stage == "evaluator":
            self.await_work(stage)
        clock.shift(0)
        self.injected[f"{stage}'s clock stepped back"] += 1
        self.await_work(stage)

    def kill_server(self, rng: Random, clock: Clock | None = None) -> None:
        time.sleep(rng.uniform(2, 8))
        which = rng.randrange(len(self.fleet.servers))
        self.fleet.kill(self.fleet.servers[which].process)
        self.injected["server killed"] += 1
        self.fleet.servers[which] = self.fleet.serve(clock)

    def step_server_clock(self, rng: Random) -> None:
        clock = Clock(self.fleet.gate("clock").folder)
        self.kill_server(rng, clock)
        clock.shift(CLOCK_STEP)
        until(lambda: self.rest.seconds_behind > -CLOCK_STEP / 2, "a decision by the slow clock")
        time.sleep(rng.uniform(0, 2))
        clock.shift(0)
        self.injected["server's clock stepped back"] += 1

    def leap_server_clock(self, rng: Random) -> None:
        """The server's callers must be refused, and so turn to the other one."""
        clock = Clock(self.fleet.gate("clock").folder)
        self.kill_server(rng, clock)
        counts = self.book.counts
        refused = counts["rest refused for the clock"]

        def has_struck() -> bool:
            assert not counts["dated tomorrow or later"], "the fast clock got a decision"
            return counts["rest refused for the clock"] > refused

        clock.shift(CLOCK_LEAP)
        until(has_struck, "the fast server to be refused")
        time.sleep(rng.uniform(0, 2))
        clock.shift(0)
        self.injected["server's clock two days fast"] += 1
        self.kafka.await_new_answers()

    def break_store(self, mode: str, rng: Random) -> None:
        seen = self.store.count(mode)
        self.store.set_mode(mode)
        until(lambda: self.store.count(mode) > seen, f"a request to meet S3 {mode}")
        time.sleep(rng.uniform(1, 4))
        self.store.set_mode("up")
        self.injected["S3 failing after storing" if mode == "forgetful" else f"S3 {mode}"] += 1
        self.await_archive()
        time.sleep(rng.uniform(2, 8))

    def kill_broker(self, rng: Random) -> None:
        """It leads a partition of the audit topic. Once it is back, its partitions are moved to it again."""
        leaders = {node for (topic, _), node in self.topics.leaders().items() if topic == self.topics.prefix + "audit"}
        node = rng.choice(sorted(leaders & set(NODES)) or NODES)
        self.stack.run("kill", node)
        self.injected["broker killed"] += 1
        self.kafka.await_new_answers()
        self.stack.run("start", node)
        self.topics.await_replicas()
        self.move_leaders()
        time.sleep(rng.uniform(5, 15))

    def move_leaders(self) -> None:
        def moved() -> bool:
            self.topics.elect_preferred_leaders()
            return all(found.leader == found.replicas[0] for found in self.topics.partitions().values())

        before = self.topics.leaders()
        until(moved, "the leaders to move")
        if self.topics.leaders() != before:
            self.injected["leaders moved"] += 1
        self.kafka.await_new_answers()

    def expire(self, rng: Random) -> None:
        """Shortens retention until it has removed records from every topic, but none that a reader has yet to see."""
        time.sleep(max(self.began + MARGIN_SECONDS + 2 * SEGMENT_SECONDS - time.time(), rng.uniform(10, 20)))
        done_with, before = time.time(), self.topics.starts(EXPIRING)
        self.kafka.await_new_answers()
        self.kafka.await_old_answers()
        self.witness.catch_up()
        self.await_archive()

        def has_removed() -> bool:
            self.topics.configure(EXPIRING, {"retention.ms": int((time.time() - done_with + MARGIN_SECONDS) * 1000)})
            time.sleep(1)
            moved = {topic for (topic, at), start in self.topics.starts(EXPIRING).items() if start > before[topic, at]}
            return moved == set(EXPIRING)

        until(has_removed, "retention to remove records")
        self.topics.configure(EXPIRING, {"retention.ms": -1})
        for (topic, number), start in self.topics.starts(EXPIRING).items():
            self.removed[topic] += start - before[topic, number]
        self.injected["retention ran"] += 1
        time.sleep(rng.uniform(0, 2))

    def compact(self, _: Random) -> None:
        """The cleaner is always at work on the state topic. This waits until records that are there now are gone."""
        before = self.topics.oldest("state", 200)

        def gone() -> int:
            time.sleep(2)
            return len(before - self.topics.oldest("state", 200))

        self.removed["state"] += until(gone, "compaction to remove records")
        self.injected["compaction ran"] += 1

    def switch_policy(self, scope: str, rng: Random) -> None:
        time.sleep(rng.uniform(5, 15))
        gate, tenant = self.fleet.gate("policy"), ["--tenant", rng.choice(OWN_POLICY)] if scope == "tenant" else []
        gate.env["PRECEDENT_TIMEOUT"] = "90s"
        command = ["policy", "apply", gate.write("next.yaml", policy(rng, self.rate)), "--yes", "--no-replay", *tenant]
        until(lambda: gate.run(*command, status=None).returncode == 0, "a policy to be applied")
        self.injected[f"{scope} policy switched"] += 1
        self.kafka.await_new_answers()

    def send_hostile(self, rng: Random) -> None:
        time.sleep(rng.uniform(5, 20))
        hostile.send(self.topics, self.book, rng, f"hostile-{self.injected['hostile records sent']}")
        self.injected["hostile records sent"] += 1
        self.await_hostile_answers()

    def send_oversized(self, rng: Random) -> None:
        time.sleep(rng.uniform(2, 10))
        place = (rng.choice(REQUESTS), rng.randrange(PARTITIONS))
        hostile.send_oversized(self.topics, self.book, rng, place, rng.randint(1, 300))
        self.injected["oversized batch sent"] += 1
        self.await_hostile_answers()
        self.kafka.await_old_answers()

    def await_hostile_answers(self) -> None:
        counts = self.book.counts
        until(lambda: counts["hostile answers"] >= counts["hostile records"], "hostile records to be answered")

    def kill_ingest(self, rng: Random) -> None:
        """It counts as one fault, however many runs are killed."""
        gate, numbers = self.fleet.gate("history"), range(self.ingested, self.ingested + HISTORY_AT_ONCE)
        lines = [json.dumps(self.book.proposed(line | {"tenant": "past"})) for line in history(rng, numbers)]
        self.ingested, path = numbers.stop, gate.write("history.jsonl", "\n".join(lines))
        if kill_until_done(lambda: self.fleet.gate("ingest").start("ingest", path), rng):
            self.injected["ingest killed"] += 1
