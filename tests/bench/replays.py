"""The sections that measure replay against DuckDB and against itself."""

import itertools
import json
import os
import shutil
import statistics
import sys
from datetime import timedelta
from pathlib import Path

import sizing
from bench import CANDIDATE, CURRENT, HERE, MEMORY_MIB, STATEFUL, Bench, counts, events_in, query
from measure import BenchError, agree, median, once
from report import Section
from trail import middle_event

CANDIDATE_RULES = 12
MANY_RULES = 1_000
ORIGINS = HERE / "origins.yaml"


def sql_seconds(bench: Bench, folder: Path) -> float:
    """The time of the folder's candidate.sql, without Python's and DuckDB's start-up."""
    command = [sys.executable, str(HERE / "sql_baseline.py"), str(folder / "candidate.sql")]
    runs = [json.loads(once([*command, events_in(bench.store().data)]).output) for _ in range(bench.repeat)]
    report = json.loads(bench.replay(CANDIDATE).output)
    for side in ("before", "after"):
        agree(f"replay's and DuckDB's outcomes {side}", counts(report[side]), runs[0][side])
    return statistics.median_low(float(run["seconds"]) for run in runs)


def candidate(bench: Bench, out: Section) -> None:
    store = bench.store()
    ours, seconds, single = bench.replay(CANDIDATE), sql_seconds(bench, HERE), bench.replay(CANDIDATE, cores=1)
    report = json.loads(ours.output)
    agree("ingest's and replay's outcomes", store.outcomes, counts(report["before"]))
    agree("outcomes on one core and on all", json.loads(single.output)["after"], report["after"])
    out.timing("Replay, candidate.yaml", ours, store.count)
    out.timing("The same on one core", single, store.count)
    out.figure(sizing.REPLAY_RATE, store.count / single.wall, "a second")
    out.figure("DuckDB's query, on all cores", store.count / seconds, "a second")
    out.figure("Replay's speed against DuckDB's query", seconds / ours.wall, least=2)
    if bench.also:
        out.figure("Replay's speed against the other query", sql_seconds(bench, bench.also) / ours.wall)
    out.figure("Replay's peak memory", ours.peak_mib, "MiB", most=MEMORY_MIB)


def change(bench: Bench, out: Section) -> None:
    """One threshold is changed, on history that was recorded under the policy."""
    store = bench.store(policy=CANDIDATE)
    policy = bench.work / "one-change.yaml"
    policy.write_text(CANDIDATE.read_text().replace("{gt: 100}", "{gt: 200}"))
    command = bench.command(store.data, "replay", "--policy", policy)
    pairs = [(once(command), once([*command, "--full"])) for _ in range(2 * bench.repeat - 1)]
    quick, full = map(median, zip(*pairs, strict=True))
    agree("the reports with and without --full", quick.output, full.output)
    out.timing("Replay of one changed threshold", quick, store.count)
    out.timing("The same with --full", full, store.count)
    out.figure("Speed of one changed threshold against the full replay", full.wall / quick.wall, least=4)


def origins(bench: Bench, out: Section) -> None:
    """Each call gets a receipt, whose result is the arguments of the call after it in its session."""
    count, data = bench.count // 10, bench.folder("origins") / "data"
    shutil.rmtree(data, ignore_errors=True)
    last_call: dict[str, dict[str, str]] = {}
    with bench.proposals(count).open("rb") as lines, data.with_name("calls.jsonl").open("w") as messages:
        for call in map(json.loads, lines):
            if earlier := last_call.get(call["session"]):
                receipt = {"kind": "receipt", "decision": earlier["id"], "result": json.dumps(call["args"])}
                print(json.dumps(receipt | {"tenant": earlier["tenant"], "time": call["time"]}), file=messages)
            print(json.dumps(call), file=messages)
            last_call[call["session"]] = {"id": call["id"], "tenant": call.get("tenant", "default")}
    once(bench.command(data, "policy", "apply", CURRENT))
    once(bench.command(data, "ingest", data.with_name("calls.jsonl")))
    ours, other = (
        bench.timed(bench.command(data, "replay", "--full", "--policy", each)) for each in (ORIGINS, STATEFUL)
    )
    agree("decisions and those compared", count, json.loads(ours.output)["compared"])
    out.timing("Replay, origins.yaml, with a receipt for each call", ours, count)
    out.figure("Speed of origins.yaml against stateful.yaml", other.wall / ours.wall, least=0.5)


