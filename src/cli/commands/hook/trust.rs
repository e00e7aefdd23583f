//! Finds what would make an agent skip an installed hook without a word: a switch, a lack of trust, or an old version.

use super::{
    dialect::Dialect,
    settings::{SettingsFile, home},
};
use crate::domain::{Context, Result, coding_tools::CodingAgent, named_enum};
use serde::Serialize;
use serde_json::Value;
use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub const CLAUDE_WITH_SKILL_EVENT: [u32; 3] = [2, 1, 332];
const CLAUDE_WITH_ON_FAILURE: [u32; 3] = [2, 1, 295];

named_enum! {
    Status, "status" {
        Ok = "ok",
        Unchecked = "unchecked",
        Failed = "failed",
    }
}

/// The result of one check.
#[derive(Serialize)]
pub struct Check {
    pub status: Status,
    pub text: String,
}

impl Check {
    pub fn new(status: Status, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    /// Passes with the text `good`, or fails with the text `bad`.
    pub fn that(holds: bool, good: impl Into<String>, bad: impl Into<String>) -> Self {
        if holds { Self::new(Status::Ok, good) } else { Self::new(Status::Failed, bad) }
    }
}

/// The version of the `claude` on the PATH, if there is one.
pub fn claude_version() -> Option<[u32; 3]> {
    let output = Command::new("claude").arg("--version").stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let numbers: Option<Vec<u32>> = text.split_whitespace().next()?.split('.').map(|part| part.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// `installed` is the file that has the hook, and `all` are all the agent's settings files.
pub fn checks(agent: CodingAgent, installed: &SettingsFile, all: &[SettingsFile]) -> Result<Vec<Check>> {
    let dialect = Dialect::of(agent);
    let is_managed = installed.path == Path::new(dialect.managed_file);
    let is_users = std::path::absolute(&installed.path).ok() == Some(home()?.join(dialect.user_file));
    let is_projects = !is_managed && !is_users;
    let project = env::current_dir().or_failed("cannot tell the current folder")?;
    let mut checks = vec![switches(if is_managed { std::slice::from_ref(installed) } else { all })];
    match agent {
        CodingAgent::ClaudeCode => checks.push(claude_is_recent()),
        CodingAgent::Codex if !is_managed => checks.extend(codex_trust(installed, is_projects.then_some(&project))?),
        CodingAgent::Gemini => checks.push(gemini_trust(all, &project)?),
        CodingAgent::Copilot if is_projects => checks.push(copilot_trust(&project)?),
        CodingAgent::Cursor => checks.push(Check::new(
            Status::Unchecked,
            "Cursor runs hooks only in a trusted workspace, which cannot be seen from here",
        )),
        CodingAgent::Codex | CodingAgent::Copilot => {}
    }
    Ok(checks)
}

fn switches(files: &[SettingsFile]) -> Check {
    let off_switches = [
        ("/disableAllHooks", true),
        ("/allowManagedHooksOnly", true),
        ("/allow_managed_hooks_only", true),
        ("/hooksConfig/enabled", false),
        ("/features/hooks", false),
    ];
    for file in files {
        let name = file.path.display();
        let is_managed = file.path.starts_with("/etc");
        for (pointer, value) in off_switches {
            let spares_this_hook = is_managed && files.len() == 1 && pointer.to_lowercase().contains("managed");
            if file.content.pointer(pointer) == Some(&value.into()) && !spares_this_hook {
                return Check::new(
                    Status::Failed,
                    format!("{name} turns hooks off; remove `{}`", pointer[1..].replace('/', ".")),
                );
            }
        }
        if file.content["hooksConfig"]["disabled"].to_string().contains("hook gemini") {
            return Check::new(
                Status::Failed,
                format!("{name} lists the hook in `hooksConfig.disabled`; remove it there"),
            );
        }
    }
    Check::new(Status::Ok, "no setting turns hooks off")
}

fn claude_is_recent() -> Check {
    match claude_version() {
        Some(version) => Check::that(
            version >= CLAUDE_WITH_ON_FAILURE,
            "this Claude Code knows `onFailure`",
            "this Claude Code runs a call whose hook cannot start; upgrade it to 2.1.295 or later",
        ),
        None => {
            Check::new(Status::Unchecked, "`claude` is not on the PATH; it must be 2.1.295 or later to fail closed")
        }
    }
}

/// `project` is given if the hook is in the project's settings.
fn codex_trust(installed: &SettingsFile, project: Option<&PathBuf>) -> Result<Vec<Check>> {
    let config = SettingsFile::read(&home()?.join(".codex/config.toml"))?;
    let mut checks = Vec::new();
    if let Some(project) = project {
        let is_trusted =
            |folder: &Path| config.content["projects"][folder.display().to_string()]["trust_level"] == "trusted";
        let bad = "Codex has not been told to trust this project, and ignores its hooks; start it here and agree";
        checks.push(Check::that(project.ancestors().any(is_trusted), "Codex trusts this project", bad));
    }
    let path = std::path::absolute(&installed.path).or_failed("cannot tell the current folder")?;
    let key_start = format!("{}:pre_tool_use:", path.display());
    let mut states = config.content["hooks"]["state"].as_object().into_iter().flatten();
    let has_trust = states.any(|(key, state)| {
        key.starts_with(&key_start) && state["trusted_hash"].is_string() && state["enabled"] != false
    });
    let changed_at = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    checks.push(if has_trust && changed_at(&installed.path) <= changed_at(&config.path) {
        Check::new(
            Status::Unchecked,
            "a hook in this file was trusted; only /hooks in Codex shows whether that still holds",
        )
    } else {
        Check::new(Status::Failed, "Codex skips the hook, since it is not trusted as it now stands; trust it in /hooks")
    });
    Ok(checks)
}

fn gemini_trust(all: &[SettingsFile], project: &Path) -> Result<Check> {
    let rules = SettingsFile::read(&home()?.join(".gemini/trustedFolders.json"))?.content;
    // The rule for the nearest folder decides.
    let rule_for = |folder: &Path| {
        let mut rules = rules.as_object()?.iter();
        let (_, level) = rules.find(|(path, level)| match level.as_str() {
            Some("TRUST_PARENT") => Path::new(path).parent() == Some(folder),
            _ => Path::new(path) == folder,
        })?;
        Some(*level != "DO_NOT_TRUST")
    };
    let is_waived =
        |file: &SettingsFile| file.path.is_absolute() && file.content["security"]["folderTrust"]["enabled"] == false;
    let is_trusted = is_true("GEMINI_CLI_TRUST_WORKSPACE")
        || all.iter().any(is_waived)
        || project.ancestors().find_map(rule_for) == Some(true);
    let bad = "Gemini does not trust this folder, and loads no hooks here; start it here and agree";
    Ok(Check::that(is_trusted, "Gemini trusts this folder", bad))
}

fn copilot_trust(project: &Path) -> Result<Check> {
    let text = crate::storage::files::read_if_there(&home()?.join(".copilot/config.json"))?.unwrap_or_default();
    // Copilot starts this file with comment lines.
    let json: String = text.lines().filter(|line| !line.starts_with("//")).collect();
    let config: Value = serde_json::from_str(&json).unwrap_or_default();
    let lists = ["trustedFolders", "trusted_folders"].into_iter().filter_map(|key| config[key].as_array());
    let is_listed = lists.flatten().filter_map(Value::as_str).any(|folder| project.starts_with(folder));
    let bad = "Copilot does not trust this folder, and skips its hooks under -p; start it here and agree, or install with --user";
    Ok(Check::that(is_listed || is_true("GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS"), "Copilot trusts this folder", bad))
}

fn is_true(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| value == "true")
}
