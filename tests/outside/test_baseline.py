"""The baseline binds every tenant, whatever its own policy says."""

import json

import pytest
from gate import Gate
from replays import assert_replays_unchanged
from served import Served

BASELINE = """
version: 1
rules:
  - {id: no-drop, match: {action: db.drop}, outcome: block, reason: Nobody drops tables.}
  - {id: large, match: {action: pay}, when: {args.amount: {gt: 1000}}, outcome: require_approval, approvers: [security]}
  - {id: pace, match: {action: mail}, limit: {max: 2, window: 24h}, outcome: block}
record:
  mask: [args.password]
"""
ALLOW_ALL = "version: 1\ndefault: allow\n"
OBSERVE = "version: 1\nmode: observe\ndefault: block\n"
OWN_HOLD = """
version: 1
default: allow
rules:
  - {id: large, match: {action: pay}, outcome: require_approval, approvers: [finance]}
"""


def call(action, tenant="acme", **args):
    return {"tenant": tenant, "agent": "billing", "action": action, "args": args}


def result(gate, proposal):
    event = gate.decide(proposal)
    return event["outcome"], event.get("rule"), event["enforced"]


@pytest.mark.parametrize("own", [ALLOW_ALL, OBSERVE], ids=["allow-all", "observe"])
def test_a_tenant_cannot_loosen_the_baseline(running, own):
    gate = running
    gate.apply(BASELINE, "--baseline")
    gate.apply(own, "--tenant", "acme")
    assert result(gate, call("db.drop")) == ("block", "baseline/no-drop", True)
    assert result(gate, call("pay", amount=5000)) == ("require_approval", "baseline/large", True)
    gate.run("decide", stdin=json.dumps(call("pay", amount=5, password="hunter2")))
    assert "hunter2" not in gate.run("audit", "export").stdout
    explained = gate.run("explain", gate.events("--action", "db.drop")[0]["id"]).stdout
    assert "baseline" in explained and "Nobody drops tables." in explained


def test_history_with_changing_baselines_and_stops_replays_unchanged(running):
    gate = running
    gate.apply(ALLOW_ALL)
    assert result(gate, call("mail"))[0] == result(gate, call("db.drop"))[0] == "allow"
    gate.apply(BASELINE, "--baseline")
    # The new limit counts the call from before it, and counts within each tenant.
    assert [result(gate, call("mail"))[0] for _ in range(2)] == ["allow", "block"]
    assert result(gate, call("mail", "bolt"))[0] == "allow"
    started = gate.json("stop", "action=mail", "--reason", "Spam.")["id"]
    assert result(gate, call("mail", "bolt"))[1] == "stop"
    gate.run("resume", started)
    gate.apply(OBSERVE, "--tenant", "bolt")
    assert result(gate, call("mail", "bolt"))[2] is False
    assert result(gate, call("mail", "bolt")) == ("block", "baseline/pace", True)
    gate.apply(BASELINE.replace("max: 2", "max: 3"), "--baseline")
    assert [result(gate, call("mail"))[0] for _ in range(2)] == ["allow", "block"]
    gate.apply("version: 1\nrules: []\n", "--baseline")
    assert result(gate, call("db.drop"))[0] == "allow"
    assert_replays_unchanged(gate)


def test_where_both_policies_hold_an_action_both_must_approve(running):
    gate = running
    gate.apply(BASELINE, "--baseline")
    gate.apply(OWN_HOLD, "--tenant", "acme")
    payment = call("pay", amount=5000)
    hold = gate.decide(payment)["id"]

    def releases():
        return gate.run("approvals", "release", hold, "-", stdin=json.dumps(payment), status=None).returncode == 0

    gate.run("approvals", "grant", hold, "--as", "first", "--group", "finance")
    gate.run("approvals", "grant", hold, "--as", "second", "--group", "finance", status=None)
    assert not releases()
    gate.run("approvals", "grant", hold, "--as", "third", "--group", "security")
    assert releases()


def test_an_approval_from_before_the_baseline_does_not_pass_it(embedded):
    embedded.apply(OWN_HOLD)
    payment = call("pay", amount=5000)
    hold = embedded.decide(payment)["id"]
    embedded.run("approvals", "grant", hold, "--as", "lead", "--group", "finance")
    embedded.apply(BASELINE, "--baseline")
    done = embedded.run("approvals", "release", hold, "-", stdin=json.dumps(payment), status=None)
    assert done.returncode != 0 and "baseline" in done.stderr


