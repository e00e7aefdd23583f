//! Translates a Memnox policy, in any of the three vocabularies that Memnox has had.

use super::{
    build::{QuestionMark, all_of, glob_regex, without_empty},
    source::scalar,
    warnings::Warnings,
};
use crate::domain::{
    decision::Outcome,
    policy::{
        field,
        node::{Checked, Node},
    },
    text::quote,
};
use crate::jobs::transfer::import::peers;
use serde_json::{Value, json};

/// Each key of Memnox's `match` that takes globs, with the fields of a proposal that hold the value.
const GLOB_KEYS: [(&str, &str); 12] = [
    ("actions", "action"),
    ("targets", "target"),
    ("environments", "environment"),
    ("agents", "agent"),
    ("principals", "on_behalf_of or context.principal"),
    ("models", "model or context.model"),
    ("providers", "context.provider"),
    ("dataClassifications", "context.dataClassification"),
    ("jurisdictions", "context.jurisdiction"),
    ("workingDirectories", "context.workingDirectory or context.cwd"),
    ("branches", "context.branch"),
    ("roles", "context.role"),
];
/// The keys among those whose values Memnox matches as they are. It trims all the others first.
const UNTRIMMED_KEYS: [&str; 2] = ["agents", "roles"];
const OTHER_MATCH_KEYS: [&str; 6] = ["arguments", "aboveAmount", "windows", "scope", "state", "unless"];
const DECISION_KEYS: [&str; 7] = ["effect", "reason", "approvers", "minApprovals", "mode", "rateLimit", "alternative"];

/// Memnox numbers the days from Sunday.
const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const HOURS_PER_DAY: i64 = 24;
const UTC_OFFSET_MINUTES_MAX: i64 = 18 * 60;
const QUORUM_MAX: i64 = 100;

/// One of Memnox's rules, with its conditions translated.
struct Rule<'a> {
    id: &'a str,
    description: Option<String>,
    /// The globs of the rule's actions. They are tested in `when` and not in `match`, since Memnox trims the action.
    actions: Vec<String>,
    when: Vec<Value>,
    during: Vec<Value>,
    /// The rule's `decision`, as Memnox has it.
    decision: &'a Node,
    outcome: Outcome,
    observe: bool,
}

pub(super) fn translate(root: &Node, warnings: &mut Warnings) -> Checked<Value> {
    root.keys("a Memnox policy", &["version", "policies", "project"])?;
    root.need("policies", "[]")?;
    warnings.about_policy(
        "Memnox's default is not in its file, so `allow` is assumed; its advisors and agent registry have no counterpart",
    );
    let mut rules = Vec::new();
    for node in root.each("policies") {
        let project = root.text_at("project")?;
        rules.push(Rule::parse(node, project, warnings)?);
    }

    let mut translated = Vec::new();
    for rule in &rules {
        translated.push(rule.translate()?);
        // Memnox counts and limits only what would otherwise go ahead.
        let lets_go_ahead = rule.outcome <= Outcome::Warn && !rule.observe;
        if lets_go_ahead && let Some(limit) = rule.decision.get("rateLimit") {
            translated.push(rule.translate_rate_limit(limit, &rules, warnings)?);
        }
    }
    Ok(json!({"version": 1, "default": "allow", "approvers": "all-rules", "rules": translated}))
}

impl<'a> Rule<'a> {
    /// `project` is the project that the whole file is for.
    fn parse(node: &'a Node, project: Option<String>, warnings: &mut Warnings) -> Checked<Self> {
        let id = node.need("name", "no-deletes")?.text()?;
        let matcher = node.need("match", "{actions: [\"*\"]}")?;
        let decision = node.need("decision", "{effect: block}")?;
        // Memnox drops a misspelt key, which widens the rule. Here it is an error.
        let match_keys = [&GLOB_KEYS.map(|(key, _)| key)[..], &OTHER_MATCH_KEYS].concat();
        matcher.keys(&format!("the `match` of {}", quote(id)), &match_keys)?;
        decision.keys(&format!("the `decision` of {}", quote(id)), &DECISION_KEYS)?;

        let outcome = outcome(id, decision, warnings)?;
        if decision.get("alternative").is_some() {
            warnings.about_rule(id, "its `alternative` is advice for the agent, and is left out");
        }
        let targets = matcher.texts("targets")?;
        let directories = matcher.texts("workingDirectories")?;
        if targets.iter().chain(&directories).any(|glob| glob.contains('/')) {
            warnings
                .about_rule(id, "paths are matched as text, as in Memnox, so `..` gets round them; consider `under`");
        }

        let when = conditions(id, matcher, project, warnings)?;
        let mut during = Vec::new();
        for window in matcher.each("windows") {
            during.extend(time_windows(window)?);
        }
        let observe = decision.text_at("mode")?.is_some_and(|mode| mode != "enforce");
        let actions = matcher.texts("actions")?;
        let description = node.text_at("description")?;
        Ok(Self { id, description, actions, when, during, decision, outcome, observe })
    }

