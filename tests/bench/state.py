"""The sections for a large state: many counter keys on Kafka, and many tenants on both logs."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench import Bench, counts
from client import Json, state_mib
from cluster import deployment
from measure import Usage, agree, once
from report import Section
from rest import free_address

# Each decision is a new session, and adds one key to each limit.
LIMITS = 10
DECISIONS_PER_TENANT = 100
TIME_RATIO_MAX = 12
# The bound that docs/operations.md states for a chainer: this multiple of its state, and this much besides.
STATE_MULTIPLE, BASE_MIB = 1.5, 512


def policy(bench: Bench) -> Path:
    """A session may call once."""
    limits = [{"max": 1, "per": ["session"], "window": f"{24 + number}h"} for number in range(LIMITS)]
    rules = [{"id": f"once-{number}", "limit": limit, "outcome": "block"} for number, limit in enumerate(limits)]
    path = bench.folder("state") / "policy.yaml"
    path.write_text(json.dumps({"version": 1, "default": "allow", "rules": rules}))
    return path


def tenant_count(bench: Bench) -> int:
    """10,000 for the default --count, which is then the number of keys."""
    return max(10, bench.count // LIMITS // DECISIONS_PER_TENANT)


def calls(tenants: int, sessions: Iterable[int], name: str, time: datetime) -> Iterator[Json]:
    """The tenants take turns, as they do in live traffic."""
    for session in sessions:
        for tenant in range(tenants):
            call = {"id": f"{name}-{session}", "tenant": f"t{tenant}", "agent": "a", "action": "call"}
            yield call | {"session": f"s{session}", "time": (time + timedelta(seconds=session)).isoformat()}


def write(bench: Bench, name: str, proposals: Iterator[Json]) -> Path:
    path = bench.folder("state") / f"{name}.jsonl"
    with path.open("w") as out:
        out.writelines(json.dumps(proposal) + "\n" for proposal in proposals)
    return path


def first_calls(bench: Bench, tenants: int) -> Path:
    start = datetime.now(UTC) - timedelta(hours=2)
    return write(bench, "first", calls(tenants, range(DECISIONS_PER_TENANT), "first", start))


def outcomes(ingest: Usage) -> dict[str, int]:
    return counts(json.loads(ingest.output)["outcomes"])


def keys(bench: Bench, out: Section) -> None:
    tenants, address = tenant_count(bench), free_address()
    decisions = tenants * DECISIONS_PER_TENANT
    first = first_calls(bench, tenants)
    # Each tenant's oldest session is in a snapshot, and its newest may be only on the audit topic.
    later = datetime.now(UTC) - timedelta(hours=1)
    second = write(bench, "second", calls(tenants, [0, DECISIONS_PER_TENANT - 1], "second", later))
    probe = write(bench, "probe", calls(min(tenants, 100), [1], "probe", later - timedelta(minutes=1)))
    with deployment(bench, policy(bench)) as site:
        with site.start(bench.binary, "run", "chainer", "--metrics-listen", address) as chainer:
            ingest = site.run("ingest", "--no-stand-in", first)
            state, peak = state_mib(address), chainer.mib("VmHWM")
        started = time.monotonic()
        with site.start(bench.binary, "run", "chainer") as chainer:
            site.run("ingest", "--no-stand-in", "--timeout", "5m", probe)
            restart = time.monotonic() - started
            again = site.run("ingest", "--no-stand-in", second)
            restored_peak = chainer.mib("VmHWM")
    agree("first calls and allowed ones", {"allow": decisions}, outcomes(ingest))
    agree("second calls and blocked ones", {"block": 2 * tenants}, outcomes(again))
    out.timing(f"Ingest on Kafka, {tenants:,} tenants", ingest, decisions)
    out.figure(f"The state of {decisions * LIMITS:,} keys, as the chainer reports it", state, "MiB")
    bound = STATE_MULTIPLE * state + BASE_MIB
    out.figure("The chainer's peak memory", peak, "MiB", most=bound)
    out.figure("Its peak memory when it restores that state", restored_peak, "MiB", most=bound)
    out.figure("From a restart after kill -9 to the end of an ingest for 100 tenants", restart, "s")


def load_and_verify(bench: Bench, tenants: int) -> dict[str, Usage]:
    data = bench.folder("state") / "data"
    shutil.rmtree(data, ignore_errors=True)
    once(bench.command(data, "policy", "apply", policy(bench)))
    ingest = once(bench.command(data, "ingest", first_calls(bench, tenants)))
    agree("first calls and allowed ones", {"allow": tenants * DECISIONS_PER_TENANT}, outcomes(ingest))
    once(bench.command(data, "archive"))
    verify = once(bench.command(data, "audit", "verify"))
    # Each chain begins with an activation, and so does that of the default policy.
    agree("recorded and verified events", tenants * (DECISIONS_PER_TENANT + 1) + 1, json.loads(verify.output)["events"])
    return {"Ingest": ingest, "Verify": verify}


def crowd(bench: Bench, out: Section) -> None:
    tenants = tenant_count(bench)
    few, many = load_and_verify(bench, tenants // 10), load_and_verify(bench, tenants)
    for name, usage in many.items():
        out.timing(f"{name}, embedded, {tenants // 10:,} tenants", few[name], tenants // 10 * DECISIONS_PER_TENANT)
        out.timing(f"{name}, embedded, {tenants:,} tenants", usage, tenants * DECISIONS_PER_TENANT)
        out.figure(f"{name}'s time for ten times the tenants", usage.wall / few[name].wall, most=TIME_RATIO_MAX)
