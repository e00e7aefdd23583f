"""Who may use each route, and what the server does with requests that are too large, too slow or too many."""

import json
import select
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPException

import pytest
from gate import PATIENCE, ROOT, Gate, until
from served import Served

DOCUMENT = json.loads((ROOT / "schemas/openapi.json").read_text())
DECIDE, READ, APPROVE, POLICIES = "write:decisions", "read:sessions", "write:approvals", "write:policies"
SCOPES = [DECIDE, READ, APPROVE, POLICIES, "admin"]
MIB = 1 << 20
HOLD = "version: 1\ndefault: require_approval\n"
# Everything of the owner's holds this word, so that an answer which leaks it shows.
SECRET = "private"
PROPOSAL = {"agent": "billing", "action": "pay"}
OWNED = PROPOSAL | {"tenant": "owner", "session": "s1", "args": {"note": SECRET}}
AUTHZEN = {
    "subject": {"type": "agent", "id": "billing"},
    "action": {"name": "pay"},
    "resource": {"type": "account", "id": "7"},
    "context": {"tenant": "owner"},
}
GRANT = {"scope": {"action": "other"}, "for": "1h", "tenant": "owner"}
STOP = {"match": {"action": "other"}, "reason": SECRET, "tenant": "owner"}
# Each route: the scopes that open it, a body that is about the owner, and the status for another tenant's token.
ROUTES = {
    "POST /v1/decisions": ([DECIDE], PROPOSAL | {"tenant": "owner"}, 200),
    "POST /access/v1/evaluation": ([DECIDE], AUTHZEN, 200),
    "POST /access/v1/evaluations": ([DECIDE], AUTHZEN, 200),
    "GET /v1/gate": ([DECIDE], None, 200),
    "POST /v1/messages": ([DECIDE], {"kind": "receipt", "decision": "held", "tenant": "owner"}, 422),
    "POST /v1/receipts": ([DECIDE], {"decision": "held"}, 404),
    "POST /v1/external": ([DECIDE], {"kind": "external.x", "about": PROPOSAL | {"tenant": "owner"}}, 201),
    "POST /v1/sessions/{id}/outcome": ([DECIDE], {"outcome": "done", "tenant": "owner"}, 403),
    "GET /v1/events": ([READ], None, 200),
    "GET /v1/events/stream": ([READ], None, 200),
    "GET /v1/events/{id}": ([READ], None, 404),
    "GET /v1/events/{id}/explain": ([READ], None, 404),
    "POST /v1/events/{id}/explain": ([READ], {"yml": HOLD}, 404),
    "GET /v1/events/{id}/proof": ([READ], None, 404),
    "GET /v1/events/export": ([READ], None, 200),
    "GET /v1/search": ([READ], None, 200),
    "GET /v1/overview": ([READ, APPROVE, POLICIES], None, 200),
    "GET /v1/inbox": ([READ, APPROVE], None, 200),
    "GET /v1/inbox/{id}": ([READ, APPROVE], None, 404),
    "GET /v1/replays/{id}/lines": ([READ], None, 404),
    "POST /v1/policies/unset": ([POLICIES], {"tenant": "owner"}, 403),
    "GET /v1/stats": ([READ], None, 200),
    "GET /v1/stats/approvals": ([READ], None, 200),
    "GET /v1/tenants": ([READ], None, 200),
    "GET /v1/verify": ([READ], None, 200),
    "POST /v1/verify": ([READ], {}, 200),
    "GET /v1/sessions": ([READ], None, 200),
    "GET /v1/sessions/{id}": ([READ], None, 404),
    "POST /v1/sessions/{id}/replay": ([READ], {"yml": HOLD}, 404),
    "POST /v1/replays": ([READ], {"tenant": "owner"}, 404),
    "GET /v1/replays/{id}": ([READ], None, 404),
    "DELETE /v1/replays/{id}": ([READ], None, 404),
    "GET /v1/approvals": ([READ, APPROVE], None, 200),
    "GET /v1/approvals/{id}": ([READ, APPROVE, DECIDE], None, 404),
    "POST /v1/approvals/{id}/grant": ([APPROVE], {}, 404),
    "POST /v1/approvals/{id}/deny": ([APPROVE], {}, 404),
    "POST /v1/approvals/{id}/release": ([DECIDE], OWNED, 404),
    "POST /v1/grants": ([APPROVE], GRANT, 403),
    "GET /v1/policies": ([READ, POLICIES], None, 200),
    "POST /v1/policies": ([POLICIES], {"yml": HOLD, "tenant": "owner"}, 403),
    "POST /v1/policies/validate": ([READ, POLICIES], {"yml": HOLD}, 200),
    "POST /v1/policies/rollback": ([POLICIES], {"policy_hash": "current", "tenant": "owner"}, 403),
    "GET /v1/policies/suggestion": ([READ], None, 404),
    "GET /v1/policies/{id}": ([READ, POLICIES], None, 404),
    "GET /v1/baseline": ([READ, POLICIES], None, 200),
    "POST /v1/baseline": (["admin"], {"yml": "version: 1\nrules: []\n"}, 403),
    "GET /v1/stops": ([READ, POLICIES], None, 200),
    "POST /v1/stops": ([POLICIES], STOP, 403),
    "POST /v1/stops/{id}/resume": ([POLICIES], {}, 404),
    "GET /v1/tokens": (["admin"], None, 200),
    "DELETE /v1/tokens/{id}": (["admin"], None, 404),
    "GET /v1/whoami": ([], None, 200),
    "GET /openapi.json": ([], None, 200),
    "GET /metrics": ([READ], None, 403),
}


