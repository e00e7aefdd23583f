"""What the tests of the MCP proxy and the hook share: a policy, ways to reach a gate, and gates that do not work."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gate import free_port, until
from served import Served

POLICY = """\
version: 1
default: allow
rules:
  - {id: no-wiping, when: {args.text: {eq: wipe}}, outcome: block, reason: Nothing is wiped.}
  - {id: ask-first, when: {args.text: {eq: pay}}, outcome: require_approval}
  - {id: careful, when: {args.text: {eq: risky}}, outcome: warn}
"""
# The status and body that each answering fault gives.
ANSWERS = {"failing": (500, b'{"detail":"broken"}'), "empty": (200, b"{}"), "not-json": (200, b"<html>")}
FAULTS = ["stopped", "hanging", *ANSWERS]
DEADLINE = "500ms"
# Far past DEADLINE, for a busy machine, and short of the default deadline.
IN_TIME = 6


@contextmanager
def reaching(gate, way):
    """The flags that reach the gate, with POLICY in force: `local` is its log, `remote` a server."""
    gate.apply(POLICY)
    if way == "local":
        yield []
    else:
        with Served(gate) as served:
            yield ["--url", served.url, "--token", served.token("write:decisions")]


@contextmanager
def broken_gate(fault):
    """The flags that reach a gate on loopback with one of FAULTS."""
    flags = ["--token", "unused", "--deadline", DEADLINE, "--url"]
    if fault == "stopped":
        yield [*flags, f"http://127.0.0.1:{free_port()}"]
        return
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if fault == "hanging":
                ended.wait()
                return
            status, body = ANSWERS[fault]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield [*flags, f"http://127.0.0.1:{server.server_port}"]
        finally:
            ended.set()
            server.shutdown()


def decisions(gate):
    return gate.events("--kind", "action.decided")


def receipts(gate):
    return gate.events("--kind", "receipt.recorded")


def held(gate):
    """The id of the first held decision, once there is one."""
    return until(lambda: [e["id"] for e in decisions(gate) if e["outcome"] == "require_approval"], "a hold")[0]


def review(gate, verb, *args):
    gate.run("approvals", verb, held(gate), "--as", "lead", *args)
