"""A write does what its caller asked for or nothing: no parameter is ignored, and a stale caller changes nothing."""

from urllib.parse import urlencode

import pytest
from served import Served
from trails import POLICY

OPEN = "version: 1\ndefault: allow\n"
DROP = {"agent": "billing", "session": "s1", "action": "db.drop"}
HELD = {"agent": "billing", "session": "s1", "action": "pay", "args": {"amount": 2000}}


def in_force(gate, *args):
    return gate.json("policy", "version", *args)["policy_hash"]


class Changed:
    """A gate that allowed one drop under an open policy, and has had a stricter one since."""

    def __init__(self, gate):
        self.gate = gate
        gate.apply(OPEN)
        self.old = in_force(gate)
        gate.decide(DROP)
        gate.apply(POLICY)
        self.current = in_force(gate)

    def request(self, change):
        """The path and body that would put the open policy back."""
        if change == "apply":
            return "/v1/policies", {"yml": OPEN}
        return "/v1/policies/rollback", {"policy_hash": self.old}


def post_with(served, path, body, place, parameters, status=200):
    if place == "body":
        return served.post(path, body | parameters, status=status)
    return served.post(f"{path}?{urlencode(parameters).lower()}", body, status=status)


@pytest.fixture
def changed(embedded):
    return Changed(embedded)


either_change = pytest.mark.parametrize("change", ["apply", "rollback"])
either_place = pytest.mark.parametrize("place", ["query", "body"])


@pytest.mark.parametrize("parameter", ["dryrun=true", "dry_run=true"])
def test_every_write_route_refuses_a_parameter_that_it_does_not_know(changed, parameter):
    gate = changed.gate
    with Served(gate) as served:
        token = served.token("admin", user="finance-lead", group="finance")
        pending = gate.decide(HELD)["id"]
        approved = gate.decide(HELD)["id"]
        served.post(f"/v1/approvals/{approved}/grant?tenant=default", {}, token=token)
        job = served.post("/v1/replays", {}, token=token, status=202)["id"]
        stop = served.post("/v1/stops", {"match": {"agent": "other"}, "reason": "A test."}, status=201)["id"]
        question = {
            "subject": {"type": "agent", "id": "billing"},
            "action": {"name": "pay"},
            "resource": {"type": "account", "id": "7"},
        }
        # Each route has the id for its path, and a body that it would accept.
        requests = {
            "POST /v1/decisions": (None, DROP),
            "POST /access/v1/evaluation": (None, question),
            "POST /access/v1/evaluations": (None, question),
            "POST /v1/receipts": (None, {"decision": approved}),
            "POST /v1/external": (None, {"kind": "external.triage", "about": DROP}),
            "POST /v1/sessions/{id}/outcome": ("s1", {"outcome": "completed"}),
            "POST /v1/sessions/{id}/replay": ("s1", {"yml": OPEN}),
            "POST /v1/verify": (None, {}),
            "POST /v1/events/{id}/explain": (pending, {"yml": OPEN}),
            "POST /v1/policies/unset": (None, {"tenant": "default"}),
            "POST /v1/messages": (None, {"kind": "receipt", "decision": approved}),
            "POST /v1/stops": (None, {"reason": "A test."}),
            "POST /v1/stops/{id}/resume": (stop, {}),
            "DELETE /v1/tokens/{id}": (served.get("/v1/whoami")["id"], None),
            "POST /v1/baseline": (None, {"yml": OPEN}),
            "POST /v1/replays": (None, {}),
            "DELETE /v1/replays/{id}": (job, None),
            "POST /v1/approvals/{id}/grant": (pending, {}),
            "POST /v1/approvals/{id}/deny": (pending, {}),
            "POST /v1/approvals/{id}/release": (approved, HELD),
            "POST /v1/grants": (None, {"scope": {"action": "pay"}, "for": "1h"}),
            "POST /v1/policies/validate": (None, {"yml": OPEN}),
            "POST /v1/policies": (None, {"yml": OPEN}),
            "POST /v1/policies/rollback": (None, {"policy_hash": changed.old}),
        }
        paths = served.get("/openapi.json")["paths"]
        described = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
        assert {route for route in described if not route.startswith(("GET", "PARAMETERS"))} <= requests.keys()
        if parameter == "dry_run=true":
            del requests["POST /v1/baseline"], requests["POST /v1/policies"], requests["POST /v1/policies/rollback"]
            del requests["POST /v1/policies/unset"]

        before = gate.events()
        statuses = {}
        for route, (name, body) in requests.items():
            method, path = route.format(id=name).split()
            statuses[route] = served.request(method, f"{path}?{parameter}", body, token=token).status
    assert statuses == dict.fromkeys(requests, 422) | {"POST /access/v1/evaluations": 400}
    assert gate.events() == before