    fn translate(&self) -> Checked<Value> {
        let mut rule = self.with_same_conditions(self.id, self.outcome);
        rule["reason"] = json!(self.decision.text_at("reason")?);
        if self.outcome == Outcome::RequireApproval {
            rule["approvers"] = json!(self.decision.texts("approvers")?);
            if let Some(quorum) = self.decision.get("minApprovals") {
                rule["quorum"] = json!(quorum.whole(1, QUORUM_MAX)?);
            }
            rule["expires"] = json!("7d");
        }
        Ok(without_empty(rule))
    }

    /// Gives a second rule, which blocks what this one matches once the limit is passed.
    fn translate_rate_limit(&self, limit: &Node, all_rules: &[Rule], warnings: &mut Warnings) -> Checked<Value> {
        warnings.about_rule(self.id, "its fixed rate window becomes a sliding one, which never admits more");
        let max = limit.need("max", "10")?.whole(0, i64::MAX)?;
        let seconds = limit.need("windowSeconds", "3600")?.whole(1, i32::MAX.into())?;

        // Memnox does not limit an action that another rule holds, so such actions are excepted.
        let mut exceptions = Vec::new();
        for other in all_rules {
            let holds = other.outcome == Outcome::RequireApproval && !other.observe;
            if !holds || !self.may_overlap(other) {
                continue;
            }
            if other.during.is_empty() {
                exceptions.push(all_of(&other.when));
            } else {
                // `unless` cannot test the time, so a hold with a time window cannot be excepted.
                let warning = format!("past its rate limit it blocks what {} would only hold", quote(other.id));
                warnings.about_rule(self.id, &warning);
            }
        }

        let mut rule = self.with_same_conditions(&format!("{}-rate-limit", self.id), Outcome::Block);
        rule["limit"] = json!({"max": max, "per": ["agent"], "window": format!("{seconds}s")});
        rule["unless"] = without_empty(json!({"any": exceptions}));
        Ok(without_empty(rule))
    }

    /// A translated rule with this rule's description, conditions and mode.
    fn with_same_conditions(&self, id: &str, outcome: Outcome) -> Value {
        json!({
            "id": id,
            "description": self.description,
            "when": all_of(&self.when),
            "during": self.during,
            "outcome": outcome,
            "mode": self.observe.then_some("observe"),
        })
    }

    /// Whether one action might match both rules. It is false only if their globs start differently.
    fn may_overlap(&self, other: &Rule) -> bool {
        let other_prefixes = other.action_prefixes();
        let overlaps =
            |own: &String| other_prefixes.iter().any(|other| own.starts_with(other) || other.starts_with(own));
        self.action_prefixes().iter().any(overlaps)
    }

    /// The start of each action glob up to its first wildcard, in lower case.
    fn action_prefixes(&self) -> Vec<String> {
        // A rule that names no action matches every action.
        if self.actions.is_empty() {
            return vec![String::new()];
        }
        self.actions.iter().map(|glob| glob.split(['*', '?']).next().unwrap_or_default().to_lowercase()).collect()
    }
}

fn outcome(id: &str, decision: &Node, warnings: &mut Warnings) -> Checked<Outcome> {
    let effect = decision.need("effect", "block")?;
    let word = effect.text()?;
    let Some(outcome) = peers::outcome(word) else {
        return Err(effect.expected(&format!(
            "allow, redact, require_approval, escalate, ask, block, withhold or deny as the effect of {}",
            quote(id)
        )));
    };
    if word == "redact" {
        warnings
            .about_rule(id, "`redact` becomes `warn`: the call goes ahead, and nothing in it is masked for the tool");
    }
    Ok(outcome)
}

