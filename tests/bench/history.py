"""The section that measures everyday work on a short history and on one that is ten times as long."""

import contextlib
import itertools
import json
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import traffic
from bench import Bench
from client import Client, Json
from measure import agree, once, running
from report import Section
from rest import await_listening, free_address

TENANT = "main"
RATIO_MAX = 1.5
# Each operation is timed this many times for each of --repeat.
ROUNDS = 7
POLICY = """
version: 1
default: allow
rules:
  - {id: ask, match: {action: bench.held}, outcome: require_approval}
"""
# A limit is known by what it counts, so another glob makes it a new one.
NEW_LIMIT = (
    "  - {{id: cap, match: {{action: ['*', 'bench.{}']}}, limit: {{max: 1000000, window: 24h}}, outcome: block}}"
)


@dataclass(frozen=True)
class Shape:
    days: int
    other_tenants: int


def proposals(bench: Bench, shape: Shape, end: datetime) -> Iterator[Json]:
    """The same number of calls on each day up to `end`, and one on each of the last two days for each other tenant."""
    source = traffic.read(bench.source)
    step = timedelta(days=1) / bench.day_count
    for number in range(shape.days * bench.day_count, 0, -1):
        own = {"id": f"call-{number}", "tenant": TENANT, "session": f"session-{number // 10}"}
        yield source[number % len(source)] | own | {"time": (end - number * step).isoformat()}
    for number, days_ago in itertools.product(range(shape.other_tenants), (2, 1)):
        own = {"id": f"day-{days_ago}", "tenant": f"other-{number}"}
        yield source[number % len(source)] | own | {"time": (end - timedelta(days=days_ago)).isoformat()}


class Site(Client):
    """One store, and a server on it. Every call is made as one tenant."""

    def __init__(self, bench: Bench, data: Path, address: str, token: str, end: datetime) -> None:
        super().__init__(address, token)
        self.bench, self.data, self.end = bench, data, end

    def command(self, *arguments: str | Path) -> Json:
        answer: Json = json.loads(once(self.bench.command(self.data, *arguments, "--tenant", TENANT)).output)
        return answer

    def round(self, number: int) -> list[object]:
        """Does each operation once. Gives results that do not depend on the length of the history."""
        call = {"id": f"new-{number}", "agent": "bench", "action": "bench.allowed"}
        held = {"id": f"held-{number}", "agent": "bench", "action": "bench.held"}
        decision = self.timed("Decide", lambda: self.call("/v1/decisions", call))
        self.timed("Retry", lambda: self.call("/v1/decisions", call))
        self.timed("Receipt", lambda: self.call("/v1/receipts", {"decision": decision["id"]}))
        hold = f"/v1/approvals/{self.call('/v1/decisions', held)['id']}"
        inbox = self.timed("Inbox", lambda: self.call("/v1/approvals"))
        self.timed("Grant", lambda: self.call(f"{hold}/grant", {"comment": "fine"}))
        self.timed("Release", lambda: self.call(f"{hold}/release", held))

        # These are three days old, so they are in the index of both stores.
        old = 3 * self.bench.day_count + number
        old_id = self.call(f"/v1/events/call-{old}")["id"]
        self.timed("Explain", lambda: self.call(f"/v1/events/{old_id}/explain"))
        self.timed("Prove", lambda: self.command("audit", "prove", old_id))
        session = self.timed("One session's replay", lambda: self.call(f"/v1/sessions/session-{old // 10}"))
        hour = [
            "--since",
            (self.end - timedelta(hours=73)).isoformat(),
            "--until",
            (self.end - timedelta(hours=72)).isoformat(),
        ]
        replay = self.timed("One hour's replay", lambda: self.command("replay", *hour))
        events = self.timed("A page of events", lambda: self.call("/v1/events"))
        sessions = self.timed("A page of sessions", lambda: self.call("/v1/sessions?limit=5"))
        self.timed("The policy history", lambda: self.call("/v1/policies"))
        self.timed("The tenant", lambda: self.call("/v1/tenants"))
        policy = {"yml": POLICY + NEW_LIMIT.format(number)}
        self.timed("Apply a new 24-hour limit", lambda: self.call("/v1/policies", policy))
        newest = [event.get("request_id") for event in events["events"]]
        return [len(inbox["approvals"]), len(session["decisions"]), replay["total"], newest, sessions["sessions"]]


@contextlib.contextmanager
def site(bench: Bench, shape: Shape, end: datetime) -> Iterator[Site]:
    folder = bench.folder("history") / f"{shape.days}-{shape.other_tenants}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    data = folder / "data"
    (folder / "policy.yaml").write_text(POLICY)
    once(bench.command(data, "policy", "apply", folder / "policy.yaml"))
    once(bench.command(data, "ingest", "-"), stdin="\n".join(map(json.dumps, proposals(bench, shape, end))))
    once(bench.command(data, "archive"))
    create = ["token", "create", "--scope", "admin", "--tenant", TENANT, "--user", "approver"]
    token = json.loads(once(bench.command(data, *create)).output)["token"]
    address = free_address()
    with running(bench.command(data, "serve", "--listen", address), folder / "serve.log") as server:
        await_listening(server, address)
        yield Site(bench, data, address, token, end)


def compare(bench: Bench, out: Section, what: str, small: Shape, large: Shape) -> None:
    """Calls the two stores in turn, and reports the ratio of the median times."""
    end = datetime.now(UTC).replace(microsecond=0)
    with site(bench, small, end) as first, site(bench, large, end) as second:
        for number in range(ROUNDS * bench.repeat):
            agree("the two stores' answers", first.round(number), second.round(number))
    for name in second.seconds:
        out.figure(f"{name}, at ten times the {what}", second.median(name) / first.median(name), most=RATIO_MAX)
        out.figure(f"{name}, on the store with more {what}", second.median(name) * 1000, "ms")
    on_small, on_large = idle_cpu(bench, [first.data, second.data])
    target = RATIO_MAX if large.days > small.days else None
    out.figure(f"An idle server's and notifier's CPU time, at ten times the {what}", on_large / on_small, most=target)
    out.figure(f"The same, on the store with more {what}", 100 * on_large / bench.load_seconds, "%")


class Sink(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


def idle_cpu(bench: Bench, folders: list[Path]) -> list[float]:
    """The CPU seconds of a server on each folder, with its archiver and notifier, while nothing is asked of it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Sink) as sink, contextlib.ExitStack() as stack:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        stack.callback(sink.shutdown)
        webhook = ["--webhook", f"http://127.0.0.1:{sink.server_port}", "--webhook-secret", "bench"]
        servers = []
        for data in folders:
            # What the timed calls have left is archived and sent first.
            once(bench.command(data, "archive"))
            once(bench.command(data, "run", "notifier", "--once", *webhook))
            address = free_address()
            command = bench.command(data, "serve", "--listen", address, *webhook)
            servers.append(stack.enter_context(running(command, data.with_name("idle.log"))))
            await_listening(servers[-1], address)
        time.sleep(bench.load_seconds / 3)
        before = [server.exact_cpu() for server in servers]
        time.sleep(bench.load_seconds)
        return [server.exact_cpu() - spent for server, spent in zip(servers, before, strict=True)]


def history(bench: Bench, out: Section) -> None:
    compare(bench, out, "days", Shape(days=36, other_tenants=0), Shape(days=365, other_tenants=0))


def tenants(bench: Bench, out: Section) -> None:
    compare(bench, out, "tenants", Shape(days=5, other_tenants=99), Shape(days=5, other_tenants=999))
