//! `hook claude-code install`: adds the hook to Claude Code's settings.

use super::args::{Args, EVENTS};
use crate::cli::{args::Global, output};
use crate::domain::{Context, Error, Result, time::Span};
use crate::storage::files;
use serde_json::{Value, json};
use std::path::Path;

/// How long an installed hook waits for a person, unless `--wait` is given.
const DEFAULT_WAIT: Span = Span(4 * 60 * 1000);
/// Claude Code's time limit allows for the wait, this many deadlines, and the margin.
const TIMEOUT_DEADLINES: i64 = 5;
const TIMEOUT_MARGIN_SECONDS: i64 = 10;

pub fn run(global: &Global, args: &Args) -> Result<()> {
    let name = args.settings.display().to_string();
    let hook = hook_entry(global, args)?;
    let mut settings = read_settings(&args.settings)?;
    if add_hook(&mut settings, &hook).is_none() {
        return Err(Error::input(format!(
            "{name} is not laid out as Claude Code's settings are, and is left as it is"
        )));
    }
    output::write_text(Some(&args.settings), &format!("{settings:#}\n"))?;
    let advice = if args.gate.url.is_some() { " Give Claude Code the token as PRECEDENT_TOKEN." } else { "" };
    let value = json!({"settings": name, "hook": hook});
    output::print_result(global.json, &value, || format!("Installed the hook in {name}.{advice}"))
}

/// The entry in the settings that makes Claude Code run this program.
fn hook_entry(global: &Global, args: &Args) -> Result<Value> {
    let wait = args.wait.unwrap_or(DEFAULT_WAIT);
    let arguments = hook_arguments(global, args, wait)?;
    let program = std::env::current_exe().or_failed("cannot tell where this program is")?;
    Ok(json!({
        "type": "command",
        "command": absolute(&program)?,
        "args": arguments,
        "timeout": timeout_seconds(wait, args.gate.deadline),
        "onFailure": "block",
    }))
}

/// Claude Code runs the tool if a hook times out, so its time limit must lie well past the hook's own.
fn timeout_seconds(Span(wait_millis): Span, Span(deadline_millis): Span) -> i64 {
    (wait_millis + TIMEOUT_DEADLINES * deadline_millis) / 1000 + TIMEOUT_MARGIN_SECONDS
}

/// The installed hook's command line. Its paths are absolute, since it runs in whatever folder the agent is in.
fn hook_arguments(global: &Global, args: &Args, wait: Span) -> Result<Vec<String>> {
    let mut arguments = vec!["hook".to_owned(), "claude-code".to_owned()];
    let mut add_flag = |flag: &str, value: &str| arguments.extend([flag.to_owned(), value.to_owned()]);
    if let Some(url) = &args.gate.url {
        add_flag("--url", url);
    } else {
        add_flag("--data", &absolute(&global.data)?);
        if let Some(brokers) = &global.kafka {
            add_flag("--kafka", brokers);
            add_flag("--topic-prefix", &global.topic_prefix);
        }
        match &global.archive {
            Some(url) if url.contains("://") => add_flag("--archive", url),
            Some(folder) => add_flag("--archive", &absolute(Path::new(folder))?),
            None => {}
        }
    }
    add_flag("--agent", &args.agent);
    if let Some(tenant) = &args.gate.tenant {
        add_flag("--tenant", &tenant.to_string());
    }
    add_flag("--wait", &wait.to_string());
    add_flag("--deadline", &args.gate.deadline.to_string());
    Ok(arguments)
}

fn absolute(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).or_failed("cannot tell the current folder")?;
    Ok(path.display().to_string())
}

/// A file that is missing or blank counts as empty settings.
fn read_settings(path: &Path) -> Result<Value> {
    let text = files::read_if_there(path)?.unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(json!({}));
    }
    let parsed = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    parsed.or_input(format_args!("{} is no valid JSON, and is left as it is", path.display()))
}

/// Registers `hook` for each event, in place of one that was installed earlier. Other hooks stay.
/// Returns `None` if the settings do not have the expected shape.
fn add_hook(settings: &mut Value, hook: &Value) -> Option<()> {
    let hooks = settings.as_object_mut()?.entry("hooks").or_insert(json!({}));
    let hooks_by_event = hooks.as_object_mut()?;
    for event in EVENTS {
        let groups = hooks_by_event.entry(event).or_insert(json!([])).as_array_mut()?;
        for group in groups.iter_mut() {
            if let Some(Value::Array(hooks)) = group.get_mut("hooks") {
                hooks.retain(|hook| !is_our_hook(hook));
            }
        }
        groups.retain(|group| group["hooks"] != json!([]));
        groups.push(json!({"matcher": "*", "hooks": [hook]}));
    }
    Some(())
}

fn is_our_hook(hook: &Value) -> bool {
    hook["args"][0] == "hook" && hook["args"][1] == "claude-code"
}
