"""What the REST API answers, and what it leaves in the trail."""

import json
import select
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from gate import PATIENCE, ROOT, Gate, until
from served import Served

POLICY = """
version: 1
default: allow
rules:
  - id: large
    match: {action: pay}
    when: {args.amount: {gt: 1000}}
    outcome: require_approval
    approvers: [finance]
  - id: no-drop
    match: {action: db.drop}
    outcome: block
  - id: brief
    match: {action: brief}
    outcome: require_approval
    expires: 1s
escalate:
  always: [hostile_tone]
record:
  mask: [args.password]
"""
OPEN = "version: 1\ndefault: allow\n"
CLOSED = "version: 1\ndefault: block\n"
INVALID = "version: 1\ndefault: maybe\n"


class Tenant:
    """A fresh tenant on a shared server, with an admin token that is confined to it."""

    def __init__(self, server):
        self.server, self.name = server, f"t{uuid.uuid4().hex[:8]}"
        self.token = server.token("admin", tenant=self.name, user="dana", group="finance")

    def get(self, path, **options):
        return self.server.get(path, **{"token": self.token} | options)

    def post(self, path, body=None, **options):
        return self.server.post(path, body, **{"token": self.token} | options)

    def decide(self, body, **options):
        return self.post("/v1/decisions", body, **options)

    def events(self, *filters):
        return self.server.gate.events("--tenant", self.name, *filters)


def pay(amount=1, **fields):
    return {"agent": "billing", "action": "pay", "session": "s1", "args": {"amount": amount}} | fields


@pytest.fixture(scope="module")
def on_embedded(tmp_path_factory):
    with Gate(tmp_path_factory.mktemp("embedded")) as gate, Served(gate) as server:
        server.post("/v1/policies", {"yml": POLICY})
        yield server


@pytest.fixture(scope="module")
def on_kafka(tmp_path_factory):
    with Gate.on_kafka(tmp_path_factory.mktemp("kafka")) as gate, Served(gate) as server:
        server.post("/v1/policies", {"yml": POLICY})
        yield server


@pytest.fixture
def api(on_embedded):
    return Tenant(on_embedded)


@pytest.fixture(params=["on_embedded", "on_kafka"])
def each(request):
    """Each log in turn."""
    return Tenant(request.getfixturevalue(request.param))


def test_a_decision_is_in_the_trail_when_it_is_answered(each):
    answers = [each.decide(body) for body in (pay(), pay(5000), pay(action="db.drop"))]
    assert [(answer["outcome"], answer["goes_ahead"]) for answer in answers] == [
        ("allow", True),
        ("require_approval", False),
        ("block", False),
    ]
    added = ("status", "goes_ahead", "released")
    events = [{name: value for name, value in answer.items() if name not in added} for answer in answers]
    assert each.events("--kind", "action.decided") == events
    assert each.get(f"/v1/events/{events[0]['id']}") == events[0]


def test_a_retry_gets_the_first_answer_and_other_content_is_a_conflict(each):
    first = each.decide(pay(id="r1"))
    assert first["status"] == "decided"
    assert each.decide(pay(id="r1")) == first | {"status": "duplicate"}
    assert "r1" in each.decide(pay(2, id="r1"), status=409)["detail"]
    assert len(each.get("/v1/events?kind=action.decided")["events"]) == 1


def test_concurrent_retries_make_one_decision(api):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(api.decide, [pay(id="same")] * 16))
    assert len({answer["hash"] for answer in answers}) == 1
    assert [answer["status"] for answer in answers].count("decided") == 1


@pytest.mark.parametrize("wrap", [list, lambda batch: {"proposals": batch}], ids=["bare", "wrapped"])
def test_a_batch_answers_in_order_and_a_bad_item_stops_no_other(each, wrap):
    batch = [pay(id="a"), {"agent": "billing"}, pay(action="db.drop"), pay(id="a"), pay(2, id="a"), 7]
    answers = each.decide(wrap(batch))["decisions"]
    assert [answer["goes_ahead"] for answer in answers] == [True, False, False, True, False, False]
    assert [answer.get("error", answer)["status"] for answer in answers] == [
        "decided",
        422,
        "decided",
        "duplicate",
        409,
        422,
    ]


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"null", b'{"agent":"a","action":"x","action":"y"}'])
def test_an_invalid_proposal_is_recorded_as_refused(api, body):
    api.decide(body, status=422)
    assert len(api.events("--kind", "request.refused")) == 1


