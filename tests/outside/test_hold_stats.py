"""What became of each rule's holds, on the command line, in the report, over REST and as metrics."""

from gate import until
from served import Served
from watched import Metrics

POLICY = """
version: 1
default: allow
rules:
  - {id: routine, match: {action: pay}, outcome: require_approval}
  - {id: risky, match: {action: drop}, outcome: require_approval}
  - {id: hasty, match: {action: wait}, outcome: require_approval, expires: 1s}
"""
COUNTS = ["holds", "granted", "denied", "expired", "pending", "granted_share", "always_granted"]


def test_a_rule_that_people_always_approve_stands_out(embedded):
    embedded.apply(POLICY)
    with Served(embedded) as server:
        lead = server.token("write:approvals", user="lead")
        answers = [("wait", None), *[("pay", "grant")] * 10, ("drop", "grant"), ("drop", "deny"), ("drop", None)]
        for action, answer in answers:
            hold = server.post("/v1/decisions", {"agent": "billing", "action": action})["id"]
            if answer:
                server.post(f"/v1/approvals/{hold}/{answer}", {}, token=lead)
        until(lambda: any(rule["expired"] for rule in server.get("/v1/stats/approvals")["rules"]), "the expiry")
        rules = server.get("/v1/stats/approvals")["rules"]
        metrics = Metrics(server.request("GET", "/metrics").text)

    assert {rule["rule"]: [rule[name] for name in COUNTS] for rule in rules} == {
        "routine": [10, 10, 0, 0, 0, 1.0, True],
        "risky": [3, 1, 1, 0, 1, 0.5, False],
        "hasty": [1, 0, 0, 1, 0, 0.0, False],
    }
    assert [rule["median_wait_seconds"] is None for rule in rules] == [False, False, True]
    assert embedded.json("approvals", "stats")["rules"] == rules
    assert embedded.json("audit", "report")["approvals_by_rule"] == rules
    assert metrics.total("precedent_holds_total", rule="risky") == 3
    assert metrics.total("precedent_hold_results_total", rule="routine", status="approved") == 10
    assert metrics.total("precedent_hold_wait_seconds_count", rule="risky") == 2
