//! Imports the decision logs of Open Policy Agent.

use super::{
    call::{Call, SourceDecision, first_of, items_of},
    emitter::Emitter,
    peers,
};
use crate::domain::{
    Error, Result,
    decision::Outcome,
    json::{Json, Shape},
    policy::field,
};

/// The places where a policy's result may hold its verdict.
const VERDICT_PATHS: [&str; 4] = ["result", "result.allow", "result.allowed", "result.decision"];

pub(super) fn import(emitter: &mut Emitter, entry: Json) -> Result<()> {
    // OPA's console log mixes other messages in with its decisions.
    let Some(id) = entry.at("decision_id") else { return Ok(()) };
    let query_path = entry.text_at("path").or(entry.text_at("query")).unwrap_or_default();
    let Some(outcome) = recorded_outcome(entry, &query_path) else {
        return emitter.emit_error(Error::input(
            "the result is no boolean and has no `allow`, `allowed` or `decision`, so its outcome is unknown",
        ));
    };

    let mut call = Call { decision: Some(SourceDecision::enforced(outcome, &query_path)), ..Call::default() };
    call.set("id", Some(id));
    call.set_text("action", &action(entry, &query_path));
    call.set("agent", input_text(entry, &["agent", "subject.id", "user", "attributes.source.principal"]));
    call.set("session", input_text(entry, &["session"]));
    call.set("target", input_text(entry, &["target", "resource.id", "attributes.request.http.path"]));
    call.set("time", first_of(entry, &["timestamp", "time"]));
    add_args(entry, &mut call);
    emitter.emit(call)
}

/// `None` if the result has a shape that tells no outcome.
fn recorded_outcome(entry: Json, query_path: &str) -> Option<Outcome> {
    let mut values = VERDICT_PATHS.iter().filter_map(|path| entry.at(path));
    let Some(verdict) = values.find(|value| matches!(value.shape(), Shape::Bool | Shape::Text)) else {
        // An undefined result allows nothing.
        return entry.at("result").is_none().then_some(Outcome::Block);
    };
    // Under a rule that is called `deny`, true means that the action is blocked.
    let is_deny_rule = query_path.ends_with("deny");
    match verdict {
        Json("true") => Some(if is_deny_rule { Outcome::Block } else { Outcome::Allow }),
        Json("false") => Some(if is_deny_rule { Outcome::Allow } else { Outcome::Block }),
        word => peers::outcome(&word.plain()),
    }
}

/// The action that the input names; else its HTTP method; else the path of the query.
fn action(entry: Json, query_path: &str) -> String {
    if let Some(action) = input_text(entry, &["action", "action.name", "tool", "tool_name"]) {
        return action.plain().into_owned();
    }
    if let Some(method) = input_text(entry, &["attributes.request.http.method"]) {
        return format!("http.{}", method.plain().to_lowercase());
    }
    query_path.trim_matches('/').replace('/', ".")
}

/// The first value that is text, at any of these paths in the entry's `input`.
fn input_text<'a>(entry: Json<'a>, paths: &[&str]) -> Option<Json<'a>> {
    let input = entry.at("input")?;
    paths.iter().filter_map(|path| input.at(path)).find(|value| value.shape() == Shape::Text)
}

/// Adds the arguments, and the paths in them that OPA erased or masked.
fn add_args(entry: Json, call: &mut Call) {
    // An input that is a proposal already keeps its own `args`. Any other input is the arguments as a whole.
    let is_proposal = entry.at("input.args").is_some() && input_text(entry, &["action"]).is_some();
    let args = if is_proposal { entry.at("input.args") } else { entry.at("input") };
    let args_pointer = if is_proposal { "/input/args" } else { "/input" };

    let mut is_wholly_removed = false;
    for item in items_of(entry.at("erased")).chain(items_of(entry.at("masked"))) {
        let pointer = item.plain();
        let Some(rest) = pointer.strip_prefix(args_pointer) else { continue };
        if rest.is_empty() {
            is_wholly_removed = true;
        } else if let Some(relative) = rest.strip_prefix('/') {
            call.masked.push(path_in_args(relative));
        }
    }
    call.set_args(if is_wholly_removed { None } else { args });
}

/// Turns a JSON Pointer that is relative to the arguments, such as `card/number`, into a path: `args.card.number`.
fn path_in_args(pointer: &str) -> String {
    let mut path = "args".to_owned();
    for token in pointer.split('/') {
        let key = token.replace("~1", "/").replace("~0", "~");
        path = field::join(&path, &key);
    }
    path
}
