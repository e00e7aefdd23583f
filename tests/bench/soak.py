"""The section that loads every stage for a long time, kills them, and times the chainer's return."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import sizing
from bench import HERE, Bench
from client import served, state_mib
from cluster import WINDOW, Deployment, Load, deployment
from measure import BenchError, Service, Usage, agree, expect_none
from report import Section
from rest import await_listening, free_address

RESTART_SECONDS = 15
# From the second fifth of the soak to the last, a process may grow by this multiple of what its state does, and by this
# share of its size besides. docs/operations.md states the multiple.
STATE_MULTIPLE, SLACK = 1.5, 0.1
PROBES = 999
# For the topics that only carry records between stages. The audit topic keeps every event.
SHORT_RETENTION = {"retention.ms": 180_000, "segment.bytes": 64 << 20}


def sampled(site: Deployment, stages: Service, metrics: str, proposals: Path) -> tuple[Load, dict[str, list[float]]]:
    """Sends the file at a steady rate, or as fast as the stages go if that is less.

    Between two samples of memory, one action is held, granted, released and receipted through a server.
    """
    bench = site.bench
    samples: dict[str, list[float]] = {"stages": [], "state": [], "server": []}
    with proposals.open() as lines:
        tenant = json.loads(next(lines))["tenant"]
    with served(site, tenant) as (server, client), ThreadPoolExecutor(1) as pool:
        rate = bench.count / bench.soak_seconds
        load = pool.submit(site.load, proposals, count=bench.count, rate=rate, window=WINDOW)
        while not wait([load], timeout=min(1, bench.soak_seconds / 20)).done:
            client.hold_and_run(len(samples["state"]))
            samples["stages"].append(stages.mib("VmRSS"))
            samples["state"].append(state_mib(metrics))
            samples["server"].append(server.mib("VmRSS"))
            if len(samples["state"]) % 60 == 0:
                print("  " + ", ".join(f"{name} {mib[-1]:.0f} MiB" for name, mib in samples.items()), flush=True)
    return load.result(), samples


def fifths(samples: list[float]) -> list[float]:
    return [statistics.median(samples[n * len(samples) // 5 : (n + 1) * len(samples) // 5]) for n in range(5)]


def soak(bench: Bench, out: Section) -> None:
    proposals, probes, metrics = bench.proposals(bench.count), bench.proposals(PROBES), free_address()
    with deployment(bench, HERE / "soak.yaml") as site:
        for topic in ("requests", "decisions", "answers"):
            site.configure(topic, SHORT_RETENTION)
        with site.start(bench.binary, "run", "all", "--metrics-listen", metrics) as stages:
            await_listening(stages, metrics)
            load, samples = sampled(site, stages, metrics, proposals)
            out.timing("Soak of run all", Usage(load.seconds, stages.cpu(), stages.mib("VmHWM")), bench.count)
        stages.log.rename(stages.log.with_name("soak.log"))
        started = time.time()
        with site.start(bench.binary, "run", "all"):
            back = site.load(probes, count=PROBES)
        report = json.loads(site.run("replay").output)
    agree("requests and recorded decisions", bench.count + PROBES + len(samples["state"]), report["compared"])
    expect_none("decisions that replay changes", report["changed_count"])
    if not report["before"].get("block"):
        raise BenchError("no limit in soak.yaml fired, so the soak does not show their state")
    memory = {name: fifths(mib) for name, mib in samples.items()}
    for name, medians in memory.items():
        for number, mib in enumerate(medians, 1):
            out.figure(f"Median memory of the {name}, fifth {number} of the soak", mib, "MiB")
    out.figure("p99 in the soak, from when a request was due", load.p99, "ms")
    growth = {name: medians[4] - medians[1] for name, medians in memory.items()}
    for name, needed in [("stages", STATE_MULTIPLE * growth["state"]), ("server", 0)]:
        most = needed + SLACK * memory[name][1]
        out.figure(f"Growth of the {name} over {sizing.duration(load.seconds)}", growth[name], "MiB", most=most)
    out.figure("From start to the first decision", back.first_seen - started, "s")
    name = f"From start to deciding for every tenant, {bench.count:,} events behind"
    out.figure(name, back.last_seen - started, "s", most=RESTART_SECONDS)
