"""The sections that measure the gate on Kafka and object storage."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import sizing
from bench import CANDIDATE, CURRENT, MEMORY_MIB, Bench, counts
from cluster import WINDOW, Deployment, Load, deployment, tool
from measure import Service, Usage, agree
from report import Section

SINGLE_REQUESTS = 200


@dataclass
class Pipeline:
    """Two running stages, which get each line of a file once."""

    site: Deployment
    stages: Sequence[Service]
    proposals: Path
    sent: int = 0

    def load(self, count: int, **plan: float) -> Load:
        self.sent += count
        try:
            return self.site.load(self.proposals, skip=self.sent - count, count=count, **plan)
        finally:
            for stage in self.stages:
                stage.check()

    def saturated(self, count: int) -> tuple[Load, Usage, list[float]]:
        """Also gives what the stages used together, and the CPU seconds of each."""
        before = [stage.cpu() for stage in self.stages]
        load = self.load(count, window=WINDOW)
        cpu = [stage.cpu() - idle for stage, idle in zip(self.stages, before, strict=True)]
        return load, Usage(load.seconds, sum(cpu), sum(stage.mib("VmHWM") for stage in self.stages)), cpu

    def singly(self) -> Load:
        return self.load(SINGLE_REQUESTS, window=1)

    def paced(self, rate: float) -> Load:
        bench = self.site.bench
        return self.load(max(1, min(round(rate * bench.load_seconds), 2 * bench.kafka_count)), rate=rate)


def kafka(bench: Bench, out: Section) -> None:
    """The copy and the gate take turns on one broker, which an unmeasured load through the copy has warmed."""
    count = bench.kafka_count
    proposals = bench.proposals(6 * count)
    with (
        deployment(bench, None) as bare,
        bare.start(tool(), "forward") as forward,
        bare.start(tool(), "commit") as commit,
    ):
        copy = Pipeline(bare, [forward, commit], proposals)
        copy.load(count, window=WINDOW)
        ours, our_half, our_single = gate(bench, out, proposals)
        copied, theirs, _ = copy.saturated(count)
        their_same = copy.paced(count / ours.wall / 2)
        their_single = copy.singly()
    for load in (copied, their_same):
        agree("the bytes that the copy took and gave", load.bytes_sent, load.bytes_seen)
    out.timing("The bare two-hop copy", theirs, count)
    for name, load in (
        ("The gate at half its rate", our_half),
        ("The gate, one request at a time", our_single),
        ("The copy, one request at a time", their_single),
        ("The copy at half the gate's rate", their_same),
    ):
        out.figure(f"{name}: median", load.p50, "ms")
        out.figure(f"{name}: p99", load.p99, "ms")
    out.figure("Rate against the bare copy", theirs.wall / ours.wall, least=0.55)
    out.figure("Median against the copy's, one request at a time", our_single.p50 / their_single.p50, most=1.5)
    out.figure("p99 against the copy's, both at half the gate's rate", our_half.p99 / their_same.p99, most=2)


def gate(bench: Bench, out: Section, proposals: Path) -> tuple[Usage, Load, Load]:
    count = bench.kafka_count
    with (
        deployment(bench, CURRENT) as site,
        site.start(bench.binary, "run", "evaluator") as evaluator,
        site.start(bench.binary, "run", "chainer") as chainer,
    ):
        pipeline = Pipeline(site, [evaluator, chainer], proposals)
        pipeline.load(count // 5 + 1, window=WINDOW)
        _, usage, (_, chainer_cpu) = pipeline.saturated(count)
        stored, stored_events = site.stored_bytes(), pipeline.sent
        single = pipeline.singly()
        site.run("archive")
        with site.start(bench.binary, "run", "archiver", "--archive-interval", "2s") as archiver:
            # A new archiver first reads past what is archived already.
            time.sleep(bench.load_seconds)
            half = pipeline.paced(count / usage.wall / 2)
            archiver.check()
        recorded = json.loads(site.run("replay", "--policy", CURRENT).output)["before"]
    sent = bench.work / "sent.jsonl"
    with proposals.open("rb") as lines, sent.open("wb") as start:
        start.writelines(next(lines) for _ in range(pipeline.sent))
    agree("outcomes on Kafka and of the same file", counts(recorded), bench.outcomes(sent, CURRENT))
    sent.unlink()
    out.timing("Evaluator and chainer, request to chained event", usage, count)
    out.figure(sizing.KAFKA_CPU, usage.cpu / count * 1e6, "µs")
    out.figure(sizing.CHAINER_CPU, chainer_cpu / count * 1e6, "µs")
    if stored:
        out.figure(sizing.KAFKA_BYTES, stored / stored_events, "bytes")
    return usage, half, single


def one_tenant(bench: Bench, out: Section) -> None:
    """One tenant's chain has one writer, so more partitions or machines do not raise this rate."""
    count, warm_up = bench.kafka_count, bench.kafka_count // 5
    proposals = bench.work / "one-tenant.jsonl"
    with bench.proposals(6 * count).open("rb") as lines, proposals.open("wb") as renamed:
        renamed.writelines(re.sub(rb'"tenant":"[^"]*"', b'"tenant":"one"', next(lines)) for _ in range(warm_up + count))
    with (
        deployment(bench, CURRENT) as site,
        site.start(bench.binary, "run", "evaluator") as evaluator,
        site.start(bench.binary, "run", "chainer") as chainer,
    ):
        pipeline = Pipeline(site, [evaluator, chainer], proposals)
        pipeline.load(warm_up, window=WINDOW)
        _, usage, _ = pipeline.saturated(count)
    out.timing("One tenant, request to chained event", usage, count)
    out.figure(sizing.TENANT_RATE, count / usage.wall, "a second")


def s3(bench: Bench, out: Section) -> None:
    count = bench.kafka_count
    with deployment(bench, CURRENT) as site:
        ingest = site.run("ingest", bench.proposals(count))
        site.run("archive")
        replay = site.run("replay", "--policy", CANDIDATE)
    outcomes, report = counts(json.loads(ingest.output)["outcomes"]), json.loads(replay.output)
    agree("proposals and ingested decisions", count, sum(outcomes.values()))
    agree("ingest's and replay's outcomes", outcomes, counts(report["before"]))
    agree("outcomes from S3 and the file", counts(report["after"]), bench.outcomes(bench.proposals(count), CANDIDATE))
    out.timing("Ingest on Kafka and S3", ingest, count)
    out.timing("Replay of that from S3", replay, count)
    out.figure("Peak memory of ingest on Kafka", ingest.peak_mib, "MiB", most=MEMORY_MIB)
