"""The section that holds the embedded server against OPA's, under the same 64 clients."""

import itertools
import json
import socket
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import CANDIDATE, HERE, TARGET, Bench, query
from engines import SAMPLE, opa_environment, opa_program
from measure import BenchError, Service, Usage, agree, expect_none, once, program, running
from report import Section

CLIENTS = 64


@dataclass(frozen=True)
class Served:
    usage: Usage
    p99: float
    answers: dict[str, str]

    @property
    def rate(self) -> float:
        return len(self.answers) / self.usage.wall


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def await_listening(server: Service, address: str) -> None:
    host, port = address.split(":")
    for _ in range(1200):
        server.check()
        with socket.socket() as client:
            if client.connect_ex((host, int(port))) == 0:
                return
        time.sleep(0.05)
    raise BenchError(f"nothing listens on {address}")


def hammer(bench: Bench, server: Service, address: str, path: str, token: str, *script: str) -> Served:
    """`script` holds rest.lua's last three arguments."""
    wrk = program("WRK_BIN", "wrk", "on Debian, run `apt-get install wrk`")
    proposals, answers = bench.proposals(min(SAMPLE, bench.count)), server.log.with_suffix(".answers")
    await_listening(server, address)
    flags = ["-t1", f"-c{CLIENTS}", f"-d{bench.load_seconds}", "--timeout=30", f"-HAuthorization: Bearer {token}"]
    idle = server.cpu()
    printed = once([wrk, *flags, "-s", HERE / "rest.lua", f"http://{address}{path}", "--", proposals, answers, *script])
    summary = json.loads(printed.output.splitlines()[-1])
    usage = Usage(summary["seconds"], server.cpu() - idle, server.mib("VmHWM"))
    rows = map(str.split, answers.read_text().splitlines())
    good = {key: outcome for status, key, outcome in rows if status == "200"}
    expect_none(f"failed requests to {path}", summary["failed"])
    agree(f"answers and distinct good answers from {path}", summary["answered"], len(good))
    return Served(usage, summary["p99"], good)


def paced(bench: Bench, url: str, token: str, body: str, rate: float) -> dict[str, float]:
    """Sends new proposals at a fixed rate, each inside the format `body`. Gives the latencies in milliseconds."""
    tool = program("REST_BENCH_BIN", TARGET / "release/examples/rest-bench", "run `cargo build --release --examples`")
    count, bodies = round(rate * bench.load_seconds), bench.work / "bodies.jsonl"
    lines = bench.proposals(min(SAMPLE, bench.count)).read_text().split("\n")[:-1]
    with bodies.open("w") as out:
        for number, line in zip(range(count), itertools.cycle(lines)):
            print(body % line.replace('{"id":"', f'{{"id":"{number}-', 1), file=out)
    flags = [f"--token={token}", f"--rate={rate}", f"--connections={CLIENTS}"]
    latency: dict[str, float] = json.loads(once([tool, url, bodies, *flags]).output)
    agree("requests and answers", count, latency["answered"])
    return latency


def gate(bench: Bench, scratch: Path, rate: float) -> tuple[Served, dict[str, float]]:
    """The server is killed before the trail is read, so what is found there was recorded by the time of its answer."""
    data, address = scratch / "data", free_address()
    once(bench.command(data, "policy", "apply", CANDIDATE))
    token = json.loads(once(bench.command(data, "token", "create", "--scope", "write:decisions")).output)["token"]
    with running(bench.command(data, "serve", "--listen", address), bench.folder("logs") / "serve.log") as server:
        served = hammer(bench, server, address, "/v1/decisions", token, "%s", "request_id", "outcome")
        latency = paced(bench, f"http://{address}/v1/decisions", token, "%s", rate)
    once(bench.command(data, "archive"))
    recorded = dict(query(data, "SELECT request_id, outcome FROM decisions"))
    expect_none("answers that the trail lacks", len(served.answers.items() - recorded.items()))
    return served, latency


def opa(bench: Bench, scratch: Path) -> tuple[Served, dict[str, float], dict[str, str]]:
    """Also gives the latencies at half of its rate, and the outcome that the decision log has for each request id."""
    address = free_address()
    flags = ["--addr", address, "--skip-version-check", "--log-level", "error", "--set", "decision_logs.console=true"]
    with running(
        [opa_program(), "run", "--server", *flags, HERE / "candidate.rego"], scratch / "opa.log", opa_environment()
    ) as server:
        path = "/v1/data/candidate/outcome"
        served = hammer(bench, server, address, path, "unused", '{"input":%s}', "decision_id", "result")
        latency = paced(bench, f"http://{address}{path}", "unused", '{"input":%s}', served.rate / 2)
    with server.log.open("rb") as lines:
        entries = (json.loads(line) for line in lines if line.startswith(b'{"decision_id"') and line.endswith(b"\n"))
        logged = {entry["decision_id"]: (entry["input"]["id"], entry["result"]) for entry in entries}
    expect_none("answers that OPA's log lacks", len(served.answers.keys() - logged.keys()))
    return served, latency, dict(logged.values())


def rest(bench: Bench, out: Section) -> None:
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        theirs, their_latency, logged = opa(bench, Path(scratch))
        ours, our_latency = gate(bench, Path(scratch), theirs.rate / 2)
    both = ours.answers.keys() & logged.keys()
    if len(both) < min(len(ours.answers), len(theirs.answers)) - CLIENTS or not both:
        raise BenchError(f"the two servers answered only {len(both)} of the same requests")
    expect_none("requests on which OPA disagrees", sum(ours.answers[each] != logged[each] for each in both))
    for name, served in (("The embedded server", ours), ("OPA's server with its decision log", theirs)):
        out.timing(name, served.usage, len(served.answers))
        out.figure(f"{name}: p99", served.p99, "ms")
    out.figure(f"Rate against OPA's server, {CLIENTS} clients", ours.rate / theirs.rate, least=1.5)
    for name, latency in (("The embedded server", our_latency), ("OPA's server", their_latency)):
        out.figure(f"{name} at half of OPA's rate: median", latency["p50"], "ms")
        out.figure(f"{name} at half of OPA's rate: p99", latency["p99"], "ms")
    out.figure("p99 against OPA's, at half of OPA's rate", our_latency["p99"] / their_latency["p99"], most=2)
