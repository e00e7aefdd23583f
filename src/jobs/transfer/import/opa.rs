//! Imports the decision logs of Open Policy Agent.

use super::{
    call::{Call, SourceDecision, first_of, items_of},
    emitter::Emitter,
    options::OpaSense,
    peers,
};
use crate::domain::{
    Error, Result,
    decision::Outcome,
    json::{Json, Shape},
    policy::field,
    text::quote,
};

/// The words in a rule's name that tell what its result means.
const ALLOWING_WORDS: [&str; 8] =
    ["allow", "allowed", "permit", "permitted", "authorize", "authorized", "grant", "granted"];
const DENYING_WORDS: [&str; 11] = [
    "deny",
    "denied",
    "denials",
    "block",
    "blocked",
    "forbid",
    "forbidden",
    "reject",
    "rejected",
    "violation",
    "violations",
];

/// `named_sense` is what the user says a result means.
pub(super) fn import(emitter: &mut Emitter, entry: Json, named_sense: Option<OpaSense>) -> Result<()> {
    // OPA's console log mixes other messages in with its decisions.
    let Some(id) = entry.at("decision_id") else {
        emitter.pass_over("log lines that are no decision");
        return Ok(());
    };
    if let Some(what) = lack_of_result(entry) {
        emitter.pass_over_known(what);
        return Ok(());
    }
    let query_path = entry.text_at("path").or(entry.text_at("query")).unwrap_or_default();
    let rule = query_path.rsplit(['/', '.']).find(|part| !part.is_empty()).unwrap_or_default();
    let Some(outcome) = recorded_outcome(entry.at("result"), named_sense.or_else(|| sense_of(rule))) else {
        return emitter.emit_error(Error::input(format!(
            "the result of {} tells no outcome; give --opa-sense allow or deny, for what a result that is true or not empty means",
            quote(&query_path)
        )));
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

/// Why a decision has no result in the log, other than that its rule was undefined.
fn lack_of_result(entry: Json) -> Option<&'static str> {
    let hides_verdict = |pointer: Json| match pointer.plain().strip_prefix("/result") {
        Some(member) => {
            member.is_empty() || member == "/decision" || sense_of(member.trim_start_matches('/')).is_some()
        }
        None => false,
    };
    if entry.at("error").is_some() {
        return Some("decisions that ended in an error");
    }
    let mut hidden = items_of(entry.at("erased")).chain(items_of(entry.at("masked")));
    hidden.any(hides_verdict).then_some("decisions whose result is erased")
}

fn sense_of(name: &str) -> Option<OpaSense> {
    let name = name.to_lowercase();
    let has_any = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    match (has_any(&ALLOWING_WORDS), has_any(&DENYING_WORDS), has_any(&["not", "no"])) {
        (true, false, false) => Some(OpaSense::Allow),
        (false, true, false) => Some(OpaSense::Deny),
        _ => None,
    }
}

/// `result` is `None` if the rule was undefined. `sense` is that of the rule, if it is known.
fn recorded_outcome(result: Option<Json>, sense: Option<OpaSense>) -> Option<Outcome> {
    let result = result.unwrap_or(Json("false"));
    let holds = match result.shape() {
        Shape::Text => return peers::outcome(&result.plain()),
        Shape::Bool => result == Json("true"),
        Shape::List => result.items().next().is_some(),
        Shape::Object => return outcome_of_members(result, sense),
        _ => return None,
    };
    Some(if holds == (sense? == OpaSense::Allow) { Outcome::Allow } else { Outcome::Block })
}

/// The result of a whole package has a member for each rule. The strictest of those with a plain name decides.
fn outcome_of_members(result: Json, sense: Option<OpaSense>) -> Option<Outcome> {
    let member_senses = [
        ("allow", OpaSense::Allow),
        ("allowed", OpaSense::Allow),
        ("decision", sense.unwrap_or(OpaSense::Allow)),
        ("deny", OpaSense::Deny),
        ("denied", OpaSense::Deny),
        ("violation", OpaSense::Deny),
        ("violations", OpaSense::Deny),
    ];
    let outcomes =
        member_senses.into_iter().filter_map(|(name, sense)| recorded_outcome(Some(result.at(name)?), Some(sense)));
    // A `deny` rule may give its reasons as the keys of an object.
    let has_members = result.entries().next().is_some();
    outcomes.max().or((sense == Some(OpaSense::Deny)).then_some(if has_members {
        Outcome::Block
    } else {
        Outcome::Allow
    }))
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
