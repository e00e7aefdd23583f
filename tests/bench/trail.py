"""The sections that measure writing, checking and looking up the embedded trail."""

import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import traffic
from bench import CURRENT, Bench, Store
from measure import BenchError, Usage, agree, median, once

DECIDE_RUNS = 11


@dataclass(frozen=True)
class Event:
    tenant: str
    id: str
    request_id: str
    session: str
    at: str


@functools.cache
def middle_event(store: Store) -> Event:
    """The decision halfway along the longest chain."""
    decided = "FROM read_parquet($events) WHERE kind = 'action.decided'"
    largest = f"SELECT tenant, count(*) AS size {decided} GROUP BY ALL ORDER BY size DESC, tenant LIMIT 1"
    [(tenant, size)] = duckdb.execute(largest, {"events": store.events}).fetchall()
    middle = (
        f'SELECT id, request_id, session, epoch_ms("at") {decided} AND tenant = $tenant AND seq >= $seq '
        "ORDER BY seq LIMIT 1"
    )
    [(event_id, request_id, session, at)] = duckdb.execute(
        middle, {"events": store.events, "tenant": tenant, "seq": size // 2}
    ).fetchall()
    return Event(tenant, event_id, request_id, session, traffic.stamp(at))


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def ingest(bench: Bench) -> None:
    store = bench.store()
    bench.show("ingest (an earlier run's; see --fresh)" if store.reused else "ingest", store.ingest, store.count)
    bench.memory("ingest", store.ingest)


def size(bench: Bench) -> None:
    store = bench.store()
    bench.figure("bytes a proposal, as JSON", bench.proposals(store.count).stat().st_size / store.count)
    bench.figure("bytes a decision, in the archive", size_of(store.data / "archive") / store.count)
    bench.figure("bytes a decision, in the whole data folder", size_of(store.data) / store.count)


def hashing_seconds(path: Path) -> float:
    """The CPU time of SHA-256 alone. Reading is left out, since its cost depends on the page cache."""
    digest, seconds = hashlib.sha256(), 0.0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            started = time.thread_time()
            digest.update(block)
            seconds += time.thread_time() - started
    return seconds


def verify(bench: Bench) -> None:
    """An export stands for the bytes that are hashed: it holds each envelope and each input once."""
    store = bench.store()
    export = store.folder / "export.jsonl"
    if not export.exists():
        partial = store.folder / "partial.jsonl"
        partial.unlink(missing_ok=True)
        once(bench.command(store.data, "audit", "export", "--out", partial))
        partial.rename(export)
    ours = once(bench.command(store.data, "audit", "verify"))
    plain = hashing_seconds(export)
    [(events,)] = duckdb.execute("SELECT count(*) FROM read_parquet(?)", [store.events]).fetchall()
    agree("verify's and DuckDB's events", json.loads(ours.output)["events"], events)
    bench.show("audit verify", ours, store.count)
    bench.figure(f"seconds for SHA-256 of the export, {export.stat().st_size / 1e9:.2f} GB", plain)
    bench.figure("speed against SHA-256, by wall time", plain / ours.wall)
    bench.figure("speed against SHA-256, by CPU time", plain / ours.cpu, least=1 / 3)
    bench.memory("verify", ours)


def explain(bench: Bench) -> None:
    store = bench.store()
    event = middle_event(store)
    for name, key in (("event id", event.id), ("request id", event.request_id)):
        usage = bench.timed(bench.command(store.data, "explain", key))
        if event.id not in usage.output:
            raise BenchError(f"`explain {key}` did not find {event.id}")
        bench.show(f"explain by {name}", usage)
        bench.figure(f"explain by {name}: seconds", usage.wall, most=1)


def link_or_copy(source: str, target: str) -> None:
    """Parquet files are never changed in place, so two stores can share them."""
    if source.endswith(".parquet"):
        os.link(source, target)
    else:
        shutil.copy2(source, target)


def decide(bench: Bench) -> None:
    """Decides on a copy, so that the store keeps its count for the next run."""
    store = bench.store()
    tenant = middle_event(store).tenant
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        full, empty, proposal = (Path(scratch, name) for name in ("full", "empty", "proposal.json"))
        shutil.copytree(store.data, full, copy_function=link_or_copy)
        once(bench.command(empty, "policy", "apply", CURRENT))
        os.sync()
        runs: dict[Path, list[Usage]] = {full: [], empty: []}
        for n in range(DECIDE_RUNS):
            call = {"id": f"bench-{n}", "tenant": tenant, "agent": "bench", "action": "files.read", "args": {"n": n}}
            proposal.write_text(json.dumps(call))
            for data, usages in runs.items():
                usages.append(once(bench.command(data, "decide", proposal)))
    bench.show("decide, full store", median(runs[full]))
    bench.show("decide, empty store", median(runs[empty]))
    bench.figure("time on the full store against the empty", median(runs[full]).wall / median(runs[empty]).wall, most=2)
