//! A replay's report in the terminal, and the parts of it that the other forms share.

pub mod file;
mod page;

use crate::cli::output::{self, Style, paint, row};
use crate::domain::{
    decision::Outcome,
    text::{clip, counted, grouped, visible},
};
use crate::jobs::replay::{Assessment, Change, Group, Line, Report};

pub(super) const LIMITS: &str = "Replay decides the recorded actions again. The model is not run again, so it cannot say what an agent would have done next.";

/// The groups that the terminal shows for each kind of change. Loosened ones are shown however many.
const GROUPS_SHOWN: usize = 10;

pub(super) fn title(change: Change) -> &'static str {
    ["LOOSENED", "Tightened", "Rerouted"][change as usize]
}

pub(super) fn count(report: &Report, change: Change) -> u64 {
    [report.loosened, report.tightened, report.rerouted][change as usize]
}

pub(super) fn scope(report: &Report) -> String {
    let span = report
        .first_at
        .zip(report.last_at)
        .map(|(first, last)| format!(" from {} to {}", first.date(), last.date()))
        .unwrap_or_default();
    let part = if report.compared < report.total { format!("{} of ", grouped(report.compared)) } else { String::new() };
    format!("{part}{}{span}", counted(report.total, "decision"))
}

pub(super) fn verdict(report: &Report) -> String {
    let changes = format!(
        "{} loosened, {} tightened, {} rerouted",
        grouped(report.loosened),
        grouped(report.tightened),
        grouped(report.rerouted)
    );
    format!(
        "{} of {} changed: {changes}. {} not replayed.",
        grouped(report.changed_count),
        grouped(report.compared),
        grouped(report.not_replayed.count)
    )
}

/// `block → allow`, and what else differs.
pub(super) fn movement(group: &Group) -> String {
    format!(
        "{} → {}{}",
        visible(&group.from),
        group.to,
        group.nuance.as_ref().map(|nuance| format!(" ({})", clip(nuance, 100))).unwrap_or_default()
    )
}

pub(super) fn cause(group: &Group) -> String {
    clip(
        &match (&group.original_rule, &group.rule) {
            (Some(old), Some(new)) if old != new => format!("{new}, was {old}"),
            (_, Some(new)) => new.clone(),
            (Some(old), None) => format!("the default, was {old}"),
            (None, None) if group.from.parse::<Outcome>().is_err() => "escalate.always".to_owned(),
            (None, None) => "the default".to_owned(),
        },
        200,
    )
}

pub(super) fn agents(group: &Group) -> String {
    let mut agents: Vec<_> = group.agents.iter().collect();
    agents.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let top = agents.iter().take(3).map(|(agent, count)| format!("{} ({})", clip(agent, 40), grouped(**count)));
    top.chain((agents.len() > 3).then(|| format!("{} more", agents.len() - 3))).collect::<Vec<_>>().join(", ")
}

fn signed(before: u64, after: u64) -> String {
    format!("{}{}", ["-", "", "+"][(after.cmp(&before) as i8 + 1) as usize], grouped(after.abs_diff(before)))
}

pub(super) fn outcome_rows(report: &Report) -> Vec<Vec<String>> {
    let line = |outcome: &Outcome| {
        row![
            outcome,
            grouped(report.before[outcome]),
            grouped(report.after[outcome]),
            signed(report.before[outcome], report.after[outcome])
        ]
    };
    [row!["Outcome", "Before", "After", "Change"]].into_iter().chain(Outcome::ALL.iter().map(line)).collect()
}

pub(super) fn approval_rows(report: &Report) -> Vec<Vec<String>> {
    let line = |load: &crate::jobs::replay::ApprovalLoad| {
        row![
            clip(&load.approvers, 60),
            format!("{:.1}", load.before_per_day),
            format!("{:.1}", load.after_per_day),
            format!("{:+.1}", load.after_per_day - load.before_per_day)
        ]
    };
    [row!["Approvals a day", "Before", "After", "Change"]]
        .into_iter()
        .chain(report.approvals.iter().map(line))
        .collect()
}

/// A sentence for each rule that the candidate removes or weakens.
pub fn weakened(report: &Assessment) -> Vec<String> {
    let mut notes = Vec::new();
    for rule in report.weakened() {
        let met = match rule.loosened {
            0 => "No replayed decision shows this".to_owned(),
            count => format!("That loosens {}", counted(count, "decision")),
        };
        let rule = &rule.weakening;
        notes.push(clip(&format!("{} {}: {}. {met}.", rule.change.name().to_uppercase(), rule.id, rule.why), 2000));
    }
    notes
}

