"""Checkpoints and proofs hold for Go's note and tlog packages, and show what a chain alone cannot."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from gate import Gate
from trails import EVENTS, POLICY, breaks, clone, fill, history, parquet_files, rewrite


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    """Runs the Go checker on a text, and gives what it prints, or None if it rejects the text."""
    folder = tmp_path_factory.mktemp("tlog")
    subprocess.run(["go", "build", "-o", folder / "tlog", "."], cwd=Path(__file__).parent / "tlog", check=True)

    def check(what, key, text, *hashes):
        (folder / "text").write_text(text, encoding="utf-8")
        done = subprocess.run(
            [folder / "tlog", what, key, folder / "text", *hashes], capture_output=True, text=True, check=False
        )
        assert done.returncode in (0, 1), done.stderr
        return done.stdout.split() if done.returncode == 0 else None

    return check


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    gate = fill(Gate(tmp_path_factory.mktemp("original")))
    gate.run("audit", "checkpoint", "--out", "kept.checkpoint")
    return gate


@pytest.fixture
def kept(original):
    """The options with which an auditor brings the checkpoints and the key."""
    return ["--checkpoint", original.folder / "kept.checkpoint", "--key", key_of(original)]


@pytest.fixture
def files(original, tmp_path):
    """An installation with a copy of the archive's events and policies, and no log, key or checkpoint."""
    gate = Gate(tmp_path)
    shutil.copytree(original.archive, gate.archive, ignore=shutil.ignore_patterns("checkpoints"))
    return gate


def key_of(gate):
    return gate.json("audit", "key")["public_key"]


def hashes(gate, tenant):
    return [event["hash"] for event in gate.events("--tenant", tenant)]


def checkpoint(gate, tenant):
    return gate.run("audit", "checkpoint", "--tenant", tenant).stdout


def altered(line):
    return ("B" if line[0] == "A" else "A") + line[1:]


def test_go_accepts_checkpoints_and_proofs(gate, go):
    fill(gate)
    key, chain = key_of(gate), hashes(gate, "42")
    origin = f"{key.split('+')[0]}/42"
    assert go("checkpoint", key, checkpoint(gate, "42"), *chain) == [origin, "31"]
    for index in (0, 15, 16, 30):
        proof = gate.run("audit", "prove", chain[index]).stdout
        assert go("proof", key, proof, chain[index]) == [origin, str(index), "31"]


def test_go_accepts_the_checkpoints_in_the_archive_and_a_tree_of_one(original, go):
    key = key_of(original)
    written = Path(original.archive, f"checkpoints/chain=acme/{31:020}.checkpoint").read_text(encoding="utf-8")
    assert go("checkpoint", key, written, *hashes(original, "acme"))[1] == "31"
    (only,) = hashes(original, "_default")
    assert go("proof", key, original.run("audit", "prove", only).stdout, only)[1:] == ["0", "1"]


def test_go_rejects_an_altered_checkpoint(original, go):
    key, chain, text = key_of(original), hashes(original, "acme"), checkpoint(original, "acme")
    root = text.split("\n")[2]
    assert go("checkpoint", key, text, *chain)[1] == "31"
    assert go("checkpoint", key, text.replace("\n31\n", "\n30\n"), *chain[:30]) is None
    assert go("checkpoint", key, text.replace(root, altered(root)), *chain) is None
    assert go("checkpoint", key, text.replace("/acme", "/42"), *chain) is None
    assert go("checkpoint", key, text, *reversed(chain)) is None


def test_a_proof_verifies_offline_and_an_altered_one_does_not(original, embedded, go):
    key, chain = key_of(original), hashes(original, "acme")
    proof = original.run("audit", "prove", chain[9]).stdout
    said = embedded.run("audit", "verify", embedded.write("p.tlog-proof", proof), "--key", key).stdout
    assert said.startswith("Proof holds — event #10 of acme is among the 31")
    assert go("proof", key, proof, chain[10]) is None
    sibling = proof.split("\n")[3]
    for old, new in [("index 9", "index 8"), (sibling, altered(sibling)), (f"{sibling}\n", ""), ("\n31\n", "\n32\n")]:
        forged = proof.replace(old, new)
        assert go("proof", key, forged, chain[9]) is None
        embedded.run("audit", "verify", embedded.write("p.tlog-proof", forged), "--key", key, status=1)


