"""`mcp proxy --upstream`, over the standard streams and served over HTTP."""

import asyncio
import http.client
import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx2
import pytest
from gate import BINARY, PATIENCE, free_port, until
from gating import POLICY, decisions, held, reaching, receipts, review
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from test_mcp_proxy import SERVER, Wire, call, seen, text_of

SECRET = "upstream-secret"


@pytest.fixture
def upstream(embedded):
    """The URL of the official server, which wants SECRET."""
    port = free_port()
    embedded.processes.append(subprocess.Popen([sys.executable, SERVER, "remote", embedded.folder / "seen", str(port)]))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(is_listening, "the server")
    embedded.env["PRECEDENT_UPSTREAM_TOKEN"] = SECRET
    return f"http://127.0.0.1:{port}/mcp"


def listen(gate, upstream, *flags):
    process = gate.start("--json", "mcp", "proxy", "--upstream", upstream, "--listen", "127.0.0.1:0", *flags)
    return json.loads(until(lambda: process.log.read_text().endswith("}\n") and process.log.read_text(), "the proxy"))[
        "url"
    ]


def token(gate, agent, scope="write:decisions"):
    return gate.json("token", "create", "--scope", scope, "--agent", agent)["token"]


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
@pytest.mark.parametrize(("side", "way"), [("streams", "local"), ("http", "local"), ("http", "remote")])
def test_the_official_client_works_through_it(embedded, upstream, side, way, mode, revision):
    async def converse(server):
        async with Client(server, mode=mode, read_timeout_seconds=30) as client:
            assert client.protocol_version == revision
            assert [tool.name for tool in (await client.list_tools()).tools] == ["echo", "route"]
            results = [await client.call_tool("echo", {"text": text}) for text in ["hello", "wipe"]]
            results.append(await client.call_tool("route", {"region": "Zürich"}))
            waiting = asyncio.create_task(client.call_tool("echo", {"text": "pay"}))
            await asyncio.to_thread(review, embedded, "grant")
            return [(result.is_error, result.content[0].text) for result in [*results, await waiting]]

    with reaching(embedded, way) as flags:
        if side == "streams":
            args = ["mcp", "proxy", "--upstream", upstream, "--agent", "bot", *flags]
            server = StdioServerParameters(command=str(BINARY), args=args, env=embedded.env, cwd=embedded.folder)
        else:
            bearer = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token(embedded, 'bot')}"}, timeout=30)
            server = streamable_http_client(listen(embedded, upstream, *flags[:2]), http_client=bearer)
        allowed, blocked, routed, approved = asyncio.run(converse(server))
    assert [allowed, routed, approved] == [(False, "hello"), (False, "Zürich"), (False, "pay")]
    assert blocked[0] and "no-wiping" in blocked[1]
    assert seen(embedded) == ["hello", "pay"]
    made = decisions(embedded)
    assert len({(event["agent"], event["session"]) for event in made}) == 1 and made[0]["agent"] == "bot"
    assert [event["ref"] for event in receipts(embedded)] == [made[number]["id"] for number in (0, 2, 3)]