/// What else the reader should know, a sentence each.
pub(super) fn notes(report: &Assessment) -> Vec<String> {
    let mut notes = weakened(report);
    if let Some(other) = &report.against_current {
        notes.push(format!("Against the policy in force, {} `--against current` lists them.", verdict(other)));
    }
    if report.changed_by_missing_default > 0 {
        let count = counted(report.changed_by_missing_default, "change");
        notes.push(format!("The candidate has no `default`, so it blocks whatever no rule matches. That makes {count}; add `default: allow` if it is not meant."));
    }
    notes.extend(report.not_replayed.details.iter().map(|skipped| {
        match skipped.rule.as_ref().zip(skipped.field.as_ref()) {
            Some((rule, field)) => format!(
                "Not replayed: {}, since the rule {rule} needs {field}, which is {}.",
                grouped(skipped.count),
                skipped.reason
            ),
            None => format!(
                "Not replayed: {} ({}); with --policy they are compared.",
                grouped(skipped.count),
                skipped.reason
            ),
        }
    }));
    let idle =
        report.rules.iter().filter(|rule| report.never_fired.contains(&rule.id) && report.compared > 0).map(|rule| {
            match (&rule.nearest_action, rule.undetermined) {
                (Some(action), _) => format!("{} (no such action; did you mean {action}?)", rule.id),
                (None, 0) => rule.id.clone(),
                (None, count) => format!("{} (undetermined {})", rule.id, counted(count, "time")),
            }
        });
    let idle: Vec<_> = idle.collect();
    notes.extend((!idle.is_empty()).then(|| format!("Rules that never fired: {}.", idle.join(", "))));
    if !report.undecided_rules.is_empty() {
        let rules = report.undecided_rules.join(", ");
        notes.push(format!("Rules that may have fired, on decisions whose inputs are lacking: {rules}."));
    }
    notes.extend(report.unknown_fields.iter().map(|unknown| {
        let near = unknown.nearest.as_ref().map_or(".".to_owned(), |near| format!("; did you mean {near}?"));
        format!("No record has {}, which {} reads{near}", unknown.field, unknown.rules.join(", "))
    }));
    let kinds: Vec<_> = report.unsupported_kinds.iter().map(String::as_str).collect();
    notes.extend(
        (!kinds.is_empty())
            .then(|| format!("Decided elsewhere, or unknown, and so not replayed: {}.", kinds.join(", "))),
    );
    notes.iter().map(|note| clip(note, 2000)).collect()
}

fn heading(name: &str, what: &str, report: &Assessment) -> String {
    let version = report.policy_hash.as_ref().map(|hash| format!(" ({hash:.12})")).unwrap_or_default();
    format!("Replayed {what} under {}{version}{}.\n", visible(name), against(report))
}

/// What "before" is, as the end of a sentence; nothing if it is the record.
pub(super) fn against(report: &Assessment) -> String {
    match report.against.as_deref() {
        None => String::new(),
        Some("current") => ", against each tenant's policy in force".to_owned(),
        Some(hash) => format!(", against {hash:.12}"),
    }
}

pub fn report(name: &str, report: &Assessment) -> String {
    let mut out = heading(name, &scope(report), report);
    for change in Change::ALL.iter().copied().filter(|change| count(report, *change) > 0) {
        let headline = format!("{}: {}", title(change), counted(count(report, change), "decision"));
        out += &format!(
            "\n{}\n",
            if change == Change::Loosened {
                paint(format!("!! {headline} would be treated more loosely than before"), Style::Bad)
            } else {
                paint(headline, Style::Strong)
            }
        );
        let groups: Vec<_> = report.groups.iter().filter(|group| group.change == change).collect();
        let shown = if change == Change::Loosened { groups.len() } else { groups.len().min(GROUPS_SHOWN) };
        for group in &groups[..shown] {
            out += &format!(
                "{:>9}  {}  {}  by {}\n{:11}agents: {}\n",
                grouped(group.count),
                paint(movement(group), Style::Strong),
                clip(&group.action, 60),
                cause(group),
                "",
                agents(group)
            );
            for example in group.examples.iter().take(if change == Change::Loosened { 2 } else { 1 }) {
                out += &format!(
                    "{:11}{}\n",
                    "",
                    paint(
                        format!(
                            "e.g. {}#{}  {}",
                            example.tenant,
                            example.seq,
                            clip(example.args.as_deref().unwrap_or_default(), 90)
                        )
                        .trim_end(),
                        Style::Faint
                    )
                );
            }
        }
        if shown < groups.len() {
            out += &format!(
                "{:>9}  in {}; --out lists every one\n",
                grouped(groups[shown..].iter().map(|group| group.count).sum()),
                counted((groups.len() - shown) as u64, "further group")
            );
        }
    }
    out += &format!("\n{}", output::table(2, &outcome_rows(report)));
    if !report.approvals.is_empty() {
        out += &format!("\n{}", output::table(2, &approval_rows(report)));
    }
    format!(
        "{out}\n{}{}\n{}\n",
        notes(report).iter().map(|note| format!("{note}\n")).collect::<String>(),
        paint(verdict(report), Style::Strong),
        paint(LIMITS, Style::Faint)
    )
}

