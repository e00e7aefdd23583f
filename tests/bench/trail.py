"""The sections that measure writing, checking and looking up the embedded trail."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import sizing
from bench import CURRENT, MEMORY_MIB, Bench, Store, query, size_of
from measure import BenchError, Command, Usage, agree, clean_environment, median, once, program
from report import Section

CALL_RUNS = 21

# What an export holds beyond the bytes that are hashed: the event's hash, some names and quotes, and escapes.
UNHASHED_BYTES = """
SELECT count(*), count(*) * (strlen(',"prev_hash":"","hash":""') + 64 + 1)
  + count(payload_hash) * strlen(',"args":') + count(context_hash) * strlen(',"context":')
  + coalesce(sum(strlen(',"model_output":') + strlen(to_json(model_output)::VARCHAR) - strlen(model_output)), 0)
FROM events
"""


@dataclass(frozen=True)
class Event:
    tenant: str
    id: str
    request_id: str
    session: str
    at: datetime


@functools.cache
def middle_event(store: Store) -> Event:
    """The decision halfway along the chain that has the most bytes."""
    chain = max((store.data / "archive/events").glob("chain=[!_]*"), key=size_of)
    tenant = chain.name.removeprefix("chain=")
    [(middle,)] = query(store.data, "SELECT max(seq) // 2 FROM decisions WHERE tenant = ?", [tenant])
    sql = 'SELECT id, request_id, session, epoch_ms("at") FROM decisions WHERE tenant = ? AND seq = ?'
    [(event_id, request_id, session, at)] = query(store.data, sql, [tenant, middle])
    return Event(tenant, event_id, request_id, session, datetime.fromtimestamp(at / 1000, UTC))


def ingest(bench: Bench, out: Section) -> None:
    """Also loads the smaller store, so that no other section has to wait for an ingest."""
    tenth, store = bench.store(bench.count // 10), bench.store()
    out.build = store.build
    out.timing("Ingest, embedded", store.ingest, store.count)
    out.timing("Ingest of a tenth", tenth.ingest, tenth.count)
    out.figure("Ingest's peak memory", store.ingest.peak_mib, "MiB", most=MEMORY_MIB)


def released(bench: Bench, out: Section) -> None:
    """Ingests one file with release 0.1 and with this build."""
    old = program("RELEASED_BIN", "precedent-0.1", "build the commit 042e5aa with `cargo build --release`")
    runs = []
    for binary in (old, bench.binary):
        with tempfile.TemporaryDirectory(dir=bench.work) as data:
            once([binary, "--data", data, "policy", "apply", CURRENT])
            os.sync()
            runs.append(once([binary, "--json", "--data", data, "ingest", bench.proposals(bench.count)]))
    theirs, ours = runs
    agree("the two builds' outcomes", json.loads(ours.output)["outcomes"], json.loads(theirs.output)["outcomes"])
    out.timing("Ingest by release 0.1", theirs, bench.count)
    out.timing("Ingest by this build", ours, bench.count)
    out.figure("Ingest's speed against release 0.1", theirs.wall / ours.wall, least=4)


def size(bench: Bench, out: Section) -> None:
    store = bench.store()
    [(distinct,)] = query(store.data, "SELECT count(DISTINCT hash(payload_hash)) FROM decisions")
    agree("decisions and distinct payloads", store.count, distinct)
    out.figure("A proposal as JSON", bench.proposals(store.count).stat().st_size / store.count, "bytes")
    out.figure(sizing.ARCHIVE_BYTES, size_of(store.data / "archive") / store.count, "bytes")
    out.figure("A decision in the whole data folder", size_of(store.data) / store.count, "bytes")


def hash_output(command: Command) -> tuple[int, float]:
    """How many bytes a command prints, and the CPU time of SHA-256 alone over them."""
    digest, length, seconds = hashlib.sha256(), 0, 0.0
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE) as process:
        assert process.stdout
        while block := process.stdout.read(1 << 20):
            started = time.thread_time()
            digest.update(block)
            seconds += time.thread_time() - started
            length += len(block)
    if process.returncode:
        raise BenchError(f"the export exited with {process.returncode}")
    return length, seconds


def verify(bench: Bench, out: Section) -> None:
    store = bench.store()
    ours = once(bench.command(store.data, "audit", "verify"))
    exported, seconds = hash_output(bench.command(store.data, "audit", "export"))
    [(events, unhashed)] = query(store.data, UNHASHED_BYTES)
    agree("verify's and DuckDB's events", json.loads(ours.output)["events"], events)
    hashed = exported - unhashed
    plain = seconds * hashed / exported
    out.timing("audit verify", ours, store.count)
    out.figure("Bytes that are hashed", hashed / 1e9, "GB")
    out.figure("Plain SHA-256 of them, on one core", plain, "s")
    out.figure("Verify on all cores against SHA-256 on one, by wall time", plain / ours.wall)
    out.figure("Verify's speed against SHA-256, by CPU time", plain / ours.cpu, least=0.4)
    out.figure("Verify's peak memory", ours.peak_mib, "MiB", most=MEMORY_MIB)


def explain(bench: Bench, out: Section) -> None:
    store = bench.store()
    event = middle_event(store)
    for name, key in (("event id", event.id), ("request id", event.request_id)):
        usage = bench.timed(bench.command(store.data, "explain", key))
        if event.id not in usage.output:
            raise BenchError(f"`explain {key}` did not find {event.id}")
        out.figure(f"Explain by {name}", usage.wall, "s", most=1)


def link_or_copy(source: str, target: str) -> None:
    """Parquet files are never changed in place, so two stores can share them."""
    if source.endswith(".parquet"):
        os.link(source, target)
    else:
        shutil.copy2(source, target)


def full_against_empty(bench: Bench, out: Section, command: Sequence[str], call: Callable[[str], object]) -> None:
    """Calls the two stores in turn. The full one is a copy, so that the store keeps its count for the next run."""
    ids = [f"bench-{n}" for n in range(CALL_RUNS)]
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        runs: dict[Path, list[Usage]] = {Path(scratch, "full"): [], Path(scratch, "empty"): []}
        full, empty = runs
        shutil.copytree(bench.store().data, full, copy_function=link_or_copy)
        once(bench.command(empty, "policy", "apply", CURRENT))
        os.sync()
        for each in ids:
            for data, usages in runs.items():
                usages.append(once(bench.command(data, *command), stdin=json.dumps(call(each))))
        for data in runs:
            lines = once(bench.command(data, "audit", "export", "--agent", "bench")).output.splitlines()
            agree("calls and recorded decisions", ids, [json.loads(line)["request_id"] for line in lines])
    on_full, on_empty = median(runs[full]), median(runs[empty])
    out.timing(f"{command[0]}, full store", on_full)
    out.timing(f"{command[0]}, empty store", on_empty)
    out.figure(f"Time of {command[0]} on the full store against an empty one", on_full.wall / on_empty.wall, most=2)


def decide(bench: Bench, out: Section) -> None:
    call = {"tenant": middle_event(bench.store()).tenant, "agent": "bench", "action": "shell.exec"}
    full_against_empty(bench, out, ["decide"], lambda name: call | {"id": name, "args": {"command": f"ls {name}"}})


def hook(bench: Bench, out: Section) -> None:
    command = ["hook", "claude-code", "--agent", "bench", "--tenant", middle_event(bench.store()).tenant]
    call = {"hook_event_name": "PreToolUse", "session_id": "bench", "tool_name": "Bash"}
    full_against_empty(
        bench, out, command, lambda name: call | {"tool_use_id": name, "tool_input": {"command": f"ls {name}"}}
    )
