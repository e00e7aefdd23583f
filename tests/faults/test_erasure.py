"""An erasure and a merge meet on S3, and the erased inputs stay gone. A proxy holds one of the two at a request."""

import pytest
from gate import PATIENCE, until
from proxy import READ_FILE, WRITE_FILE

MERGE = ["archive", "--merge"]
ERASE = ["audit", "erase", "--session", "private", "--reason", "asked for", "--yes"]


def archive_small_files(scene):
    """The inputs to be erased lie in the second of three files, so an erasure has no cause to change the first."""
    for session in ("earlier", "private", "later"):
        bodies = scene.decide(scene.rng.randint(3, 10), tenant="acme", session=session)
        if session == "private":
            scene.expect_erased(bodies)
        scene.gate.run("archive")


def overtake(scene, slow_command, request, fast_command):
    """Runs one command from start to end while another is held at a request. Both must succeed."""
    with scene.behind_proxy("slow") as (gate, store):
        store.hold(request)
        slow = gate.start(*slow_command)
        until(lambda: store.held() or slow.poll() is not None, f"the request {request}")
        assert store.held(), f"{slow_command} made no request {request}:\n{slow.log.read_text()}"
        scene.gate.run(*fast_command)
        store.hold(None)
        assert slow.wait(PATIENCE) == 0, slow.log.read_text()


@pytest.mark.parametrize("held_at", [READ_FILE, WRITE_FILE], ids=["read", "write"])
def test_an_erasure_overtakes_a_merge(scene, held_at):
    archive_small_files(scene)
    overtake(scene, MERGE, held_at, ERASE)
    scene.check()


def test_a_merge_overtakes_an_erasure(scene):
    archive_small_files(scene)
    overtake(scene, ERASE, WRITE_FILE, MERGE)
    scene.check()


def test_a_killed_merge_puts_nothing_back(scene):
    """The merge is killed while its write is on its way, and that write lands after the erasure has ended."""
    archive_small_files(scene)
    with scene.behind_proxy("killed") as (gate, store):
        store.hold(WRITE_FILE)
        merge = gate.start(*MERGE)
        until(store.held, "the merge to write")
        scene.fleet.kill(merge)
        scene.gate.run(*ERASE)
        relayed = store.count("request")
        store.hold(None)
        until(lambda: store.count("request") > relayed, "the write to reach S3")

    private = scene.gate.events("--session", "private")
    assert private and not any(event.get("args") for event in private)
    scene.check()
