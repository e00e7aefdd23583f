"""The whole cluster down, while callers press on."""

import time
from collections import Counter
from random import Random

from cluster import NODES
from faults import Faults
from fleet import mebibytes, says
from gate import until
from traffic import Json, proposal

BULK = "x" * 200_000
# Each server is offered at least this much, so that one which kept it would be found out.
OFFERED_MIB = 128


def run(faults: Faults, seconds: float, rng: Random) -> Json:
    """Gives what was seen. Every process must live through it, and serve again."""
    servers, processes = faults.fleet.servers, faults.fleet.running()

    def readiness() -> set[int]:
        return {server.request("GET", "/readyz", token=None).status for server in servers}

    until(lambda: readiness() == {200}, "the servers to be ready")
    before = {name: mebibytes(process) for name, process in processes.items()}
    faults.stack.run("kill", *NODES)
    down = time.monotonic()
    until(lambda: readiness() == {503}, "the servers to notice")
    noticed, slowest, growth, rounds = time.monotonic(), 0.0, 0.0, 0
    statuses: Counter[str] = Counter()
    while (is_short := rounds * len(BULK) < OFFERED_MIB << 20) or time.monotonic() < down + seconds:
        for number, server in enumerate(servers):
            body = proposal(rng, f"outage-{rounds}-{number}") | {"model_output": BULK}
            asked = time.monotonic()
            statuses.update(faults.rest.ask(server, [faults.book.proposed(body, awaited=False)]))
            slowest = max(slowest, time.monotonic() - asked)
        growth = max(growth, *(mebibytes(process) - before[name] for name, process in processes.items()))
        rounds += 1
        time.sleep(0 if is_short else 0.1)
        assert time.monotonic() < down + seconds + 120, f"refusals are too slow: {statuses}, up to {slowest:.1f} s each"
    lasted = time.monotonic() - down
    faults.stack.run("start", *NODES)
    back, decided = time.monotonic(), faults.book.counts["rest decided"]
    faults.injected["cluster down"] += 1
    until(lambda: readiness() == {200} and faults.book.counts["rest decided"] > decided, "the servers to decide again")
    serving = time.monotonic()
    faults.kafka.await_new_answers()
    faults.topics.await_replicas()
    faults.await_archive()
    assert all(says(process, "\n") for process in processes.values())
    return {
        "seconds down": round(lasted, 1),
        "seconds until not ready": round(noticed - down, 1),
        "statuses": dict(statuses),
        "slowest refusal, seconds": round(slowest, 3),
        "MiB offered to each server": rounds * len(BULK) >> 20,
        "most growth of a process, MiB": round(growth, 1),
        "seconds from brokers up to decisions": round(serving - back, 1),
    }
