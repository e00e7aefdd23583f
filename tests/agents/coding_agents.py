"""Runs the real coding agents headless, each in a home folder of its own, against a mock model."""

import json
import os
import platform
import subprocess
from pathlib import Path

from gate import PATIENCE

INSTALLED = Path(os.environ["PRECEDENT_AGENTS"]) / "node_modules"


class Agent:
    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        subprocess.run(["git", "init", "-q", self.project], check=True)
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def run(self, model, prompt):
        command, variables = self.launch(model.url, prompt)
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            cwd=self.project,
            env=self.env | variables,
            timeout=3 * PATIENCE,
            check=False,
        )


class ClaudeCode(Agent):
    name = "claude-code"

    def shell(self, line):
        return "Bash", {"command": line}

    def create(self, path):
        return "Write", {"file_path": str(self.project / path), "content": "text\n"}

    def launch(self, url, prompt):
        machine = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
        program = INSTALLED / f"@anthropic-ai/claude-code-linux-{machine}/claude"
        off = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"]
        off += ["DISABLE_ERROR_REPORTING", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"]
        variables = dict.fromkeys(off, "1") | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
        allowed = ["--permission-mode", "default", "--allowedTools", "Bash,Write,Edit,Skill"]
        return [program, "-p", prompt, *allowed], variables


class Codex(Agent):
    name = "codex"

    def shell(self, line):
        return "exec_command", {"cmd": line}

    def create(self, path):
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+text\n*** End Patch\n"

    def launch(self, url, prompt):
        self.write(
            ".codex/config.toml",
            f"""
            model = "gpt-5.5"
            model_provider = "mock"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features = {{plugins = false, apps = false}}
            projects."{self.project}".trust_level = "trusted"
            model_providers.mock = {{name = "mock", base_url = "{url}/v1", wire_api = "responses", env_key = "MOCK_KEY"}}
            """,
        )
        flags = ["--sandbox", "workspace-write", "--dangerously-bypass-hook-trust"]
        return [INSTALLED / ".bin/codex", "exec", *flags, prompt], {"MOCK_KEY": "dummy"}


class Gemini(Agent):
    name = "gemini"

    def shell(self, line):
        return "run_shell_command", {"command": line}

    def create(self, path):
        return "write_file", {"file_path": path, "content": "text\n"}

    def launch(self, url, prompt):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        self.write(".gemini/settings.json", json.dumps(settings))
        variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return [INSTALLED / ".bin/gemini", "-p", prompt, "--yolo", "-m", "gemini-2.5-pro"], variables


class Copilot(Agent):
    name = "copilot"

    def shell(self, line):
        return "bash", {"command": line, "description": "A step"}

    def create(self, path):
        return "create", {"path": str(self.project / path), "file_text": "text\n"}

    def launch(self, url, prompt):
        variables = {"COPILOT_PROVIDER_BASE_URL": url, "COPILOT_MODEL": "mock", "COPILOT_OFFLINE": "true"}
        variables |= {"COPILOT_AUTO_UPDATE": "false", "GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS": "true"}
        return [INSTALLED / ".bin/copilot", "-p", prompt, "--allow-all", "--disable-builtin-mcps"], variables


AGENTS = [ClaudeCode, Codex, Gemini, Copilot]
