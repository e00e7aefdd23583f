//! Checks the arguments of a call on an MCP tool, and runs the tool's query.

use super::tools::{EXPLAIN, SEARCH_EVENTS, VALIDATE_POLICY, YML_MAX};
use crate::domain::{Error, Result, Tenant, text};
use crate::jobs::{
    Stores,
    policies::{self, Diagnostic, PolicyFile},
    replay::Candidate,
};
use crate::server::{
    queries::{self, Arguments},
    raw_json::to_json,
};
use rmcp::model::Tool;
use serde_json::{Map, Value};

/// The `yml` argument after parsing. An invalid policy is no error yet, since `validate_policy` reports on it.
type ParsedPolicy = Result<PolicyFile, Diagnostic>;

/// Gives the tool's answer as JSON. `own_tenant` is the only tenant that the caller may see.
pub(super) fn run(
    stores: &Stores,
    own_tenant: Option<&Tenant>,
    tool: &Tool,
    given: Map<String, Value>,
) -> Result<String> {
    let mut arguments = read_arguments(tool, given)?;
    let policy = take_policy(&mut arguments)?;
    match &*tool.name {
        SEARCH_EVENTS => queries::events(stores, &arguments, own_tenant),
        VALIDATE_POLICY => validate_policy(policy),
        EXPLAIN => explain(stores, own_tenant, &arguments, policy),
        _ => session(stores, own_tenant, arguments, policy),
    }
}

/// Checks the names against the tool's schema, and turns the values into text. A null counts as not given.
fn read_arguments(tool: &Tool, given: Map<String, Value>) -> Result<Arguments> {
    let known: Vec<&str> = match tool.input_schema["properties"].as_object() {
        Some(properties) => properties.keys().map(String::as_str).collect(),
        None => Vec::new(),
    };
    let mut arguments = Arguments::new();
    for (name, value) in given {
        if value.is_null() {
            continue;
        }
        if !known.contains(&name.as_str()) {
            return Err(Error::input(text::unknown("argument", &name, &known)));
        }
        let text = match value {
            Value::String(text) => text,
            Value::Number(number) if name == "limit" => number.to_string(),
            _ => return Err(Error::input(format!("`{name}` must be text"))),
        };
        arguments.insert(name, text);
    }
    Ok(arguments)
}

fn take_policy(arguments: &mut Arguments) -> Result<Option<ParsedPolicy>> {
    let Some(yml) = arguments.remove("yml") else { return Ok(None) };
    queries::check_length(&yml, YML_MAX)?;
    Ok(Some(PolicyFile::parse("yml", &yml)))
}

fn missing(name: &str) -> Error {
    Error::input(format!("`{name}` is missing"))
}

fn validate_policy(policy: Option<ParsedPolicy>) -> Result<String> {
    let policy = policy.ok_or_else(|| missing("yml"))?;
    to_json(&policies::validation(&policy))
}

fn explain(
    stores: &Stores,
    own_tenant: Option<&Tenant>,
    arguments: &Arguments,
    policy: Option<ParsedPolicy>,
) -> Result<String> {
    let selection = queries::selection(arguments, own_tenant)?;
    let id = arguments.get("id").ok_or_else(|| missing("id"))?;
    let candidate = policy.transpose()?;
    queries::explain(stores, &selection, id, candidate.as_ref())
}

fn session(
    stores: &Stores,
    own_tenant: Option<&Tenant>,
    mut arguments: Arguments,
    policy: Option<ParsedPolicy>,
) -> Result<String> {
    // This tool's `action` says what to do. It is removed so that it is not read as the filter of the same name.
    let action = arguments.remove("action");
    match action.as_deref() {
        Some("list") => queries::sessions(stores, &arguments, own_tenant),
        Some("replay") => {
            let Some(policy) = policy else { return Err(missing("yml")) };
            let candidate = Candidate::Policy(policy?.policy);
            let selection = queries::selection(&arguments, own_tenant)?;
            let session = arguments.get("session_id").ok_or_else(|| missing("session_id"))?;
            queries::replay_session(stores, selection, session, candidate)
        }
        _ => Err(Error::input("`action` is `list` or `replay`")),
    }
}
