"""A receipt that is under way when a mask is activated is stored masked."""

import signal
import sqlite3
from contextlib import closing
from pathlib import Path

from gate import PATIENCE, until
from gating import receipts
from test_kafka_agent import records

OPEN = "version: 1\ndefault: allow\n"
MASKED = OPEN + "record:\n  mask: [args.password]\n"
RESULT = '{"password": "hunter2", "status": "sent"}'


def decided(gate):
    gate.apply(OPEN)
    return gate.decide({"agent": "billing", "action": "reset"})["id"]


def assert_stored_masked(gate):
    assert [event["kind"] for event in gate.events("--tenant", "default")][-2:] == [
        "policy.activated",
        "receipt.recorded",
    ]
    (receipt,) = receipts(gate)
    assert receipt["args"] == {"password": "[masked]", "status": "sent"}
    assert gate.json("audit", "verify")["intact"] is True


def test_a_receipt_that_waits_for_the_embedded_log(embedded):
    decision = decided(embedded)
    with closing(sqlite3.connect(embedded.data / "log.db", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        receipt = embedded.start("receipt", decision, "--result", RESULT)
        # The command sleeps only between its tries for the lock, and by then it has read the policy.
        status = Path(f"/proc/{receipt.pid}")
        until(lambda: "nanosleep" in (status / "wchan").read_text(), "the receipt to wait for the lock")
        receipt.send_signal(signal.SIGSTOP)
        until(lambda: "(stopped)" in (status / "status").read_text(), "the receipt to stop")
    embedded.apply(MASKED)
    receipt.send_signal(signal.SIGCONT)
    assert receipt.wait(PATIENCE) == 0
    assert_stored_masked(embedded)


def test_a_receipt_that_waits_for_the_chainer(kafka):
    def submit(*command):
        """Starts a command, and returns once its submission waits on the decisions topic."""
        waiting = len(records(kafka)["decisions"])
        process = kafka.start(*command, "--no-stand-in", "--timeout", f"{PATIENCE}s")
        until(lambda: len(records(kafka)["decisions"]) > waiting, "the submission")
        return process

    decision = decided(kafka)
    policy = kafka.write("masked.yaml", MASKED)
    change = submit("policy", "apply", policy, "--tenant", "default", "--yes", "--no-replay")
    receipt = submit("receipt", decision, "--result", RESULT)
    kafka.start("run", "chainer")
    assert (change.wait(PATIENCE), receipt.wait(PATIENCE)) == (0, 0)
    assert_stored_masked(kafka)
    assert not any(b"hunter2" in record.value() for record in records(kafka)["audit"])
