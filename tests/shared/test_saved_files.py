"""Slips in saving or typing a file must not loosen anything without a word."""

import shutil

import pytest
from corpus import shared


def test_an_empty_history_does_not_pass_a_ci_gate(embedded):
    history, policy = embedded.write("week.jsonl", ""), shared("replay/candidate.yaml")
    done = embedded.run("replay", history, "--policy", policy, "--fail-on", "loosened", status=None)
    assert done.returncode in (1, 2), done.stdout


@pytest.mark.parametrize(
    "test",
    ["match: {action: \u201cpay\u201d}", 'match: {action: "pay\u00a0"}', "when: {args.amount\u00a0: {gt: 1}}"],
)
def test_a_rule_spoilt_by_a_word_processor_works_or_is_reported(embedded, test):
    policy = embedded.write("policy.yaml", f"version: 1\ndefault: allow\nrules:\n- {{id: a, {test}, outcome: block}}\n")
    check = embedded.run("policy", "check", policy, status=None)
    if check.returncode == 0 and "warning" not in check.stdout + check.stderr:
        call = '{"agent": "bot", "action": "pay", "args": {"amount": 5000}}'
        assert embedded.json("policy", "eval", policy, stdin=call)["outcome"] == "block"


def test_an_empty_shadowaudit_condition_is_reported(embedded):
    policy = embedded.write("peer.yaml", "allow:\n  - capability: shell.execute\n    contains:\n")
    done = embedded.run("policy", "import", "--from", "shadowaudit", policy, status=None)
    assert "contains" in done.stderr, done.stdout


def test_the_case_of_a_toml_extension_does_not_matter(embedded):
    original = shared("peers/memnox/policies/memnox.policies.toml")
    renamed = shutil.copyfile(original, embedded.folder / "memnox.policies.TOML")
    first, second = (embedded.run("policy", "import", "--from", "memnox", path).stdout for path in (original, renamed))
    assert first == second
