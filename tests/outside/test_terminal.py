"""What only a person at a terminal sees: questions and progress bars."""

import contextlib
import json
import os
import pty
import subprocess
import termios

import pytest
from gate import BINARY, PATIENCE
from trails import POLICY, history

OPEN = "version: 1\ndefault: allow\n"
HELD = {"agent": "billing", "action": "pay", "args": {"amount": 2000}}


def at_terminal(gate, *args, typed=""):
    """The exit status, and all that the terminal showed."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 100))
    process = subprocess.Popen(
        [BINARY, *args], stdin=theirs, stdout=theirs, stderr=theirs, cwd=gate.folder, env=gate.env | {"TERM": "xterm"}
    )
    gate.processes.append(process)
    os.close(theirs)
    # The end-of-file character keeps a question that nobody expected from hanging the test.
    os.write(ours, typed.encode() + b"\x04")
    shown = b""
    # Linux reports the closing of the other end as an error.
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    return process.wait(PATIENCE), shown.decode()


@pytest.fixture
def used(embedded):
    embedded.apply(POLICY)
    embedded.decide(HELD)
    return embedded


@pytest.mark.parametrize(
    ("typed", "status", "outcome"),
    [("y\n", 0, "allow"), ("n\n", 1, "require_approval"), ("\n", 1, "require_approval"), ("", 1, "require_approval")],
)
def test_apply_asks_before_it_loosens(used, typed, status, outcome):
    ended, shown = at_terminal(used, "policy", "apply", used.write("open.yaml", OPEN), typed=typed)
    assert "loosens 1 decision of recent history. Apply it? [y/N]" in shown
    assert (ended, used.decide(HELD)["outcome"]) == (status, outcome)


@pytest.mark.parametrize(
    ("policy", "options", "outcome"), [("version: 1\ndefault: block\n", [], "block"), (OPEN, ["--yes"], "allow")]
)
def test_apply_does_not_ask_when_it_tightens_or_is_told_not_to(used, policy, options, outcome):
    status, shown = at_terminal(used, "policy", "apply", used.write("next.yaml", policy), *options)
    assert "[y/N]" not in shown
    assert (status, used.decide(HELD)["outcome"]) == (0, outcome)


@pytest.mark.parametrize(("typed", "status", "erased"), [("y\n", 0, 1), ("n\n", 1, 0)])
def test_erase_asks(used, typed, status, erased):
    ended, shown = at_terminal(used, "audit", "erase", "--agent", "billing", "--reason", "ticket 7", typed=typed)
    assert "[y/N]" in shown
    assert (ended, used.json("audit", "verify")["erased"]) == (status, erased)


def test_a_progress_bar_shows_on_a_terminal_and_nowhere_else(embedded):
    embedded.apply(POLICY)
    proposals = embedded.write("history.jsonl", "\n".join(map(json.dumps, history())))
    for command in (["ingest", proposals], ["replay"], ["audit", "verify"], ["audit", "export", "--out", "all.jsonl"]):
        status, shown = at_terminal(embedded, *command)
        assert (status, "% (" in shown, "\x1b[2K" in shown) == (0, True, True), shown
        piped = embedded.run(*command)
        assert not {"\x1b", "\r"} & set(piped.stdout + piped.stderr)
