"""After an erasure the value is nowhere, and everything else is as it was."""

import json

import pytest
from trails import EVENTS, POLICY, breaks, contents, decoded, fill, history, parquet_files, rewrite

INPUTS = ("args", "context", "model_output")
ERASE = ["audit", "erase", "--reason", "ticket 7", "--yes"]


def holders(gate, *values):
    """The files of the data folder and the archive that hold any of the values, in their bytes or decoded."""
    found = set()
    for place in (gate.data, gate.archive):
        for name, data in contents(gate, place).items():
            readable = decoded(data)
            if any(value.encode() in readable for value in values):
                found.add(name)
    return found


def values_of(numbers):
    return [f"{word}-acme-{n:04}" for word in ("note", "tier", "said") for n in numbers]


def without_inputs(events, is_erased):
    return [{k: v for k, v in event.items() if not (k in INPUTS and is_erased(event))} for event in events]


def test_an_erased_session_is_in_no_file(gate):
    fill(gate)
    gate.run("audit", "checkpoint", "--out", "kept.checkpoint")
    before, values = gate.events(), values_of(range(10, 15))
    assert holders(gate, *values)
    assert holders(gate, "hunter2") == set()

    gate.run(*ERASE, "--session", "acme-s2")
    assert holders(gate, *values) == set()
    *after, record = gate.events()
    assert after == without_inputs(before, lambda event: event.get("session") == "acme-s2")
    assert (record["kind"], record["reason"], record["actor"]) == ("payload.erased", "ticket 7", "operator")
    report = gate.json("audit", "verify", "--checkpoint", "kept.checkpoint")
    assert (report["intact"], report["events"], report["erased"]) == (True, EVENTS + 1, 5)
    assert gate.json("replay")["not_replayed"]["reasons"] == {"erased": 5}


@pytest.mark.parametrize("service", [False, True], ids=["alone", "beside-a-service"])
def test_a_live_action_is_erased_with_its_comment_release_and_receipt(embedded, service):
    embedded.apply(POLICY)
    if service:
        embedded.start("run", "archiver", "--archive-interval", "1h")
    # It is long enough to spill over SQLite's pages.
    proposal = {"agent": "billing", "action": "pay", "args": {"amount": 2000, "to": "private-payee " * 2000}}
    held = embedded.decide(proposal)["id"]
    embedded.run("approvals", "grant", held, "--as", "approver", "--group", "finance", "--comment", "private-comment")
    embedded.run("approvals", "release", held, stdin=json.dumps(proposal))
    embedded.run("receipt", held, "--result", "private-receipt")
    embedded.decide({"agent": "billing", "action": "pay", "args": {"to": "other-payee"}})
    values = ["private-payee", "private-comment", "private-receipt"]
    assert all(holders(embedded, value) for value in values)

    embedded.run(*ERASE, "--event", held)
    assert holders(embedded, *values) == set()
    assert holders(embedded, "other-payee")
    assert embedded.json("audit", "verify")["erased"] == 4


@pytest.mark.parametrize("rewritten", [0, 1, 6])
def test_a_kill_during_an_erasure_loses_nothing_else(embedded, rewritten):
    embedded.apply(POLICY)
    proposals = history(120, tenants=["acme"])
    embedded.ingest(proposal | {"agent": "leaver" if n % 2 else "billing"} for n, proposal in enumerate(proposals))
    before = embedded.events()
    files = {path: path.stat().st_ino for path in parquet_files(embedded, "acme")}

    process = embedded.start(*ERASE, "--agent", "leaver")
    while process.poll() is None and sum(path.stat().st_ino != inode for path, inode in files.items()) < rewritten:
        pass
    embedded.kill(process)
    assert embedded.json("audit", "verify")["intact"] is True
    assert embedded.events("--agent", "billing") == [event for event in before if event.get("agent") == "billing"]

    embedded.run(*ERASE, "--agent", "leaver")
    assert holders(embedded, *values_of(range(1, 120, 2))) == set()
    assert embedded.events()[:-1] == without_inputs(before, lambda event: event.get("agent") == "leaver")
    assert embedded.json("audit", "verify")["erased"] == 60


def test_an_erasure_excuses_no_other_missing_input(embedded):
    fill(embedded)
    embedded.run(*ERASE, "--event", "acme-12")
    (path,) = [path for path in parquet_files(embedded, "acme") if int(path.stem) == 12]
    rewrite(path, lambda rows: rows[3].update(dict.fromkeys(INPUTS)))
    assert breaks(embedded) == [("acme", 15, "payload-missing")]


def test_erasing_by_age_respects_the_floor(embedded):
    fill(embedded)
    embedded.decide({"tenant": "acme", "agent": "billing", "action": "pay", "args": {"to": "recent-payee"}})
    assert "184d" in embedded.run(*ERASE, "--before", "30d", status=2).stderr
    assert embedded.json("audit", "verify")["erased"] == 0
    embedded.run(*ERASE, "--before", "185d")
    assert embedded.json("audit", "verify")["erased"] == 60
    assert holders(embedded, *values_of(range(30))) == set()
    assert holders(embedded, "recent-payee")
