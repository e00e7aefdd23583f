//! Gives the tools of every coding agent the action and argument names that Claude Code has for them, so that one
//! policy serves them all. The hook and the importers share it.

use super::{
    json::{self, Json, Shape},
    named_enum,
};
use regex::Regex;
use std::sync::LazyLock;

named_enum! {
    CodingAgent, "agent" {
        ClaudeCode = "claude-code",
        Codex = "codex",
        Gemini = "gemini",
        Copilot = "copilot",
        Cursor = "cursor",
    }
}

/// Each action, with the names that Codex, Gemini, Copilot and Cursor have for it.
const ACTIONS: [(&str, &[&str]); 11] = [
    (
        "Bash",
        &["bash", "write_bash", "exec_command", "shell", "shell_command", "local_shell", "run_shell_command", "Shell"],
    ),
    ("PowerShell", &["powershell", "write_powershell"]),
    ("Read", &["view", "view_image", "read_file", "read_many_files"]),
    ("Write", &["create", "write_file"]),
    ("Edit", &["edit", "apply_patch", "replace", "str_replace_editor", "StrReplace"]),
    ("Delete", &["delete_file"]),
    ("Grep", &["grep", "rg", "grep_search", "search_file_content"]),
    ("Glob", &["glob"]),
    ("LS", &["list_directory"]),
    ("WebFetch", &["web_fetch"]),
    ("WebSearch", &["web_search", "google_web_search"]),
];

/// Each standard argument, with the other names that it has.
type Aliases = &'static [(&'static str, &'static [&'static str])];

const SHELL_ALIASES: Aliases = &[("command", &["cmd", "input"])];
const SEARCH_ALIASES: Aliases =
    &[("path", &["paths", "dir_path", "file_path"]), ("glob", &["include", "include_pattern"])];
const FILE_ALIASES: Aliases = &[
    ("file_path", &["path", "paths", "absolute_path", "include", "target_file"]),
    ("content", &["contents", "file_text"]),
    ("old_string", &["old_str"]),
    ("new_string", &["new_str"]),
];

/// The arguments that name the folder in which a command runs.
const FOLDER_KEYS: [&str; 4] = ["workdir", "dir_path", "working_directory", "cwd"];
const PATCH_KEYS: [&str; 3] = ["command", "input", "patch"];
const PATCH_FILE_LINES: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
/// How the texts start that an agent puts into the user's turn, though the user did not write them.
const GENERATED_PROMPTS: [&str; 12] = [
    "<skill>",
    "<turn_aborted>",
    "<user_shell_command>",
    "<task-notification>",
    "<system-reminder>",
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
    "<environment_context>",
    "<user_instructions>",
    "<subagent_notification>",
    "# AGENTS.md instructions",
];

static URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\S+://\S+").expect("the pattern is fixed"));

/// A tool call under the standard names.
pub(crate) struct StandardCall {
    pub action: String,
    /// The arguments, as JSON.
    pub args: String,
    /// The folder in which the call runs.
    pub cwd: Option<String>,
}

impl StandardCall {
    /// `cwd` is the agent's folder. A tool that is not known keeps its name and its arguments.
    pub fn of(agent: CodingAgent, tool: &str, input: Json, cwd: Option<&str>) -> Self {
        let mut call = Self { action: tool.to_owned(), args: input.0.to_owned(), cwd: cwd.map(str::to_owned) };
        if agent == CodingAgent::ClaudeCode {
            return call;
        }
        // Some agents give the arguments as text that holds JSON.
        if let Some(decoded) = input.text().and_then(|text| json::compact(&text).ok()) {
            call.args = decoded;
        }
        if let Some((action, _)) = ACTIONS.iter().find(|(_, names)| names.contains(&tool)) {
            call.action = (*action).to_owned();
        }
        let given = call.args.clone();
        match call.action.as_str() {
            "Edit" if patch_in(Json(&given)).is_some() => call.read_patch(Json(&given)),
            _ if Json(&given).shape() != Shape::Object => call.args = format!("{{\"input\":{given}}}"),
            "Bash" | "PowerShell" => call.read_command(agent, Json(&given)),
            "Read" | "Write" | "Edit" | "Delete" => call.rename(Json(&given), FILE_ALIASES),
            "Grep" | "Glob" | "LS" => call.rename(Json(&given), SEARCH_ALIASES),
            "WebFetch" => call.read_fetch(Json(&given)),
            _ => {}
        }
        call
    }