def prepare(server):
    """Makes the things of the owner's that the routes name."""
    policy = server.post("/v1/policies", {"yml": f"{HOLD}description: {SECRET}", "tenant": "owner"})
    held = server.post("/v1/decisions", OWNED | {"id": "held"})["id"]
    job = server.post("/v1/replays", {}, status=202)["id"]
    server.ids = {"events": held, "approvals": held, "inbox": held, "sessions": "s1", "replays": job}
    server.ids["policies"] = policy["policy_hash"]
    server.ids["stops"] = server.post("/v1/stops", STOP, status=201)["id"]
    server.ids["tokens"] = server.get("/v1/whoami", token=server.token(READ, tenant="owner", name=SECRET))["id"]
    server.post("/v1/decisions", PROPOSAL | {"tenant": "stranger"})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Gate(tmp_path_factory.mktemp("access")) as gate, Served(gate) as server:
        prepare(server)
        server.scoped = {scope: server.token(scope) for scope in SCOPES}
        server.strangers = [server.token("admin", tenant=tenant) for tenant in ("stranger", "newcomer")]
        yield server


@pytest.fixture(scope="module")
def provider_server(tmp_path_factory, keycloak):
    """The same, with the tokens of the OpenID provider in place of our own."""
    with Gate(tmp_path_factory.mktemp("provider")) as gate, Served(gate, *keycloak.options) as server:
        prepare(server)
        server.scoped = {scope: keycloak.token_with(scope) for scope in SCOPES}
        server.strangers = [keycloak.token_with("admin", tenant=tenant) for tenant in ("stranger", "newcomer")]
        yield server


@pytest.fixture(scope="module", params=["server", "provider_server"])
def either_server(request):
    return request.getfixturevalue(request.param)


def ask(server, route, query="", **options):
    """The status and text of a route's answer. A stream is not read, and an error must be a problem document."""
    method, path = route.split()
    path = path.format(id=server.ids[path.split("/")[2]]) if "{id}" in path else path
    if path == "/v1/search":
        query += "&q=s1" if query else "?q=s1"
    with closing(server.send(method, path + query, ROUTES[route][1], **options)) as connection:
        response = connection.getresponse()
        if response.status >= 400 and path.endswith("/evaluations"):
            return response.status, json.load(response)
        if response.status >= 400:
            return response.status, problem(response)["detail"]
        is_stream = response.headers["Content-Type"] == "text/event-stream"
        return response.status, "" if is_stream else response.read().decode()


