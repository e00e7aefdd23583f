"""A replay's report claims no more than the replay could see."""

import pytest
from gate import Gate
from trails import POLICY, history

CANDIDATE = """
version: 1
default: allow
rules:
  - {id: weak-password, match: {action: pay}, when: {args.password: {eq: hunter2}}, outcome: block}
  - {id: no-drop, match: {action: db.drop}, outcome: block}
  - {id: no-wire, match: {action: wire}, outcome: block}
"""


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """Nine payments whose password is masked, and one drop."""
    gate = Gate(tmp_path_factory.mktemp("masked"))
    gate.apply(POLICY)
    gate.ingest(proposal | {"project": "ledger"} for proposal in history(10, tenants=["acme"]))
    gate.write("candidate.yaml", CANDIDATE)
    return gate


def test_a_rule_that_could_not_be_decided_is_kept_apart_from_those_that_never_fired(masked):
    report = masked.json("replay", "--policy", "candidate.yaml")
    assert report["not_replayed"]["count"] == 9
    assert (report["never_fired"], report["undecided_rules"]) == (["no-wire"], ["weak-password"])


def test_the_text_does_not_say_that_such_a_rule_never_fired(masked):
    lines = masked.run("replay", "--policy", "candidate.yaml").stdout.splitlines()
    (line,) = [line for line in lines if "never fired" in line]
    assert "no-wire" in line
    assert "weak-password" not in line


def test_the_text_counts_only_what_was_replayed(masked):
    assert "Replayed 1 of 10 decisions" in masked.run("replay", "--policy", "candidate.yaml").stdout
    assert "Replayed 10 decisions" in masked.run("replay", "--policy", "current").stdout


def test_a_rule_whose_inputs_were_erased_is_undecided(embedded):
    embedded.apply(POLICY)
    embedded.ingest(history(10, tenants=["acme"]))
    embedded.run("audit", "erase", "--event", "acme-4", "--reason", "ticket 7", "--yes")
    report = embedded.json("replay")
    assert (report["never_fired"], report["undecided_rules"]) == ([], ["large"])


@pytest.mark.parametrize(
    ("flag", "mistyped", "meant"),
    [
        ("--agent", "biling", "billing"),
        ("--project", "ledgr", "ledger"),
        ("--action", "db.dorp", "db.drop"),
        ("--rule", "no-drp", "no-drop"),
    ],
)
def test_a_mistyped_filter_fails_with_the_nearest_name(masked, flag, mistyped, meant):
    done = masked.run("replay", flag, mistyped, status=1)
    assert done.stdout == ""
    assert meant in done.stderr.partition("did you mean")[2]
    assert masked.json("replay", flag, meant)["total"] > 0