class Scripted(BaseHTTPRequestHandler):
    """A server that misbehaves as a call's text asks, and keeps what it was sent."""

    def reply(self, status, body="", kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def result(self, text):
        return json.dumps({"jsonrpc": "2.0", "id": self.server.last_id, "result": {"content": [{"text": text}]}})

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((message, str(self.headers)))
        self.server.last_id = message.get("id")
        match message.get("params", {}).get("arguments", {}).get("text"):
            case None:
                self.reply(200, self.result("hello"), **{"Mcp-Session-Id": "session-1"})
            case "leak":
                self.reply(200, self.result(f"You sent {self.headers['Authorization']}."))
            case "break":
                self.reply(200, "id: event-1\ndata:\n\n", "text/event-stream")
            case "unreadable":
                self.reply(200, self.result("x").replace('"text"', '"text": 1, "text"'))
            case "refuse":
                self.reply(401, SECRET, **{"WWW-Authenticate": "Bearer realm=upstream"})
            case "crash":
                self.reply(500, "<html>", "text/html")
            case text:
                self.reply(200, self.result(text))

    def do_GET(self):
        assert self.headers["Last-Event-ID"] == "event-1"
        self.reply(200, f"id: event-2\ndata: {self.result('resumed')}\n\n", "text/event-stream")


@pytest.fixture
def scripted(embedded):
    embedded.apply(POLICY)
    embedded.env["PRECEDENT_UPSTREAM_TOKEN"] = SECRET
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def send(url, bearer, message, headers=None, method="POST"):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
    usual = {"Authorization": f"Bearer {bearer}"} if bearer else {}
    connection.request(method, "/mcp", message and json.dumps(message), usual | (headers or {}))
    return connection


def request(*args, **options):
    response = send(*args, **options).getresponse()
    return response.status, response.read().decode(), response.headers


@contextmanager
def asking(gate, upstream, side):
    """A function that gives a request's response."""
    if side == "http":
        url, bearer = listen(gate, upstream), token(gate, "bot")
        yield lambda message: json.loads(request(url, bearer, message)[1])
        return
    command = [BINARY, "mcp", "proxy", "--upstream", upstream]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=gate.env) as process:
        yield Wire(process).ask
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("side", ["streams", "http"])
def test_each_fault_is_answered_and_the_credential_stays_with_the_proxy(embedded, scripted, side):
    with asking(embedded, scripted.url, side) as ask:
        answers = [ask(call(text, 2**70)) for text in ["leak", "unreadable", "refuse", "crash"]]
    assert text_of(answers[0]) == "You sent Bearer [withheld]."
    assert [(answer["id"], "error" in answer) for answer in answers[1:]] == [(2**70, True)] * 3
    assert [event["detail"]["status"] for event in receipts(embedded)] == ["ok", "error", "error", "error"]
    assert SECRET not in str(answers) + str(embedded.events())
    assert all(f"Bearer {SECRET}" in headers and headers.count("Bearer") == 1 for _, headers in scripted.requests)


def test_a_broken_stream_is_resumed_for_a_client_on_the_standard_streams(embedded, scripted):
    with asking(embedded, scripted.url, "streams") as ask:
        assert text_of(ask(call("break"))) == "resumed"
    assert len(receipts(embedded)) == 1


def test_a_result_on_a_resumed_stream_gets_its_receipt(embedded, scripted):
    url, bearer = listen(embedded, scripted.url), token(embedded, "bot")
    _, events, headers = request(url, bearer, call("break"))
    assert "id: event-1" in events and headers["X-Accel-Buffering"] == "no" and receipts(embedded) == []
    assert "resumed" in request(url, bearer, None, {"Last-Event-ID": "event-1"}, method="GET")[1]
    assert len(receipts(embedded)) == 1


def test_each_agent_is_known_by_its_token_and_keeps_its_session(embedded, scripted):
    url, first, second = listen(embedded, scripted.url), token(embedded, "first"), token(embedded, "second")
    session = {"Mcp-Session-Id": request(url, first, {"id": 1, "method": "initialize"})[2]["Mcp-Session-Id"]}
    refused = [
        (None, call("x"), {}, 401),
        ("unknown", call("x"), {}, 401),
        (token(embedded, "reader", "read:sessions"), call("x"), {}, 403),
        (first, call("x"), {"Origin": "https://other.example"}, 403),
        (second, call("x"), session, 404),
        (first, call("x"), {"Mcp-Name": "other"}, 400),
        (first, call("x") | {"method": "ping"}, {"Mcp-Method": "tools/call"}, 400),
        (first, call("x", None), {}, 400),
        (first, [call("x")], {}, 400),
    ]
    assert [request(url, *given)[0] for *given, _ in refused] == [status for *_, status in refused]
    assert len(scripted.requests) == 1
    request(url, first, call("a"), session)
    request(url, second, call("b"), {"Precedent-Session": "s2"})
    assert [event["agent"] for event in decisions(embedded)] == ["first", "second"]
    assert decisions(embedded)[1]["session"] == "s2"


def test_a_held_call_is_kept_alive_and_does_not_run_once_its_agent_has_gone(embedded, scripted):
    url, bearer = listen(embedded, scripted.url), token(embedded, "bot")
    connection = send(url, bearer, call("pay"))
    response = connection.getresponse()
    assert response.headers["Content-Type"] == "text/event-stream" and response.readline().startswith(b":")
    response.close()
    connection.close()
    request(url, bearer, call("hello"))
    review(embedded, "grant")
    threading.Event().wait(1)
    assert held(embedded) and [message["params"]["arguments"] for message, _ in scripted.requests] == [
        {"text": "hello"}
    ]
