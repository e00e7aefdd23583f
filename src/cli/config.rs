//! The config file. It can set whatever a `PRECEDENT_*` variable can; flags and variables win over it.

use crate::domain::{
    Result,
    policy::node::{Checked, Node, Value},
};
use crate::encoding::yaml;
use crate::jobs::policies::Diagnostic;
use crate::storage::input::Input;
use clap::{Arg, Command};
use std::{collections::BTreeMap, path::PathBuf};

const DEFAULT_FILE: &str = "precedent.config.yaml";

/// It is needed before the flags can be parsed, so `--config` is looked for by hand.
fn path() -> Option<PathBuf> {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let flag = words.iter().enumerate().find_map(|(index, word)| match word.to_str()?.strip_prefix("--config")? {
        "" => words.get(index + 1).map(PathBuf::from),
        rest => rest.strip_prefix('=').map(PathBuf::from),
    });
    let has = |name: &str| words.iter().any(|word| word == name);
    let installs = words.windows(2).any(|pair| pair[0] == "claude-code" && pair[1] == "install");
    // These run in the agent's own folder, where a file must not get to choose the gate.
    let gates_an_agent = (has("mcp") && has("proxy")) || (has("hook") && has("claude-code") && !installs);
    flag.or_else(|| std::env::var_os("PRECEDENT_CONFIG").map(PathBuf::from))
        .or_else(|| Some(PathBuf::from(DEFAULT_FILE)).filter(|path| !gates_an_agent && path.exists()))
}

fn key(arg: &Arg) -> Option<String> {
    Some(arg.get_env()?.to_str()?.strip_prefix("PRECEDENT_")?.to_lowercase())
}

fn keys(command: &Command) -> Vec<String> {
    command.get_arguments().filter_map(key).chain(command.get_subcommands().flat_map(keys)).collect()
}

pub(super) fn with_defaults(command: Command) -> Result<Command> {
    let Some(path) = path() else { return Ok(command) };
    let (text, known) = (Input::open(&path)?.text(yaml::BYTES_MAX)?, keys(&command));
    let known: Vec<_> = known.iter().map(String::as_str).collect();
    let read = |root: Node| -> Checked<BTreeMap<_, _>> {
        let entries = if let Value::Null = root.value {
            Vec::new()
        } else {
            root.keys("the config", &known)?.entries("a map")?
        };
        entries.into_iter().map(|entry| Ok((entry.key.clone(), values(&entry.node)?))).collect()
    };
    let settings = yaml::parse(&text, 0)
        .and_then(read)
        .map_err(|problem| Diagnostic::new(problem, &[(path.display().to_string(), text)]))?;
    Ok(apply(command, &settings))
}

/// A map stands for a list of `key=value`.
fn values(node: &Node) -> Checked<Vec<&'static str>> {
    let word = |node: &Node| node.flag().map(|flag| flag.to_string()).or_else(|_| node.text().map(str::to_owned));
    let words: Checked<Vec<_>> = match &node.value {
        Value::Map(entries) => {
            entries.iter().map(|entry| Ok(format!("{}={}", entry.key, word(&entry.node)?))).collect()
        }
        _ => node.items().iter().map(word).collect(),
    };
    Ok(words?.into_iter().map(|word| &*word.leak()).collect())
}

fn apply(command: Command, settings: &BTreeMap<String, Vec<&'static str>>) -> Command {
    let set = |arg: Arg| match key(&arg).and_then(|key| settings.get(&key)) {
        Some(values) => {
            // A value may be a secret, so help must not show it.
            let takes_values = arg.get_action().takes_values();
            arg.default_values(values.iter().copied()).hide_default_value(takes_values)
        }
        None => arg,
    };
    command.mut_args(set).mut_subcommands(|sub| apply(sub, settings))
}