def test_a_batch_has_bounds(api):
    api.decide([], status=422)
    api.decide([pay()] * 1001, status=422)
    assert len(api.decide([pay()] * 1000)["decisions"]) == 1000


def test_masks_and_exact_numbers_hold_over_rest(api):
    text = b'{"agent":"a","action":"x","args":{"password":"hunter2","n":12345678901234567890.10}}'
    api.decide(text)
    listed = api.server.request("GET", "/v1/events?kind=action.decided", token=api.token).text
    assert "12345678901234567890.10" in listed
    assert "hunter2" not in listed


def test_the_token_names_the_agent_and_the_tenant(api):
    token = api.server.token("write:decisions", tenant=api.name, agent="clerk")
    for body in (pay(tenant="elsewhere"), {"action": "pay"}):
        for answer in (api.decide(body, token=token), api.decide([body], token=token)["decisions"][0]):
            assert (answer["agent"], answer["tenant"]) == ("clerk", api.name)


def test_authzen(api):
    def ask(amount, **options):
        body = {
            "subject": {"type": "agent", "id": "billing"},
            "action": {"name": "pay", "properties": {"amount": amount}},
            "resource": {"type": "account", "id": "acct/7"},
            "context": {"session": "s9"},
        }
        return api.server.request("POST", "/access/v1/evaluation", body, token=api.token, **options)

    allowed, held = ask(1, headers={"X-Request-ID": "q-1"}), ask(5000)
    assert (allowed.status, allowed.json["decision"], allowed.headers["X-Request-ID"]) == (200, True, "q-1")
    assert (held.status, held.json["decision"]) == (200, False)
    event = api.events("--kind", "action.decided")[0]
    assert (event["agent"], event["target"], event["session"]) == ("billing", "acct/7", "s9")
    for body in ({}, b"{", {"subject": {"type": "agent", "id": "a"}, "action": {"name": "pay"}}):
        api.post("/access/v1/evaluation", body, status=400)


def test_an_authzen_batch_takes_defaults_and_ends_as_asked(api):
    defaults = {"subject": {"type": "agent", "id": "billing"}, "resource": {"type": "account", "id": "7"}}
    small, large = ({"action": {"name": "pay", "properties": {"amount": amount}}} for amount in (1, 5000))

    def ask(semantic, *evaluations):
        body = defaults | {"evaluations": evaluations, "options": {"evaluations_semantic": semantic}}
        return [each["decision"] for each in api.post("/access/v1/evaluations", body)["evaluations"]]

    assert ask("execute_all", large, {}, small) == [False, False, True]
    assert ask("deny_on_first_deny", small, large, small) == [True, False]
    assert ask("permit_on_first_permit", large, small, large) == [False, True]
    assert len(api.events("--kind", "action.decided")) == 6
    assert api.post("/access/v1/evaluations", defaults | small)["decision"]
    assert "list of objects" in api.post("/access/v1/evaluations", {"evaluations": [1]}, status=400)
    plain = {"token": None, "headers": {"Accept": "application/json"}}
    assert isinstance(api.server.post("/access/v1/evaluation", {}, status=401, **plain), str)
    found = api.server.get("/.well-known/authzen-configuration", token=None)
    assert found["access_evaluations_endpoint"] == f"{api.server.url}/access/v1/evaluations"


def test_pages_give_each_event_once_while_more_arrive(each):
    made = [answer["id"] for answer in each.decide([pay(n) for n in range(23)])["decisions"]]
    seen, cursor = [], ""
    while cursor is not None:
        page = each.get(f"/v1/events?kind=action.decided&limit=5{cursor}")
        seen += [event["id"] for event in page["events"]]
        assert page["remaining"] == 23 - len(seen)
        cursor = page["next_cursor"] and f"&cursor={quote(page['next_cursor'])}"
        each.decide(pay())
    assert seen == made[::-1]


