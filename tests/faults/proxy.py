"""A loopback proxy in front of S3, which fails on demand."""

import http.client
import json
import multiprocessing
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.managers import BaseManager
from urllib.parse import urlsplit

from gate import PATIENCE

MARK = re.compile(r"/marks/.*-(\d+)\.json$")
SLOW_SECONDS = 2
READ_FILE = r"GET .*\.parquet$"
WRITE_FILE = r"PUT .*\.parquet$"


class Store(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, endpoint: str) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.behind, self.mode = urlsplit(endpoint).netloc, "up"
        self.seen: Counter[str] = Counter()
        self.marks: dict[int, int] = {}
        self.hold_marks_after: int | None = None
        self.pattern: str | None = None
        self.waiting: list[threading.Event] = []
        self.holding = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def set_mode(self, mode: str) -> None:
        """`up`, `down`, `slow`, or `forgetful`: it stores a Parquet file and reports a failure."""
        self.mode = mode

    def count(self, what: str) -> int:
        """Of the requests that a mode has hit, of `held mark`, or of each `request` and `millisecond` behind."""
        return self.seen[what]

    def has_archived(self, ends: dict[int, int]) -> bool:
        """Whether the last mark stored for each partition of the audit topic has reached this offset."""
        return all(self.marks.get(partition, 0) >= end for partition, end in ends.items())

    def hold_marks(self, wanted: bool) -> None:
        """From the next upload on, marks are held back. They are lost when the hold ends."""
        self.hold_marks_after = self.seen["upload"] if wanted else None

    def holds_marks(self) -> bool:
        after = self.hold_marks_after
        return after is not None and self.seen["upload"] > after

    def hold(self, pattern: str | None) -> None:
        """Lets the held requests go on to S3. From now on, those whose method and path match `pattern` are held."""
        with self.holding:
            self.pattern = pattern
            for turn in self.waiting:
                turn.set()
            self.waiting.clear()

    def held(self) -> int:
        return len(self.waiting)

    def wait_if_held(self, request: str) -> None:
        turn = threading.Event()
        with self.holding:
            if self.pattern is None or not re.match(self.pattern, request):
                return
            self.waiting.append(turn)
        turn.wait()

    def handle_error(self, *_: object) -> None:
        """Clients are killed in the middle of requests."""


class Host(BaseManager):
    pass


Host.register("Store", Store)


@contextmanager
def started(endpoint: str) -> Iterator[Store]:
    """In a process of its own, where the clients' threads cannot hold it up. Only its methods can be used."""
    with Host(ctx=multiprocessing.get_context("spawn")) as host:
        yield host.Store(endpoint)  # type: ignore[attr-defined]


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Store

    def relay(self) -> None:
        store, length = self.server, int(self.headers.get("Content-Length", 0))
        sent, mode = self.rfile.read(length), store.mode
        is_upload = self.command == "PUT" and self.path.endswith(".parquet")
        mark = MARK.search(self.path) if self.command == "PUT" else None
        if len(sent) < length:
            raise ConnectionError
        if mode == "down":
            store.seen[mode] += 1
            return self.reply(503, [], b"")
        if mode == "slow":
            store.seen[mode] += 1
            time.sleep(SLOW_SECONDS)
        if mark and store.holds_marks():
            store.seen["held mark"] += 1
            while store.holds_marks():
                time.sleep(0.05)
            raise ConnectionError
        store.wait_if_held(f"{self.command} {self.path}")
        began = time.monotonic()
        with closing(http.client.HTTPConnection(store.behind, timeout=PATIENCE)) as behind:
            behind.request(self.command, self.path, sent, dict(self.headers))
            reply = behind.getresponse()
            body = reply.read()
        store.seen.update({"request": 1, "millisecond": round((time.monotonic() - began) * 1000)})
        if reply.status == 200 and mark:
            store.marks[int(mark[1])] = json.loads(sent)["offset"]
        if reply.status == 200 and is_upload:
            store.seen["upload"] += 1
            if mode == "forgetful":
                store.seen[mode] += 1
                return self.reply(503, [], b"")
        return self.reply(reply.status, reply.getheaders(), body)

    def reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        kept = {name.lower(): value for name, value in headers if name.lower() != "transfer-encoding"}
        for name, value in ({"content-length": str(len(body))} | kept).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
