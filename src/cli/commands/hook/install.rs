//! `hook AGENT install`, `uninstall` and `managed`: write the entries that make an agent run the hook.

use super::{
    args::Args,
    dialect::{Dialect, Moment, SKILL_COMMAND, fail_closed_member},
    settings::{OR_BLOCK, SettingsFile, chosen_path, is_toml},
    trust::{CLAUDE_WITH_SKILL_EVENT, claude_version},
};
use crate::cli::{args::Global, exit::Exit, output};
use crate::domain::{Context, Error, Result, coding_tools::CodingAgent, time::Span};
use serde_json::{Value, json};
use std::path::Path;

/// How long an installed hook waits for a person, unless `--wait` is given.
const DEFAULT_WAIT: Span = Span(4 * 60 * 1000);

pub fn install(global: &Global, agent: CodingAgent, args: &Args) -> Result<Exit> {
    let mut settings = read_for_change(agent, args)?;
    settings.remove(agent);
    let hook = register(&mut settings, global, agent, args)?;
    output::write_text(Some(&settings.path), &settings.to_text()?)?;
    let name = settings.path.display().to_string();
    let value = json!({"settings": name, "hook": hook, "records_prompts": !args.no_prompts});
    let lines = [vec![format!("Installed the hook in {name}.")], advice(agent, args)].concat();
    output::print_result(global.json, &value, || lines.join("\n"))?;
    Ok(Exit::Done)
}

pub fn uninstall(global: &Global, agent: CodingAgent, args: &Args) -> Result<Exit> {
    let mut settings = read_for_change(agent, args)?;
    let name = settings.path.display().to_string();
    let was_there = settings.remove(agent);
    if was_there {
        output::write_text(Some(&settings.path), &settings.to_text()?)?;
    }
    output::print_result(global.json, &json!({"settings": name, "removed": was_there}), || match was_there {
        true => format!("Removed the hook from {name}."),
        false => format!("The hook is not in {name}. `precedent hook {agent} check` says where it is."),
    })?;
    Ok(Exit::Done)
}

pub fn print_managed(global: &Global, agent: CodingAgent, args: &Args) -> Result<Exit> {
    let dialect = Dialect::of(agent);
    // These keep a user from turning all hooks off.
    let content = match agent {
        CodingAgent::ClaudeCode => json!({"disableAllHooks": false}),
        CodingAgent::Codex => json!({"features": {"hooks": true}}),
        CodingAgent::Gemini => json!({"hooksConfig": {"enabled": true}}),
        CodingAgent::Copilot | CodingAgent::Cursor => json!({}),
    };
    let mut settings = SettingsFile { path: dialect.managed_file.into(), content };
    register(&mut settings, global, agent, args)?;
    let text = settings.to_text()?;
    output::print_result(global.json, &json!({"file": dialect.managed_file, "text": text}), || {
        text.trim_end().to_owned()
    })?;
    output::flush()?;
    output::note(format!("on Linux, merge this into {}, which only root may write", dialect.managed_file));
    Ok(Exit::Done)
}

fn read_for_change(agent: CodingAgent, args: &Args) -> Result<SettingsFile> {
    let path = chosen_path(agent, args)?;
    if is_toml(&path) {
        return Err(Error::input(format!(
            "a TOML file would lose its comments; `precedent hook {agent} managed` prints what to add"
        )));
    }
    SettingsFile::read(&path)
}

fn advice(agent: CodingAgent, args: &Args) -> Vec<String> {
    let title = Dialect::of(agent).title;
    let mut lines = vec![match args.no_prompts {
        true => "It records each tool call and its result, but no prompts.".to_owned(),
        false => "It records your prompts, and each tool call and its result. To leave prompts out, install with --no-prompts.".to_owned(),
    }];
    if args.gate.url.is_some() && args.gate.token_file.is_none() {
        lines.push(format!("Give {title} the token as PRECEDENT_TOKEN, or install with --token-file."));
    }
    match agent {
        CodingAgent::ClaudeCode => {}
        CodingAgent::Codex => {
            lines.push("Codex skips it in silence until you trust it in /hooks, also after each change.".to_owned())
        }
        _ => lines.push(format!("{title} skips it in a folder that you have not trusted.")),
    }
    lines.push(format!("Next: precedent hook {agent} check"));
    lines
}

/// Adds an entry for each event, and gives the one that comes before tools.
fn register(settings: &mut SettingsFile, global: &Global, agent: CodingAgent, args: &Args) -> Result<Value> {
    let dialect = Dialect::of(agent);
    for &(event, moment) in dialect.events {
        // An older Claude Code complains of an event that it does not know.
        let is_unknown =
            event == SKILL_COMMAND && claude_version().is_some_and(|version| version < CLAUDE_WITH_SKILL_EVENT);
        let is_unwanted = moment == Moment::Prompt && args.no_prompts;
        if !is_unknown && !is_unwanted {
            settings.add(dialect, event, entry(global, agent, args, moment)?)?;
        }
    }
    entry(global, agent, args, Moment::BeforeTool)
}

fn entry(global: &Global, agent: CodingAgent, args: &Args, moment: Moment) -> Result<Value> {
    let dialect = Dialect::of(agent);
    let words = command_words(global, agent, args)?;
    let mut entry = match agent {
        // Copilot loads Claude Code's settings too. It ignores `args`, and runs `bash` if that is there.
        CodingAgent::ClaudeCode => {
            let for_copilot = shell_line(&command_words(global, CodingAgent::Copilot, args)?)?;
            json!({"type": "command", "command": words[0], "args": words[1..], "bash": for_copilot})
        }
        CodingAgent::Gemini if moment == Moment::BeforeTool => {
            json!({"type": "command", "command": shell_line(&words)? + OR_BLOCK})
        }
        _ => json!({"type": "command", "command": shell_line(&words)?}),
    };
    let seconds = args.timeout_seconds(args.wait.unwrap_or(DEFAULT_WAIT));
    entry[dialect.timeout_key] = (seconds * dialect.timeout_units_per_second).into();
    if moment == Moment::BeforeTool
        && let Some((key, value)) = fail_closed_member(agent)
    {
        entry[key] = value;
    }
    Ok(entry)
}

pub fn shell_line(words: &[String]) -> Result<String> {
    shlex::try_join(words.iter().map(String::as_str)).or_input("a flag cannot be written in a shell line")
}

/// The installed hook's command. Its paths are absolute, since it runs in whatever folder the agent is in.
fn command_words(global: &Global, agent: CodingAgent, args: &Args) -> Result<Vec<String>> {
    let program = std::env::current_exe().or_failed("cannot tell where this program is")?;
    let mut words = vec![absolute(&program)?, "hook".to_owned(), agent.to_string()];
    let mut add_flag = |flag: &str, value: &str| words.extend([flag.to_owned(), value.to_owned()]);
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
    if let Some(path) = &args.gate.token_file {
        add_flag("--token-file", &absolute(path)?);
    }
    add_flag("--agent", args.agent.as_deref().unwrap_or(agent.name()));
    if let Some(tenant) = &args.gate.tenant {
        add_flag("--tenant", &tenant.to_string());
    }
    add_flag("--wait", &args.wait.unwrap_or(DEFAULT_WAIT).to_string());
    add_flag("--deadline", &args.gate.deadline.to_string());
    if args.no_prompts {
        words.push("--no-prompts".to_owned());
    }
    if agent == CodingAgent::Cursor {
        words.push("--mcp-event".to_owned());
    }
    Ok(words)
}

fn absolute(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).or_failed("cannot tell the current folder")?;
    Ok(path.display().to_string())
}
