"""The MCP server, through the official Python client, over the standard streams and HTTP."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from gate import BINARY, Gate
from gating import POLICY
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from served import Served

CANDIDATE = "version: 1\ndefault: allow\n"
ACCEPT = {"Accept": "application/json, text/event-stream"}
TRANSPORTS = ["stdio", "http"]


def fill(gate):
    gate.apply(POLICY)
    calls = [("acme", "s1", "hello"), ("acme", "s1", "wipe"), ("acme", "s2", "hello"), ("other", "theirs", "wipe")]
    for tenant, session, text in calls:
        names = {"id": f"{session}-{text}", "tenant": tenant, "session": session}
        gate.decide(names | {"agent": "bot", "action": "echo", "args": {"text": text}})


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Gate(tmp_path_factory.mktemp("mcp")) as gate:
        fill(gate)
        with Served(gate) as server:
            yield server


@asynccontextmanager
async def connect(served, transport, mode="auto", tenant=None):
    if transport == "stdio":
        args, gate = ["mcp", *(["--tenant", tenant] if tenant else [])], served.gate
        server = StdioServerParameters(command=str(BINARY), args=args, env=gate.env, cwd=gate.folder)
        async with Client(server, mode=mode, read_timeout_seconds=30) as client:
            yield client
    else:
        token = served.token("read:sessions", **({"tenant": tenant} if tenant else {}))
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=30, trust_env=False) as http,
            Client(streamable_http_client(f"{served.url.rstrip('/')}/mcp", http_client=http), mode=mode) as client,
        ):
            yield client


def converse(served, transport, talk, **options):
    async def run():
        async with connect(served, transport, **options) as client:
            await talk(client)

    asyncio.run(run())


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_tools_answer_as_rest_does_and_record_nothing(served, transport, mode):
    async def talk(client):
        before = served.gate.events()
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {"session", "explain", "search_events", "validate_policy"}
        assert all(tool.annotations.read_only_hint for tool in tools)

        listed = await answer(client, "session", action="list")
        assert listed == served.get("/v1/sessions") and len(listed["sessions"]) == 3
        replayed = await answer(client, "session", action="replay", session_id="s1", yml=CANDIDATE)
        assert replayed == served.post("/v1/sessions/s1/replay", {"yml": CANDIDATE})
        changes = [(row["original"], row["replayed"]) for row in replayed["decisions"] if row["changed"]]
        assert (changes, replayed["changed_count"]) == ([("block", "allow")], 1)

        found = await answer(client, "search_events", outcome="block", tenant="acme")
        assert found == served.get("/v1/events?outcome=block&tenant=acme")
        (event,) = found["events"]
        assert await answer(client, "explain", id=event["id"]) == served.get(f"/v1/events/{event['id']}/explain")
        checked = await answer(client, "validate_policy", yml=CANDIDATE)
        assert checked == served.post("/v1/policies/validate", {"yml": CANDIDATE})
        assert served.gate.events() == before

    converse(served, transport, talk, mode=mode)


def test_replay_on_kafka_answers_as_rest_does(kafka):
    async def talk(client):
        replayed = await answer(client, "session", action="replay", session_id="s1", yml=CANDIDATE)
        assert replayed == server.post("/v1/sessions/s1/replay", {"yml": CANDIDATE})
        assert replayed["changed_count"] == 1

    kafka.start("run", "chainer")
    with Served(kafka) as server:
        kafka.apply(POLICY)
        server.post("/v1/decisions", {"agent": "bot", "session": "s1", "action": "echo", "args": {"text": "wipe"}})
        for transport in TRANSPORTS:
            converse(server, transport, talk)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_limits_and_bad_arguments(served, transport):
    async def talk(client):
        replay = {"action": "replay", "session_id": "s1"}
        longest = (CANDIDATE + "#").ljust(64_000, "\N{GRINNING FACE}")
        assert (await answer(client, "session", **replay, yml=longest))["changed_count"] == 1
        for yml in ["", longest + "x"]:
            assert "64000" in await refusal(client, "session", **replay, yml=yml)
        assert "`yml` is missing" in await refusal(client, "session", **replay)
        assert "`session_id` is missing" in await refusal(client, "session", action="replay", yml=CANDIDATE)
        absent = {"action": "replay", "session_id": "absent"}
        assert "no session" in await refusal(client, "session", **absent, yml=CANDIDATE)
        assert "defualt" in await refusal(client, "session", **absent, yml="version: 1\ndefualt: allow\n")
        assert "`list` or `replay`" in await refusal(client, "session", action="erase")
        assert "limt" in await refusal(client, "session", action="list", limt=1)
        for limit in [0, 1001, 1.5, True]:
            assert "limit" in await refusal(client, "search_events", limit=limit)
        assert (await answer(client, "validate_policy", yml="version: ["))["errors"]
        with pytest.raises(MCPError) as unknown:
            await client.call_tool("absent", {})
        assert unknown.value.code == -32602

        first = await answer(client, "session", action="list", limit=2)
        rest = await answer(client, "session", action="list", cursor=first["next_cursor"])
        assert first["sessions"] + rest["sessions"] == served.get("/v1/sessions")["sessions"]

    converse(served, transport, talk)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_tenant_sees_only_its_own(served, transport):
    (theirs,) = served.get("/v1/events?session=theirs")["events"]

    async def talk(client):
        listed = await answer(client, "session", action="list")
        assert {row["session_id"] for row in listed["sessions"]} == {"s1", "s2"}
        assert {event["tenant"] for event in (await answer(client, "search_events"))["events"]} == {"acme"}
        assert "no session" in await refusal(client, "session", action="replay", session_id="theirs", yml=CANDIDATE)
        assert "no tenant" in await refusal(client, "search_events", tenant="other")
        for name in ["id", "request_id", "hash"]:
            assert "no event" in await refusal(client, "explain", id=theirs[name])

    converse(served, transport, talk, tenant="acme")


def initialize(revision):
    params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    return {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_older_revisions(served, revision):
    params = {"name": "session", "arguments": {"action": "list"}}
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
    messages = [initialize(revision), {"jsonrpc": "2.0", "method": "notifications/initialized"}, call]
    piped = served.gate.run("mcp", stdin="".join(json.dumps(message) + "\n" for message in messages))
    headers = ACCEPT | {"MCP-Protocol-Version": revision}
    posted = [served.post("/mcp", m, headers=headers, status=200 if "id" in m else 202) for m in messages]
    for greeting, listed in [map(json.loads, piped.stdout.splitlines()), filter(None, posted)]:
        assert greeting["result"]["protocolVersion"] == revision
        assert json.loads(listed["result"]["content"][0]["text"]) == served.get("/v1/sessions")


def test_http_needs_the_scope_and_its_own_origin(served):
    hello = initialize("2025-11-25")
    served.post("/mcp", hello, headers=ACCEPT, token=None, status=401)
    for scope in ["write:decisions", "write:approvals", "write:policies"]:
        served.post("/mcp", hello, headers=ACCEPT, token=served.token(scope), status=403)
    served.post("/mcp", hello, headers=ACCEPT | {"Origin": "https://elsewhere.example"}, status=403)
    # Clients of older revisions try to open a stream, and take 405 to mean that there is none.
    assert served.request("GET", "/mcp", headers=ACCEPT).status == 405
