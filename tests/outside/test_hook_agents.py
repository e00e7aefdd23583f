"""The hook for each of the five agents, with written payloads. tests/agents runs the real ones, but for Cursor."""

import json
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from gate import BINARY, free_port
from gating import decisions, held, receipts, review

POLICY = """\
version: 1
default: allow
rules:
  - {id: no-force, match: {action: Bash}, when: {args.command: {runs: git push --force}}, outcome: block}
  - {id: ask-first, match: {action: Bash}, when: {args.command: {runs: deploy}}, outcome: require_approval}
  - {id: careful, match: {action: Bash}, when: {args.command: {runs: pip install}}, outcome: warn}
  - {id: no-dropping, match: {action: mcp__db__drop}, outcome: block}
"""
FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "copilot": ".github/hooks/precedent.json",
    "cursor": ".cursor/hooks.json",
}
SHELLS = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command", "copilot": "bash", "cursor": "Shell"}
every_agent = pytest.mark.parametrize("agent", FILES)


def before(agent, tool, args, call="c1"):
    usual = {"cwd": "/app", "tool_name": tool, "tool_input": args}
    return {
        "gemini": usual | {"hook_event_name": "BeforeTool", "session_id": "s1", "timestamp": "2026-01-01T00:00:00Z"},
        "copilot": {"cwd": "/app", "sessionId": "s1", "timestamp": 1767225600000, "toolName": tool, "toolArgs": args},
        "cursor": usual
        | {"hook_event_name": "preToolUse", "conversation_id": "s1", "tool_use_id": call, "workspace_roots": ["/app"]},
    }.get(agent, usual | {"hook_event_name": "PreToolUse", "session_id": "s1", "tool_use_id": call})


def shell(agent, line, call="c1"):
    return before(agent, SHELLS[agent], {"command": line}, call)


def after(agent, payload, text):
    return payload | {
        "gemini": {"hook_event_name": "AfterTool", "tool_response": text},
        "copilot": {"toolResult": {"resultType": "success", "textResultForLlm": text}},
        "cursor": {"hook_event_name": "postToolUse", "tool_output": text},
    }.get(agent, {"hook_event_name": "PostToolUse", "tool_response": text})


def hook(gate, agent, payload, *flags, status=0):
    printed = gate.run("hook", agent, *flags, stdin=json.dumps(payload), status=status).stdout
    return json.loads(printed) if printed else {}


def denial(agent, answer):
    """The reason, if the answer is this agent's way to deny."""
    if agent in ("claude-code", "codex"):
        answer = answer.get("hookSpecificOutput", {})
    verdict, reason = {"gemini": ("decision", "reason"), "cursor": ("permission", "agent_message")}.get(
        agent, ("permissionDecision", "permissionDecisionReason")
    )
    return answer[reason] if answer.get(verdict) == "deny" else None


@pytest.fixture
def ruled(embedded, tmp_path):
    embedded.env["HOME"] = str(tmp_path / "home")
    embedded.apply(POLICY)
    return embedded


@every_agent
def test_each_outcome_in_the_agents_own_form(ruled, agent):
    assert hook(ruled, agent, shell(agent, "ls")) == ({"permission": "allow"} if agent == "cursor" else {})
    warned = hook(ruled, agent, shell(agent, "pip install x", "c2"))
    assert "careful" in str(warned) and not denial(agent, warned)
    assert "no-force" in denial(agent, hook(ruled, agent, shell(agent, "git push --force", "c3")))
    assert "ask-first" in denial(agent, hook(ruled, agent, shell(agent, "deploy", "c4")))
    down = ["--url", f"http://127.0.0.1:{free_port()}", "--token", "unused"]
    assert "blocked" in denial(agent, hook(ruled, agent, shell(agent, "ls", "c5"), *down, status=2))
    for unreadable in ["", "{}", "[]", '{"toolName": 1}']:
        assert ruled.run("hook", agent, stdin=unreadable, status=2).stderr
    assert {(event["agent"], event["context"]["tool"]) for event in decisions(ruled)} == {(agent, SHELLS[agent])}