def test_filters(api):
    api.decide([pay(), pay(5000, agent="other"), pay(action="db.drop", session="s2")])
    for query, actions in {
        "outcome=block": ["db.drop"],
        "action=db.*": ["db.drop"],
        "session=s1": ["pay", "pay"],
        "agent=oth*": ["pay"],
        "rule=no-drop": ["db.drop"],
        f"where={quote('{args.amount: {gt: 10}}')}": ["pay"],
        "until=2001-01-01": [],
    }.items():
        assert [event["action"] for event in api.get(f"/v1/events?{query}")["events"]] == actions, query
    for query in ("outcom=block", "outcome=maybe", "limit=0", "limit=1001", "cursor=x", "since=soon", "where=%7B"):
        api.get(f"/v1/events?{query}", status=422)


def test_sessions_come_in_pages_with_their_outcomes(api):
    names = ["plain", "with/slash", "caf\u00e9 50%", "z"]
    api.decide([pay(session=name) for name in names])
    api.post("/v1/sessions/with%2Fslash/outcome", {"outcome": "completed"}, status=201)
    first = api.get("/v1/sessions?limit=2")
    second = api.get(f"/v1/sessions?limit=2&cursor={quote(first['next_cursor'])}")
    assert second["next_cursor"] is None
    outcomes = {session["session_id"]: session["outcome"] for session in first["sessions"] + second["sessions"]}
    assert outcomes == dict.fromkeys(names) | {"with/slash": "completed"}
    for name in names:
        assert api.get(f"/v1/sessions/{quote(name, safe='')}")["session_id"] == name


def test_only_an_agent_of_a_session_may_end_it(api):
    api.decide([pay(session="shared", agent=agent) for agent in ("planner", "billing")])
    for agent, session, status in [("stranger", "shared", 404), ("billing", "shared", 201), ("stranger", "new", 201)]:
        token = api.server.token("write:decisions", tenant=api.name, agent=agent)
        api.post(f"/v1/sessions/{session}/outcome", {"outcome": "completed"}, token=token, status=status)


def test_what_is_said_twice_is_refused(api):
    decision = api.decide(pay())["id"]
    api.get("/v1/events?outcome=block&outcome=allow", status=422)
    api.post("/v1/receipts", {"decision": decision, "result": 1, "digest": "0" * 64}, status=422)


def test_the_stream_gives_new_events_that_match_and_no_other_tenants(each):
    each.decide(pay(action="db.drop"))
    connection = each.server.send("GET", "/v1/events/stream?outcome=block", token=each.token)
    stream = connection.getresponse()
    assert stream.headers["Content-Type"] == "text/event-stream"
    each.server.post("/v1/decisions", pay(action="db.drop", tenant="elsewhere"))
    each.decide(pay())
    blocked = each.decide(pay(action="db.drop"))
    data = next(line for line in stream if line.startswith(b"data:"))
    connection.close()
    assert json.loads(data[5:])["hash"] == blocked["hash"]


def test_a_held_action_from_long_poll_to_receipt(each):
    agent = each.server.token("write:decisions", tenant=each.name, agent="billing")
    held = each.decide(pay(5000), token=agent)
    path = f"/v1/approvals/{held['id']}"
    assert [approval["id"] for approval in each.get("/v1/approvals")["approvals"]] == [held["id"]]
    each.post(f"{path}/release", pay(5000), token=agent, status=409)
    poll = each.server.send("GET", f"{path}?wait=60", token=agent)
    assert not select.select([poll.sock], [], [], 0.3)[0]
    granted = each.post(f"{path}/grant", {"comment": "Matches the order."})
    assert (granted["actor"], granted["ref"]) == ("dana", held["id"])
    assert select.select([poll.sock], [], [], 20)[0], "the grant did not end the wait"
    assert json.load(poll.getresponse())["status"] == "approved"
    poll.close()
    each.post(f"{path}/release", pay(5001), token=agent, status=409)
    assert each.post(f"{path}/release", pay(5000), token=agent)["kind"] == "action.released"
    each.post(f"{path}/release", pay(5000), token=agent, status=409)
    receipt = each.post("/v1/receipts", {"decision": held["id"], "result": {"tx": 1}}, token=agent, status=201)
    assert (receipt["ref"], receipt["args"]) == (held["id"], {"tx": 1})
    explained = each.get(f"/v1/events/{held['id']}/explain")
    assert explained["agrees"] is True
    assert {granted["id"], receipt["id"]} <= {event["id"] for event in explained["related"]}
    assert each.get("/v1/verify")["intact"] is True


