//! Memnox policies, in all three of its vocabularies.

use super::{Notes, all_of, glob_regex, scalar, tidy};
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

/// Each key of its `match` that takes globs, and the fields that hold the value here.
const GLOBBED: [(&str, &str); 12] = [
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
const OTHER_KEYS: [&str; 6] = ["arguments", "aboveAmount", "windows", "scope", "state", "unless"];
const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

struct Rule<'a> {
    id: &'a str,
    /// They are tested in `when`, since Memnox trims the action first.
    actions: Vec<String>,
    when: Vec<Value>,
    during: Vec<Value>,
    decision: &'a Node,
    outcome: Outcome,
    observe: bool,
    description: Option<String>,
}

pub(super) fn translate(root: &Node, notes: &mut Notes) -> Checked<Value> {
    root.keys("a Memnox policy", &["version", "policies", "project"])?.need("policies", "[]")?;
    notes.0.push("Memnox's default is not in its file, so `allow` is assumed; its advisors and agent registry have no counterpart".to_owned());
    let rules = root
        .each("policies")
        .iter()
        .map(|node| rule(node, root.text_at("project")?, notes))
        .collect::<Checked<Vec<_>>>()?;
    let mut out = Vec::new();
    for rule in &rules {
        let base = |id: &str, outcome: Outcome| {
            json!({"id": id, "description": rule.description, "when": all_of(rule.when.clone()),
                "during": rule.during, "outcome": outcome, "mode": rule.observe.then_some("observe")})
        };
        let mut own = base(rule.id, rule.outcome);
        own["reason"] = json!(rule.decision.text_at("reason")?);
        if rule.outcome == Outcome::RequireApproval {
            own["approvers"] = json!(rule.decision.texts("approvers")?);
            own["quorum"] = json!(rule.decision.get("minApprovals").map(|quorum| quorum.whole(1, 100)).transpose()?);
            own["expires"] = json!("7d");
        }
        out.push(tidy(own));
        if let Some(limit) = rule.decision.get("rateLimit").filter(|_| rule.outcome <= Outcome::Warn && !rule.observe) {
            notes.rule(rule.id, "its fixed rate window becomes a sliding one, which never admits more");
            let mut limiter = base(&format!("{}-rate-limit", rule.id), Outcome::Block);
            let (max, seconds) = (
                limit.need("max", "10")?.whole(0, i64::MAX)?,
                limit.need("windowSeconds", "3600")?.whole(1, i32::MAX.into())?,
            );
            limiter["limit"] = json!({"max": max, "per": ["agent"], "window": format!("{seconds}s")});
            // Memnox counts and limits only what would otherwise go ahead.
            let holds = rules.iter().filter(|other| {
                other.outcome == Outcome::RequireApproval && !other.observe && may_overlap(rule, other)
            });
            let (timed, holds): (Vec<_>, Vec<_>) = holds.partition(|other| !other.during.is_empty());
            timed.iter().for_each(|other| {
                notes.rule(rule.id, &format!("past its rate limit it blocks what {} would only hold", quote(other.id)))
            });
            let held = |other: &&Rule| all_of(other.when.clone());
            limiter["unless"] = tidy(json!({"any": holds.iter().map(held).collect::<Vec<_>>()}));
            out.push(tidy(limiter));
        }
    }
    Ok(json!({"version": 1, "default": "allow", "approvers": "all-rules", "rules": out}))
}

/// False only if the two rules' actions start differently.
fn may_overlap(a: &Rule, b: &Rule) -> bool {
    let starts = |rule: &Rule| {
        rule.actions
            .iter()
            .map(|glob| glob.split(['*', '?']).next().unwrap_or_default().to_lowercase())
            .chain(rule.actions.is_empty().then(String::new))
            .collect::<Vec<_>>()
    };
    starts(a).iter().any(|a| starts(b).iter().any(|b| a.starts_with(b) || b.starts_with(a)))
}

/// The test for a list of Memnox's globs, in which `?` is literal. `None` if the list matches even an absent value.
fn globs(patterns: &[String]) -> Option<Value> {
    if patterns.is_empty() || patterns.iter().any(|glob| glob == "*") {
        return None;
    }
    Some(match patterns.iter().any(|glob| glob.contains('?')) {
        true => {
            json!({"regex": patterns.iter().map(|glob| format!("(?is){}", glob_regex(glob, false))).collect::<Vec<_>>()})
        }
        false => json!({"glob": patterns}),
    })
}

