//! The config file. It can set whatever a `PRECEDENT_*` variable can; flags and variables win over it.

use crate::domain::{
    Result,
    policy::node::{Checked, Node, Value},
};
use crate::encoding::yaml;
use crate::jobs::policies::Diagnostic;
use crate::storage::input::Input;
use clap::{Arg, ArgMatches, Command};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

const DEFAULT_FILE: &str = "precedent.config.yaml";

/// The values of each key in the file. Clap takes only `'static` text as a default.
type Config = BTreeMap<String, Vec<&'static str>>;

/// Makes the config file's settings the defaults of `command`'s flags.
pub(super) fn with_defaults(command: Command) -> Result<Command> {
    let Some(path) = path(&command) else { return Ok(command) };
    let config = load(&path, &known_keys(&command))?;
    Ok(apply(command, &config))
}

/// Chooses the config file: `--config`, or else `PRECEDENT_CONFIG`, or else the default file if there is one.
fn path(command: &Command) -> Option<PathBuf> {
    // The file supplies defaults to the real parse, so a first pass must find it. That pass ignores errors, which the
    // real parse reports. It fails only for --help and --version, and those need no file.
    let matches = command.clone().ignore_errors(true).try_get_matches().ok()?;
    if let Some(path) = matches.get_one::<PathBuf>("config") {
        return Some(path.clone());
    }
    if let Some(path) = std::env::var_os("PRECEDENT_CONFIG") {
        return Some(PathBuf::from(path));
    }
    let default = PathBuf::from(DEFAULT_FILE);
    // The hook and the proxy run in the agent's own folder, where a file must not get to choose the gate.
    if gates_an_agent(&matches) || !default.exists() {
        return None;
    }
    Some(default)
}

/// Whether the command is `mcp proxy`, or a hook that answers an agent.
fn gates_an_agent(matches: &ArgMatches) -> bool {
    let Some((name, command)) = matches.subcommand() else { return false };
    match (name, command.subcommand()) {
        ("mcp", Some(("proxy", _))) => true,
        ("hook", Some((_agent, hook))) => !hook.contains_id("task"),
        _ => false,
    }
}

/// A flag's key in the file: the name of its variable in lowercase, without the prefix.
fn key_of(arg: &Arg) -> Option<String> {
    let variable = arg.get_env()?.to_str()?;
    let name = variable.strip_prefix("PRECEDENT_")?;
    Some(name.to_lowercase())
}

fn known_keys(command: &Command) -> Vec<String> {
    let mut keys: Vec<_> = command.get_arguments().filter_map(key_of).collect();
    for subcommand in command.get_subcommands() {
        keys.extend(known_keys(subcommand));
    }
    keys
}

fn load(path: &Path, known_keys: &[String]) -> Result<Config> {
    let text = Input::open(path)?.text(yaml::BYTES_MAX)?;
    match parse(&text, known_keys) {
        Ok(config) => Ok(config),
        Err(problem) => {
            let sources = [(path.display().to_string(), text)];
            Err(Diagnostic::new(problem, &sources).into())
        }
    }
}

fn parse(text: &str, known_keys: &[String]) -> Checked<Config> {
    let root = yaml::parse(text, 0)?;
    let mut config = Config::new();
    if let Value::Null = root.value {
        return Ok(config);
    }
    let known_keys: Vec<_> = known_keys.iter().map(String::as_str).collect();
    for entry in root.keys("the config", &known_keys)?.entries("a map")? {
        config.insert(entry.key.clone(), values_of(&entry.node)?);
    }
    Ok(config)
}

/// The values of one setting, as they would be typed. A map stands for a list of `key=value`.
fn values_of(node: &Node) -> Checked<Vec<&'static str>> {
    let mut values = Vec::new();
    if let Value::Map(entries) = &node.value {
        for entry in entries {
            values.push(format!("{}={}", entry.key, scalar_text(&entry.node)?));
        }
    } else {
        for item in node.items() {
            values.push(scalar_text(item)?);
        }
    }
    Ok(values.into_iter().map(|value| &*value.leak()).collect())
}

fn scalar_text(node: &Node) -> Checked<String> {
    match node.flag() {
        Ok(flag) => Ok(flag.to_string()),
        Err(_) => Ok(node.text()?.to_owned()),
    }
}

fn apply(command: Command, config: &Config) -> Command {
    command.mut_args(|arg| apply_to_flag(arg, config)).mut_subcommands(|subcommand| apply(subcommand, config))
}

fn apply_to_flag(arg: Arg, config: &Config) -> Arg {
    let Some(values) = key_of(&arg).and_then(|key| config.get(&key)) else { return arg };
    // A value may be a secret, so help must not show it.
    let takes_values = arg.get_action().takes_values();
    arg.default_values(values.iter().copied()).hide_default_value(takes_values)
}
