"""Fifty simultaneous calls of 30 under a cap of 100 allow exactly three."""

import json
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from checker import unreplayed, unverified
from gate import BINARY, PATIENCE
from served import Served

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
