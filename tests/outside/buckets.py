"""The real S3 server behind a proxy that makes it a stricter or a worse one."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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
