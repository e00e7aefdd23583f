"""examples/verify_export.py, written from the docs alone, agrees with the product about every hash."""

import hashlib
import json
import subprocess
import sys
from itertools import pairwise

import pytest
import verify_export
from gate import ROOT, Gate
from trails import POLICY, breaks

NUMBERS = '{"z":9007199254740993,"a":12.50,"big":123456789012345678901234567890,"e":1E+400,"zero":-0,"tiny":1e-7}'
TEXT = 'Zürich 東京 😀 "quoted" \\ / \n\t\x00\x1f\x7f\u2028'


def record_every_shape(gate):
    gate.apply(POLICY.replace("args.password", "args.password, args.card.*"))
    base = {"tenant": "acme", "agent": "büro-agent", "action": "pay"}
    gate.decide(f'{{"id":"numbers","tenant":"acme","agent":"billing","action":"count", "args": {NUMBERS}}}')
    # RFC 8785 puts the emoji before the full-width letter; an order by code points does not.
    args = {"amount": 2000, "password": "hunter2", "card": {"Ａ": 1, "😀": 2, "a.b": 3}, TEXT: [TEXT, None, True, {}]}
    proposal = base | {"target": TEXT, "args": args, "context": {"é": TEXT}, "model_output": f"hunter2 {TEXT}"}
    held = gate.decide(proposal)["id"]
    gate.run("approvals", "grant", held, "--as", "prüfer", "--group", "finance", "--comment", "geprüft ✓")
    gate.run("approvals", "release", held, stdin=json.dumps(proposal))
    gate.run("receipt", held, "--result", '[1.10, "bezahlt"]')
    gate.run("receipt", "numbers", "--digest", "ab" * 32)
    gate.decide(base | {"id": "gone", "args": {"to": "someone"}})
    gate.run("audit", "erase", "--event", "gone", "--reason", "ticket 7", "--yes")
    return gate.run("audit", "export").stdout


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return record_every_shape(Gate(tmp_path_factory.mktemp("shapes")))


def verdict(text):
    command = [sys.executable, "-I", "-S", ROOT / "examples/verify_export.py"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    return done.returncode, (done.stdout + done.stderr).decode().strip()


def test_it_recomputes_every_hash(gate):
    gate.start("run", "all")
    export = record_every_shape(gate)
    assert verdict(export) == (0, "10 events verified")
    assert f'"args":{NUMBERS}' in export
    assert "hunter2" not in export


def test_it_verifies_the_demo(embedded):
    embedded.run("demo", "--sessions", 60)
    count = embedded.json("audit", "verify")["events"]
    assert count > 100
    assert verdict(embedded.run("audit", "export").stdout) == (0, f"{count} events verified")


def test_the_request_hash_follows_the_docs(export):
    line = export.split("\n")[2]
    event = json.loads(line, parse_int=verify_export.Number, parse_float=verify_export.Number)
    request = verify_export.dump({name: event[name] for name in ("tenant", "agent", "action", "args")}, sort=True)
    assert event["request_hash"] == hashlib.sha256(request.encode()).hexdigest()


@pytest.mark.parametrize(
    ("old", "new", "seq", "ours", "theirs"),
    [
        ('"outcome":"require_approval"', '"outcome":"allow"', 3, "wrong hash", "content-mismatch"),
        ('"actor":"prüfer"', '"actor":"other"', 4, "wrong hash", "content-mismatch"),
        ("9007199254740993", "9007199254740992", 2, "wrong payload_hash", "payload-mismatch"),
        ("12.50", "12.5", 2, "wrong payload_hash", "payload-mismatch"),
        ('{"é":', '{"e":', 3, "wrong context_hash", "payload-mismatch"),
        (f',"args":{NUMBERS}', "", 2, "an input is gone, and no erasure is recorded", "payload-missing"),
    ],
    ids=["outcome", "actor", "big-number", "spelling", "context", "dropped"],
)
def test_both_find_an_edit_at_the_same_event(export, embedded, old, new, seq, ours, theirs):
    edited = export.replace(old, new, 1)
    assert verdict(edited) == (1, f"acme #{seq}: {ours}")
    assert breaks(embedded, embedded.write("edited.jsonl", edited)) == [("acme", seq, theirs)]


@pytest.mark.parametrize(
    "order", [[0, 1, 2, 4], [0, 1, 2, 2, 3], [0, 1, 2, 4, 3]], ids=["removed", "repeated", "swapped"]
)
def test_both_find_an_event_out_of_place(export, embedded, order):
    lines = export.split("\n")
    edited = "".join(f"{lines[n]}\n" for n in order)
    assert verdict(edited) == (1, "acme #3: wrong seq")
    assert breaks(embedded, embedded.write("edited.jsonl", edited)) == [("acme", 3, "sequence-gap")]


def test_only_a_checkpoint_shows_an_edit_with_fresh_hashes(embedded):
    embedded.apply(POLICY)
    for action in ("db.drop", "pay"):
        embedded.decide({"agent": "billing", "action": action})
    embedded.run("audit", "checkpoint", "--tenant", "default", "--out", "kept.checkpoint")
    events = embedded.events("--tenant", "default")
    events[1]["outcome"] = "allow"
    for previous, event in pairwise(events):
        event["prev_hash"] = previous["hash"]
        event["id"] = "evt_" + verify_export.sha256(f"default\n{event['seq']}\n{previous['hash']}")[:24]
        event["hash"] = verify_export.entry_hash(event)
    forged = embedded.write("forged.jsonl", "".join(json.dumps(event) + "\n" for event in events))
    assert embedded.json("audit", "verify", forged)["events"] == 3
    assert breaks(embedded, forged, "--checkpoint", "kept.checkpoint") == [("default", 3, "checkpoint-mismatch")]
