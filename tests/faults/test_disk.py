"""A full disk under an embedded server. The disk is a small tmpfs, in a mount namespace of the test's own."""

import errno
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import checker
import gate as gates
import pytest
from evidence import Book
from fleet import says
from gate import Gate, until
from served import Served
from traffic import policy

from clients import RestClients


class Disk:
    """`path` is the disk as the binary sees it, and `outside` as the test does."""

    def __init__(self, path, holder):
        self.path, self.outside = path, Path(f"/proc/{holder}/root{path}")

    def fill(self):
        with pytest.raises(OSError) as raised, open(self.outside / "filler", "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert raised.value.errno == errno.ENOSPC

    def free(self):
        (self.outside / "filler").unlink()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    path, inside = tmp_path / "disk", tmp_path / "precedent"
    path.mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "mounted\n", "this test needs user namespaces, to mount a tmpfs"
        enter = f"nsenter --target {holder.pid} --user --mount --preserve-credentials"
        inside.write_text(f'#!/bin/sh\nexec {enter} {shlex.quote(str(gates.BINARY))} "$@"\n')
        inside.chmod(0o755)
        monkeypatch.setattr(gates, "BINARY", inside)
        yield Disk(path, holder.pid)


@pytest.mark.parametrize("full", ["PRECEDENT_DATA", "PRECEDENT_ARCHIVE"])
def test_a_full_disk_loses_nothing_and_service_returns(disk, tmp_path, full, pytestconfig):
    """With no room for the log, callers are refused and the server is not ready. With none for the archive, it serves."""

    def await_more(what, more=20):
        enough = book.counts[what] + more
        until(lambda: book.counts[what] >= enough or [call.result() for call in calls if call.done()], what)

    def readiness():
        return server.request("GET", "/readyz", token=None).status

    def files():
        return set((disk.outside if full == "PRECEDENT_ARCHIVE" else tmp_path).glob("archive/events/*/*/*.parquet"))

    seed, book, over = pytestconfig.getoption("seed"), Book(tmp_path / "evidence"), threading.Event()
    settings = {"PRECEDENT_ARCHIVE": str(tmp_path / "archive")}
    settings[full] = str(disk.path / full.removeprefix("PRECEDENT_").lower())
    with Gate(tmp_path / "gate", settings) as gate:
        gate.apply(policy(Random(seed), 50))
        with Served(gate, "--archive-interval", "200ms") as server, ThreadPoolExecutor() as pool:
            clients = RestClients([server], book, seed)
            calls = [pool.submit(clients.run, f"rest{number}", 100, over) for number in range(4)]
            try:
                for _ in range(2):
                    await_more("rest decided")
                    complaints = says(server.process, "No space left")
                    if full == "PRECEDENT_DATA":
                        # SQLite gives space back now and then.
                        refused = book.counts["rest 503"]
                        until(lambda refused=refused: disk.fill() or book.counts["rest 503"] > refused + 20, "refusals")
                        until(lambda: disk.fill() or readiness() == 503, "the server not to be ready")
                    else:
                        until(lambda n=complaints: disk.fill() or says(server.process, "No space left") > n, "ENOSPC")
                        await_more("rest decided")
                        assert readiness() == 200
                    before = files()
                    disk.free()
                    await_more("rest decided")
                    until(lambda: readiness() == 200, "the server to be ready again")
                    until(lambda before=before: files() - before, "the archiver to go on")
                over.set()
                until(lambda: all(call.done() for call in calls), "the last answers")
            finally:
                over.set()
                clients.servers.clear()
        assert [call.result() for call in calls] and server.process.returncode == 0
        assert (book.counts["rest 503"] > 0) == (full == "PRECEDENT_DATA")
        gate.run("archive")
        archive = disk.outside / "archive" if full == "PRECEDENT_ARCHIVE" else tmp_path / "archive"
        book.close()
        evidence = book.open(archive / "events", archive_is_trail=True)
        checker.insist(evidence, gate)


def test_readiness_returns_with_no_caller(disk, tmp_path):
    """A load balancer sends nothing to a server that is not ready, so no decision can show that there is room again."""

    def readiness():
        return server.request("GET", "/readyz", token=None).status

    def is_refused():
        disk.fill()
        return server.request("POST", "/v1/decisions", {"agent": "billing", "action": "read"}).status == 503

    with Gate(tmp_path / "gate", {"PRECEDENT_DATA": str(disk.path / "data")}) as gate:
        gate.apply("version: 1\ndefault: allow\nrules: []\n")
        with Served(gate) as server:
            assert readiness() == 200
            until(is_refused, "a refusal")
            assert readiness() == 503
            disk.free()
            until(lambda: readiness() == 200, "the server to be ready again")
            assert server.post("/v1/decisions", {"agent": "billing", "action": "read"})["goes_ahead"]
