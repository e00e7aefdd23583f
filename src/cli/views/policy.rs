//! Policy versions, and the differences between two of them, as text.

use super::events::clip_or_dash;
use crate::cli::output::{self, Rows, Style, paint, paint_outcome, row};
use crate::domain::{
    json::Json,
    policy::{
        Policy, Rule,
        diff::{Change, Diff, RuleChange},
        node::Node,
    },
    text::{clip, visible},
};
use crate::encoding::yaml;
use crate::jobs::policies::Version;

/// The policy in force and its rules. `version` is `None` if no policy was applied.
pub fn in_force(policy: &Policy, version: Option<&Version>) -> String {
    let hash = &policy.hash;
    let Some(version) = version else {
        return format!(
            "{hash}\nNo policy was applied, so everything is blocked. `precedent init` writes one to start from."
        );
    };
    let mut rows: Rows = policy.rules.iter().map(rule_row).collect();
    rows.push(row!["(default)", paint_outcome(policy.default_outcome()), ""]);
    let author = visible(version.actor.as_deref().unwrap_or("inheritance"));
    let mode = if policy.enforced { "" } else { "; it observes, and stops nothing" };
    format!("{hash}\nIn force since {}, by {author}{mode}.\n{}", version.at, output::table(2, &rows))
}

fn rule_row(rule: &Rule) -> Vec<String> {
    let advisory = if rule.observe { " (advisory)" } else { "" };
    let reason = rule.reason.as_deref().unwrap_or_default();
    row![visible(&rule.id), paint_outcome(rule.outcome) + advisory, clip(reason, 100)]
}

pub fn version_rows(versions: &[Version]) -> Rows {
    let mut rows = vec![row!["Version", "Since", "Tenant", "By", "How", "Reason"]];
    rows.extend(versions.iter().map(version_row));
    rows
}

pub fn baseline_rows(versions: &[Version]) -> Rows {
    const TENANT_COLUMN: usize = 2;
    let mut rows = version_rows(versions);
    for row in &mut rows {
        row.remove(TENANT_COLUMN);
    }
    rows
}

fn version_row(version: &Version) -> Vec<String> {
    let how = if version.rollback {
        "rollback"
    } else if version.inherited {
        "follows the default"
    } else {
        "applied"
    };
    let short_hash = format!("{:.12}", clip(&version.policy_hash, 64));
    let tenant = if version.tenant.is_defaults() { "(default)" } else { version.tenant.as_str() };
    let reason = version.reason.as_deref().unwrap_or_default();
    row![short_hash, version.at, tenant, clip_or_dash(version.actor.as_deref(), 40), how, clip(reason, 80)]
}

pub fn diff(diff: &Diff) -> String {
    if diff.is_empty() {
        return "The two are the same policy.".to_owned();
    }
    let mut text = String::new();
    for setting in &diff.settings {
        text += &format!("{} {}\n", paint("~", Style::Warning), before_and_after(setting));
    }
    text += &rule_changes(&diff.removed, "- removed", Style::Bad, only_value);
    text += &rule_changes(&diff.added, "+ added", Style::Good, only_value);
    text += &rule_changes(&diff.changed, "~ changed", Style::Warning, before_and_after);
    if diff.reordered {
        text += "~ the rules stand in another order\n";
    }
    text
}

fn rule_changes(rules: &[RuleChange], label: &str, style: Style, describe: fn(&Change) -> String) -> String {
    let mut text = String::new();
    for rule in rules {
        text += &paint(format!("{label} {}", visible(&rule.id)), style);
        text.push('\n');
        for change in &rule.changes {
            text += &format!("    {}\n", describe(change));
        }
    }
    text
}

fn before_and_after(change: &Change) -> String {
    let before = as_yaml(change.from.as_deref());
    let after = as_yaml(change.to.as_deref());
    format!("{}: {before} → {after}", visible(&change.path))
}

/// A setting of an added or removed rule has a value on one side only.
fn only_value(change: &Change) -> String {
    let value = change.from.as_deref().or(change.to.as_deref());
    format!("{}: {}", visible(&change.path), as_yaml(value))
}

fn as_yaml(json: Option<&str>) -> String {
    let Some(json) = json else { return "(not set)".to_owned() };
    let node = Node::from_json(Json(json));
    clip(&yaml::flow(&node), 300)
}
