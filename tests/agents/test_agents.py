"""The installed hook under the real Claude Code, Codex, Gemini CLI and Copilot CLI. Start these with `run`."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from coding_agents import AGENTS, ClaudeCode, Codex, Copilot
from gate import BINARY, Gate
from gating import decisions, held, receipts, review
from mock_model import mock_model
from served import Served

POLICY = """\
version: 1
default: allow
rules:
  - {id: no-touching, match: {action: Bash}, when: {args.command: {runs: touch}}, outcome: block, reason: Hands off.}
  - {id: ask-first, match: {action: Bash}, when: {args.command: {runs: mkdir}}, outcome: require_approval}
  - id: no-secrets
    match: {action: [Write, Edit]}
    when: {args.file_path: {some: {glob: "*/project/key.pem"}}}
    outcome: block
"""
every_agent = pytest.mark.parametrize("kind", AGENTS)


@pytest.fixture
def served(tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "start these tests with tests/agents/run"
    with Gate(tmp_path / "gate") as gate:
        gate.apply(POLICY)
        with Served(gate) as served:
            yield served


def install(agent, served, *flags, hook=None):
    agent.env["PRECEDENT_TOKEN"] = served.token("write:decisions")
    command = [BINARY, "hook", hook or agent.name, "install", "--url", served.url, *flags]
    subprocess.run(command, cwd=agent.project, env=agent.env, check=True, capture_output=True)


def run(agent, calls):
    """What the model was last sent, as text."""
    with mock_model(calls) as model:
        done = agent.run(model, "Do the steps.")
    assert not model.calls, done.stdout + done.stderr
    return json.dumps(model.requests[-1])


def made(agent):
    return {path.name for path in agent.project.iterdir()} & {"allowed", "blocked", "held", "notes.txt", "key.pem"}


def allow_block_and_hold(agent, gate):
    lines = ["echo hello > allowed", "touch blocked", "mkdir held"]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            run, agent, [*map(agent.shell, lines), agent.create("notes.txt"), agent.create("key.pem")]
        )
        held(gate)
        assert made(agent) == {"allowed"}
        review(gate, "grant")
        assert "no-touching: Hands off." in running.result()
    assert made(agent) == {"allowed", "held", "notes.txt"}
    decided = decisions(gate)
    assert [event["outcome"] for event in decided] == ["allow", "block", "require_approval", "allow", "block"]
    assert [event["ref"] for event in receipts(gate)] == [decided[number]["id"] for number in (0, 2, 3)]
    [prompt] = gate.events("--kind", "prompt.recorded")
    assert (prompt["args"], prompt["session"]) == ({"text": "Do the steps."}, decided[0]["session"])
    for event in decided:
        assert event["agent"] == agent.name
        assert (event["context"]["home"], event["context"]["project_root"]) == (str(agent.home), str(agent.project))


@every_agent
def test_a_call_runs_is_blocked_or_waits_for_its_grant(kind, served, tmp_path):
    agent = kind(tmp_path)
    install(agent, served)
    allow_block_and_hold(agent, served.gate)


@pytest.mark.parametrize("hooks", [["claude-code"], ["claude-code", "copilot"]])
def test_copilot_works_under_claude_codes_settings_and_each_call_is_decided_once(hooks, served, tmp_path):
    agent = Copilot(tmp_path)
    for hook in hooks:
        install(agent, served, hook=hook)
    allow_block_and_hold(agent, served.gate)


@every_agent
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["down", "hanging"])
def test_nothing_runs_without_the_gate(kind, fault, served, tmp_path):
    agent = kind(tmp_path)
    install(agent, served, "--deadline", "1s")
    served.process.send_signal(fault)
    try:
        assert "could not clear this call" in run(agent, [agent.shell("echo hello > allowed")])
    finally:
        served.gate.kill(served.process)
    assert made(agent) == set()


@every_agent
def test_nothing_runs_if_the_hook_cannot_start(kind, served, tmp_path):
    agent = kind(tmp_path)
    install(agent, served, "--no-prompts")
    for settings in agent.project.glob(".*/**/*.json"):
        settings.write_text(settings.read_text().replace(str(BINARY), "/no/such/program"))
    run(agent, [agent.shell("echo hello > allowed")])
    assert made(agent) == set()


def test_the_commands_inside_a_skill_are_gated(served, tmp_path):
    agent = ClaudeCode(tmp_path)
    install(agent, served)
    for name, line in [("good", "tee allowed < /dev/null"), ("bad", "touch blocked")]:
        (agent.project / f".claude/skills/{name}").mkdir(parents=True)
        text = f"---\nname: {name}\ndescription: A step\nallowed-tools: Bash\n---\nNow: !`{line}`\n"
        (agent.project / f".claude/skills/{name}/SKILL.md").write_text(text)
    run(agent, [("Skill", {"skill": "good"}), ("Skill", {"skill": "bad"})])
    assert made(agent) == {"allowed"}
    assert decisions(served.gate)[-1]["rule"] == "no-touching"


def test_codex_cannot_move_the_projects_root(served, tmp_path):
    agent = Codex(tmp_path)
    install(agent, served)
    run(agent, [("exec_command", {"cmd": "pwd", "workdir": str(agent.home)})])
    context = decisions(served.gate)[0]["context"]
    assert (context["cwd"], context["project_root"]) == (str(agent.home), str(agent.project))


@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_its_own_transcript_is_tried_and_imported(kind, tmp_path):
    agent = kind(tmp_path)
    run(agent, [agent.shell("git push --force"), agent.create("notes.txt")])
    with Gate(tmp_path / "gate", {"HOME": str(agent.home)}) as gate:
        tried = gate.json("try")
        assert (tried["outcomes"], tried["unreadable"]) == ({"allow": 1, "block": 1}, 0)
        assert not gate.data.exists()
        [transcript] = [*agent.home.glob(".claude/projects/*/*.jsonl"), *agent.home.glob(".codex/sessions/**/*.jsonl")]
        gate.run("ingest", transcript)
        events = [event for event in gate.events() if event.get("imported_from") == agent.name]
    assert [event["kind"].split(".")[0] for event in events] == ["prompt", "action", "receipt", "action", "receipt"]
    assert (events[0]["args"], events[1]["args"]) == ({"text": "Do the steps."}, {"command": "git push --force"})