/// Translates all of a rule's `match`, except its time windows.
fn conditions(id: &str, matcher: &Node, project: Option<String>, warnings: &mut Warnings) -> Checked<Vec<Value>> {
    let mut when = field_conditions(matcher)?;
    if let Some(project) = project {
        when.push(json!({"project": project}));
    }
    if let Some(arguments) = matcher.get("arguments") {
        for entry in arguments.entries("a map from argument to globs")? {
            if let Some(test) = glob_test(&arguments.texts(&entry.key)?) {
                let field = field::join("args", &entry.key);
                when.push(json!({field: test}));
            }
        }
    }
    if let Some(amount) = matcher.get("aboveAmount") {
        when.push(json!({"args.amount": {"any": [{"gt": scalar(amount)?}, {"exists": false}]}}));
    }
    for key in ["scope", "state"] {
        if matcher.each(key).is_empty() {
            continue;
        }
        let field = format!("context.{key}");
        warnings.about_rule(id, &format!("`{key}` is read from {field}, which the caller must send"));
        when.push(json!({field: {"exists": true, "some": matcher.texts(key)?}}));
    }
    for exception in matcher.each("unless") {
        exception.keys("`unless`", &["project", "agents", "workingDirectories"])?;
        let excepted = field_conditions(exception)?;
        if !excepted.is_empty() {
            when.push(json!({"not": all_of(&excepted)}));
        }
    }
    Ok(when)
}

/// Translates the keys that each test one field, in a `match` or in an entry of its `unless`.
fn field_conditions(node: &Node) -> Checked<Vec<Value>> {
    let mut when = Vec::new();
    for (key, field) in GLOB_KEYS {
        let Some(mut test) = glob_test(&node.texts(key)?) else { continue };
        if !UNTRIMMED_KEYS.contains(&key) {
            test = json!({"trimmed": test});
        }
        if field.contains("context.") {
            test["exists"] = json!(true);
        }
        when.push(json!({field: test}));
    }
    if let Some(project) = node.text_at("project")? {
        when.push(json!({"project": project}));
    }
    Ok(when)
}

/// The test for a list of Memnox's globs. `None` if the list matches even an absent value.
fn glob_test(globs: &[String]) -> Option<Value> {
    if globs.is_empty() || globs.iter().any(|glob| glob == "*") {
        return None;
    }
    if !globs.iter().any(|glob| glob.contains('?')) {
        return Some(json!({"glob": globs}));
    }
    // Memnox takes `?` literally, which only a regex can express.
    let regexes: Vec<_> =
        globs.iter().map(|glob| format!("(?is){}", glob_regex(glob, QuestionMark::Literal))).collect();
    Some(json!({"regex": regexes}))
}

/// Translates one of Memnox's time windows into entries of `during`.
fn time_windows(node: &Node) -> Checked<Vec<Value>> {
    node.keys("a window", &["days", "startHour", "endHour", "utcOffsetMinutes"])?;
    let start = node.need("startHour", "9")?.whole(0, HOURS_PER_DAY - 1)?;
    let end = node.need("endHour", "17")?.whole(0, HOURS_PER_DAY)?;
    let zone = zone(node)?;
    let mut days = Vec::new();
    for day in node.each("days") {
        days.push(day.whole(0, DAYS.len() as i64 - 1)? as usize);
    }

    let window = |days: &[usize], from: i64, to: i64| {
        let names: Vec<_> = days.iter().map(|day| DAYS[*day]).collect();
        without_empty(json!({"days": names, "hours": format!("{from:02}:00-{to:02}:00"), "zone": zone}))
    };
    if start < end {
        return Ok(vec![window(&days, start, end)]);
    }
    // In Memnox, a window that runs past midnight belongs to the day on which it began, so it is written in two parts.
    let mut windows = vec![window(&days, start, HOURS_PER_DAY)];
    if end > 0 {
        let next_days: Vec<_> = days.iter().map(|day| (day + 1) % DAYS.len()).collect();
        windows.push(window(&next_days, 0, end));
    }
    Ok(windows)
}

/// A window's offset, written as `+05:30`. `None` for UTC.
fn zone(window: &Node) -> Checked<Option<String>> {
    let Some(node) = window.get("utcOffsetMinutes") else { return Ok(None) };
    let offset = node.whole(-UTC_OFFSET_MINUTES_MAX, UTC_OFFSET_MINUTES_MAX)?;
    if offset == 0 {
        return Ok(None);
    }
    let sign = if offset < 0 { '-' } else { '+' };
    let hours = offset.abs() / 60;
    let minutes = offset.abs() % 60;
    Ok(Some(format!("{sign}{hours:02}:{minutes:02}")))
}
