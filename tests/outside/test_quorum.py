"""A quorum counts people, and a standing grant is withdrawn only by those who answer for it."""

import pytest
from served import Served

POLICY = """
version: 1
default: allow
rules:
  - {id: one-person, match: {action: refund}, outcome: require_approval, approvers: [finance]}
  - {id: two-people, match: {action: pay}, outcome: require_approval, approvers: [finance], quorum: 2}
"""
PAY = {"agent": "billing", "action": "pay"}
REFUND = {"agent": "billing", "action": "refund"}
EVERY_ACTION = {"scope": {"action": "*"}, "for": "1h"}

either_nameless_token = pytest.mark.parametrize(
    "holders", [[{}, {}], [{"agent": "first-bot"}, {"agent": "second-bot"}]], ids=["no-user", "agents"]
)


@pytest.fixture
def served(gate):
    gate.apply(POLICY)
    with Served(gate) as server:
        yield server


def approver(served, group="finance", **holder):
    return served.token("write:approvals", group=group, **holder)


def standing_grants(gate):
    return [grant["id"] for grant in gate.json("approvals", "list")["standing_grants"]]


@either_nameless_token
def test_a_token_that_names_no_person_meets_only_a_quorum_of_one(served, holders):
    tokens = [approver(served, **holder) for holder in holders]
    payment = served.post("/v1/decisions", PAY)["id"]
    for token in tokens:
        problem = served.post(f"/v1/approvals/{payment}/grant", {}, token=token, status=409)
        assert "names no person" in problem["detail"]
    assert served.get(f"/v1/approvals/{payment}")["granted_by"] == []
    served.post(f"/v1/approvals/{payment}/release", PAY, status=409)

    for user in ("first-lead", "second-lead"):
        served.post(f"/v1/approvals/{payment}/grant", {}, token=approver(served, user=user))
    served.post(f"/v1/approvals/{payment}/release", PAY)

    refund = served.post("/v1/decisions", REFUND)["id"]
    served.post(f"/v1/approvals/{refund}/grant", {}, token=tokens[0])
    served.post(f"/v1/approvals/{refund}/release", REFUND)


@either_nameless_token
def test_a_standing_grant_that_names_no_person_covers_only_a_quorum_of_one(served, holders):
    assert served.post("/v1/decisions", REFUND)["goes_ahead"] is False
    for holder in holders:
        served.post("/v1/grants", EVERY_ACTION, token=approver(served, **holder), status=201)
    assert served.post("/v1/decisions", REFUND)["goes_ahead"] is True
    assert served.post("/v1/decisions", PAY)["goes_ahead"] is False

    served.post("/v1/grants", EVERY_ACTION, token=approver(served, user="first-lead"), status=201)
    assert served.post("/v1/decisions", PAY)["goes_ahead"] is False
    served.post("/v1/grants", EVERY_ACTION, token=approver(served, user="second-lead"), status=201)
    assert served.post("/v1/decisions", PAY)["goes_ahead"] is True


def test_a_standing_grant_is_withdrawn_by_its_giver_its_group_or_an_admin(served):
    served.post("/v1/decisions", REFUND)
    giver = approver(served, user="finance-lead")
    colleague = approver(served, user="finance-deputy")
    outsider = approver(served, group="support", user="support-lead")
    for entitled in (giver, colleague, served.admin):
        grant = served.post("/v1/grants", EVERY_ACTION, token=giver, status=201)["id"]
        served.post(f"/v1/approvals/{grant}/deny", {}, token=outsider, status=409)
        assert served.post("/v1/decisions", REFUND)["goes_ahead"] is True
        served.post(f"/v1/approvals/{grant}/deny", {}, token=entitled)
        assert served.post("/v1/decisions", REFUND)["goes_ahead"] is False


def test_the_command_refuses_to_withdraw_another_groups_grant(embedded):
    embedded.apply(POLICY)
    embedded.decide(REFUND)
    giver = ["--as", "finance-lead", "--group", "finance"]
    grant = embedded.json("approvals", "standing", "action=refund", "--for", "1h", *giver)["id"]
    embedded.run("approvals", "deny", grant, "--as", "support-lead", "--group", "support", status=1)
    assert standing_grants(embedded) == [grant]
    embedded.run("approvals", "deny", grant, "--as", "finance-lead")
    assert standing_grants(embedded) == []