def test_candidates_are_tried_under_the_baseline_and_as_one(embedded):
    embedded.apply(ALLOW_ALL)
    embedded.apply(BASELINE, "--baseline")
    for proposal in (call("db.drop"), call("db.read"), call("pay", amount=5000)):
        embedded.decide(proposal)
    assert embedded.json("replay", "--policy", embedded.write("own.yaml", OBSERVE))["loosened"] == 0
    report = embedded.json("replay", "--baseline", embedded.write("next.yaml", BASELINE.replace("db.drop", "db.read")))
    assert (report["loosened"], report["tightened"]) == (1, 1)


def test_a_baseline_with_another_default_is_refused(embedded):
    done = embedded.run(
        "policy", "apply", "--baseline", embedded.write("b.yaml", "version: 1\ndefault: block\n"), status=2
    )
    assert "default" in done.stderr


def test_a_baseline_may_not_count_outcomes_that_a_tenant_chooses(embedded):
    path = embedded.write("b.yaml", BASELINE.replace("window: 24h", "window: 24h, outcomes: [allow, warn]"))
    assert "`outcomes`" in embedded.run("policy", "apply", "--baseline", path, status=2).stderr


def test_a_mask_over_the_other_policys_limit_is_warned_of_and_loosens_nothing(embedded):
    budget = "version: 1\nrules: [{id: budget, limit: {sum: args.amount, max: 100, window: 24h}, outcome: block}]\n"
    masking = ALLOW_ALL + "record: {mask: [args.amount]}\n"
    own = ["policy", "apply", embedded.write("own.yaml", masking), "--tenant", "acme"]
    assert "withholds" not in embedded.run(*own).stderr
    assert "in acme" in embedded.run("policy", "apply", "--baseline", embedded.write("b.yaml", budget)).stderr
    assert "counts by `args.amount`" in embedded.run(*own).stderr
    assert [result(embedded, call("pay", amount=60))[0] for _ in range(2)] == ["allow", "block"]


def test_a_baseline_can_be_rolled_back(embedded):
    embedded.apply(ALLOW_ALL)
    embedded.apply(BASELINE, "--baseline")
    first = embedded.decide(call("db.drop"))["detail"]["baseline_hash"]
    embedded.apply("version: 1\nrules: []\n", "--baseline")
    embedded.run("policy", "rollback", first, "--baseline", "--yes")
    assert embedded.decide(call("db.drop"))["detail"]["baseline_hash"] == first
    assert embedded.run("policy", "history", "--baseline").stdout.count(first[:12]) == 2


def test_only_an_admin_with_no_tenant_changes_it_over_rest(running):
    running.apply(ALLOW_ALL)
    with Served(running) as server:
        for token in (server.token("write:policies"), server.token("admin", tenant="acme")):
            server.post("/v1/baseline", {"yml": BASELINE}, token=token, status=403)
        server.post("/v1/decisions", call("db.drop"))
        assert server.post("/v1/baseline?dry_run=true", {"yml": BASELINE})["replay"]["tightened"] == 1
        assert server.get("/v1/baseline")["policy_hash"] is None
        version = server.post("/v1/baseline", {"yml": BASELINE})["policy_hash"]
        assert server.get("/v1/baseline")["policy_hash"] == version
        assert server.post("/v1/decisions", call("db.drop"))["detail"]["baseline_hash"] == version


def test_a_log_that_is_rebuilt_from_the_archive_keeps_the_baseline_and_the_stops(embedded):
    embedded.apply(ALLOW_ALL)
    embedded.apply(BASELINE, "--baseline")
    embedded.decide(call("mail"))
    embedded.run("stop", "action=pay", "--reason", "Fraud.")
    embedded.run("stop", "action=refund", "--tenant", "acme", "--reason", "Fraud.")
    embedded.run("archive")
    rebuilt = Gate(embedded.folder / "rebuilt", {"PRECEDENT_ARCHIVE": embedded.archive})
    rules = [result(rebuilt, call(action))[1] for action in ("db.drop", "pay", "refund", "mail", "mail")]
    assert rules == ["baseline/no-drop", "stop", "stop", None, "baseline/pace"]
