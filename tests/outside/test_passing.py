"""`decide`, the hook and the proxy archive their own folder, and their callers never wait for that."""

import fcntl
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
from gate import until
from gating import POLICY
from test_hook import hook, use
from test_mcp_proxy import call, proxy

READ = {"agent": "a", "action": "read"}


def by_proxy(gate):
    with proxy(gate) as wire:
        assert "result" in wire.ask(call("hello"))


WRITERS = {"decide": lambda gate: gate.decide(READ), "hook": lambda gate: hook(gate, use("hello")), "proxy": by_proxy}


def query(gate, sql):
    with closing(sqlite3.connect(gate.data / "log.db")) as log, log:
        return log.execute(sql).fetchone()


def make_due(gate):
    """The backlog is measured as a range of row numbers, so a gap stands in for a thousand events."""
    gate.apply(POLICY)
    gate.decide(READ)
    assert not (gate.data / "archiver.lock").exists()
    query(gate, "UPDATE events SET rowid = 1000 WHERE rowid = (SELECT max(rowid) FROM events)")


def is_free(file):
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    fcntl.flock(file, fcntl.LOCK_UN)
    return True


def wait_for_pass(gate):
    with (gate.data / "archiver.lock").open() as turn:
        until(lambda: is_free(turn), "the pass to end")


@contextmanager
def archive_locked(folder):
    folder.mkdir(exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize("writer", WRITERS)
def test_the_writer_ends_while_its_pass_cannot(embedded, writer):
    make_due(embedded)
    with archive_locked(embedded.data / "archive"):
        WRITERS[writer](embedded)
        with (embedded.data / "archiver.lock").open() as turn:
            assert not is_free(turn)
    wait_for_pass(embedded)
    assert query(embedded, "SELECT count(*) FROM events") == (0,)
    assert (embedded.data / "archiver.log").read_text() == ""
    assert embedded.json("audit", "verify")["intact"]


def test_a_pass_merges_small_files_in_the_archive_that_the_writer_named(embedded):
    embedded.env["PRECEDENT_ARCHIVE"] = "elsewhere"
    embedded.apply(POLICY)
    for _ in range(16):
        embedded.decide(READ)
        embedded.run("archive")
    make_due(embedded)
    embedded.decide(READ)
    wait_for_pass(embedded)
    files = list((embedded.folder / "elsewhere").glob("events/chain=default/*/*.parquet"))
    # Files are merged within a day, and the test may run over midnight.
    assert len(files) == 1 or len({file.parent for file in files}) == 2
    assert not (embedded.data / "archive").exists()


def test_a_removed_folder_stays_removed(embedded):
    make_due(embedded)
    with archive_locked(embedded.data / "archive"):
        embedded.decide(READ)
        turn = (embedded.data / "archiver.lock").open()
        shutil.rmtree(embedded.data)
    with turn:
        until(lambda: is_free(turn), "the pass to end")
    assert not embedded.data.exists()


def test_a_failed_pass_is_reported_and_not_repeated_at_once(embedded):
    make_due(embedded)
    (embedded.data / "archive").write_text("not a folder")
    embedded.decide(READ)
    wait_for_pass(embedded)
    turn = embedded.data / "archiver.lock"
    began = turn.read_text()
    embedded.decide(READ)
    assert turn.read_text() == began

    turn.write_text("0")
    done = embedded.run("decide", stdin='{"agent": "a", "action": "read"}')
    assert "the last try to archive the log reported" in done.stderr
    wait_for_pass(embedded)
