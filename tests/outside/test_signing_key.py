"""A lost signing key or a damaged checkpoint is reported, and is not papered over."""

import json
from pathlib import Path

import pytest
from gate import Gate, until
from trails import EVENTS, archived, breaks, clone, contents, fill, parquet_files

PAY = {"tenant": "acme", "agent": "billing", "action": "pay"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fill(Gate(tmp_path_factory.mktemp("original")))


@pytest.fixture
def copy(original, tmp_path):
    with clone(original, tmp_path) as gate:
        yield gate


def key_file(gate):
    return gate.data / "keys/checkpoint.key"


def checkpoints(gate):
    return contents(gate, f"{gate.archive}/checkpoints")


@pytest.mark.parametrize(
    "command",
    [["checkpoint"], ["prove", "acme-12"], ["key"], ["bundle", "--out", "all.bundle"]],
    ids=["checkpoint", "prove", "key", "bundle"],
)
def test_a_command_that_signs_makes_no_new_key(copy, command):
    key_file(copy).unlink()
    done = copy.run("audit", *command, status=1)
    assert "checkpoint.key" in done.stderr
    assert "--rotate" in done.stderr
    assert not key_file(copy).exists()


def test_without_the_key_decisions_go_on_and_are_archived_unsigned(gate):
    fill(gate)
    signed = checkpoints(gate)
    key = key_file(gate).rename(gate.folder / "backup.key")
    assert gate.decide(PAY)["kind"] == "action.decided"
    assert "checkpoint.key" in gate.run("archive", status=1).stderr
    assert len(archived(gate)) == EVENTS + 1
    assert checkpoints(gate) == signed
    assert not key_file(gate).exists()

    key.rename(key_file(gate))
    gate.run("audit", "checkpoint")
    assert gate.json("audit", "verify")["intact"] is True


def test_without_the_key_the_archiver_goes_on_and_says_so(gate):
    fill(gate)
    signed = checkpoints(gate)
    key_file(gate).unlink()
    service = gate.start("run", "all", "--archive-interval", "200ms")
    for count in (EVENTS + 1, EVENTS + 2):
        gate.decide(PAY)
        until(lambda count=count: len(archived(gate)) == count, "the event to be archived")
    gate.stop(service)
    assert not key_file(gate).exists()
    assert checkpoints(gate) == signed
    assert "checkpoint.key" in service.log.read_text()


def test_rotating_starts_anew_on_purpose(copy):
    lost = copy.json("audit", "key")["public_key"]
    key_file(copy).unlink()
    copy.run("audit", "key", status=1)
    new = copy.json("audit", "key", "--rotate")["public_key"]
    assert new != lost
    copy.decide(PAY)
    copy.run("archive")
    copy.run("audit", "checkpoint", "--out", "kept.checkpoint")
    assert copy.json("audit", "verify", "--checkpoint", "kept.checkpoint", "--key", new)["intact"] is True


def spoil_the_newest_checkpoint(gate):
    """The chain of acme then has a sound checkpoint of 31 events, and an unreadable one of 32."""
    gate.decide(PAY)
    gate.run("archive")
    newest = max(Path(gate.archive).glob("checkpoints/chain=acme/*"))
    newest.write_text("not a checkpoint")


def test_an_unreadable_newest_checkpoint_fails_verify(copy):
    spoil_the_newest_checkpoint(copy)
    assert [(tenant, cause) for tenant, _, cause in breaks(copy)] == [("acme", "unreadable")]


def cut_the_chain(gate):
    """Takes away the log, and the last eleven events of acme."""
    for path in [*gate.data.glob("log.db*"), *parquet_files(gate, "acme")[-2:]]:
        path.unlink()


def test_a_cut_chain_is_found_behind_an_unreadable_checkpoint(copy):
    spoil_the_newest_checkpoint(copy)
    cut_the_chain(copy)
    assert ("acme", "truncated") in [(tenant, cause) for tenant, _, cause in breaks(copy)]


def test_a_cut_chain_is_not_continued_behind_an_unreadable_checkpoint(copy):
    spoil_the_newest_checkpoint(copy)
    cut_the_chain(copy)
    assert "checkpoint" in copy.run("decide", stdin=json.dumps(PAY), status=1).stderr
