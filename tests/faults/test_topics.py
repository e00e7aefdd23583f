"""Answers go on after the decisions topic is made again, and after a batch of requests that cannot be read."""

import json

import pytest
from cluster import PARTITIONS
from confluent_kafka import Producer
from fleet import says
from gate import PATIENCE, until
from traffic import proposal

# A consumer takes up to 100 MB at once.
EXPANDED_BYTES = 110_000_000


def remake_decisions(scene):
    """Every request must have its answer first, since what is on the topic is lost with it."""
    assert all(scene.topics.ends(["decisions"]).values())
    scene.topics.delete("decisions")
    scene.create_topics()
    until(lambda: not any(scene.topics.ends(["decisions"]).values()), "the new topic to be empty")


def test_a_remade_decisions_topic_is_read_from_its_start(scene):
    scene.decide(scene.rng.randint(60, 100))

    # The running chainer's offsets lie past the end of the new topic.
    remake_decisions(scene)
    scene.decide(scene.rng.randint(30, 50))

    # The next chainer's offsets lie within the new topic, so the brokers find nothing wrong with them.
    scene.stop("chainer")
    reached = scene.topics.ends(["decisions"])
    remake_decisions(scene)
    scene.send(scene.rng.randint(300, 400))

    def has_grown_past():
        return all(end > reached[place] for place, end in scene.topics.ends(["decisions"]).items())

    until(has_grown_past, "the new topic to grow past the old offsets")
    scene.start("chainer")
    scene.await_answers()

    scene.gate.run("archive")
    scene.check()


def send_oversized(scene, partition, records):
    """Writes one batch of proposals that is small on the wire, and gives the offsets of its records."""
    settings = {
        "compression.type": "zstd",
        "message.max.bytes": 2 * EXPANDED_BYTES,
        "batch.size": 2 * EXPANDED_BYTES,
        # Nothing leaves before the flush, so the records stay together.
        "linger.ms": 60_000,
        "enable.idempotence": True,
    }
    producer = Producer(scene.topics.client | settings)
    topic = scene.topics.prefix + "requests"
    # A record that waits for its topic's metadata may be sent apart from the later ones.
    producer.list_topics(topic, timeout=PATIENCE)
    offsets = []

    def delivered(error, message):
        assert error is None, f"the batch was not delivered: {error}"
        offsets.append(message.offset())

    padding = "x" * (EXPANDED_BYTES // records)
    for number in range(records):
        body = proposal(scene.rng, f"oversized-{number}") | {"model_output": padding}
        producer.produce(topic, json.dumps(body).encode(), partition=partition, on_delivery=delivered)
    assert producer.flush(PATIENCE) == 0
    return offsets


@pytest.mark.parametrize("evaluator", ["running", "stopped"])
def test_an_oversized_batch_is_passed_over_and_its_neighbours_are_not(scene, evaluator):
    partition = scene.rng.randrange(PARTITIONS)
    scene.decide(20)
    if evaluator == "stopped":
        scene.stop("evaluator")

    scene.send(5, partition, tenant="acme")
    send_oversized(scene, partition, 1)
    scene.send(5, partition, tenant="acme")
    send_oversized(scene, partition, scene.rng.randint(500, 1000))
    scene.send(5, partition, tenant="acme")

    if evaluator == "stopped":
        scene.start("evaluator")
    scene.await_answers()
    assert says(scene.fleet.workers["evaluator"], "batch")
    scene.gate.run("archive")
    scene.check()