def problem(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    document = json.load(response)
    assert document["status"] == response.status
    assert document["type"] and document["title"] and document["detail"]
    return document


def listed(text):
    """The objects in an answer's lists that belong to a tenant."""
    lists = (
        [value for value in json.loads(text).values() if isinstance(value, list)]
        if text[:1] == "{" and "\n" not in text
        else []
    )
    return [item for items in lists for item in items if isinstance(item, dict) and "tenant" in item]


def owners_head(server):
    return server.get("/v1/events?tenant=owner&limit=1")


def test_the_table_holds_every_documented_route(server):
    documented = {
        f"{method.upper()} {path}": operation.get("x-scopes")
        for path, operations in DOCUMENT["paths"].items()
        for method, operation in operations.items()
    }
    public = dict.fromkeys(["GET /healthz", "GET /readyz", "GET /.well-known/authzen-configuration"])
    assert documented == {route: row[0] for route, row in ROUTES.items()} | public
    assert server.get("/healthz", token=None) == {"status": "ok"}


# This comes first, while the owner's stop and token are still there to be missed.
@pytest.mark.parametrize("route", ROUTES)
def test_a_foreign_tenant_sees_and_changes_nothing(either_server, route):
    server = either_server
    before = owners_head(server)
    for token in server.strangers:
        status, text = ask(server, route, token=token)
        assert status == ROUTES[route][2], text
        assert SECRET not in text
        assert all(event["tenant"] != "owner" for event in listed(text))
        assert SECRET not in ask(server, route, "?tenant=owner", token=token)[1]
    assert owners_head(server) == before


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_needs_a_token_with_its_scope(either_server, route):
    server = either_server
    for token in (None, "pct_" + "0" * 64):
        assert ask(server, route, token=token)[0] == 401
    for scope, token in server.scoped.items():
        status, text = ask(server, route, token=token)
        if scope == "admin" or scope in (ROUTES[route][0] or SCOPES):
            assert status in (200, 201, 202, 404, 409, 429), (scope, text)
        else:
            assert status == 403, (scope, text)


def test_a_tenants_token_cannot_reach_past_its_tenant_by_leaving_it_out(server):
    token, default = server.token("admin", tenant="confined"), server.get("/v1/policies/current")
    server.post("/v1/policies/rollback", {"policy_hash": server.ids["policies"]}, token=token, status=404)
    assert server.post("/v1/policies", {"yml": HOLD}, token=token)["tenant"] == "confined"
    assert server.get("/v1/policies/current") == default
    server.get(f"/v1/policies/current?against={server.ids['policies']}", token=token, status=404)
    path = f"/v1/replays/{until(lambda: server.request('POST', '/v1/replays', token=token).json.get('id'), 'room')}"
    assert until(lambda: server.get(path, token=token)["report"], "the replay")["total"] == 0


def test_mcp_needs_the_read_scope(server):
    server.post("/mcp", {}, token=None, status=401)
    server.post("/mcp", {}, token=server.scoped[DECIDE], status=403)


def test_a_token_is_stored_hashed_and_stops_working_when_revoked(server):
    token = server.token(READ)
    name = server.get("/v1/whoami", token=token)["id"]
    assert token not in (server.gate.data / "tokens.json").read_text() + server.gate.run("token", "list").stdout
    with closing(server.send("GET", "/v1/events/stream", token=token)) as connection:
        stream = connection.getresponse()
        server.gate.run("token", "revoke", name)
        answer = server.request("GET", "/v1/whoami", token=token)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
        server.post("/v1/decisions", PROPOSAL)
        # The token's own making and revoking may still come, since they were recorded while it was valid.
        assert b"action.decided" not in stream.read()


def test_a_wait_ends_with_401_if_its_token_was_revoked_meanwhile(server):
    token, hold = server.token(READ), server.post("/v1/decisions", OWNED)["id"]
    name = server.get("/v1/whoami", token=token)["id"]
    with closing(server.send("GET", f"/v1/approvals/{hold}?wait=60", token=token)) as connection:
        server.gate.run("token", "revoke", name)
        server.gate.run("approvals", "deny", hold, "--as", "lead")
        assert connection.getresponse().status == 401


def test_tenants_with_the_same_rules_do_not_see_each_others_comments(server):
    texts = {tenant: f"# Written by {tenant}.\nversion: 1\ndefault: warn\n" for tenant in ("first", "second")}
    tokens = {tenant: server.token(POLICIES, tenant=tenant) for tenant in texts}
    for tenant, text in texts.items():
        server.post("/v1/policies", {"yml": text}, token=tokens[tenant])
    for _ in range(2):
        assert {tenant: server.get("/v1/policies/current", token=tokens[tenant])["yml"] for tenant in texts} == texts
        server.gate.run("archive")


def test_a_token_stops_working_when_it_expires(server):
    server.get("/v1/whoami", token=server.token(READ, expires="1h"))
    token = server.token(READ, expires="1s")
    until(lambda: server.request("GET", "/v1/whoami", token=token).status == 401, "the token to expire")


def test_the_sign_in_link_is_printed_on_first_start_only(embedded):
    with Served(embedded) as first:
        token = first.sign_in.removeprefix(f"{first.url}/#token=")
        assert first.get("/v1/whoami", token=token)["scopes"] == ["admin"]
    with Served(embedded) as second:
        assert second.sign_in is None


def groups_of_the_sign_in_link(gate):
    (token,) = (token for token in gate.json("token", "list")["tokens"] if token.get("name") == "sign-in link")
    return token.get("groups", [])


def test_a_folder_named_demo_puts_the_admin_in_no_group(embedded):
    embedded.apply(HOLD)
    (embedded.data / "demo").mkdir()
    with Served(embedded):
        assert groups_of_the_sign_in_link(embedded) == []


def test_the_demo_puts_its_admin_among_the_approvers(embedded):
    demo = embedded.start("demo", "--sessions", 20, "--serve", "--listen", "127.0.0.1:0")
    until(lambda: b"Serving on" in demo.log.read_bytes(), "the demo to serve")
    assert groups_of_the_sign_in_link(embedded) == ["finance"]


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://other.example"}, {"Origin": "null"}]
    + [{"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")],
)
def test_a_write_from_another_site_is_refused(server, headers):
    before = owners_head(server)
    for route in ROUTES:
        if not route.startswith("GET"):
            assert ask(server, route, headers=headers)[0] == 403, route
    assert owners_head(server) == before
    server.post("/v1/decisions", PROPOSAL, headers={"Origin": server.url})