def test_concurrent_releases_let_the_action_go_ahead_once(each):
    path = f"/v1/approvals/{each.decide(pay(5000))['id']}"
    each.post(f"{path}/grant")
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(
            lambda _: each.server.request("POST", f"{path}/release", pay(5000), token=each.token), range(6)
        )
    assert sorted(answer.status for answer in answers) == [200] + [409] * 5


def test_a_long_poll_ends_with_its_wait_or_the_hold(api):
    path = f"/v1/approvals/{api.decide(pay(5000))['id']}"
    assert api.get(f"{path}?wait=1")["status"] == "pending"
    api.get(f"{path}?wait=61", status=422)
    assert api.get(f"/v1/approvals/{api.decide(pay(action='brief'))['id']}?wait=60")["status"] == "expired"
    api.get(f"/v1/approvals/{api.decide(pay())['id']}", status=404)


def test_only_a_named_approver_who_did_not_ask_may_decide(api):
    path = f"/v1/approvals/{api.decide(pay(5000, on_behalf_of='lee'))['id']}"
    for terms in (
        {"user": "sam"},
        {"user": "lee", "group": "finance"},
        {"agent": "billing", "group": "finance"},
    ):
        api.post(f"{path}/grant", token=api.server.token("write:approvals", **terms), status=409)
    api.post(f"{path}/grant", {"actor": "someone"}, status=422)
    api.post(f"{path}/deny")
    api.post(f"{path}/grant", status=409)
    assert api.get("/v1/approvals")["approvals"] == []
    assert [approval["status"] for approval in api.get("/v1/approvals?all=true")["approvals"]] == ["denied"]


def test_an_agent_cannot_act_on_the_decision_of_another(api):
    held, other = api.decide(pay(5000)), api.server.token("write:decisions", tenant=api.name, agent="other")
    api.post(f"/v1/approvals/{held['id']}/grant")
    api.get(f"/v1/approvals/{held['id']}", token=other, status=404)
    api.post(f"/v1/approvals/{held['id']}/release", pay(5000), token=other, status=404)
    api.post("/v1/receipts", {"decision": held["id"]}, token=other, status=404)


def test_a_standing_grant_releases_holds_until_it_is_withdrawn(api):
    api.decide(pay())
    grant = api.post("/v1/grants", {"scope": {"action": "pay"}, "for": "1h"}, status=201)
    covered = api.decide(pay(5000))
    assert (covered["outcome"], covered["goes_ahead"]) == ("require_approval", True)
    assert api.get(f"/v1/events/{covered['released']}")["kind"] == "action.released"
    api.post(f"/v1/approvals/{grant['id']}/deny")
    assert api.decide(pay(5000))["goes_ahead"] is False


