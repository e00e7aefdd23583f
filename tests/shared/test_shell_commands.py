"""Real shell commands through `runs`. They are only parsed: `bash -n` executes nothing."""

import json
import subprocess

import pytest
from corpus import records, traffic_lines
from gate import Gate

# No command runs the first rule's program, so it is undetermined exactly when the line cannot be seen through.
POLICY = """
version: 1
default: allow
rules:
  - {id: absent, when: {args.command: {runs: no-such-program}}, outcome: block}
  - {id: recursive-delete, when: {args.command: {runs: [rm -r, rm -R, rm --recursive]}}, outcome: block}
"""


@pytest.fixture(scope="module")
def decided(tmp_path_factory):
    """Each command with its decision."""
    gate = Gate(tmp_path_factory.mktemp("shell"))
    calls = [call for call in map(json.loads, traffic_lines()) if call["action"] == "shell.exec"]
    policy = gate.write("policy.yaml", POLICY)
    done = gate.run("--json", "policy", "eval", policy, stdin="\n".join(map(json.dumps, calls)))
    return list(zip((call["args"]["command"] for call in calls), records(done.stdout), strict=True))


def bash_parses(command):
    return subprocess.run(["bash", "-n"], input=command.encode(), capture_output=True, check=False).returncode == 0


def test_two_commands_are_undetermined_and_they_are_blocked(decided):
    assert len(decided) == 7826
    assert [decision["outcome"] for _, decision in decided if decision["undetermined"]] == ["block", "block"]
    assert not [command for command, decision in decided if "absent" in decision["matched"]]


def test_the_undetermined_commands_are_those_that_bash_cannot_parse(decided):
    refused = {command for command in {command for command, _ in decided} if not bash_parses(command)}
    assert {command for command, decision in decided if decision["undetermined"]} == refused


def test_runs_differs_from_a_text_search_only_where_the_search_is_wrong(decided):
    found = [command for command, decision in decided if "recursive-delete" in decision["matched"]]
    assert len(found) == 61
    # The search misses a flag that follows the files, and takes a script being written for a command being run.
    assert [command.split()[-1] for command in found if "rm -r" not in command] == ["-rf"]
    only_text = [command for command, _ in decided if "rm -r" in command and command not in found]
    assert [command.startswith("cat <<'EOF' >") for command in only_text] == [True] * 4


def test_the_coding_starter_stops_under_one_in_a_thousand_commands_for_doubt(embedded):
    context = {"cwd": "/testbed", "project_root": "/testbed", "home": "/root"}
    calls = [call | {"context": context} for call in map(json.loads, traffic_lines()) if call["action"] == "shell.exec"]
    embedded.run("init", "coding")
    decided = records(
        embedded.run("--json", "policy", "eval", "policy.yaml", stdin="\n".join(map(json.dumps, calls))).stdout
    )
    stopped = [each for each in decided if each["outcome"] in ("require_approval", "block")]
    doubted = [each for each in stopped if each["rule"] in each["undetermined"]]
    print(f"\n{len(stopped)} of {len(decided)} stopped, {len(doubted)} for doubt")
    assert len(doubted) < len(decided) / 1000
