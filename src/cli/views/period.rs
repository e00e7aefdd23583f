//! `audit report` as one HTML page.

use super::{html, policy::version_rows, replay, verification};
use crate::cli::output::{row, strip_styles};
use crate::domain::{decision::Outcome, event::Kind, text::grouped};
use crate::jobs::{
    integrity::period::{Entry, LISTED_MAX, Period},
    replay::Assessment,
};

fn entries(entries: &[Entry]) -> String {
    let rows = entries.iter().map(|entry| row![entry.at, entry.id, entry.tenant, entry.action, entry.what]);
    let more = (entries.len() == LISTED_MAX)
        .then(|| format!("These are the first {LISTED_MAX}; `precedent audit` lists all."));
    html::table(&[row!["Time", "Event", "Tenant", "Action", "What"]].into_iter().chain(rows).collect::<Vec<_>>())
        + &html::paragraphs(more)
}

fn counts<'a>(header: [&str; 2], counts: impl Iterator<Item = (&'a String, &'a u64)>) -> String {
    html::table(
        &[row![header[0], header[1]]]
            .into_iter()
            .chain(counts.map(|(name, count)| row![name, grouped(*count)]))
            .collect::<Vec<_>>(),
    )
}

pub fn page(period: &Period) -> String {
    let bound =
        |time: Option<_>, open: &str| time.map_or(open.to_owned(), |time: crate::domain::time::Time| time.to_string());
    let mut body = html::heading(
        "Audit report",
        &format!(
            "From {} to {}. Made at {}.",
            bound(period.since.or(period.replay.as_ref().and_then(|report| report.first_at)), "the first event"),
            bound(period.until.or(period.replay.as_ref().and_then(|report| report.last_at)), "the last"),
            period.made_at
        ),
    );
    let kind = |kind: Kind| period.kinds.get(kind.name()).copied().unwrap_or(0);
    let changed = period.replay.as_ref().map(|report| report.changed_count);
    body += &html::tiles(&[
        (grouped(kind(Kind::Decided) + kind(Kind::Escalation)), "decisions", false),
        (grouped(kind(Kind::Granted) + kind(Kind::Denied)), "human decisions", false),
        (if period.chain.intact { "Intact" } else { "BROKEN" }.to_owned(), "chain", !period.chain.intact),
        (changed.map_or("?".to_owned(), grouped), "changed on replay", changed != Some(0)),
    ]);
    let chains = period.chain.chains.iter().map(|chain| row![chain.tenant, grouped(chain.seq as u64), chain.hash]);
    let status = strip_styles(&verification::chains(&period.chain));
    let chains = html::table(&[row!["Chain", "Events", "Last hash"]].into_iter().chain(chains).collect::<Vec<_>>());
    body += &html::section(
        "Chain status",
        !period.chain.intact,
        &(html::paragraphs(status.replace('`', "").lines()) + &chains),
    );
    let replayed = period.replay.as_ref().map_or(vec!["The trail is too damaged to replay.".to_owned()], |report| {
        let intro = format!(
            "Each decision was made again under the version that it was recorded with. {}",
            replay::verdict(report)
        );
        [intro].into_iter().chain(replay::notes(&Assessment::of_report(report))).collect()
    });
    body += &html::section("Replay check", changed != Some(0), &html::paragraphs(replayed));
    body += &html::section(
        "Policy versions in force",
        false,
        &(html::table(&version_rows(&period.versions)) + &counts(["Version", "Decisions"], period.decided_by.iter())),
    );
    let line = |(tenant, counts): (&crate::domain::Tenant, &std::collections::BTreeMap<Outcome, u64>)| {
        [tenant.to_string()]
            .into_iter()
            .chain(Outcome::ALL.iter().map(|outcome| grouped(counts.get(outcome).copied().unwrap_or(0))))
            .collect()
    };
    let header = ["Tenant"].iter().chain(Outcome::NAMES).map(ToString::to_string).collect();
    body += &html::section(
        "Outcomes",
        false,
        &(html::table(&[header].into_iter().chain(period.outcomes.iter().map(line)).collect::<Vec<_>>())
            + &counts(["Kind of event", "Count"], period.kinds.iter())),
    );
    body += &html::section("Human decisions", false, &entries(&period.human_decisions));
    let which = if period.incomplete.is_empty() {
        String::new()
    } else {
        html::folded("Which ones", &entries(&period.incomplete))
    };
    body += &html::section(
        "Incomplete records",
        false,
        &(counts(["Cause", "Events"], period.incomplete_counts.iter()) + &which),
    );
    html::document("precedent audit report", &body)
}
