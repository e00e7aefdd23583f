"""A cluster under traffic is upgraded one stage at a time, and keeps every promise that the fault tests check."""

import os
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from unittest.mock import patch

import checker
import pytest
from cluster import PARTITIONS, Follower, Topics, patiently
from evidence import Book
from fleet import STAGES, Fleet
from gate import BINARY, ROOT, Gate, stack_settings, until
from traffic import OWN_TOPICS, policy, proposal
from trails import archived, on_disk
from trial import Threads

from clients import KafkaClients, RestClients

RELEASED = Path(os.environ.get("PRECEDENT_RELEASED_BIN", ROOT / "target/released/precedent")).resolve()
SEED = 1
# Proposals a second, over Kafka and over REST.
KAFKA_RATE = 40
REST_RATE = 20
# In the first order, new stages write what old ones read. The second is that of docs/operations.md.
ORDERS = [
    ["evaluator", "chainer", "archiver", "server"],
    ["archiver", "server", "chainer", "evaluator"],
]


@contextmanager
def released_binary():
    """Commands and services that start within the block use the released binary."""
    assert RELEASED.exists(), "build the released binary first: tests/released/run binary"
    with patch("gate.BINARY", RELEASED):
        yield


def binary_of(process):
    return Path(process.args[0])


class Upgrade:
    def __init__(self, gate, fleet):
        self.gate = gate
        self.fleet = fleet
        self.rng = Random(SEED)
        self.book = Book(gate.folder / "evidence")
        self.topics = Topics(gate.env)
        self.threads = Threads()
        self.no_more_calls = threading.Event()
        self.over = threading.Event()

    def close(self):
        self.no_more_calls.set()
        self.over.set()

    def wait_for(self, probe, what):
        """Like `until`, but it fails at once if a client has."""

        def probe_while_clients_run():
            self.threads.join([])
            return probe()

        until(probe_while_clients_run, what)

    def start_released_cluster(self):
        with released_binary():
            self.gate.run("topics", "create", "--partitions", PARTITIONS, "--tenant", OWN_TOPICS)
            for stage in STAGES:
                self.fleet.workers[stage] = self.start_worker(stage)
            self.fleet.await_takeover("chainer")
            self.change_policy()
            self.fleet.servers.append(self.fleet.serve())
            # The clients keep the tokens that the released binary makes here.
            self.rest = RestClients(self.fleet.servers, self.book, SEED)

    def start_worker(self, stage):
        options = ["--archive-interval", "1s"] if stage == "archiver" else []
        return self.fleet.gate(stage).start("run", stage, *options)

    def change_policy(self):
        """Its limits are new, so the chainer counts them from the trail and takes a snapshot."""
        self.gate.apply(policy(self.rng, KAFKA_RATE + REST_RATE))

    def start_traffic(self):
        self.kafka = KafkaClients(self.topics, self.book, SEED, KAFKA_RATE)
        self.witness = Follower(self.topics, ["audit"], self.book.witnessed)
        self.threads.start(self.kafka.answers.run, self.over)
        self.threads.start(self.witness.run, self.over)
        self.clients = [
            self.threads.start(self.kafka.run, self.no_more_calls),
            self.threads.start(self.rest.run, "rest", REST_RATE, self.no_more_calls),
            self.threads.start(self.rest.follow_up, self.kafka, self.no_more_calls),
        ]

    def await_progress(self):
        """Returns once every tenant has a new answer over Kafka, and a new proposal is decided over REST."""
        decided = self.book.counts["rest decided"]
        self.kafka.await_new_answers()
        self.wait_for(lambda: self.book.counts["rest decided"] > decided, "a decision over REST")

    def await_archive(self):
        """Returns once the archive holds every event that is recorded now."""
        recorded = {event["hash"] for event in self.gate.events()}
        self.wait_for(lambda: recorded <= {event["hash"] for event in archived(self.gate)}, "the archiver")

    def working_members(self, stage):
        """How many of the stage's processes have a partition to work on."""
        group = self.topics.prefix + stage
        description = patiently(lambda: self.topics.admin.describe_consumer_groups([group])[group].result(), group)
        return sum(1 for member in description.members if member.assignment.topic_partitions)

    def upgrade_worker(self, stage):
        old = self.fleet.workers[stage]
        self.fleet.workers[stage] = self.start_worker(stage)
        self.wait_for(lambda: self.working_members(stage) == 2, f"the old and the new {stage} to share the work")
        self.await_progress()
        if stage == "archiver":
            self.await_archive()
        assert binary_of(old) == RELEASED
        self.fleet.stop(old)

    def upgrade_server(self):
        old = self.fleet.servers[0]
        new = self.fleet.serve()
        self.fleet.servers.append(new)
        # The clients pick a server at random. This one goes to both, so that the new one meets the old one's answer.
        body = self.book.proposed(proposal(self.rng, "through-both-servers"))
        self.wait_for(lambda: self.rest.ask(old, [body]) in (["decided"], ["duplicate"]), "the old server")
        self.wait_for(lambda: self.rest.ask(new, [body]) == ["duplicate"], "the new server")
        self.await_progress()
        assert binary_of(old.process) == RELEASED
        self.fleet.servers.remove(old)
        self.fleet.stop(old.process)

    def finish(self):
        """Stops the traffic and then the stages, and gives the evidence."""
        self.wait_for(lambda: self.book.counts["releases"], "a hold to be released")
        self.no_more_calls.set()
        self.wait_for(lambda: all(client.done() for client in self.clients), "the clients to stop")
        self.wait_for(lambda: not self.kafka.open, "the last answers")
        self.await_archive()
        for process in self.fleet.running().values():
            assert binary_of(process) == BINARY
            self.fleet.stop(process)
        self.kafka.answers.catch_up()
        self.witness.catch_up()
        self.over.set()
        self.threads.join(self.threads.all)
        self.book.close()
        files = on_disk(self.gate, f"{self.gate.archive}/events", self.book.folder / "archive")
        return self.book.open(files)


@pytest.fixture
def upgrade(tmp_path):
    with Gate(tmp_path, stack_settings() | {"PRECEDENT_NO_STAND_IN": "true"}) as gate:
        settings = {name: value for name, value in gate.env.items() if name.startswith(("PRECEDENT_", "AWS_"))}
        with closing(Fleet(tmp_path, settings, KAFKA_RATE)) as fleet, closing(Upgrade(gate, fleet)) as upgrade:
            yield upgrade


@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
def test_an_upgrade_loses_and_repeats_nothing(upgrade, order):
    upgrade.start_released_cluster()
    upgrade.start_traffic()
    upgrade.await_progress()
    upgrade.await_archive()
    for stage in order:
        if stage == "server":
            upgrade.upgrade_server()
        else:
            upgrade.upgrade_worker(stage)
        # Each mix of versions meets a change of policy, made with the new binary.
        upgrade.change_policy()
        upgrade.await_progress()
    evidence = upgrade.finish()

    checker.insist(evidence, upgrade.gate)
    # The promises say little unless the traffic ran into the limits and was retried.
    for rows in ["outcome = 'allow'", "outcome = 'block'", "status = 'duplicate'"]:
        assert checker.count(evidence, f"answers WHERE {rows}"), rows
    # Auditors may upgrade last.
    with released_binary():
        assert checker.unverified(upgrade.gate, checker.count(evidence, "trail")) == []
