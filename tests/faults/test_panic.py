"""A process in which a stage has panicked says so to its probes, and ends. The trial does this to every stage."""

import http.client
import re
from contextlib import closing
from random import Random

import checker
from evidence import Book
from fleet import Trap, says
from gate import PATIENCE, Gate, until
from served import Served
from traffic import daily_policy, proposal

from clients import RestClients


def probe(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def test_the_probes_fail_while_the_other_partition_finishes_its_write(scene):
    trap = Trap(scene.fleet.gate("trap").folder)
    scene.decide(40)
    with scene.behind_proxy("archiver") as (gate, store):
        gate.env |= trap.settings
        # The process cannot end while this write is open, which leaves time to ask the probes.
        store.hold(r"PUT .*/marks/.*-0\.json")
        archiver = gate.start("run", "archiver", "--archive-interval", "200ms", "--metrics-listen", "127.0.0.1:0")
        until(lambda: says(archiver, "taking over") == 2 and store.held(), "the archiver of partition 0 to write")
        port = int(re.search(r"metrics.*http://127\.0\.0\.1:(\d+)", archiver.log.read_text())[1])
        assert probe(port, "/healthz") == 200
        assert probe(port, "/readyz") == 200

        trap.spring(archiver, "archiver-1", scene.rng)
        until(lambda: probe(port, "/healthz") == 503, "/healthz to fail")
        assert probe(port, "/readyz") == 503
        store.hold(None)
        scene.fleet.await_end(archiver, 1)

    scene.decide(40)
    scene.gate.run("archive")
    scene.check()


def test_an_embedded_server_does_not_outlive_its_archiver(embedded, tmp_path, pytestconfig):
    seed = pytestconfig.getoption("seed")
    rng = Random(seed)
    book = Book(tmp_path / "evidence")
    trap = Trap(tmp_path)
    embedded.apply(daily_policy(rng))

    with Gate(tmp_path / "trapped", {"PRECEDENT_DATA": str(embedded.data)} | trap.settings) as trapped:
        with Served(trapped, "--archive-interval", "200ms") as server:
            bodies = [book.proposed(proposal(rng, f"rest-{number}")) for number in range(40)]
            RestClients([server], book, seed).decide(bodies, rng)
            trap.spring(server.process, "archiver", rng)
            until(lambda: server.process.poll() is not None, "the server to end")
        assert server.process.returncode == 1

    embedded.run("archive")
    book.close()
    checker.insist(book.open(embedded.data / "archive/events", archive_is_trail=True), embedded)