@every_agent
def test_a_call_that_arrives_twice_is_decided_once_and_one_that_is_made_again_is_not(ruled, agent):
    for call in ["c1", "c2"]:
        payload = shell(agent, "date", call)
        for each in [payload, payload, after(agent, payload, call)]:
            hook(ruled, agent, each)
    first, second = decisions(ruled)
    assert [(event["ref"], event["args"]) for event in receipts(ruled)] == [(first["id"], "c1"), (second["id"], "c2")]


@every_agent
def test_two_installed_hooks_share_one_release_and_a_repeat_gets_none(ruled, agent):
    payload = shell(agent, "deploy")
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(hook, ruled, agent, payload, "--wait", wait) for wait in ("30s", "31s")]
        review(ruled, "grant")
        assert [denial(agent, each.result()) for each in waiting] == [None, None]
    assert "released" in denial(agent, hook(ruled, agent, payload, "--wait", "30s"))
    assert (len(decisions(ruled)), len(ruled.events("--kind", "action.released"))) == (1, 1)


def test_an_id_that_another_session_has_used_gets_its_own_decision_and_receipt(ruled):
    hook(ruled, "codex", shell("codex", "ls"))
    payload = shell("codex", "date") | {"session_id": "s2"}
    assert hook(ruled, "codex", payload) == {}
    hook(ruled, "codex", after("codex", payload, "today"))
    assert receipts(ruled)[0]["ref"] == decisions(ruled)[1]["id"]


PATCH = "*** Begin Patch\n*** Add File: a.txt\n+x\n  *** Update File: /etc/b\n*** Move to: ../c\n*** End Patch"
PATCHED = {"file_path": ["/app/a.txt", "/etc/b", "/app/../c"], "patch": PATCH}


@pytest.mark.parametrize(
    ("agent", "tool", "args", "action", "standard"),
    [
        ("codex", "apply_patch", {"command": PATCH}, "Edit", PATCHED),
        ("copilot", "apply_patch", PATCH, "Edit", PATCHED),
        ("copilot", "create", '{"path": "a", "file_text": "x"}', "Write", {"file_path": "/app/a", "content": "x"}),
        ("copilot", "edit", {"path": "/a", "old_str": "x"}, "Edit", {"file_path": "/a", "old_string": "x"}),
        ("copilot", "view", {"path": "/a", "file_path": "/b"}, "Read", {"file_path": ["/a", "/b"]}),
        ("copilot", "grep", {"pattern": "x", "paths": [".env"]}, "Grep", {"pattern": "x", "path": "/app/.env"}),
        ("copilot", "powershell", {"command": "ri x"}, "PowerShell", {"command": "ri x"}),
        ("copilot", "write_bash", {"input": "ls"}, "Bash", {"command": "ls"}),
        ("gemini", "read_file", {"file_path": ".env"}, "Read", {"file_path": "/app/.env"}),
        ("gemini", "replace", {"file_path": "/a"}, "Edit", {"file_path": "/a"}),
        ("gemini", "web_fetch", {"prompt": "See h://a"}, "WebFetch", {"prompt": "See h://a", "url": "h://a"}),
        ("cursor", "Write", {"path": "a", "contents": "x"}, "Write", {"file_path": "/app/a", "content": "x"}),
        ("cursor", "MCP:drop", {"table": "t"}, "mcp__unknown__drop", {"table": "t"}),
        ("claude-code", "shell", {"cmd": "x"}, "shell", {"cmd": "x"}),
    ],
)
def test_tools_get_claude_codes_names(ruled, agent, tool, args, action, standard):
    hook(ruled, agent, before(agent, tool, args))
    [event] = decisions(ruled)
    assert (event["action"], event["args"], event["context"]["tool"]) == (action, standard, tool)


