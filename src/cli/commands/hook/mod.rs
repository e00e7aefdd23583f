use crate::cli::{Exit, args::Global, output};
use crate::domain::{
    Context, Error, Result, Tenant,
    json::{self, Json},
    proposal,
    time::Span,
};
use crate::server::client::{Clearance, Client};
use crate::storage::{files, input::Input};
use serde_json::{Value, json};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve Claude Code's PreToolUse and PostToolUse hooks
    ClaudeCode(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// `install` adds the hook, with these flags, to Claude Code's settings
    #[arg(value_parser = ["install"])]
    install: Option<String>,
    /// The settings to install into
    #[arg(long, default_value = ".claude/settings.json", value_name = "FILE")]
    settings: PathBuf,
    /// The agent to record
    #[arg(long, default_value = "claude-code")]
    agent: String,
    /// How long a held call waits for a person [default: not at all; 4m when installed]
    #[arg(long, value_name = "SPAN")]
    wait: Option<Span>,
    #[command(flatten)]
    gate: Gate,
}

/// Which gate to ask.
#[derive(clap::Args)]
pub struct Gate {
    /// A server to ask, in place of the log itself; the safer way, since an agent can reach its own files
    #[arg(long, env = "PRECEDENT_URL")]
    url: Option<String>,
    /// A token with the scope write:decisions, for --url
    #[arg(long, env = "PRECEDENT_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    tenant: Option<Tenant>,
    /// Deny if the gate has not answered by then
    #[arg(long, env = "PRECEDENT_DEADLINE", default_value = "8s", value_name = "SPAN")]
    deadline: Span,
}

impl Gate {
    pub fn client(&self, global: &Global) -> Result<Client> {
        let deadline = Duration::from_millis(self.deadline.0 as u64);
        match &self.url {
            Some(url) => Client::remote(
                url,
                self.token.as_deref().ok_or_else(|| Error::input("--url needs a token; set PRECEDENT_TOKEN"))?,
                self.tenant.clone(),
                deadline,
            ),
            None => Ok(Client::local(global.settings(), self.tenant.clone(), deadline)),
        }
    }
}

const EVENTS: [&str; 3] = ["PreToolUse", "PostToolUse", "PostToolUseFailure"];
const INPUT_BYTES_MAX: usize = 64 << 20;

pub fn run(global: &Global, Command::ClaudeCode(args): Command) -> Result<Exit> {
    if args.install.is_some() {
        return install(global, &args).map(|()| Exit::Done);
    }
    // Claude Code goes ahead after any failure but exit 2, which is this kind's.
    let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        serve(global, &args).and_then(|exit| output::flush().map(|()| exit))
    }));
    served
        .unwrap_or_else(|_| Err(Error::failed("an internal fault")))
        .map_err(|error| Error::input(format!("precedent's hook failed: {error}")))
}