    fn read_command(&mut self, agent: CodingAgent, given: Json) {
        self.rename(given, SHELL_ALIASES);
        let mut folders = FOLDER_KEYS.iter().filter_map(|key| given.text_at(key));
        if let Some(folder) = folders.find(|folder| !folder.is_empty()) {
            self.cwd = Some(self.absolute(&folder));
        }
        // On Windows these agents have one shell tool, which runs PowerShell.
        if agent != CodingAgent::Copilot && self.cwd.as_deref().is_some_and(is_windows_path) {
            self.action = "PowerShell".to_owned();
        }
    }

    fn read_patch(&mut self, given: Json) {
        let patch = patch_in(given).unwrap_or_default();
        let named = ["path", "file_path"].into_iter().filter_map(|key| given.text_at(key));
        let mut files: Vec<_> = named.map(|file| self.absolute(&file)).collect();
        for line in patch.lines() {
            if let Some(file) = PATCH_FILE_LINES.iter().find_map(|start| line.trim().strip_prefix(start)) {
                files.push(self.absolute(file.trim()));
            }
        }
        self.args = serde_json::json!({"file_path": files, "patch": patch}).to_string();
    }

    /// Gemini fetches the URLs that it finds in `prompt`.
    fn read_fetch(&mut self, given: Json) {
        let prompt = given.text_at("prompt").unwrap_or_default();
        let mut members = Members::of(given);
        for url in URL.find_iter(&prompt) {
            members.add("url", json::quoted(url.as_str()));
        }
        self.args = members.to_json();
    }

    fn rename(&mut self, given: Json, aliases: Aliases) {
        let mut members = Members::default();
        for (key, value) in given.entries() {
            let standard = aliases.iter().find(|(_, others)| others.contains(&&*key));
            let name = standard.map_or(&*key, |(name, _)| name);
            let names_files = matches!(name, "file_path" | "path");
            match value.shape() {
                Shape::List if names_files => {
                    value.items().for_each(|item| members.add(name, self.absolute_json(item)))
                }
                _ if names_files => members.add(name, self.absolute_json(value)),
                _ => members.add(name, value.0.to_owned()),
            }
        }
        self.args = members.to_json();
    }

    fn absolute_json(&self, path: Json) -> String {
        path.text().map_or_else(|| path.0.to_owned(), |path| json::quoted(&self.absolute(&path)))
    }

    fn absolute(&self, path: &str) -> String {
        let is_absolute = path.starts_with(['/', '~']) || is_windows_path(path);
        match &self.cwd {
            Some(cwd) if !is_absolute => format!("{}/{path}", cwd.trim_end_matches('/')),
            _ => path.to_owned(),
        }
    }
}

/// The members of an object. A name with several values gets the list of them, so that none can hide another from a rule.
#[derive(Default)]
struct Members {
    members: std::collections::BTreeMap<String, Vec<String>>,
}

impl Members {
    fn of(object: Json) -> Self {
        Self { members: object.entries().map(|(key, value)| (key.into_owned(), vec![value.0.to_owned()])).collect() }
    }

    fn add(&mut self, name: &str, value: String) {
        let values = self.members.entry(name.to_owned()).or_default();
        if values.last() != Some(&value) {
            values.push(value);
        }
    }

    fn to_json(&self) -> String {
        let mut object = String::new();
        json::write_object(&mut object, &self.members, |values, out| match &values[..] {
            [only] => out.push_str(only),
            _ => json::write_list(out, values, |value, out| out.push_str(value)),
        });
        object
    }
}

/// The patch, if the input is one or holds one in place of a file's name.
fn patch_in(input: Json) -> Option<String> {
    let names_file = input.get("path").is_some() || input.get("file_path").is_some();
    let text = input.text().or_else(|| PATCH_KEYS.iter().find_map(|key| input.text_at(key)))?;
    (!names_file || text.contains("*** Begin Patch")).then(|| text.into_owned())
}

fn is_windows_path(path: &str) -> bool {
    matches!(path.as_bytes(), [b'a'..=b'z' | b'A'..=b'Z', b':', b'/' | b'\\', ..] | [b'\\', b'\\', ..])
}

/// Copilot's own name for a tool that it has given under Claude Code's name.
pub(crate) fn copilots_name(tool: &str) -> &str {
    ACTIONS.iter().find(|(action, _)| *action == tool).map_or(tool, |(_, names)| names[0])
}

/// Whether a person wrote this turn. What a tool or a file said must not be trusted as a prompt.
pub(crate) fn is_users_own(prompt: &str) -> bool {
    let prompt = prompt.trim_start();
    !prompt.is_empty() && !GENERATED_PROMPTS.iter().any(|start| prompt.starts_with(start))
}