fn conditions(keys: &Node) -> Checked<Vec<Value>> {
    let mut when = Vec::new();
    for (key, field) in GLOBBED {
        let Some(test) = globs(&keys.texts(key)?) else { continue };
        let mut test = if ["agents", "roles"].contains(&key) { test } else { json!({"trimmed": test}) };
        if field.contains("context.") {
            test["exists"] = json!(true);
        }
        when.push(json!({field: test}));
    }
    when.extend(keys.text_at("project")?.map(|project| json!({"project": project})));
    Ok(when)
}

fn rule<'a>(node: &'a Node, project: Option<String>, notes: &mut Notes) -> Checked<Rule<'a>> {
    let (id, keys, decision) = (
        node.need("name", "no-deletes")?.text()?,
        node.need("match", "{actions: [\"*\"]}")?,
        node.need("decision", "{effect: block}")?,
    );
    // Memnox drops a misspelt key, which widens the rule.
    keys.keys(&format!("the `match` of {}", quote(id)), &[&GLOBBED.map(|(key, _)| key)[..], &OTHER_KEYS].concat())?;
    decision.keys(
        &format!("the `decision` of {}", quote(id)),
        &["effect", "reason", "approvers", "minApprovals", "mode", "rateLimit", "alternative"],
    )?;
    let effect = decision.need("effect", "block")?;
    let outcome = peers::outcome(effect.text()?).ok_or_else(|| {
        effect.expected(&format!(
            "allow, redact, require_approval, escalate, ask, block, withhold or deny as the effect of {}",
            quote(id)
        ))
    })?;
    if effect.text()? == "redact" {
        notes.rule(id, "`redact` becomes `warn`: the call goes ahead, and nothing in it is masked for the tool");
    }
    if decision.get("alternative").is_some() {
        notes.rule(id, "its `alternative` is advice for the agent, and is left out");
    }
    if keys.texts("targets")?.iter().chain(&keys.texts("workingDirectories")?).any(|glob| glob.contains('/')) {
        notes.rule(id, "paths are matched as text, as in Memnox, so `..` gets round them; consider `under`");
    }
    let mut when = conditions(keys)?;
    when.extend(project.map(|project| json!({"project": project})));
    for entry in
        keys.get("arguments").map_or(Ok(Vec::new()), |arguments| arguments.entries("a map from argument to globs"))?
    {
        when.extend(
            globs(&keys.need("arguments", "")?.texts(&entry.key)?)
                .map(|test| json!({field::join("args", &entry.key): test})),
        );
    }
    if let Some(amount) = keys.get("aboveAmount") {
        when.push(json!({"args.amount": {"any": [{"gt": scalar(amount)?}, {"exists": false}]}}));
    }
    for key in ["scope", "state"].into_iter().filter(|key| !keys.each(key).is_empty()) {
        notes.rule(id, &format!("`{key}` is read from context.{key}, which the caller must send"));
        when.push(json!({format!("context.{key}"): {"exists": true, "some": keys.texts(key)?}}));
    }
    for excuse in keys.each("unless") {
        let excuse = conditions(excuse.keys("`unless`", &["project", "agents", "workingDirectories"])?)?;
        when.extend((!excuse.is_empty()).then(|| json!({"not": all_of(excuse)})));
    }
    let during = keys.each("windows").iter().map(windows).collect::<Checked<Vec<_>>>()?.concat();
    let observe = decision.text_at("mode")?.is_some_and(|mode| mode != "enforce");
    Ok(Rule {
        id,
        actions: keys.texts("actions")?,
        when,
        during,
        decision,
        outcome,
        observe,
        description: node.text_at("description")?,
    })
}

/// A window that runs past midnight belongs to the day it began, so its two parts are written apart.
fn windows(node: &Node) -> Checked<Vec<Value>> {
    node.keys("a window", &["days", "startHour", "endHour", "utcOffsetMinutes"])?;
    let (start, end) = (node.need("startHour", "9")?.whole(0, 23)?, node.need("endHour", "17")?.whole(0, 24)?);
    let offset = node.get("utcOffsetMinutes").map_or(Ok(0), |offset| offset.whole(-1080, 1080))?;
    let days = node.each("days").iter().map(|day| day.whole(0, 6)).collect::<Checked<Vec<_>>>()?;
    let zone = (offset != 0)
        .then(|| format!("{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60));
    let window = |(from, to, later): (i64, i64, i64)| {
        let days: Vec<_> = days.iter().map(|day| DAYS[(day + later) as usize % 7]).collect();
        tidy(json!({"days": days, "hours": format!("{from:02}:00-{to:02}:00"), "zone": zone}))
    };
    let parts = if start < end { vec![(start, end, 0)] } else { vec![(start, 24, 0), (0, end, 1)] };
    Ok(parts.into_iter().filter(|(from, to, _)| from != to).map(window).collect())
}
