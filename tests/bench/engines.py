"""The sections that measure replay against other policy engines, one core each."""

import json
import os
import statistics
from pathlib import Path

from bench import CANDIDATE, HERE, TARGET, Bench, counts
from measure import Command, agree, clean_environment, once, program
from report import Section

SAMPLE = 100_000
TIMES_AS_FAST_AS_OPA = 50
TIMES_AS_FAST_AS_CEDAR = 40


def opa_program() -> Path:
    return program("OPA_BIN", "opa", "run `go install github.com/open-policy-agent/opa@v1.22.4`")


def opa_environment() -> dict[str, str]:
    """OPA is faster when it collects its garbage less often."""
    return clean_environment() | {"GOGC": "400"}


def cedar_program() -> Path:
    if not os.environ.get("CEDAR_BENCH_BIN"):
        manifest = HERE / "cedar/Cargo.toml"
        once(["cargo", "build", "--release", "--locked", "--manifest-path", manifest, "--target-dir", TARGET / "cedar"])
    return program("CEDAR_BENCH_BIN", TARGET / "cedar/release/cedar-bench", "build tests/bench/cedar")


def our_rate(bench: Bench) -> float:
    return bench.count / bench.replay(CANDIDATE, cores=1).wall


def opa(bench: Bench, out: Section) -> None:
    size = min(SAMPLE, bench.count)
    sample = bench.proposals(size)
    with sample.open("rb") as lines:
        calls = [{key: call[key] for key in ("action", "args")} for call in map(json.loads, lines)]
    sample.with_name("calls.json").write_text(json.dumps(calls))
    ours = bench.outcomes(sample, CANDIDATE)

    def rate(folder: Path) -> float:
        files = ["--data", str(folder / "candidate.rego"), "--input", str(sample.with_name("calls.json"))]
        command: Command = [opa_program(), "eval", "--metrics", *files, "data.candidate.counts"]
        runs = [json.loads(once(command, opa_environment(), cores=1).output) for _ in range(bench.repeat)]
        agree("replay's and OPA's outcomes", ours, counts(runs[0]["result"][0]["expressions"][0]["value"]))
        return size / statistics.median_low(int(run["metrics"]["timer_rego_query_eval_ns"]) for run in runs) * 1e9

    theirs = rate(HERE)
    out.figure("OPA, evaluation only", theirs, "a second")
    out.figure("Replay's speed against OPA, one core each", our_rate(bench) / theirs, least=TIMES_AS_FAST_AS_OPA)
    if bench.also:
        out.figure("Replay's speed against OPA with the other Rego", our_rate(bench) / rate(bench.also))


def cedar(bench: Bench, out: Section) -> None:
    size = min(SAMPLE, bench.count)
    sample = bench.proposals(size)
    result = json.loads(once([cedar_program(), HERE / "candidate.cedar", sample], cores=1).output)
    ours = bench.outcomes(sample, CANDIDATE)
    for name, run in result.items():
        agree(f"replay's and Cedar's outcomes ({name})", ours, run["outcomes"])
    whole, sliced = (size / result[name]["seconds"] for name in ("whole", "sliced"))
    out.figure("Cedar, authorizer only", whole, "a second")
    out.figure("Cedar, handed only the policies for each action", sliced, "a second")
    out.figure("Replay's speed against that, one core each", our_rate(bench) / sliced)
    out.figure("Replay's speed against Cedar, one core each", our_rate(bench) / whole, least=TIMES_AS_FAST_AS_CEDAR)