@pytest.mark.parametrize("path", ["/", "/console/app.js", "/v1/events", "/none"])
def test_every_answer_has_a_strict_content_security_policy(server, path):
    headers = server.request("GET", path, headers={"Origin": "https://other.example"}).headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and "*" not in policy
    assert (headers["X-Content-Type-Options"], headers["Access-Control-Allow-Origin"]) == ("nosniff", None)


def test_an_unknown_route_or_method_is_a_problem_document(server):
    for method, path, status in (("GET", "/v1/none", 404), ("PUT", "/v1/decisions", 405)):
        with closing(server.send(method, path)) as connection:
            assert problem(connection.getresponse())["status"] == status
    assert server.request("PUT", "/v1/decisions").headers["Allow"] == "POST"


def stall(server, path, length, **options):
    """A request that announces a body and sends none of it."""
    return closing(server.send("POST", path, headers={"Content-Length": str(length)}, **options))


def test_an_oversized_request_gets_413(server):
    with stall(server, "/v1/decisions", 1 << 40) as connection:
        assert problem(connection.getresponse())["status"] == 413
    server.post("/v1/decisions", PROPOSAL | {"model_output": "x" * (16 * MIB)}, status=413)


def test_a_client_that_sends_all_of_an_oversized_body_first_still_gets_413(server):
    server.post("/v1/decisions", b" " * (24 * MIB), status=413)


def test_an_oversized_chunked_request_gets_413(server):
    with closing(server.send("POST", "/v1/decisions", headers={"Transfer-Encoding": "chunked"})) as connection:
        connection.send(b"%x\r\n%s" % (17 * MIB + 1, b" " * (17 * MIB + 1)))
        assert problem(connection.getresponse())["status"] == 413


@pytest.mark.parametrize(("length", "count"), [(10, 80), (4 * MIB, 40)], ids=["places", "bytes"])
def test_excess_readers_get_429_and_slow_ones_408_while_the_gate_answers(server, length, count):
    with ExitStack() as stack:
        path, token = "/v1/policies/validate", server.scoped[READ]
        stalled = [stack.enter_context(stall(server, path, length, token=token)) for _ in range(count)]
        assert select.select([connection.sock for connection in stalled], [], [], PATIENCE)[0]
        decided = server.request("POST", "/v1/decisions", PROPOSAL)
        responses = [connection.getresponse() for connection in stalled]
        assert {problem(response)["status"] for response in responses} == {408, 429}
        assert all(response.headers["Retry-After"] for response in responses if response.status == 429)
    assert decided.status == 200
    server.post(path, {"yml": HOLD})


def test_streams_are_bounded_and_give_their_places_back(server):
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(server.send("GET", "/v1/events/stream"))) for _ in range(270)]
        responses = [stack.enter_context(stream.getresponse()) for stream in streams]
        assert {response.status for response in responses} == {200, 429}
        server.post("/v1/decisions", PROPOSAL)
        # Readers who watch must not keep an agent from its approval.
        waited = ask(server, "GET /v1/approvals/{id}", token=server.scoped[DECIDE])[0]
    until(lambda: ask(server, "GET /v1/events/stream")[0] == 200, "a free place")
    assert waited == 200


def test_tls(embedded):
    certificate, key = embedded.folder / "certificate.pem", embedded.folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=precedent"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command.split() + names, check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=certificate)
    with Served(embedded, "--tls-cert", certificate, "--tls-key", key, tls=trust) as server:
        assert server.url.startswith("https://127.0.0.1:")
        # A client that never shakes hands holds up no other.
        with socket.create_connection(("127.0.0.1", server.port)):
            assert server.post("/v1/decisions", PROPOSAL)["status"] == "decided"
        server.tls = None
        with pytest.raises((HTTPException, ConnectionError)):
            server.get("/healthz")
    failed = embedded.run("serve", "--listen", "127.0.0.1:0", "--tls-cert", key, "--tls-key", certificate, status=2)
    assert "certificate" in failed.stderr
