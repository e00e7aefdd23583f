"""`hook claude-code`, given what Claude Code gives it. Claude Code goes ahead after any failure but exit 2."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gate import PATIENCE, as_line, free_port
from gating import DEADLINE, FAULTS, IN_TIME, POLICY, broken_gate, decisions, held, reaching, receipts, review
from served import Served

EVENTS = ["UserPromptSubmit", "PreSkillShellCommand", "PreToolUse", "PostToolUse", "PostToolUseFailure"]


def use(text, event="PreToolUse", **more):
    usual = {"session_id": "s1", "cwd": "/project", "permission_mode": "default", "tool_name": "Bash"}
    return usual | {"hook_event_name": event, "tool_input": {"text": text}, "tool_use_id": f"toolu_{text}"} | more


def hook(gate, given, *flags, status=0):
    return gate.run("hook", "claude-code", *flags, stdin=as_line(given), status=status)


def denial(done):
    output = json.loads(done.stdout)["hookSpecificOutput"]
    assert (output["hookEventName"], output["permissionDecision"]) == ("PreToolUse", "deny")
    return output["permissionDecisionReason"]


@pytest.fixture
def home(embedded, tmp_path):
    """A gate whose commands cannot find the real home folder."""
    embedded.env["HOME"] = str(tmp_path)
    return embedded


def install(gate, *flags):
    gate.run("hook", "claude-code", "install", *flags)
    return json.loads((gate.folder / ".claude/settings.json").read_text())


def run_installed(settings, given, folder):
    """Runs the hook as Claude Code does: in the project's folder, with none of precedent's variables."""
    entry = settings["hooks"]["PreToolUse"][-1]["hooks"][0]
    return subprocess.run(
        [entry["command"], *entry["args"]],
        input=json.dumps(given),
        cwd=folder,
        env={"HOME": str(folder)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


@pytest.mark.parametrize("way", ["local", "remote"])
def test_each_outcome_and_its_receipt(embedded, way):
    with reaching(embedded, way) as flags, ThreadPoolExecutor() as pool:
        # An explicit "allow" would skip the user's own prompt.
        assert hook(embedded, use("hello"), *flags).stdout == ""
        warned = json.loads(hook(embedded, use("risky"), *flags).stdout)
        assert "careful" in warned["systemMessage"]
        assert set(warned["hookSpecificOutput"]) == {"hookEventName", "additionalContext"}
        assert "no-wiping: Nothing is wiped." in denial(hook(embedded, use("wipe"), *flags))

        waiting = pool.submit(hook, embedded, use("pay"), *flags, "--wait", "30s")
        held(embedded)
        assert not waiting.done()
        review(embedded, "grant")
        assert waiting.result().stdout == ""
        assert "released" in denial(hook(embedded, use("pay"), *flags))

        assert hook(embedded, use("hello", "PostToolUse", tool_response={"stdout": "hi"}), *flags).stdout == ""
        hook(embedded, use("risky", "PostToolUseFailure", error="exit 1"), *flags)
        hook(embedded, use("pay", "PostToolUse", tool_response={"stdout": "x" * 300_000}), *flags)

    made, recorded = decisions(embedded), receipts(embedded)
    assert [event["outcome"] for event in made] == ["allow", "warn", "block", "require_approval"]
    first = [made[0][name] for name in ["request_id", "agent", "session", "action", "args"]]
    assert first == ["toolu_hello", "claude-code", "s1", "Bash", {"text": "hello"}]
    place = {"cwd": "/project", "project_root": "/project", "home": embedded.env["HOME"]}
    assert made[0]["context"] == place | {"permission_mode": "default", "tool": "Bash"}
    statuses = [(event["ref"], event["detail"]["status"]) for event in recorded]
    assert statuses == [(made[0]["id"], "ok"), (made[1]["id"], "error"), (made[3]["id"], "ok")]
    assert recorded[0]["args"] == {"stdout": "hi"}
    assert len(json.dumps(recorded[2])) < 2000


def test_a_hold_that_is_unanswered_or_denied_is_a_denial(embedded):
    embedded.apply(POLICY)
    assert "ask-first" in denial(hook(embedded, use("pay")))
    review(embedded, "deny", "--comment", "Use the other account.")
    told = denial(hook(embedded, use("pay"), "--wait", "30s"))
    assert "denied" in told and "Use the other account." in told


def test_a_standing_grant_lets_the_next_try_go(embedded):
    embedded.apply(POLICY)
    denial(hook(embedded, use("pay")))
    embedded.run("approvals", "standing", "rule=ask-first", "--for", "1h", "--as", "lead")
    assert hook(embedded, use("pay", tool_use_id="toolu_again")).stdout == ""


def test_with_no_policy_it_denies(embedded):
    denial(hook(embedded, use("hello")))


def test_a_result_with_half_a_surrogate_pair_gets_its_receipt(embedded):
    embedded.apply(POLICY)
    hook(embedded, use("hello"))
    hook(embedded, use("hello", "PostToolUse", tool_response={"stdout": "cut \ud83d"}))
    assert len(receipts(embedded)) == 1


def assert_denies_in_time(gate, *flags):
    start = time.monotonic()
    assert "blocked" in denial(hook(gate, use("hello"), *flags, status=2))
    assert time.monotonic() - start < IN_TIME


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_gate_denies_in_time(embedded, fault):
    with broken_gate(fault) as flags:
        assert_denies_in_time(embedded, *flags)


def test_a_stopped_kafka_denies_in_time(embedded):
    assert_denies_in_time(embedded, "--kafka", f"127.0.0.1:{free_port()}", "--deadline", DEADLINE)


def test_an_unusable_data_folder_denies(embedded):
    assert_denies_in_time(embedded, "--data", embedded.write("file", ""))


def test_a_wrong_token_denies(embedded):
    embedded.apply(POLICY)
    with Served(embedded) as served:
        for token in ["unknown", served.token("read:sessions")]:
            assert_denies_in_time(embedded, "--url", served.url, "--token", token)
    assert decisions(embedded) == []


def test_bad_input_blocks(embedded):
    embedded.apply(POLICY)
    good = json.dumps(use("hello"))
    bad = ["", "not json", "[]", "{}", good[:-1], good + good, good.replace('"text"', '"text": "wipe", "text"')]
    bad += [use("a", "Stop"), use("b", tool_name=None), use("c", tool_input={"text": "x" * (17 << 20)}), "[" * 10_000]
    for given in bad:
        assert hook(embedded, given, status=2).stderr
    assert decisions(embedded) == []


def test_the_installed_hook_runs_from_any_folder(home, tmp_path):
    home.apply(POLICY)
    settings = install(home)
    assert set(settings["hooks"]) == set(EVENTS)
    entry = settings["hooks"]["PreToolUse"][0]["hooks"][0]
    assert entry["onFailure"] == "block" and entry["timeout"] > 240 + 8
    allowed = run_installed(settings, use("hello"), tmp_path)
    assert (allowed.returncode, allowed.stdout) == (0, "")
    assert "no-wiping" in denial(run_installed(settings, use("wipe"), tmp_path))
    assert len(decisions(home)) == 2


def test_a_config_file_in_the_project_does_not_choose_the_gate(home, tmp_path):
    home.apply(POLICY)
    settings = install(home)
    (tmp_path / "precedent.config.yaml").write_text(f"url: http://127.0.0.1:{free_port()}\ntoken: unused\n")
    assert "no-wiping" in denial(run_installed(settings, use("wipe"), tmp_path))


def test_installing_again_replaces_only_its_own_hook(home):
    other = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
    (home.folder / ".claude").mkdir()
    home.write(".claude/settings.json", json.dumps({"model": "m", "hooks": {"PreToolUse": [other]}}))
    install(home)
    settings = install(home, "--url", "http://127.0.0.1:7878", "--token", "a-secret")
    kept, own = settings["hooks"]["PreToolUse"]
    assert (settings["model"], kept) == ("m", other)
    assert "--url" in own["hooks"][0]["args"]
    assert "a-secret" not in json.dumps(settings)


def test_install_keeps_the_topic_prefix(home):
    settings = install(home, "--kafka", f"127.0.0.1:{free_port()}", "--topic-prefix", "team")
    assert "--topic-prefix team" in " ".join(settings["hooks"]["PreToolUse"][0]["hooks"][0]["args"])


@pytest.mark.parametrize("text", ["{broken", "[]", '{"hooks": {"PreToolUse": 1}}'])
def test_install_leaves_settings_that_it_cannot_read(home, text):
    path = home.write("settings.json", text)
    home.run("hook", "claude-code", "install", "--settings", path, status=2)
    assert path.read_text() == text
