"""The real S3 server behind a proxy that makes it a stricter or a worse one."""

import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from gate import ROOT, Gate

sys.path.append(str(ROOT / "tests/faults"))
from proxy import Relay, Store


@contextmanager
def behind(gate: Gate, relay: type[Relay]) -> Iterator[None]:
    direct = gate.env["AWS_ENDPOINT"]
    with Store(direct) as store:
        store.RequestHandlerClass = relay
        gate.env |= {"AWS_ENDPOINT": store.url(), "AWS_ENDPOINT_URL": store.url()}
        try:
            yield
        finally:
            gate.env |= {"AWS_ENDPOINT": direct, "AWS_ENDPOINT_URL": direct}
            store.shutdown()


def guarded(allowed: str, refused: list[str]) -> type[Relay]:
    """Refuses, and notes, each request whose method and path do not start with this pattern."""

    class Guard(Relay):
        def relay(self) -> None:
            if re.match(allowed, self.requestline):
                return super().relay()
            refused.append(self.requestline)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return self.reply(403, [], b"")

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    return Guard


def ignoring(condition: str) -> type[Relay]:
    """Reports success for a put that fails the condition in this header, as a store that does not know it would."""

    class Careless(Relay):
        def reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
            if status == 412 and condition in self.headers:
                status, headers, body = 200, [("ETag", '"overwritten"')], b""
            super().reply(status, headers, body)

    return Careless


def noting(puts: list[dict[str, str]]) -> type[Relay]:
    """Notes the headers of each put, with their names in lowercase."""

    class Witness(Relay):
        def do_PUT(self) -> None:
            puts.append({name.lower(): value for name, value in self.headers.items()})
            self.relay()

    return Witness


def pausing(pattern: str, pause: Callable[[], object]) -> type[Relay]:
    """Calls `pause` before it passes on each read whose path has this pattern in it."""

    class Pausing(Relay):
        def do_GET(self) -> None:
            if re.search(pattern, unquote(self.path)):
                pause()
            self.relay()

    return Pausing


class Stall:
    """`reached` is set when the first read comes. The reads go on once `ended` is set."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        self.ended = threading.Event()

    def wait(self) -> None:
        self.reached.set()
        self.ended.wait()


@contextmanager
def stalled(gate: Gate, pattern: str) -> Iterator[Stall]:
    """Keeps back the reads whose path has this pattern in it."""
    stall = Stall()
    with behind(gate, pausing(pattern, stall.wait)):
        try:
            yield stall
        finally:
            stall.ended.set()


class Versioned(Relay):
    """Answers each put as a bucket with versioning does."""

    def reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        if self.command == "PUT":
            headers = [*headers, ("x-amz-version-id", uuid.uuid4().hex)]
        super().reply(status, headers, body)
