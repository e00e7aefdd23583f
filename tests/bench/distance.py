"""The section that replays from an S3 server which seems far away."""

import contextlib
import os
import socket
import socketserver
import threading
import time
import uuid
from collections.abc import Iterator
from urllib.parse import urlsplit

from bench import CANDIDATE, Bench
from measure import BenchError, agree, clean_environment, median, once
from pyarrow import fs
from report import Section

DELAY_SECONDS = 0.03
BLOCK_BYTES = 1 << 20


def pump(source: socket.socket, target: socket.socket, delay: float) -> None:
    with contextlib.suppress(OSError):
        while block := source.recv(BLOCK_BYTES):
            time.sleep(delay)
            target.sendall(block)
        target.shutdown(socket.SHUT_WR)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextlib.contextmanager
def relay(endpoint: str, delay: float) -> Iterator[str]:
    """Gives an endpoint that holds each request back. A read's request is one block."""
    address = urlsplit(endpoint)

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((address.hostname, address.port or 80)) as upstream:
                for end in (upstream, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=(self.request, upstream, delay), daemon=True).start()
                pump(upstream, self.request, 0)

    with Relay(("127.0.0.1", 0), Connection) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def distance(bench: Bench, out: Section) -> None:
    endpoint, archive = os.environ.get("AWS_ENDPOINT"), os.environ.get("PRECEDENT_ARCHIVE")
    if not (endpoint and archive):
        raise BenchError("this needs S3: start it with `tests/run`, or set AWS_ENDPOINT and PRECEDENT_ARCHIVE")
    credentials = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    bucket = fs.S3FileSystem(
        endpoint_override=endpoint,
        access_key=credentials["AWS_ACCESS_KEY_ID"],
        secret_key=credentials["AWS_SECRET_ACCESS_KEY"],
        region=credentials.get("AWS_REGION", "us-east-1"),
    )
    url, folder = f"{archive.rstrip('/')}-bench-{uuid.uuid4().hex[:8]}", bench.store().data / "archive"
    for path in filter(os.path.isfile, folder.rglob("[!.]*")):
        with bucket.open_output_stream(f"{url.removeprefix('s3://')}/{path.relative_to(folder)}", None) as copy:
            copy.write(path.read_bytes())

    local = bench.replay(CANDIDATE)
    command = bench.command(bench.work / "none", "--archive", url, "replay", "--full", "--policy", CANDIDATE)
    walls = []
    for name, delay in (("no delay", 0), ("30 ms added to each request", DELAY_SECONDS)):
        with relay(endpoint, delay) as address:
            env = clean_environment() | credentials | {"AWS_ENDPOINT": address, "AWS_ENDPOINT_URL": address}
            usage = median([once(command, env) for _ in range(bench.repeat)])
        agree("the reports from S3 and from the folder", usage.output, local.output)
        out.timing(f"Replay from S3, {name}", usage, bench.count)
        walls.append(usage.wall)
    near, far = walls
    out.figure("Speed at 30 ms against a folder", local.wall / far)
    out.figure("Speed at 30 ms against the same link with no delay", near / far, least=0.6)