@either_change
@either_place
def test_a_dry_run_compares_with_the_policy_in_force_and_changes_nothing(changed, change, place):
    with Served(changed.gate) as served:
        before = changed.gate.events()
        answer = post_with(served, *changed.request(change), place, {"dry_run": True})
    assert changed.gate.events() == before
    assert (answer["dry_run"], answer["policy_hash"], answer["in_force"]) == (True, changed.old, changed.current)
    assert answer["tenant"] == "_default"
    assert answer["replay"]["transitions"] == [{"from": "block", "to": "allow", "count": 1}]
    assert {rule["id"] for rule in answer["replay"]["weakened_rules"]} == {"large", "no-drop"}


def test_dry_run_is_true_or_false(changed):
    with Served(changed.gate) as served:
        served.post("/v1/policies?dry_run=perhaps", {"yml": OPEN}, status=422)
        assert in_force(changed.gate) == changed.current
        served.post("/v1/policies?dry_run=false", {"yml": OPEN})
    assert in_force(changed.gate) == changed.old


@either_change
@either_place
def test_a_change_needs_the_expected_policy_to_be_in_force(changed, change, place):
    path, body = changed.request(change)
    with Served(changed.gate) as served:
        post_with(served, path, body, place, {"expect": changed.old}, status=409)
        post_with(served, path, body, place, {"expect": changed.current[:3]}, status=422)
        assert in_force(changed.gate) == changed.current
        post_with(served, path, body, place, {"expect": changed.current[:4]})
    assert in_force(changed.gate) == changed.old


@pytest.mark.parametrize("scope", [{}, {"tenant": "default"}], ids=["default-policy", "own-policy"])
def test_of_several_changes_that_expect_one_policy_only_one_is_made(gate, scope):
    current = Changed(gate).current
    with Served(gate) as served:
        bodies = [scope | {"yml": POLICY.replace("1000", str(amount))} for amount in range(6)]
        connections = [served.send("POST", f"/v1/policies?expect={current}", body) for body in bodies]
        statuses = [connection.getresponse().status for connection in connections]
    assert sorted(statuses) == [200, 409, 409, 409, 409, 409]


@pytest.mark.parametrize("change", ["apply", "rollback", "unset"])
def test_the_commands_take_dry_run_and_expect(embedded, change):
    embedded.apply(OPEN)
    old = in_force(embedded)
    embedded.decide(DROP)
    embedded.apply(POLICY, "--tenant", "default")
    current = in_force(embedded, "--tenant", "default")
    targets = {"apply": [embedded.write("open.yaml", OPEN)], "rollback": [old], "unset": []}
    command = ["policy", change, *targets[change], "--tenant", "default"]

    before = embedded.events()
    done = embedded.run(*command, "--dry-run")
    assert "no-drop" in done.stdout + done.stderr
    embedded.run(*command, "--expect", old, status=2)
    assert embedded.events() == before
    embedded.run(*command, "--expect", current[:8])
    assert in_force(embedded, "--tenant", "default") == old
