"""A candidate is compared with the policy in force, also when the history is older than that policy."""

import pytest
from gate import Gate
from trails import stamp

OPEN = "version: 1\ndefault: allow\n"
NO_DROP = "  - {id: no-drop, match: {action: db.drop}, outcome: block}\n"
# No recorded call meets this rule.
NO_WIRE = "  - {id: no-wire, match: {action: wire}, when: {args.amount: {gt: 100}}, outcome: block}\n"
STRICT = OPEN + "rules:\n" + NO_DROP + NO_WIRE
WITHOUT_NO_DROP = STRICT.replace(NO_DROP, "")
HISTORY = [
    {"agent": "billing", "session": "s1", "action": action, "time": stamp(hour)}
    for hour, action in enumerate(["read", "db.drop", "read", "db.drop", "db.drop"])
]
THREE_LOOSENED = [{"from": "block", "to": "allow", "count": 3}]


def tighten(gate):
    """Records the history under an open policy, then applies the strict one, and gives its hash."""
    gate.apply(OPEN)
    gate.ingest(HISTORY)
    gate.apply(STRICT)
    gate.write("strict.yaml", STRICT)
    gate.write("candidate.yaml", WITHOUT_NO_DROP)
    return gate.json("policy", "version")["policy_hash"]


def weakened(report):
    return [(rule["id"], rule["change"], rule["loosened"]) for rule in report["weakened_rules"]]


def test_the_check_fails_a_candidate_that_drops_a_rule_in_force(gate):
    current = tighten(gate)
    report = gate.json("replay", "--policy", "candidate.yaml", "--fail-on", "loosened", status=1)
    assert report["loosened"] == 0
    assert report["against_current"]["against"] == current
    assert report["against_current"]["transitions"] == THREE_LOOSENED
    gate.run("replay", "--policy", "strict.yaml", "--fail-on", "loosened")


def test_the_check_still_fails_on_the_recorded_outcomes_unless_against_is_given(embedded):
    embedded.apply(STRICT)
    embedded.ingest(HISTORY)
    embedded.apply(OPEN)
    check = ["replay", "--policy", embedded.write("candidate.yaml", OPEN), "--fail-on", "loosened"]
    report = embedded.json(*check, status=1)
    assert (report["loosened"], report["against_current"]["loosened"]) == (3, 0)
    embedded.run(*check, "--against", "current")


@pytest.mark.parametrize("form", ["current", "hash", "file"])
def test_before_is_the_outcome_under_the_named_policy(embedded, form):
    current = tighten(embedded)
    names = {"current": "current", "hash": current[:8], "file": "strict.yaml"}
    report = embedded.json("replay", "--policy", "candidate.yaml", "--against", names[form])
    assert report["against"] == current
    assert (report["before"]["block"], report["after"]["block"]) == (3, 0)
    assert report["transitions"] == THREE_LOOSENED
    assert weakened(report) == [("no-drop", "removed", 3)]


def test_each_side_counts_its_own_limits(embedded):
    tighten(embedded)
    limited = OPEN + "rules:\n  - {id: few, match: {action: db.drop}, limit: {max: %d, window: 24h}, outcome: block}\n"
    one = embedded.write("one.yaml", limited % 1)
    two = embedded.write("two.yaml", limited % 2)
    report = embedded.json("replay", "--policy", two, "--against", one)
    assert (report["before"]["block"], report["after"]["block"]) == (2, 1)
    assert weakened(report) == [("few", "weakened", 1)]


def test_a_session_is_compared_too(embedded):
    tighten(embedded)
    report = embedded.json("replay", "s1", "--policy", "candidate.yaml", "--against", "current")
    assert [row["original"] for row in report["decisions"]] == ["allow", "block", "allow", "block", "block"]
    assert report["transitions"] == THREE_LOOSENED


@pytest.mark.parametrize("command", ["bundle", "export"])
def test_a_file_is_compared_with_no_data_folder(embedded, tmp_path, command):
    current = tighten(embedded)
    path = tmp_path / "history.jsonl"
    embedded.run("audit", command, "--out", path)
    runner = Gate(tmp_path / "runner")
    replay = ["replay", path, "--policy", embedded.folder / "candidate.yaml"]
    runner.run(*replay, "--fail-on", "loosened", "--out", "replay.md", status=1)
    assert "no-drop" in (runner.folder / "replay.md").read_text()
    for name in ("current", current[:8], embedded.folder / "strict.yaml"):
        report = runner.json(*replay, "--against", name)
        assert (report["against"], report["transitions"]) == (current, THREE_LOOSENED)


@pytest.mark.parametrize("against", [[], ["--against", "current"]], ids=["implied", "named"])
def test_shards_are_compared_too(embedded, against):
    tighten(embedded)
    shards = ["replay", "--shards", "shards"]
    count = embedded.json(*shards, "--plan", 2, "--policy", "candidate.yaml", *against)["shards"]
    for number in range(count):
        embedded.run(*shards, "--run", number)
    merged = embedded.json(*shards, "--merge", "--fail-on", "loosened", status=1)
    assert merged == embedded.json("replay", "--policy", "candidate.yaml", *against, "--fail-on", "loosened", status=1)


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        pytest.param("", "removed", id="removed"),
        pytest.param(NO_WIRE.replace("block", "warn"), "weakened", id="outcome"),
        pytest.param(NO_WIRE.replace("100", "900"), "weakened", id="threshold"),
        pytest.param(NO_WIRE.replace("action: wire", "action: wire, agent: intern"), "weakened", id="match"),
    ],
)
def test_a_weaker_rule_is_named_although_no_call_met_it(embedded, rule, change):
    tighten(embedded)
    replay = ["replay", "--policy", embedded.write("weaker.yaml", STRICT.replace(NO_WIRE, rule))]
    report = embedded.json(*replay, "--against", "current")
    assert report["changed_count"] == 0
    assert weakened(report) == [("no-wire", change, 0)]
    assert report["weakened_rules"][0]["why"]

    text = embedded.run(*replay, "--against", "current").stdout
    assert "no-wire" in text
    assert change in text.lower()
    embedded.run(*replay, "--fail-on", "loosened")
    embedded.run(*replay, "--fail-on", "weakened", status=1)


def test_a_stricter_or_reworded_rule_is_not_called_weakened(embedded):
    tighten(embedded)
    stricter = STRICT.replace("gt: 100", "gt: 50").replace("id: no-drop,", "id: no-drop, reason: Nothing is dropped.,")
    candidate = embedded.write("stricter.yaml", stricter)
    report = embedded.json("replay", "--policy", candidate, "--against", "current", "--fail-on", "weakened")
    assert report["weakened_rules"] == []
