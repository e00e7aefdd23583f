//! `hook AGENT check`: says whether the agent would really run the hook, and stop a call if the hook fails.

use super::{
    args::Args,
    dialect::{Dialect, Moment, SKILL_COMMAND, fail_closed_member},
    install::shell_line,
    settings::{Entry, OR_BLOCK, SettingsFile, chosen_path, home},
    trust::{self, CLAUDE_WITH_SKILL_EVENT, Check, Status},
};
use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, row},
};
use crate::domain::{
    Context, Result,
    coding_tools::CodingAgent,
    text::{clip, visible},
    time::Span,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

/// What the installed command says of itself.
#[derive(Serialize, Deserialize)]
struct Probe {
    timeout_seconds: i64,
    /// Why no call can be cleared, if that is so.
    problem: Option<String>,
}

pub fn answer_probe(global: &Global, args: &Args) -> Result<Exit> {
    let problem = match args.gate.client(global).and_then(|client| client.status()) {
        Ok(status) if status.has_policy => None,
        Ok(_) => Some("no policy is in force; apply one with `precedent policy apply`".to_owned()),
        Err(error) => Some(error.to_string()),
    };
    output::print_json(&Probe { timeout_seconds: args.timeout_seconds(args.wait.unwrap_or(Span(0))), problem })?;
    Ok(Exit::Done)
}

pub fn run(global: &Global, agent: CodingAgent, args: &Args) -> Result<Exit> {
    let checks = all_checks(agent, args)?;
    let worst = checks.iter().map(|check| check.status).max().unwrap_or(Status::Failed);
    let title = Dialect::of(agent).title;
    let summary = match worst {
        Status::Ok => format!("{title} runs the hook here, and runs no call that the gate has not cleared."),
        Status::Unchecked => "Nothing failed, but the unchecked lines are for you to confirm.".to_owned(),
        Status::Failed => format!("{title} is not properly gated here; mend the failed lines."),
    };
    let rows: Vec<_> = checks.iter().map(|check| row![check.status, visible(&check.text)]).collect();
    let value = json!({"agent": agent, "status": worst, "checks": checks});
    output::print_result(global.json, &value, || format!("{}\n{summary}", output::table(0, &rows)))?;
    Ok(Exit::passed(worst != Status::Failed))
}

fn all_checks(agent: CodingAgent, args: &Args) -> Result<Vec<Check>> {
    let dialect = Dialect::of(agent);
    let files = settings_paths(agent, args)?.iter().map(|path| SettingsFile::read(path)).collect::<Result<Vec<_>>>()?;
    let (before_tool, _) = dialect.events[0];
    let found = files.iter().find_map(|file| Some((file, file.entries(agent, before_tool).into_iter().next()?)));
    let Some((installed, entry)) = found else {
        return Ok(vec![Check::new(
            Status::Failed,
            format!("the hook is not installed; run `precedent hook {agent} install`"),
        )]);
    };
    let mut checks = vec![Check::new(Status::Ok, format!("the hook is in {}", installed.path.display()))];
    checks.push(coverage(agent, installed, &entry));
    checks.extend(trust::checks(agent, installed, &files)?);
    if let Some((key, value)) = fail_closed_member(agent) {
        let bad = format!("a call runs if the hook fails, since `{key}` is not {value}; install again");
        checks.push(Check::that(entry.members[key] == value, format!("`{key}` stops a call if the hook fails"), bad));
    }
    checks.extend(trial_runs(agent, &entry)?);
    Ok(checks)
}

/// Every file that has a say in the agent's hooks. The hook is looked for in this order.
fn settings_paths(agent: CodingAgent, args: &Args) -> Result<Vec<PathBuf>> {
    let dialect = Dialect::of(agent);
    let mut paths = vec![dialect.managed_file.into(), chosen_path(agent, args)?, dialect.project_file.into()];
    paths.push(home()?.join(dialect.user_file));
    match agent {
        CodingAgent::ClaudeCode => paths.push(".claude/settings.local.json".into()),
        CodingAgent::Codex => paths.extend([".codex/config.toml".into(), home()?.join(".codex/config.toml")]),
        CodingAgent::Copilot => {
            paths.extend([".github/copilot/settings.json", ".github/copilot/settings.local.json"].map(PathBuf::from));
            paths.push(home()?.join(".copilot/settings.json"));
        }
        CodingAgent::Gemini | CodingAgent::Cursor => {}
    }
    Ok(paths)
}

/// Whether the hook sees every tool, before it runs and after.
fn coverage(agent: CodingAgent, installed: &SettingsFile, first: &Entry) -> Check {
    for &(event, moment) in Dialect::of(agent).events {
        let is_declined = moment == Moment::Prompt && first.words.iter().any(|word| word == "--no-prompts");
        let is_unknown =
            event == SKILL_COMMAND && trust::claude_version().is_some_and(|version| version < CLAUDE_WITH_SKILL_EVENT);
        let sees_all =
            |entry: &Entry| entry.matcher.is_none() && entry.members["async"] != true && entry.members["if"].is_null();
        if !is_declined && !is_unknown && !installed.entries(agent, event).iter().any(sees_all) {
            return Check::new(
                Status::Failed,
                format!("{event} does not wait for the hook on every call; install again"),
            );
        }
    }
    Check::new(Status::Ok, "it is registered for every event and every tool")
}

/// Runs the installed command. A project's settings can name any program, so none but this one is ever run.
fn trial_runs(agent: CodingAgent, entry: &Entry) -> Result<Vec<Check>> {
    let program = env::current_exe().or_failed("cannot tell where this program is")?;
    let named = &entry.words[0];
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut candidates: Vec<PathBuf> = env::split_paths(&folders).map(|folder| folder.join(named)).collect();
    candidates.push(named.into());
    if candidates.iter().find_map(|path| fs::canonicalize(path).ok()) != fs::canonicalize(&program).ok() {
        return Ok(vec![Check::new(
            Status::Failed,
            format!("the entry names {}, which is not this program; install again", clip(named, 200)),
        )]);
    }
    let line = entry.members["command"].as_str().filter(|_line| entry.members["args"].is_null());
    if line.is_some_and(|line| shell_line(&entry.words).ok().as_deref() != Some(line.trim_end_matches(OR_BLOCK))) {
        return Ok(vec![Check::new(
            Status::Failed,
            "the entry's shell line does more than run the hook; install again",
        )]);
    }

    let on_nothing = run_hook(agent, &program, &entry.words[1..], &[])?;
    let blocks = on_nothing.status.code() == Some(2) && !on_nothing.stderr.is_empty();
    let mut checks = vec![Check::that(
        blocks,
        "it stops a call that it cannot read",
        "it does not stop a call that it cannot read; install again",
    )];
    let probed = run_hook(agent, &program, &entry.words[1..], &["--probe"])?;
    let Ok(probe) = serde_json::from_slice::<Probe>(&probed.stdout) else {
        let said = clip(&String::from_utf8_lossy(&probed.stderr), 200);
        checks.push(Check::new(Status::Failed, format!("its flags do not work: {said}")));
        return Ok(checks);
    };
    let dialect = Dialect::of(agent);
    let stated = entry.members[dialect.timeout_key].as_i64().map(|units| units / dialect.timeout_units_per_second);
    let allowed = stated.unwrap_or(dialect.default_timeout_seconds);
    checks.push(Check::that(
        allowed >= probe.timeout_seconds,
        format!("it ends before the agent's time limit of {allowed} s"),
        format!(
            "it may take {} s, and the agent gives up on it after {allowed} s; install again",
            probe.timeout_seconds
        ),
    ));
    checks.push(match probe.problem {
        None => Check::new(Status::Ok, "the gate answers, and has a policy"),
        Some(problem) => Check::new(Status::Failed, format!("every call would be blocked: {problem}")),
    });
    Ok(checks)
}

fn run_hook(agent: CodingAgent, program: &Path, arguments: &[String], more: &[&str]) -> Result<Output> {
    let mut command = Command::new(program);
    // In GitHub Actions, Gemini keeps variables with names like this from its hooks.
    if agent == CodingAgent::Gemini && env::var_os("GITHUB_SHA").is_some() {
        command.env_remove("PRECEDENT_TOKEN");
    }
    command.args(arguments).args(more).stdin(Stdio::null()).output().or_failed("cannot run the hook")
}
