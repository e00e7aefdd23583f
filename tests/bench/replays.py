"""The sections that measure replay."""

import itertools
import json
import os
import sys
from datetime import datetime, timedelta

import duckdb
from bench import CANDIDATE, HERE, STATEFUL, Bench, counts
from measure import agree, once
from trail import middle_event

OPA_SAMPLE = 50_000
CANDIDATE_RULES = 12
MANY_RULES = 1_000


def candidate(bench: Bench) -> None:
    store = bench.store()
    ours = bench.replay(CANDIDATE)
    sql = bench.timed([sys.executable, HERE / "sql_baseline.py", store.events])
    report, theirs = json.loads(ours.output), json.loads(sql.output)
    agree("ingest's and replay's outcomes", store.outcomes, counts(report["before"]))
    for side in ("before", "after"):
        agree(f"replay's and DuckDB's outcomes {side}", counts(report[side]), theirs[side])
    bench.show("replay, candidate.yaml", ours, store.count)
    bench.show("DuckDB, candidate.sql", sql, store.count)
    bench.figure("speed against DuckDB's query, without its start-up", theirs["seconds"] / ours.wall, least=2)
    bench.memory("replay", ours)


def opa(bench: Bench) -> None:
    if not bench.opa:
        print("  not measured: put `opa` on the PATH, or set OPA_BIN")
        return
    with bench.proposals(bench.count).open(encoding="utf-8") as proposals:
        lines = list(itertools.islice(proposals, OPA_SAMPLE))
    sample, calls = bench.work / "sample.jsonl", bench.work / "sample.json"
    sample.write_text("".join(lines), encoding="utf-8")
    calls.write_text(json.dumps([{name: call[name] for name in ("action", "args")} for call in map(json.loads, lines)]))
    query = ["eval", "--metrics", "--data", str(HERE / "candidate.rego"), "--input", str(calls)]
    usage = once([bench.opa, *query, "data.candidate.counts"], cores=1)
    result = json.loads(usage.output)
    ours = json.loads(once(bench.command(bench.work / "none", "replay", sample, "--policy", CANDIDATE)).output)
    agree("replay's and OPA's outcomes", counts(ours["after"]), counts(result["result"][0]["expressions"][0]["value"]))
    rate = len(lines) / result["metrics"]["timer_rego_query_eval_ns"] * 1e9
    single = bench.timed(bench.command(bench.store().data, "replay", "--policy", CANDIDATE), cores=1)
    bench.show("OPA on a sample, one core", usage, len(lines))
    bench.show("replay, candidate.yaml, one core", single, bench.count)
    bench.figure("OPA's decisions a second, evaluation only", rate)
    bench.figure("speed against OPA's evaluation, one core each", bench.count / single.wall / rate, least=40)


def stateful(bench: Bench) -> None:
    usage = bench.replay(STATEFUL)
    agree("decisions and those compared", bench.count, json.loads(usage.output)["compared"])
    bench.show("replay, stateful.yaml", usage, bench.count)
    bench.figure("speed against candidate.yaml", bench.replay(CANDIDATE).wall / usage.wall, least=1 / 3)
    bench.memory("stateful replay", usage)


def rules(bench: Bench) -> None:
    """Gives every recorded action one more rule that reads its arguments, and spreads the rest over other actions.

    No added rule fires, so the counts must stay those of candidate.yaml.
    """
    query = "SELECT DISTINCT action FROM read_parquet(?) WHERE kind = 'action.decided' ORDER BY 1"
    recorded = [action for (action,) in duckdb.execute(query, [bench.store().events]).fetchall()]
    actions = itertools.chain(recorded, (f"service{n // 20}.tool{n % 20}" for n in itertools.count()))
    added = [
        {"id": f"r{n}", "match": {"action": action}, "when": {"args.bench_ref": [f"no-{n}"]}, "outcome": "block"}
        for n, action in zip(range(MANY_RULES - CANDIDATE_RULES), actions, strict=False)
    ]
    policy = bench.work / "many-rules.yaml"
    policy.write_text(CANDIDATE.read_text() + "".join(f"  - {json.dumps(rule)}\n" for rule in added))
    many, few = bench.replay(policy), bench.replay(CANDIDATE)
    agree("outcomes of 1,000 rules and of 12", json.loads(many.output)["after"], json.loads(few.output)["after"])
    bench.show("replay, 1,000 rules", many, bench.count)
    bench.figure("speed against 12 rules", few.wall / many.wall, least=0.5)


def cores(bench: Bench) -> None:
    if len(os.sched_getaffinity(0)) < 2:
        print("  not measured: this needs two cores")
        return
    store = bench.store()
    tenant = middle_event(store).tenant
    command = bench.command(store.data, "replay", "--policy", CANDIDATE, "--tenant", tenant)
    one, two = bench.timed(command, cores=1), bench.timed(command, cores=2)
    report = json.loads(one.output)
    agree("outcomes on one core and on two", report["after"], json.loads(two.output)["after"])
    bench.show("replay, largest tenant, one core", one, report["total"])
    bench.show("replay, largest tenant, two cores", two, report["total"])
    bench.figure("speed on two cores against one", one.wall / two.wall, least=1.7)


def narrow(bench: Bench) -> None:
    store = bench.store()
    event = middle_event(store)
    since = datetime.fromisoformat(event.at)
    hour = [since.isoformat(), (since + timedelta(hours=1)).isoformat()]
    for name, filters, condition, values in (
        ("one session", ["--session", event.session], "session = ?", [event.session]),
        (
            "one hour",
            ["--since", hour[0], "--until", hour[1]],
            '"at" >= ?::TIMESTAMPTZ AND "at" < ?::TIMESTAMPTZ',
            hour,
        ),
    ):
        usage = bench.replay(CANDIDATE, *filters)
        query = f"SELECT count(*) FROM read_parquet(?) WHERE kind = 'action.decided' AND {condition}"
        [(expected,)] = duckdb.execute(query, [store.events, *values]).fetchall()
        agree(f"replay's and DuckDB's decisions in {name}", json.loads(usage.output)["total"], expected)
        bench.show(f"replay, {name} of {expected:,} decisions", usage)
        bench.figure(f"{name}: share of the whole replay's time", usage.wall / bench.replay(CANDIDATE).wall, most=0.05)


def growth(bench: Bench) -> None:
    tenth = bench.store(bench.count // 10)
    usage = bench.timed(bench.command(tenth.data, "replay", "--policy", CANDIDATE))
    agree("ingest's and replay's outcomes", tenth.outcomes, counts(json.loads(usage.output)["before"]))
    bench.show("replay, a tenth of the history", usage, tenth.count)
    bench.figure("time for ten times the history", bench.replay(CANDIDATE).wall / usage.wall, most=11)
