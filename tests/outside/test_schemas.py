"""The published JSON Schemas agree with the product about what is valid."""

import json

import pytest
import yaml
from gate import ROOT
from jsonschema import Draft202012Validator, validators
from test_verifier import record_every_shape
from trails import POLICY, history


def schema(name):
    return json.loads((ROOT / f"schemas/{name}.schema.json").read_bytes())


def faults(name, instance):
    validator = validators.validator_for(schema(name), Draft202012Validator)
    return [error.message for error in validator(schema(name)).iter_errors(instance)]


@pytest.mark.parametrize("name", ["event", "policy", "proposal"])
def test_the_schema_is_one(name):
    validators.validator_for(schema(name), None).check_schema(schema(name))


def test_the_command_prints_the_published_policy_schema(embedded):
    assert json.loads(embedded.run("policy", "schema").stdout) == schema("policy")


def test_real_events_fit(embedded):
    record_every_shape(embedded)
    embedded.decide({"agent": "triage", "action": "escalate", "args": {"category": "security"}})
    held = embedded.decide({"agent": "billing", "action": "pay", "args": {"amount": 2000}})["id"]
    embedded.run("approvals", "deny", held, "--as", "approver", "--group", "finance")
    embedded.run("decide", stdin='{"tenant":"acme","agent":"billing"}', status=2)
    events = embedded.events()
    assert {event["kind"] for event in events} == {
        "policy.activated",
        "action.decided",
        "escalation.fired",
        "request.refused",
        "approval.granted",
        "approval.denied",
        "action.released",
        "receipt.recorded",
        "payload.erased",
    }
    assert [fault for event in events for fault in faults("event", event)] == []


def test_misspelt_events_do_not_fit(embedded):
    event = embedded.decide({"agent": "billing", "action": "pay"})
    assert faults("event", event) == []
    for change in [{"outcom": "allow"}, {"outcome": "allowed"}, {"seq": "1"}, {"hash": "abc"}, {"matched": "rule"}]:
        assert len(faults("event", event | change)) == 1, change


LEAST = {"agent": "billing", "action": "pay"}


@pytest.mark.parametrize(
    ("proposal", "valid"),
    [
        (LEAST, True),
        (history(1)[0], True),
        (LEAST | {"id": 7, "tenant": 42, "session": 9}, True),
        (LEAST | {"target": None, "args": None}, True),
        (LEAST | {"model": "m", "on_behalf_of": "u", "environment": "e", "project": "p"}, True),
        ({"agent": "billing"}, False),
        (LEAST | {"argz": {}}, False),
        (LEAST | {"args": "text"}, False),
        (LEAST | {"agent": ""}, False),
        (LEAST | {"tenant": "../x"}, False),
        (LEAST | {"tenant": "_default"}, False),
    ],
)
def test_the_schema_and_the_gate_agree_on_a_proposal(embedded, proposal, valid):
    assert (faults("proposal", proposal) == []) is valid
    embedded.run("decide", stdin=json.dumps(proposal), status=4 if valid else 2)


@pytest.mark.parametrize("starter", ["coding", "payments", "mail"])
def test_a_starter_policy_fits(embedded, starter):
    embedded.run("init", starter)
    embedded.run("policy", "check", "--strict", "policy.yaml")
    assert faults("policy", yaml.safe_load((embedded.folder / "policy.yaml").read_bytes())) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("rules:", "rulez:"),
        ("default: allow", "default: alow"),
        ("outcome: block", "outcome: blocked"),
        ("approvers:", "aprovers:"),
        ("{action: pay}", "{acton: pay}"),
        ("{gt: 1000}", "{gtt: 1000}"),
        ("args.amount:", "arg.amount:"),
        ("mask:", "masks:"),
        ("version: 1", ""),
    ],
)
def test_the_schema_and_the_gate_reject_a_misspelt_policy(embedded, right, wrong):
    assert faults("policy", yaml.safe_load(POLICY)) == []
    text = POLICY.replace(right, wrong)
    assert faults("policy", yaml.safe_load(text)) != []
    embedded.run("policy", "check", embedded.write("policy.yaml", text), status=2)
