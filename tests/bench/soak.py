"""The section that loads every stage for a long time, kills them, and times the chainer's return."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import sizing
from bench import HERE, Bench
from cluster import WINDOW, Deployment, Load, deployment
from measure import BenchError, Service, Usage, agree, expect_none
from report import Section

RESTART_SECONDS = 15
# The most by which late memory may pass early memory, and still be called flat.
FLAT = 1.1
PROBES = 999
# For the topics that only carry records between stages. The audit topic keeps every event.
SHORT_RETENTION = {"retention.ms": 180_000, "segment.bytes": 64 << 20}


def sampled(site: Deployment, stages: Service, proposals: Path) -> tuple[Load, list[float]]:
    """Sends the file at a steady rate, or as fast as the stages go if that is less, and samples their memory."""
    bench, samples = site.bench, []
    with ThreadPoolExecutor(1) as pool:
        rate = bench.count / bench.soak_seconds
        load = pool.submit(site.load, proposals, count=bench.count, rate=rate, window=WINDOW)
        while not wait([load], timeout=min(1, bench.soak_seconds / 20)).done:
            samples.append(stages.mib("VmRSS"))
            if len(samples) % 60 == 0:
                print(f"  sample {len(samples)}: {samples[-1]:.0f} MiB", flush=True)
    return load.result(), samples


def soak(bench: Bench, out: Section) -> None:
    proposals, probes = bench.proposals(bench.count), bench.proposals(PROBES)
    with deployment(bench, HERE / "soak.yaml") as site:
        for topic in ("requests", "decisions", "answers"):
            site.configure(topic, SHORT_RETENTION)
        with site.start(bench.binary, "run", "all") as stages:
            load, samples = sampled(site, stages, proposals)
            out.timing("Soak of run all", Usage(load.seconds, stages.cpu(), stages.mib("VmHWM")), bench.count)
        stages.log.rename(stages.log.with_name("soak.log"))
        started = time.time()
        with site.start(bench.binary, "run", "all"):
            back = site.load(probes, count=PROBES)
        report = json.loads(site.run("replay").output)
    agree("requests and recorded decisions", bench.count + PROBES, report["compared"])
    expect_none("decisions that replay changes", report["changed_count"])
    if not report["before"].get("block"):
        raise BenchError("no limit in soak.yaml fired, so the soak does not show their state")
    fifths = [statistics.median(samples[n * len(samples) // 5 : (n + 1) * len(samples) // 5]) for n in range(5)]
    for number, mib in enumerate(fifths, 1):
        out.figure(f"Median resident memory, fifth {number} of the soak", mib, "MiB")
    out.figure("p99 in the soak, from when a request was due", load.p99, "ms")
    out.figure(f"Memory late against early, over {sizing.duration(load.seconds)}", fifths[4] / fifths[1], most=FLAT)
    out.figure("From start to the first decision", back.first_seen - started, "s")
    name = f"From start to deciding for every tenant, {bench.count:,} events behind"
    out.figure(name, back.last_seen - started, "s", most=RESTART_SECONDS)
