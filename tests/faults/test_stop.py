"""Under load with two chainers, nothing that matches goes ahead once `stop` has returned."""

import itertools
import json
import threading
import time
from contextlib import closing

from cluster import PARTITIONS, Topics
from confluent_kafka import Producer
from evidence import EVENT
from fleet import says
from gate import until

TENANTS = [f"team-{number}" for number in range(8)]
BACKLOG = 10_000


class Load:
    """About 400 proposals a second, of which half are the runaway's."""

    def __init__(self, topics):
        self.topic, self.producer = topics.prefix + "requests", Producer(topics.client)
        self.numbers, self.over = itertools.count(), threading.Event()

    def send(self, count):
        for number in itertools.islice(self.numbers, count):
            agent = "runaway" if number // len(TENANTS) % 2 else "steady"
            proposal = {"tenant": TENANTS[number % len(TENANTS)], "agent": agent, "action": "pay"}
            self.producer.produce(self.topic, json.dumps(proposal))

    def run(self):
        while not self.over.wait(0.04):
            self.send(16)


def decisions_between(topics, start, end):
    """Those whose places in the audit topic lie between these offsets."""
    found, unread = [], set(range(PARTITIONS))
    with closing(topics.reader(["audit"])) as reader:
        while unread:
            for record in reader.consume(5000, 0.2):
                place = ("audit", record.partition())
                if record.offset() >= end[place]:
                    unread.discard(record.partition())
                elif not record.error() and record.offset() >= start[place]:
                    found.append(EVENT.decode(record.value()))
    return [event for event in found if event["kind"] == "action.decided"]


def test_nothing_matching_goes_ahead_after_stop_returns(kafka):
    topics, seconds = Topics(kafka.env), {}
    kafka.env["PRECEDENT_NO_STAND_IN"] = "true"
    kafka.apply("version: 1\ndefault: allow\n")
    evaluator, load = kafka.start("run", "evaluator"), Load(topics)

    def ends():
        return topics.ends(["audit"])

    def await_decisions(count=200):
        start = ends()
        until(lambda: all(end > start[place] + count for place, end in ends().items()), "decisions in each partition")

    def second_chainer():
        chainer = kafka.start("run", "chainer")
        until(lambda: says(chainer, "taking over"), "a second chainer")
        await_decisions()
        return chainer

    def stop_round(name, then=lambda: None):
        began = time.monotonic()
        stop = kafka.json("stop", "agent=runaway", "--reason", "It runs away.")["id"]
        seconds[name], start = round(time.monotonic() - began, 2), ends()
        then()
        await_decisions()
        decisions = decisions_between(topics, start, ends())
        seen = {(event["tenant"], event["agent"], event["outcome"]) for event in decisions}
        assert seen == {(t, *result) for t in TENANTS for result in (("runaway", "block"), ("steady", "allow"))}, name
        kafka.run("resume", stop)

    threading.Thread(target=load.run, daemon=True).start()
    try:
        chainer = second_chainer()
        stop_round("two chainers, then one killed", then=lambda: kafka.kill(chainer))
        kafka.kill(second_chainer())
        stop_round("a chainer just killed")
        kafka.stop(evaluator)
        load.send(BACKLOG)
        stop_round("requests backed up", then=lambda: kafka.start("run", "evaluator"))
    finally:
        load.over.set()
    print(f"\nseconds from the command to its return: {seconds}")
    assert kafka.json("replay")["changed_count"] == 0
