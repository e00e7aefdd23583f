"""A candidate that follows the live trail."""

import json

from gate import until
from watched import Watched

ALLOW_ALL = "version: 1\ndefault: allow\n"
CANDIDATE = ALLOW_ALL + "rules:\n  - {id: pace, match: {action: mail}, limit: {max: 2, window: 24h}, outcome: block}\n"
MAIL = {"agent": "support", "action": "mail"}


def test_a_shadow_goes_on_from_the_history_and_ends_with_what_a_replay_finds(running):
    gate = running
    gate.apply(ALLOW_ALL)
    gate.decide(MAIL)
    candidate = gate.write("candidate.yaml", CANDIDATE)
    shadow = Watched(gate, "--json", "replay", "--policy", candidate, "--follow")
    gate.decide(MAIL)
    changed = [gate.decide(MAIL)["id"]]
    gate.run("archive")
    changed += [gate.decide(MAIL | {"tenant": "newcomer"})["id"] for _ in range(3)][2:]

    shadow.wait_for("precedent_shadow_decisions_total", 5)
    assert shadow.scrape().total("precedent_shadow_changes_total", change="tightened") == 2

    def printed():
        return [line["audit_event_id"] for line in shadow.logged() if "audit_event_id" in line]

    assert until(lambda: len(printed()) == 2 and printed(), "the changes") == changed
    assert gate.stop(shadow.process) == 0
    assert gate.json("replay", "--policy", candidate)["tightened"] == 2
    assert "block" not in json.dumps([event.get("outcome") for event in gate.events()])


def test_a_shadow_follows_a_change_of_the_baseline_and_keeps_its_counts(embedded):
    embedded.apply(ALLOW_ALL)
    embedded.decide(MAIL)
    shadow = Watched(embedded, "replay", "--policy", embedded.write("candidate.yaml", CANDIDATE), "--follow")
    embedded.apply("version: 1\nrules: [{id: no-drop, match: {action: drop}, outcome: block}]\n", "--baseline")
    for proposal in (MAIL | {"action": "drop"}, MAIL, MAIL):
        embedded.decide(proposal)
    shadow.wait_for("precedent_shadow_decisions_total", 3)
    metrics = shadow.scrape()
    assert metrics.total("precedent_shadow_changes_total") == 1
    assert metrics.total("precedent_shadow_changes_total", change="tightened") == 1


def test_a_shadow_needs_one_candidate(embedded):
    embedded.apply(ALLOW_ALL)
    assert "--policy" in embedded.run("replay", "--follow", status=2).stderr