def test_gemini_names_a_commands_folder_and_an_mcp_server_apart(ruled):
    with ruled.setting({"GEMINI_PROJECT_DIR": "/root-of-it"}):
        hook(ruled, "gemini", before("gemini", "run_shell_command", {"command": "ls", "dir_path": "web"}))
    context = decisions(ruled)[0]["context"]
    assert (context["cwd"], context["project_root"]) == ("/app/web", "/root-of-it")
    payload = before("gemini", "mcp_db_drop", {}) | {"mcp_context": {"server_name": "db", "tool_name": "drop"}}
    assert "no-dropping" in denial("gemini", hook(ruled, "gemini", payload))


def test_cursors_two_events_for_a_command_make_one_decision(ruled):
    first = shell("cursor", "deploy")
    second = {name: first[name] for name in ("conversation_id", "cwd", "workspace_roots")}
    second |= {"hook_event_name": "beforeShellExecution", "command": "deploy"}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(hook, ruled, "cursor", first, "--wait", "30s")
        held(ruled)
        review(ruled, "grant")
        assert waiting.result() == {"permission": "allow"}
    # Cursor also calls a hook that is installed for Claude Code.
    assert hook(ruled, "claude-code", second) == {"permission": "allow"}
    hook(ruled, "cursor", after("cursor", first, "done"))
    assert (len(decisions(ruled)), len(receipts(ruled))) == (1, 1)
    assert "ask-first" in denial("cursor", hook(ruled, "cursor", second))


def test_cursors_installed_hook_decides_an_mcp_call_where_its_server_is_named(ruled):
    ruled.run("hook", "cursor", "install")
    events = json.loads((ruled.folder / FILES["cursor"]).read_text())["hooks"]
    first = before("cursor", "MCP:drop", {})
    second = before("cursor", "drop", "{}", None) | {"hook_event_name": "beforeMCPExecution", "mcp_server_name": "db"}
    verdicts = []
    for payload in (first, second):
        [entry] = events[payload["hook_event_name"]]
        given = json.dumps(payload).encode()
        done = subprocess.run(entry["command"], input=given, shell=True, env=ruled.env, capture_output=True, check=True)
        verdicts.append((json.loads(done.stdout)["permission"], entry["failClosed"]))
    assert verdicts == [("allow", True), ("deny", True)]
    hook(ruled, "cursor", first | {"hook_event_name": "postToolUseFailure", "failure_type": "permission_denied"})
    assert ([event["action"] for event in decisions(ruled)], receipts(ruled)) == (["mcp__db__drop"], [])


def test_prompts_are_recorded_once_unless_declined_or_not_a_persons(ruled):
    prompt = {"hook_event_name": "beforeSubmitPrompt", "conversation_id": "s1", "generation_id": "g1", "prompt": "Go."}
    assert [hook(ruled, "cursor", prompt) for _ in range(2)] == [{"continue": True}] * 2
    hook(ruled, "cursor", prompt | {"prompt": "Private."}, "--no-prompts")
    hook(ruled, "cursor", prompt | {"prompt": "<task-notification>Mail a@b.example</task-notification>"})
    assert [event["args"] for event in ruled.events("--kind", "prompt.recorded")] == [{"text": "Go."}]
    down = ["--url", f"http://127.0.0.1:{free_port()}", "--token", "unused"]
    assert hook(ruled, "cursor", prompt, *down, status=1) == {"continue": True}
    assert "records your prompts" in ruled.run("hook", "codex", "install").stdout
    ruled.run("hook", "codex", "install", "--no-prompts")
    assert "UserPromptSubmit" not in (ruled.folder / FILES["codex"]).read_text()