def test_policies_are_validated_applied_and_rolled_back(each):
    for path in ("/v1/policies/validate", "/v1/policies"):
        assert each.post(path, {"yml": INVALID}, status=422)["errors"][0]["line"] == 2
    closed = each.post("/v1/policies", {"yml": CLOSED, "reason": "Freeze."})["policy_hash"]
    assert each.post("/v1/policies/validate", {"yml": CLOSED})["policy_hash"] == closed
    assert each.decide(pay())["outcome"] == "block"
    each.post("/v1/policies", {"yml": OPEN})
    assert each.decide(pay())["outcome"] == "allow"
    assert each.get(f"/v1/policies/current?against={closed}")["diff"]
    each.post("/v1/policies/rollback", {"policy_hash": closed[:12]})
    assert each.decide(pay())["policy_hash"] == closed
    assert each.get("/v1/policies/current")["yml"] == CLOSED
    versions = [version for version in each.get("/v1/policies")["versions"] if version["policy_hash"] == closed]
    assert [(version["actor"], version["rollback"]) for version in versions] == [("dana", False), ("dana", True)]
    each.post("/v1/policies/rollback", {"policy_hash": "0" * 64}, status=404)


def test_verify_agrees_with_the_command_line(api):
    api.decide([pay()] * 3)
    assert api.get("/v1/verify") == api.server.gate.json("audit", "verify", "--tenant", api.name)


def test_a_range_replay_is_a_job_of_the_token_that_started_it(each):
    each.decide([pay(), pay(5000), pay(action="db.drop")])
    started = each.server.request("POST", "/v1/replays", {"yml": OPEN}, token=each.token)
    path = started.headers["Location"]
    assert (started.status, path) == (202, f"/v1/replays/{started.json['id']}")
    job = until(lambda: (job := each.get(path))["status"] != "running" and job, "the replay")
    assert (job["status"], job["report"]["total"], job["report"]["loosened"]) == ("done", 3, 2)
    assert job["progress"]["read"] == job["progress"]["total"] > 0
    each.server.get(path, status=404)
    assert each.server.call("DELETE", path, token=each.token) == job
    for body in ({"yml": INVALID}, {"sesion": "s1"}, {"since": 3}):
        each.post("/v1/replays", body, status=422)


def test_a_cancelled_replay_ends_and_the_gate_answers_meanwhile(api):
    for _ in range(3):
        api.decide([pay()] * 1000)
    path = f"/v1/replays/{api.post('/v1/replays', {'yml': CLOSED}, status=202)['id']}"
    # A quick machine may finish before the request to cancel arrives.
    assert api.server.call("DELETE", path, token=api.token)["status"] in ("cancelled", "done")
    assert api.decide(pay())["goes_ahead"] is True
    job = api.get(path)
    assert (job["status"], job["report"] is None) in (("cancelled", True), ("done", False))


def test_session_replay_reroutes_only_what_a_policy_may(each):
    asks = [{"category": name} for name in ("hostile_tone", "security", "license", "cla")]
    asks.append({"category": "hostile_tone", "urgent": True})
    fired = each.decide([pay(action="escalate", args=args) for args in asks])["decisions"]
    before, candidate = each.events(), {"yml": "version: 1\nescalate: {always: [direct_mention]}"}
    replay = each.post("/v1/sessions/s1/replay", candidate)
    rows = replay.pop("decisions")
    assert replay == {
        "session_id": "s1",
        "policy_hash": each.post("/v1/policies/validate", candidate)["policy_hash"],
        "changed_count": 1,
        "unsupported_kinds": [],
    }
    first = {
        "audit_event_id": fired[0]["id"],
        "kind": "escalation.fired",
        "at": fired[0]["at"],
        "category": "hostile_tone",
        "changed": True,
        "original": "email-immediate",
        "replayed": "digest",
        "detail": "routine",
    }
    assert {name: rows[0][name] for name in first} == first
    kept = [(row["changed"], row["original"], row["replayed"]) for row in rows[1:]]
    assert kept == [(False, "email-immediate", "email-immediate")] * 4
    assert each.events() == before


def test_session_replay_says_what_it_did_not_replay(api):
    api.decide([pay(), pay(action="login", args={"password": "hunter2"})])
    api.post("/v1/external", {"kind": "external.triage", "outcome": "spam", "about": pay()}, status=201)
    rule = "rules: [{id: known, match: {action: login}, when: {args.password: {eq: x}}, outcome: allow}]"
    replay = api.post("/v1/sessions/s1/replay", {"yml": CLOSED + rule})
    decided, masked = replay["decisions"]
    assert (decided["original"], decided["replayed"], decided["changed"]) == ("allow", "block", True)
    assert (masked["replayed"], masked["changed"]) == (None, False)
    assert masked["not_replayed"] and "args.password" in masked["detail"]
    assert (replay["changed_count"], replay["unsupported_kinds"]) == (1, ["external.triage"])


