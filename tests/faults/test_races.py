"""Fifty simultaneous calls of 30 under a cap of 100 allow exactly three, and writers of the archive get along."""

import json
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from checker import unreplayed, unverified
from fleet import says
from gate import BINARY, PATIENCE, until
from proxy import READ_FILE, WRITE_FILE
from served import Served
from trails import archived, contents

POLICY = """
version: 1
default: allow
rules:
  - {id: cap, limit: {sum: args.amount, max: 100, window: 1h}, outcome: block}
"""
CALLS = [{"id": f"call-{n}", "agent": "billing", "action": "pay", "args": {"amount": 30}} for n in range(50)]


def check(gate, answers):
    assert Counter(answer["outcome"] for answer in answers) == {"allow": 3, "block": 47}
    events = gate.events()
    recorded = [(event["request_id"], event["outcome"]) for event in events if event["kind"] == "action.decided"]
    assert sorted(recorded) == sorted((answer["request_id"], answer["outcome"]) for answer in answers)
    assert unverified(gate, len(events)) + unreplayed(gate, len(CALLS)) == []


def test_from_fifty_processes_on_one_data_folder(embedded):
    embedded.apply(POLICY)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # All are running, and wait for the end of their input, before any of them decides.
    processes = [subprocess.Popen([BINARY, "--json", "decide"], env=embedded.env, **pipes) for _ in CALLS]
    embedded.processes += processes
    for process, call in zip(processes, CALLS, strict=True):
        print(json.dumps(call), file=process.stdin, flush=True)
    for process in processes:
        process.stdin.close()
    assert Counter(process.wait(PATIENCE) for process in processes) == {0: 3, 4: 47}
    check(embedded, [json.load(process.stdout) for process in processes])


def test_through_two_servers_on_kafka(kafka):
    def ask(server, call):
        everyone.wait(PATIENCE)
        return server.post("/v1/decisions", call)

    kafka.apply(POLICY)
    everyone = threading.Barrier(len(CALLS))
    with Served(kafka) as first, Served(kafka) as second, ThreadPoolExecutor(len(CALLS)) as pool:
        answers = list(pool.map(ask, [first, second] * 25, CALLS))
    assert sum(answer["goes_ahead"] for answer in answers) == 3
    check(kafka, answers)


def files(scene):
    """The bytes of each file of one chain. They are read again if one goes meanwhile."""
    while True:
        with suppress(FileNotFoundError):
            return contents(scene.gate, f"{scene.gate.archive}/events/chain=acme")


def await_archive(scene, archiver):
    def has_caught_up():
        assert not says(archiver, "not being archived"), archiver.log.read_text()
        return len(archived(scene.gate)) == events

    events = len(scene.gate.events())
    until(has_caught_up, "the archiver to catch up")


def test_erase_succeeds_though_the_archiver_rewrites_the_file_first(scene):
    scene.expect_erased(scene.decide(10, tenant="acme", session="private"))
    scene.gate.run("archive")
    scene.stop("evaluator")
    scene.stop("chainer")
    with scene.behind_proxy("all") as (service, service_store), scene.behind_proxy("erase") as (command, command_store):
        service_store.hold(WRITE_FILE)
        stages = service.start("run", "all")
        until(lambda: says(stages, "taking over") == 4, "the chainer and the archiver to take over")
        before = files(scene)

        def is_recorded():
            return any(event["kind"] == "payload.erased" for event in scene.gate.events())

        # The command goes on one read at a time, until it has recorded the erasure and listed the files to rewrite.
        command_store.hold(READ_FILE)
        erase = command.start("audit", "erase", "--session", "private", "--reason", "asked for", "--yes")
        while until(command_store.held, "the command to read a file") and not is_recorded():
            command_store.hold(READ_FILE)

        service_store.hold(None)
        until(lambda: before.items() - files(scene).items(), "the archiver to rewrite the file")
        command_store.hold(None)
        assert erase.wait(PATIENCE) == 0, erase.log.read_text()
        await_archive(scene, stages)
        scene.fleet.stop(stages)
    scene.check()


def test_the_stale_file_of_a_paused_archiver_halts_nothing(scene):
    scene.decide(5, tenant="acme")
    scene.gate.run("archive")
    scene.expect_erased(scene.decide(5, tenant="acme", session="private"))
    with scene.behind_proxy("paused") as (gate, store):
        store.hold(WRITE_FILE)
        paused = gate.start("archive")
        until(store.held, "the archiver to upload a file")
        # Its upload is on the way, and it never gets to tidy up after it.
        scene.fleet.kill(paused)

        # Another writes a longer file of the same name, erases inputs from it, and merges it away.
        scene.decide(5, tenant="acme")
        scene.gate.run("audit", "erase", "--session", "private", "--reason", "asked for", "--yes")
        scene.gate.run("archive", "--merge")
        merged = files(scene)
        store.hold(None)
        (stale,) = until(lambda: files(scene).keys() - merged.keys(), "the stale file to arrive")

    scene.decide(5, tenant="acme")
    await_archive(scene, scene.start("archiver"))
    until(lambda: stale not in files(scene), "the stale file to be swept")
    scene.check()
