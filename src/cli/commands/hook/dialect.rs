//! Where each agent keeps its hooks, and what it calls their events and fields.

use crate::domain::coding_tools::CodingAgent;

/// When in an agent's work an event comes.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Prompt,
    BeforeTool,
    AfterTool,
    AfterFailure,
}

/// Claude Code fires this, and no other event, for the commands inside a skill.
pub const SKILL_COMMAND: &str = "PreSkillShellCommand";
/// Cursor fires these after `preToolUse`, for the same call.
pub const CURSOR_SHELL: &str = "beforeShellExecution";
pub const CURSOR_MCP: &str = "beforeMCPExecution";

pub struct Dialect {
    pub title: &'static str,
    /// The settings, from the project's root.
    pub project_file: &'static str,
    /// The settings, from the home folder.
    pub user_file: &'static str,
    /// The administrator's settings, on Linux.
    pub managed_file: &'static str,
    /// The events to register. The first comes before every tool.
    pub events: &'static [(&'static str, Moment)],
    /// Whether an event's entries stand in groups, each with a `matcher`.
    pub has_groups: bool,
    pub timeout_key: &'static str,
    pub timeout_units_per_second: i64,
    pub default_timeout_seconds: i64,
    /// The variable in which the agent gives a hook the project's root.
    pub root_variable: Option<&'static str>,
}

const CLAUDE_CODE: Dialect = Dialect {
    title: "Claude Code",
    project_file: ".claude/settings.json",
    user_file: ".claude/settings.json",
    managed_file: "/etc/claude-code/managed-settings.json",
    events: &[
        ("PreToolUse", Moment::BeforeTool),
        (SKILL_COMMAND, Moment::BeforeTool),
        ("PostToolUse", Moment::AfterTool),
        ("PostToolUseFailure", Moment::AfterFailure),
        ("UserPromptSubmit", Moment::Prompt),
    ],
    has_groups: true,
    timeout_key: "timeout",
    timeout_units_per_second: 1,
    default_timeout_seconds: 600,
    root_variable: Some("CLAUDE_PROJECT_DIR"),
};

const CODEX: Dialect = Dialect {
    title: "Codex",
    project_file: ".codex/hooks.json",
    user_file: ".codex/hooks.json",
    managed_file: "/etc/codex/requirements.toml",
    events: &[
        ("PreToolUse", Moment::BeforeTool),
        ("PostToolUse", Moment::AfterTool),
        ("UserPromptSubmit", Moment::Prompt),
    ],
    root_variable: None,
    ..CLAUDE_CODE
};

const GEMINI: Dialect = Dialect {
    title: "Gemini CLI",
    project_file: ".gemini/settings.json",
    user_file: ".gemini/settings.json",
    managed_file: "/etc/gemini-cli/settings.json",
    events: &[("BeforeTool", Moment::BeforeTool), ("AfterTool", Moment::AfterTool), ("BeforeAgent", Moment::Prompt)],
    has_groups: true,
    timeout_key: "timeout",
    timeout_units_per_second: 1000,
    default_timeout_seconds: 60,
    root_variable: Some("GEMINI_PROJECT_DIR"),
};

const COPILOT: Dialect = Dialect {
    title: "Copilot CLI",
    project_file: ".github/hooks/precedent.json",
    user_file: ".copilot/hooks/precedent.json",
    managed_file: "/etc/github-copilot/policy.d/precedent.json",
    events: &[
        ("preToolUse", Moment::BeforeTool),
        ("postToolUse", Moment::AfterTool),
        ("postToolUseFailure", Moment::AfterFailure),
        ("userPromptSubmitted", Moment::Prompt),
    ],
    has_groups: false,
    timeout_key: "timeoutSec",
    timeout_units_per_second: 1,
    default_timeout_seconds: 30,
    root_variable: Some("COPILOT_PROJECT_DIR"),
};

const CURSOR: Dialect = Dialect {
    title: "Cursor",
    project_file: ".cursor/hooks.json",
    user_file: ".cursor/hooks.json",
    managed_file: "/etc/cursor/hooks.json",
    events: &[
        ("preToolUse", Moment::BeforeTool),
        (CURSOR_MCP, Moment::BeforeTool),
        ("postToolUse", Moment::AfterTool),
        ("postToolUseFailure", Moment::AfterFailure),
        ("beforeSubmitPrompt", Moment::Prompt),
    ],
    has_groups: false,
    timeout_key: "timeout",
    timeout_units_per_second: 1,
    // Cursor does not document its default, so none is relied on.
    default_timeout_seconds: 0,
    root_variable: None,
};

impl Dialect {
    pub fn of(agent: CodingAgent) -> &'static Self {
        match agent {
            CodingAgent::ClaudeCode => &CLAUDE_CODE,
            CodingAgent::Codex => &CODEX,
            CodingAgent::Gemini => &GEMINI,
            CodingAgent::Copilot => &COPILOT,
            CodingAgent::Cursor => &CURSOR,
        }
    }

    /// Claude Code's names are taken from every agent, since some also load its settings.
    pub fn moment_of(&self, event: &str) -> Option<Moment> {
        let others = CLAUDE_CODE.events.iter().chain(&[(CURSOR_SHELL, Moment::BeforeTool)]);
        let (_, moment) = self.events.iter().chain(others).find(|(name, _)| *name == event)?;
        Some(*moment)
    }
}

/// The member that makes the agent stop a call when the hook fails or times out, if it has one.
pub fn fail_closed_member(agent: CodingAgent) -> Option<(&'static str, serde_json::Value)> {
    match agent {
        CodingAgent::ClaudeCode | CodingAgent::Codex => Some(("onFailure", "block".into())),
        CodingAgent::Cursor => Some(("failClosed", true.into())),
        CodingAgent::Gemini | CodingAgent::Copilot => None,
    }
}