def test_the_files_and_a_key_are_enough(files, kept):
    report = files.json("audit", "verify", files.archive, *kept)
    assert (report["intact"], report["events"]) == (True, EVENTS)
    assert {chain["tenant"]: chain["proven"] for chain in report["chains"]} == {"42": 31, "_default": 1, "acme": 31}


def test_a_cut_tail_is_unproven_without_a_checkpoint_and_found_with_one(files, kept):
    rewrite(parquet_files(files, "acme")[-1], lambda rows: rows.pop())
    assert breaks(files, files.archive) == [("acme", 31, "truncated")]
    shutil.rmtree(Path(files.archive, "manifests"))
    assert "unproven" in files.run("audit", "verify", files.archive).stdout
    assert breaks(files, files.archive, *kept) == [("acme", 31, "truncated")]


def test_a_cut_export_is_found(original, embedded, kept):
    lines = original.run("audit", "export").stdout.splitlines(keepends=True)
    assert breaks(embedded, embedded.write("cut.jsonl", "".join(lines[:-3])), *kept) == [("acme", 29, "truncated")]


def test_one_tenants_export_verifies_against_the_checkpoints_of_all(original, embedded, kept):
    export = embedded.write("acme.jsonl", original.run("audit", "export", "--tenant", "acme").stdout)
    chains = embedded.json("audit", "verify", export, *kept, "--tenant", "acme")["chains"]
    assert [(chain["tenant"], chain["proven"]) for chain in chains] == [("acme", 31)]


def test_a_deleted_tenant_is_found(files, kept):
    shutil.rmtree(Path(files.archive, "events/chain=42"))
    assert breaks(files, files.archive, *kept) == [("42", 1, "truncated")]


def test_an_emptied_log_is_found(original, tmp_path, kept):
    gate = clone(original, tmp_path)
    shutil.rmtree(gate.archive)
    for path in gate.data.glob("log.db*"):
        path.unlink()
    assert sorted(breaks(gate, *kept)) == [(tenant, 1, "truncated") for tenant in ["42", "_default", "acme"]]


def test_a_history_written_again_with_fresh_hashes_is_found(embedded, kept):
    embedded.apply(POLICY)
    embedded.ingest([proposal | {"action": "pay"} for proposal in history()])
    assert embedded.json("audit", "verify")["events"] == EVENTS
    assert ("acme", 31, "checkpoint-mismatch") in breaks(embedded, *kept)


def test_a_checkpoint_by_another_key_is_refused(original, embedded):
    checkpoints = original.folder / "kept.checkpoint"
    done = original.run("audit", "verify", "--checkpoint", checkpoints, "--key", key_of(embedded), status=1)
    assert re.search("key|sign", done.stderr)
    assert "intact" not in done.stdout


def test_old_checkpoints_outlive_a_change_of_key(original, tmp_path, go):
    gate = clone(original, tmp_path)
    old = key_of(gate)
    rotated = gate.json("audit", "key", "--rotate")
    new = rotated["public_key"]
    assert new != old
    assert sorted(rotated["trusted"]) == sorted([old, new])

    gate.ingest(history(3, first=30))
    chain, text = hashes(gate, "acme"), checkpoint(gate, "acme")
    assert go("checkpoint", new, text, *chain)[1] == "34"
    assert go("checkpoint", old, text, *chain) is None
    report = gate.json("audit", "verify", "--checkpoint", original.folder / "kept.checkpoint", "--tenant", "acme")
    assert [(chain["seq"], chain["proven"]) for chain in report["chains"]] == [(34, 31)]