pub fn timeline(name: &str, report: &Assessment, lines: &[Line]) -> String {
    let line = |line: &Line| {
        let (original, replayed) =
            (clip(line.original.as_deref().unwrap_or("-"), 40), line.replayed.as_deref().unwrap_or("?"));
        let (result, mark) = match (line.change, line.not_replayed) {
            (Some(change), _) => (
                format!("{original} → {replayed}"),
                paint(title(change), if change == Change::Loosened { Style::Bad } else { Style::Warning }),
            ),
            (None, Some(_)) => (original, paint("Not replayed", Style::Warning)),
            (None, None) => (original, paint("Unchanged", Style::Faint)),
        };
        let what = line.action.as_deref().filter(|_| line.kind == "action.decided").unwrap_or(&line.kind);
        row![
            line.at,
            clip(&line.audit_event_id, 28),
            clip(what, 40),
            result,
            mark,
            clip(line.detail.trim_start_matches("no_rule_fired"), 90)
        ]
    };
    let session =
        format!("the session {}", clip(lines.first().and_then(|line| line.session.as_deref()).unwrap_or_default(), 80));
    let notes: String =
        notes(report).iter().filter(|note| !note.starts_with("Rules that")).map(|note| format!("{note}\n")).collect();
    format!(
        "{}\n{}\n{notes}{}\n{}",
        heading(name, &session, report),
        output::table(2, &lines.iter().map(line).collect::<Vec<_>>()),
        paint(verdict(report), Style::Strong),
        paint(LIMITS, Style::Faint)
    )
}

pub(super) fn comparison_rows(title: &str, names: &[String], reports: &[Assessment]) -> Vec<Vec<String>> {
    let outcomes =
        |counts: &std::collections::BTreeMap<Outcome, u64>| counts.values().copied().map(grouped).collect::<Vec<_>>();
    let line = |(name, report): (&String, &Assessment)| {
        let a_day = format!("{:.1}", report.approvals.iter().map(|load| load.after_per_day).sum::<f64>().abs());
        [
            row![
                clip(name, 50),
                grouped(report.loosened),
                grouped(report.tightened),
                grouped(report.rerouted),
                grouped(report.not_replayed.count)
            ],
            outcomes(&report.after),
            vec![a_day],
        ]
        .concat()
    };
    let header = [
        row![clip(title, 50), "LOOSENED", "tightened", "rerouted", "not replayed"],
        Outcome::NAMES.iter().map(ToString::to_string).collect(),
        row!["approvals a day"],
    ]
    .concat();
    let a_day = format!("{:.1}", reports[0].approvals.iter().map(|load| load.before_per_day).sum::<f64>().abs());
    let before = if reports[0].against.is_some() { "(before)" } else { "(as recorded)" };
    [header, [row![before, "", "", "", ""], outcomes(&reports[0].before), vec![a_day]].concat()]
        .into_iter()
        .chain(names.iter().zip(reports).map(line))
        .collect()
}

pub fn side_by_side(title: &str, names: &[String], reports: &[Assessment]) -> String {
    let mut notes = String::new();
    for (name, report) in names.iter().zip(reports) {
        let second =
            report.against_current.iter().map(|other| format!("against the policy in force, {}", verdict(other)));
        notes.extend(second.chain(weakened(report)).map(|note| format!("{}: {note}\n", clip(name, 50))));
    }
    format!(
        "Replayed {} under {}{}.\n\n{}\n{notes}{}",
        scope(&reports[0]),
        counted(reports.len() as u64, "candidate"),
        against(&reports[0]),
        output::table(2, &comparison_rows(title, names, reports)),
        paint(LIMITS, Style::Faint)
    )
}
