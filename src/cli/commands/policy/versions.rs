//! `policy version`, `history`, `show` and `diff`.

use crate::cli::{
    args::{self, Global},
    output::{self, Style, paint, row},
    views,
};
use crate::domain::{
    Result, Tenant,
    json::Json,
    policy::{
        self, Policy,
        diff::{Change, Diff, RuleChange},
        node::Node,
    },
    text::{clip, visible},
    time::Time,
};
use crate::encoding::yaml;
use crate::jobs::{policies, replay::Candidate};
use serde_json::json;
use std::sync::Arc;

pub fn version(global: &Global, tenant: Option<Tenant>, at: Option<Time>) -> Result<()> {
    let trail = global.stores()?.trail()?;
    let mut version = policies::in_force(&trail, tenant.as_ref().unwrap_or(&Tenant::defaults()), at)?;
    // History can be older than the default policy's activation; the tenants that took it over then know.
    for other in if tenant.is_none() && version.is_none() { trail.tenants()? } else { Vec::new() } {
        version = version.or(policies::in_force(&trail, &other, at)?.filter(|version| version.inherited));
    }
    let policy = Policy::from_document(
        &version.as_ref().map_or(Ok(policy::EMPTY.to_owned()), |version| trail.policy(&version.policy_hash))?,
    )?;
    let mut value = version.as_ref().map_or(json!({"policy_hash": policy.hash, "at": null}), |version| json!(version));
    value["default"] = json!(policy.default_outcome());
    value["rules"] = policy
        .rules
        .iter()
        .map(|rule| json!({"id": rule.id, "outcome": rule.outcome, "reason": rule.reason}))
        .collect();
    output::print_result(global.json, &value, || {
        let Some(version) = &version else {
            return format!(
                "{}\nNo policy was applied, so everything is blocked. `precedent init` writes one to start from.",
                policy.hash
            );
        };
        let rule = |rule: &policy::Rule| {
            row![
                visible(&rule.id),
                output::outcome(rule.outcome) + if rule.observe { " (advisory)" } else { "" },
                clip(rule.reason.as_deref().unwrap_or_default(), 100)
            ]
        };
        let rows: Vec<_> = policy
            .rules
            .iter()
            .map(rule)
            .chain([row!["(default)", output::outcome(policy.default_outcome()), ""]])
            .collect();
        let mode = if policy.enforced { "" } else { "; it observes, and stops nothing" };
        format!(
            "{}\nIn force since {}, by {}{mode}.\n{}",
            policy.hash,
            version.at,
            visible(version.actor.as_deref().unwrap_or("inheritance")),
            output::table(2, &rows)
        )
    })
}

pub fn history(global: &Global, tenant: Option<Tenant>) -> Result<()> {
    let versions = policies::changes(&global.trail()?, tenant.as_ref())?;
    output::print_result(global.json, &json!({"versions": versions}), || {
        output::table(0, &views::version_rows(&versions))
    })
}

fn named(global: &Global, name: &str, tenant: &Option<Tenant>) -> Result<Arc<Policy>> {
    match args::candidate(name, || global.trail())? {
        Candidate::Policy(policy) => Ok(policy),
        _ => policies::current(&global.trail()?, &tenant.clone().unwrap_or_else(Tenant::defaults), &Default::default()),
    }
}

pub fn show(global: &Global, name: &str, tenant: Option<Tenant>) -> Result<()> {
    let policy = named(global, name, &tenant)?;
    if global.json {
        return output::print_line(&policy.document);
    }
    let source = policies::source(&global.trail()?, &policy)?;
    output::print_line(
        source.lines().map(|line| visible(&line.replace('\t', " ")).into_owned()).collect::<Vec<_>>().join("\n"),
    )
}

pub fn diff(global: &Global, names: [&str; 2], tenant: Option<Tenant>) -> Result<()> {
    let (old, new) = (named(global, names[0], &tenant)?, named(global, names[1], &tenant)?);
    let diff = Diff::between(&old.document, &new.document);
    let value = |side: &Option<String>| {
        side.as_deref().map_or("(not set)".to_owned(), |text| clip(&yaml::flow(&Node::from_json(Json(text))), 300))
    };
    let change =
        |change: &Change| format!("{}: {} → {}", visible(&change.path), value(&change.from), value(&change.to));
    let whole =
        |change: &Change| format!("{}: {}", visible(&change.path), value(&change.from.clone().or(change.to.clone())));
    let section = |rules: &[RuleChange], mark: &str, tone: Style, line: &dyn Fn(&Change) -> String| -> String {
        let rule = |rule: &RuleChange| {
            format!(
                "{}\n{}",
                paint(format!("{mark} {}", visible(&rule.id)), tone),
                rule.changes.iter().map(|each| format!("    {}\n", line(each))).collect::<String>()
            )
        };
        rules.iter().map(rule).collect()
    };
    output::print_result(global.json, &diff, || match diff.is_empty() {
        true => "The two are the same policy.".to_owned(),
        false => [
            diff.settings.iter().map(|each| format!("{} {}\n", paint("~", Style::Warning), change(each))).collect(),
            section(&diff.removed, "- removed", Style::Bad, &whole),
            section(&diff.added, "+ added", Style::Good, &whole),
            section(&diff.changed, "~ changed", Style::Warning, &change),
            if diff.reordered { "~ the rules stand in another order\n" } else { "" }.to_owned(),
        ]
        .concat(),
    })
}
