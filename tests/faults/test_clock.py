"""A writer whose clock is two days fast is refused, and a budget that is spent for the day stays spent."""

import itertools
from random import Random

import checker
from evidence import Book
from faults import CLOCK_LEAP
from fleet import Clock
from gate import Gate, until
from served import Served
from traffic import DAILY_MAX, daily_policy, proposal

from clients import RestClients

ACCOUNT = {"tenant": "acme", "agent": "agent-0", "session": "session-0"}


def allowed(evidence):
    return checker.count(evidence, "decisions WHERE outcome = 'allow'")


def test_a_fast_evaluator_moves_no_window(scene):
    clock = Clock(scene.fleet.gate("clock").folder)
    scene.stop("evaluator")
    scene.fleet.workers["evaluator"] = scene.fleet.start("evaluator", scene.rng, clock)
    scene.decide(DAILY_MAX + 1, **ACCOUNT)

    clock.shift(CLOCK_LEAP)

    def has_struck():
        scene.send(1, **ACCOUNT)
        until(lambda: scene.book.counts["kafka refused for the clock"] or not scene.kafka.open, "an answer")
        scene.witness.catch_up()
        assert not scene.book.counts["dated tomorrow or later"], "the fast clock got a decision"
        return scene.book.counts["kafka refused for the clock"]

    until(has_struck, "the evaluator to be refused")
    # A writer with the right time is served meanwhile.
    body = scene.book.proposed(proposal(scene.rng, "command") | ACCOUNT)
    assert scene.gate.decide(body)["outcome"] == "block"

    clock.shift(0)
    scene.decide(DAILY_MAX, **ACCOUNT)
    scene.gate.run("archive")
    assert allowed(scene.check()) == DAILY_MAX


def test_a_fast_embedded_server_moves_no_window(embedded, tmp_path, pytestconfig):
    seed = pytestconfig.getoption("seed")
    rng = Random(seed)
    numbers = itertools.count()
    book = Book(tmp_path / "evidence")
    clock = Clock(tmp_path)
    embedded.apply(daily_policy(rng))

    def new_proposal():
        return book.proposed(proposal(rng, f"rest-{next(numbers)}") | ACCOUNT)

    with (
        Gate(tmp_path / "fast", {"PRECEDENT_DATA": str(embedded.data)} | clock.settings) as fast,
        Served(fast) as server,
    ):
        clients = RestClients([server], book, seed)
        clients.decide([new_proposal() for _ in range(DAILY_MAX + 1)], rng)

        def readiness():
            return server.request("GET", "/readyz", token=None).status

        def refused_proposal():
            body = new_proposal()
            statuses = clients.ask(server, [body])
            assert clients.seconds_behind > -CLOCK_LEAP / 2, "the fast clock got a decision"
            return body if statuses == ["503"] else None

        clock.shift(CLOCK_LEAP)
        refused = until(refused_proposal, "the server to be refused")
        assert book.counts["rest refused for the clock"] == 1
        assert readiness() == 503

        clock.shift(0)
        until(lambda: readiness() == 200, "the server to be ready again")
        clients.decide([refused, new_proposal()], rng)

    embedded.run("archive")
    book.close()
    evidence = book.open(embedded.data / "archive/events", archive_is_trail=True)
    checker.insist(evidence, embedded)
    assert allowed(evidence) == DAILY_MAX