fn serve(global: &Global, args: &Args) -> Result<Exit> {
    let text = Input::open(Path::new("-"))?.text(INPUT_BYTES_MAX)?;
    let is_result =
        |input: &String| Json(input).text_at("hook_event_name").is_some_and(|event| event.starts_with("Post"));
    let input = crate::server::client::read_message(&text)
        .or_else(|error| crate::server::client::read_result(&text).ok().filter(is_result).ok_or(error))?;
    let (input, client) = (Json(&input), args.gate.client(global)?);
    match input.text_at("hook_event_name").as_deref() {
        Some("PreToolUse") => {}
        Some(event @ ("PostToolUse" | "PostToolUseFailure")) => {
            let (id, result) = (
                input.text_at("tool_use_id").unwrap_or_default(),
                input.at("tool_response").or(input.at("error")).unwrap_or(Json::NULL),
            );
            return client
                .receipt(&id, if event == "PostToolUse" { "ok" } else { "error" }, result)
                .map(|()| Exit::Done);
        }
        _ => return Err(Error::input(format!("`hook_event_name` must be one of {}", EVENTS.join(", ")))),
    }
    let (agent, mut context) = (json::quoted(&args.agent), String::new());
    let known = ["cwd", "permission_mode", "agent_type"].into_iter().filter_map(|name| Some((name, input.at(name)?)));
    json::write_object(&mut context, known, |value, out| out.push_str(value.0));
    let fields = [
        ("id", input.at("tool_use_id")),
        ("agent", Some(Json(&agent))),
        ("session", input.at("session_id")),
        ("action", input.at("tool_name")),
        proposal::tool_call_field(input.at("tool_name")),
        ("args", input.at("tool_input")),
        ("context", Some(Json(&context))),
    ];
    match client.ask(&fields, Duration::from_millis(args.wait.map_or(0, |wait| wait.0 as u64)), || true) {
        // Saying "allow" would skip the user's own prompt.
        Clearance::Go { warning: None, .. } => Ok(Exit::Done),
        Clearance::Go { warning: Some(warning), .. } => {
            output::print_json(&json!({"systemMessage": warning, "hookSpecificOutput": {"hookEventName": "PreToolUse", "additionalContext": warning}})).map(|()| Exit::Done)
        }
        Clearance::Stop { why, is_failure } => {
            output::print_json(&json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": why}}))?;
            if is_failure { Err(Error::input(why)) } else { Ok(Exit::Done) }
        }
    }
}

fn install(global: &Global, args: &Args) -> Result<()> {
    let (wait, name) = (args.wait.unwrap_or(Span(240_000)), args.settings.display().to_string());
    let absolute = |path: &Path| {
        std::path::absolute(path).map(|path| path.display().to_string()).or_failed("cannot tell the current folder")
    };
    let place = match &args.gate.url {
        Some(url) => vec![("--url", Some(url.clone()))],
        None => vec![
            ("--data", Some(absolute(&global.data)?)),
            ("--kafka", global.kafka.clone()),
            ("--topic-prefix", global.kafka.as_ref().map(|_| global.topic_prefix.clone())),
            (
                "--archive",
                global
                    .archive
                    .as_ref()
                    .map(|place| if place.contains("://") { Ok(place.clone()) } else { absolute(Path::new(place)) })
                    .transpose()?,
            ),
        ],
    };
    let own = [
        ("--agent", Some(args.agent.clone())),
        ("--tenant", args.gate.tenant.as_ref().map(Tenant::to_string)),
        ("--wait", Some(wait.to_string())),
        ("--deadline", Some(args.gate.deadline.to_string())),
    ];
    let flags = place.into_iter().chain(own).filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
    let words: Vec<_> = ["hook".to_owned(), "claude-code".to_owned()].into_iter().chain(flags).collect();
    let program = absolute(&std::env::current_exe().or_failed("cannot tell where this program is")?)?;
    // A hook that times out fails open, so Claude Code's limit lies well past ours.
    let hook = json!({"type": "command", "command": program, "args": words, "timeout": (wait.0 + 5 * args.gate.deadline.0) / 1000 + 10, "onFailure": "block"});
    let text = files::read_if_there(&args.settings)?.filter(|text| !text.trim().is_empty());
    let mut settings: Value = text
        .map_or(Ok(json!({})), |text| serde_json::from_str(text.trim_start_matches('\u{feff}')))
        .or_input(format_args!("{name} is no valid JSON, and is left as it is"))?;
    let unusual =
        || Error::input(format!("{name} is not laid out as Claude Code's settings are, and is left as it is"));
    let hooks = settings
        .as_object_mut()
        .ok_or_else(unusual)?
        .entry("hooks")
        .or_insert(json!({}))
        .as_object_mut()
        .ok_or_else(unusual)?;
    for event in EVENTS {
        let groups = hooks.entry(event).or_insert(json!([])).as_array_mut().ok_or_else(unusual)?;
        let is_ours = |hook: &Value| hook["args"][0] == "hook" && hook["args"][1] == "claude-code";
        groups
            .iter_mut()
            .filter_map(|group| group.get_mut("hooks")?.as_array_mut())
            .for_each(|hooks| hooks.retain(|hook| !is_ours(hook)));
        groups.retain(|group| group["hooks"] != json!([]));
        groups.push(json!({"matcher": "*", "hooks": [hook]}));
    }
    output::write_text(Some(&args.settings), &format!("{settings:#}\n"))?;
    let advice = if args.gate.url.is_some() { " Give Claude Code the token as PRECEDENT_TOKEN." } else { "" };
    output::print_result(global.json, &json!({"settings": name, "hook": hook}), || {
        format!("Installed the hook in {name}.{advice}")
    })
}