def test_session_replay_checks_token_then_scope_then_body_then_session(api):
    api.decide(pay())
    writer, stranger = api.server.token("write:decisions", "write:policies"), Tenant(api.server)
    invalid = [None, b"{", b"[]", b'{"yml":"version: 1","yml":"version: 1"}', {}, [OPEN], {"yml": OPEN, "more": 1}]
    invalid += [{"yml": yml} for yml in ("", " ", None, 1, INVALID, "version: 1\nrulez: []")]
    for path in ("/v1/sessions/s1/replay", "/v1/sessions/none/replay"):
        for body in invalid:
            api.post(path, body, token=None, status=401)
            api.post(path, body, token=writer, status=403)
            api.post(path, body, status=422)
            stranger.post(path, body, status=422)
    api.post("/v1/sessions/none/replay", {"yml": OPEN}, status=404)
    stranger.post("/v1/sessions/s1/replay", {"yml": OPEN}, status=404)
    stranger.decide(pay(session="own"))
    stranger.post("/v1/sessions/s1/replay", {"yml": OPEN}, status=404)


@pytest.mark.parametrize("filler", ["x", "\u00e9", "\U0001f600"])
def test_session_replay_counts_characters_not_bytes(api, filler):
    api.decide(pay())
    longest = f"{OPEN}#".ljust(65_536, filler)
    api.post("/v1/sessions/s1/replay", {"yml": longest})
    api.post("/v1/sessions/s1/replay", json.dumps({"yml": longest}).encode())
    api.post("/v1/sessions/s1/replay", {"yml": longest + filler}, status=422)


def start_agent(gate, url, token, *proposals):
    command = [sys.executable, ROOT / "examples/rest_agent.py", *map(json.dumps, proposals)]
    env = gate.env | {"PRECEDENT_URL": url, "PRECEDENT_TOKEN": token, "no_proxy": "127.0.0.1"}
    gate.processes.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
    return gate.processes[-1]


def test_the_example_agent_runs_only_what_may_go_ahead(api):
    token = api.server.token("write:decisions", tenant=api.name, agent="billing")
    proposals = [pay(), pay(5000), pay(6000), pay(action="db.drop")]
    agent, said = start_agent(api.server.gate, api.server.url, token, *proposals), []
    votes = iter(["grant", "deny"])
    for line in agent.stdout:
        said.append(line.split()[0])
        if said[-1] == "waiting":
            api.post(f"/v1/approvals/{line.split()[-1]}/{next(votes)}")
    assert (agent.wait(PATIENCE), said) == (1, ["ran", "waiting", "ran", "waiting", "refused", "refused"])
    assert [event["args"] for event in api.events() if "receipt" in event["kind"]] == [{"ran": "pay"}] * 2


def test_stopping_ends_streams_and_polls_and_the_example_agent_then_runs_nothing(embedded):
    embedded.apply(POLICY)
    with Served(embedded) as server:
        stream = server.send("GET", "/v1/events/stream").getresponse()
        agent = start_agent(embedded, server.url, server.admin, pay(5000))
        assert agent.stdout.readline().startswith("waiting")
    assert server.process.returncode == 0
    stream.read()
    assert (agent.communicate(timeout=PATIENCE)[0].split()[0], agent.returncode) == ("refused", 1)


def test_a_key_that_the_json_library_reserves_is_plain_data(embedded):
    args = {"$serde_json::private::RawValue": 1}
    embedded.apply("version: 1\ndefault: require_approval\n")
    assert embedded.decide({"agent": "billing", "action": "pay", "args": args})["args"] == args
    with Served(embedded) as served:
        [approval] = served.get("/v1/approvals")["approvals"]
        assert approval["event"]["args"] == args
