"""Answers go on after the decisions topic is made again, and after a batch of requests that cannot be read."""

from cluster import PARTITIONS
from gate import until
from hostile import send_oversized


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


def test_an_oversized_batch_is_refused_and_its_neighbours_are_not(scene):
    """The evaluator starts afterwards, so one fetch brings it all. In the trial it meets such a batch as it runs."""
    partition = scene.rng.randrange(PARTITIONS)
    scene.decide(20)
    scene.stop("evaluator")

    scene.send(5, partition, tenant="acme")
    send_oversized(scene.topics, scene.book, scene.rng, ("requests", partition), 1)
    scene.send(5, partition, tenant="acme")
    send_oversized(scene.topics, scene.book, scene.rng, ("requests", partition), scene.rng.randint(500, 1000))
    scene.send(5, partition, tenant="acme")

    scene.start("evaluator")
    scene.await_answers()
    scene.gate.run("archive")
    scene.check()