def stateful(bench: Bench, out: Section) -> None:
    usage = bench.replay(STATEFUL)
    agree("decisions and those compared", bench.count, json.loads(usage.output)["compared"])
    out.timing("Replay, stateful.yaml", usage, bench.count)
    out.figure("Speed of stateful.yaml against candidate.yaml", bench.replay(CANDIDATE).wall / usage.wall, least=0.5)
    out.figure("Peak memory, with the policy's state", usage.peak_mib, "MiB", most=MEMORY_MIB)


def rules(bench: Bench, out: Section) -> None:
    """Gives every recorded action one more rule that reads its arguments, and spreads the rest over other actions.

    No added rule fires, so the counts must stay those of candidate.yaml.
    """
    recorded = [action for (action,) in query(bench.store().data, "SELECT DISTINCT action FROM decisions ORDER BY 1")]
    actions = itertools.chain(recorded, (f"service{n // 20}.tool{n % 20}" for n in itertools.count()))
    added = [
        {"id": f"r{n}", "match": {"action": action}, "when": {"args.bench_ref": [f"no-{n}"]}, "outcome": "block"}
        for n, action in zip(range(MANY_RULES - CANDIDATE_RULES), actions, strict=False)
    ]
    policy = bench.work / "many-rules.yaml"
    policy.write_text(CANDIDATE.read_text() + "".join(f"  - {json.dumps(rule)}\n" for rule in added))
    many, few = bench.replay(policy), bench.replay(CANDIDATE)
    agree("outcomes of 1,000 rules and of 12", json.loads(many.output)["after"], json.loads(few.output)["after"])
    out.timing("Replay, 1,000 rules", many, bench.count)
    out.figure("Speed of 1,000 rules against 12", few.wall / many.wall, least=0.5)


def cores(bench: Bench, out: Section) -> None:
    """The runs take turns, so that a change in the machine's load falls on both sides."""
    if len(os.sched_getaffinity(0)) < 2:
        raise BenchError("this needs two cores")
    store = bench.store()
    command = bench.command(
        store.data, "replay", "--full", "--policy", CANDIDATE, "--tenant", middle_event(store).tenant
    )
    pairs = [(once(command, cores=1), once(command, cores=2)) for _ in range(2 * bench.repeat - 1)]
    one, two = map(median, zip(*pairs, strict=True))
    start_up = bench.timed([*command, "--until", "1971-01-01"], cores=1)
    report = json.loads(one.output)
    agree("outcomes on one core and on two", report["after"], json.loads(two.output)["after"])
    out.timing("Replay of the largest tenant, one core", one, report["total"])
    out.timing("The same on two cores", two, report["total"])
    out.figure("Start-up's share of the time on one core", 100 * start_up.wall / one.wall, "%")
    out.figure("One tenant's speed on two cores against one", one.wall / two.wall, least=1.7)


def narrow(bench: Bench, out: Section) -> None:
    store = bench.store()
    event = middle_event(store)
    since, until = event.at.isoformat(), (event.at + timedelta(hours=1)).isoformat()
    in_hour = '"at" >= ?::TIMESTAMPTZ AND "at" < ?::TIMESTAMPTZ'
    for name, filters, condition in (
        ("one session", ["--session", event.session], "session = ?"),
        ("one hour", ["--since", since, "--until", until], in_hour),
    ):
        usage = bench.replay(CANDIDATE, *filters)
        [(expected,)] = query(store.data, f"SELECT count(*) FROM decisions WHERE {condition}", filters[1::2])
        agree(f"replay's and DuckDB's decisions in {name}", json.loads(usage.output)["total"], expected)
        out.timing(f"Replay of {name}, {expected:,} decisions", usage)
        share = 100 * usage.wall / bench.replay(CANDIDATE).wall
        out.figure(f"Time for {name}, of the whole replay's", share, "%", most=5)


def growth(bench: Bench, out: Section) -> None:
    tenth = bench.store(bench.count // 10)
    usage = bench.timed(bench.command(tenth.data, "replay", "--full", "--policy", CANDIDATE))
    agree("ingest's and replay's outcomes", tenth.outcomes, counts(json.loads(usage.output)["before"]))
    out.timing("Replay of a tenth of the history", usage, tenth.count)
    out.figure("Time for ten times the history", bench.replay(CANDIDATE).wall / usage.wall, most=11)