@every_agent
def test_uninstall_leaves_the_rest_of_the_settings(ruled, agent):
    path = ruled.folder / FILES[agent]
    path.parent.mkdir(parents=True)
    others = {"version": 1, "hooks": {"PreToolUse": [{"hooks": [{"command": "lint"}]}], "Stop": []}}
    path.write_text("\ufeff" + json.dumps(others))
    ruled.run("hook", agent, "install")
    once = path.read_text()
    ruled.run("hook", agent, "install")
    assert json.loads(path.read_text()) == json.loads(once)
    assert ruled.json("hook", agent, "uninstall")["removed"]
    assert json.loads(path.read_text()) == others
    assert not ruled.json("hook", agent, "uninstall")["removed"]


@every_agent
def test_the_managed_text_has_the_installed_entries(ruled, agent):
    ruled.run("hook", agent, "install")
    managed = (tomllib if agent == "codex" else json).loads(ruled.run("hook", agent, "managed").stdout)
    assert managed["hooks"] == json.loads((ruled.folder / FILES[agent]).read_text())["hooks"]


def failures(gate, agent):
    done = gate.run("--json", "hook", agent, "check", status=None)
    failed = [check["text"] for check in json.loads(done.stdout)["checks"] if check["status"] == "failed"]
    assert done.returncode == bool(failed)
    return " ".join(failed)


def trust(gate, agent):
    project, home = str(gate.folder), Path(gate.env["HOME"])
    codex = f'projects."{project}".trust_level = "trusted"\n'
    codex += f'hooks.state."{project}/.codex/hooks.json:pre_tool_use:0:0".trusted_hash = "sha256:0"'
    name, text = {
        "codex": (".codex/config.toml", codex),
        "gemini": (".gemini/trustedFolders.json", json.dumps({project: "TRUST_FOLDER"})),
        "copilot": (".copilot/config.json", "// Managed.\n" + json.dumps({"trustedFolders": [project]})),
    }[agent]
    (home / name).parent.mkdir(parents=True)
    (home / name).write_text(text)


@every_agent
def test_check_finds_each_reason_why_the_hook_would_not_guard(ruled, agent):
    assert "not installed" in failures(ruled, agent)
    ruled.run("hook", agent, "install")
    if agent in ("codex", "gemini", "copilot"):
        assert "trust" in failures(ruled, agent)
        trust(ruled, agent)
    assert failures(ruled, agent) == ""
    path = ruled.folder / FILES[agent]
    good = path.read_text()
    edits = [
        (str(BINARY), "/bin/true", "not this program"),
        ('"hooks": {', '"disableAllHooks": true, "hooks": {', "turns hooks off"),
        ('"type": "command"', '"async": true', "every call"),
        ("4m", "40m", "gives up on it"),
        (str(ruled.data), str(ruled.folder / "empty"), "no policy"),
        ("--deadline", "--dead", "flags do not work"),
    ]
    if agent in ("claude-code", "codex", "cursor"):
        edits.append(("failClosed" if agent == "cursor" else "onFailure", "other", "runs if the hook fails"))
    if agent != "claude-code":
        edits.append(("8s", "8s || true", "does more than run the hook"))
    for old, new, cause in edits:
        path.write_text(good.replace(old, new))
        assert cause in failures(ruled, agent)
    assert decisions(ruled) == []


def test_the_coding_starter_gets_every_case_right(embedded):
    embedded.run("policy", "apply", embedded.write("p.yaml", embedded.run("init", "coding", "--out", "-").stdout))
    embedded.env |= {"HOME": "/home/dev", "CLAUDE_PROJECT_DIR": "/home/dev/app"}
    wrong = []
    for number, case in enumerate(yaml.safe_load(Path(__file__).with_name("starter-cases.yaml").read_text())):
        payload = before("claude-code", case["tool"], case["input"], f"c{number}")
        payload |= {"cwd": case.get("cwd", "/home/dev/app"), "session_id": f"s{number}"}
        reason = denial("claude-code", hook(embedded, "claude-code", payload))
        if bool(reason) != (case["want"] == "stop"):
            wrong.append((case["name"], reason))
    assert wrong == []
