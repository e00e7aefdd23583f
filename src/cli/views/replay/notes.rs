//! The sentences under a replay's report, which say what its figures do not show.

use super::summary::verdict;
use crate::domain::text::{clip, counted, grouped};
use crate::jobs::replay::{Assessment, Report, RuleCount};
use std::collections::BTreeSet;

const NOTE_CHARS_MAX: usize = 2000;

/// A sentence for each rule that the candidate removes or weakens.
pub fn weakened_rules(report: &Assessment) -> Vec<String> {
    let mut notes = Vec::new();
    for rule in report.weakened() {
        let evidence = match rule.loosened {
            0 => "No replayed decision shows this".to_owned(),
            count => format!("That loosens {}", counted(count, "decision")),
        };
        let weakening = &rule.weakening;
        let change = weakening.change.name().to_uppercase();
        let note = format!("{change} {}: {}. {evidence}.", weakening.id, weakening.why);
        notes.push(clip(&note, NOTE_CHARS_MAX));
    }
    notes
}

/// Every note on a report.
pub fn notes(report: &Assessment) -> Vec<String> {
    let mut notes = weakened_rules(report);
    if let Some(other) = &report.against_current {
        notes.push(format!("Against the policy in force, {} `--against current` lists them.", verdict(other)));
    }
    if report.changed_by_missing_default > 0 {
        let count = counted(report.changed_by_missing_default, "change");
        notes.push(format!(
            "The candidate has no `default`, so it blocks whatever no rule matches. \
             That makes {count}; add `default: allow` if it is not meant."
        ));
    }
    notes.extend(not_replayed(report));
    if report.compared > 0 {
        let never_fired: BTreeSet<_> = report.never_fired.iter().collect();
        let idle = report.rules.iter().filter(|rule| never_fired.contains(&rule.id));
        let idle: Vec<_> = idle.map(describe_idle_rule).collect();
        if !idle.is_empty() {
            notes.push(format!("Rules that never fired: {}.", idle.join(", ")));
        }
    }
    if !report.undecided_rules.is_empty() {
        let rules = report.undecided_rules.join(", ");
        notes.push(format!("Rules that may have fired, on decisions whose inputs are lacking: {rules}."));
    }
    notes.extend(unknown_fields(report));
    if !report.unsupported_kinds.is_empty() {
        let kinds: Vec<_> = report.unsupported_kinds.iter().map(String::as_str).collect();
        notes.push(format!("Decided elsewhere, or unknown, and so not replayed: {}.", kinds.join(", ")));
    }
    notes.iter().map(|note| clip(note, NOTE_CHARS_MAX)).collect()
}

fn not_replayed(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for skipped in &report.not_replayed.details {
        let count = grouped(skipped.count);
        let reason = skipped.reason;
        notes.push(match (&skipped.rule, &skipped.field) {
            (Some(rule), Some(field)) => {
                format!("Not replayed: {count}, since the rule {rule} needs {field}, which is {reason}.")
            }
            _ => format!("Not replayed: {count} ({reason}); with --policy they are compared."),
        });
    }
    notes
}

/// The id of a rule that never fired, with the likely reason if one is known.
fn describe_idle_rule(rule: &RuleCount) -> String {
    if let Some(action) = &rule.nearest_action {
        format!("{} (no such action; did you mean {action}?)", rule.id)
    } else if rule.undetermined > 0 {
        format!("{} (undetermined {})", rule.id, counted(rule.undetermined, "time"))
    } else {
        rule.id.clone()
    }
}

fn unknown_fields(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for unknown in &report.unknown_fields {
        let ending = match &unknown.nearest {
            Some(nearest) => format!("; did you mean {nearest}?"),
            None => ".".to_owned(),
        };
        notes.push(format!("No record has {}, which {} reads{ending}", unknown.field, unknown.rules.join(", ")));
    }
    notes
}
