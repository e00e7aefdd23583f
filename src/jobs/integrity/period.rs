//! Gathers what an auditor asks about a period: the policies, the decisions, the gaps, and whether the trail verifies.

use super::verify::{self, Anchors, Verification};
use crate::domain::{
    Result, Tenant,
    decision::{Cause, Outcome},
    event::{Cell, Column, INPUTS, Kind, LaterKind, Row},
    time::Time,
    view::Details,
};
use crate::encoding::batch::BatchRow;
use crate::jobs::{
    Progress,
    policies::{self, Version},
    query::{
        hold_stats::{self, RuleHolds},
        selection::Selection,
    },
    replay::{Candidate, Replay, Report},
};
use crate::storage::{keys::Keys, now, trail::Trail};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The most events that a list names. The counts always cover every event.
pub const LISTED_MAX: usize = 500;

#[derive(Serialize)]
pub struct Period {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub made_at: Time,
    /// The policy changes in the period, and each chain's last change before it.
    pub versions: Vec<Version>,
    /// How many decisions each version made, by the version's hash.
    pub decided_by: BTreeMap<String, u64>,
    /// How many decisions each tenant had with each outcome.
    pub outcomes: BTreeMap<Tenant, BTreeMap<Outcome, u64>>,
    /// How many events there were of each kind.
    pub kinds: BTreeMap<String, u64>,
    /// The grants, denials, erasures and stops.
    pub human_decisions: Vec<Entry>,
    /// How many events lack an input or a part of one, for each cause.
    pub incomplete_counts: BTreeMap<String, u64>,
    /// The events that lack an input or a part of one.
    pub incomplete: Vec<Entry>,
    /// The verification of the whole chains, not only of the period.
    pub chain: Verification,
    /// The replay of every decision under its own version. It is `None` if the trail is too damaged to replay.
    pub replay: Option<Report>,
}

/// A `Period`, with the parts of the report that came after release 0.1.
#[derive(Serialize)]
pub(crate) struct FullPeriod {
    #[serde(flatten)]
    pub period: Period,
    /// The changes of the baseline in the period, and the last one before it.
    pub baselines: Vec<Version>,
    /// What became of the period's holds.
    pub approvals_by_rule: Vec<RuleHolds>,
}

/// One event in a list.
#[derive(Serialize)]
pub struct Entry {
    pub id: String,
    pub tenant: Tenant,
    pub at: Time,
    pub action: String,
    /// Why the event is listed, in words.
    pub what: String,
}

impl Entry {
    fn new(row: &BatchRow, tenant: &Tenant, what: String) -> Self {
        Self {
            id: text_of(row, Column::Id),
            tenant: tenant.clone(),
            at: row.at(),
            action: text_of(row, Column::Action),
            what,
        }
    }
}

pub fn review(trail: &Trail, keys: &Keys, selection: &Selection, progress: &dyn Progress) -> Result<Period> {
    let only = selection.tenant.as_ref();
    let anchors = Anchors { checkpoints: Vec::new(), keys: keys.trusted()? };
    let chain = verify::trail(trail, only, &anchors, progress)?;

    let changes = policies::changes(trail, only);
    let all_versions = tolerate_if_broken(&chain, changes)?.unwrap_or_default();

    let replayed = Replay { trail, selection, every_line: false, progress }.run(&[Candidate::Recorded], None);
    let mut reports = tolerate_if_broken(&chain, replayed)?.unwrap_or_default();

    let query = selection.query(Column::ALL);
    let mut summary = EventSummary::default();
    for tenant in selection.tenants(trail)? {
        let scanned = trail.rows(&tenant, &query, |row| {
            if selection.takes(row) {
                summary.add(row, &tenant);
            }
            Ok(true)
        });
        tolerate_if_broken(&chain, scanned)?;
    }

    let is_relevant = |version: &&Version| {
        was_in_force(version, &all_versions, selection) || summary.decided_by.contains_key(&version.policy_hash)
    };
    let versions = all_versions.iter().filter(is_relevant).cloned().collect();
    Ok(Period {
        since: selection.since,
        until: selection.until,
        made_at: now(),
        versions,
        decided_by: summary.decided_by,
        outcomes: summary.outcomes,
        kinds: summary.kinds,
        human_decisions: summary.human_decisions,
        incomplete_counts: summary.incomplete_counts,
        incomplete: summary.incomplete,
        chain,
        replay: reports.pop(),
    })
}

pub(crate) fn review_fully(
    trail: &Trail,
    keys: &Keys,
    selection: &Selection,
    progress: &dyn Progress,
) -> Result<FullPeriod> {
    let period = review(trail, keys, selection, progress)?;
    let all_baselines = tolerate_if_broken(&period.chain, policies::baseline::history(trail))?.unwrap_or_default();
    let baselines =
        all_baselines.iter().filter(|version| was_in_force(version, &all_baselines, selection)).cloned().collect();
    let approvals_by_rule =
        tolerate_if_broken(&period.chain, hold_stats::by_rule(trail, selection))?.unwrap_or_default();
    Ok(FullPeriod { period, baselines, approvals_by_rule })
}

/// Turns an error into `None` if a chain is broken. The break is then the report's main finding, so a failure to read
/// past it must not stop the report.
fn tolerate_if_broken<T>(chain: &Verification, result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if chain.intact => Err(error),
        Err(_) => Ok(None),
    }
}

/// Whether a version was activated before the period ended, and not replaced before the period began.
fn was_in_force(version: &Version, all_versions: &[Version], period: &Selection) -> bool {
    let replaced_it_before_period = |other: &Version| {
        other.tenant == version.tenant && other.seq > version.seq && period.since.is_some_and(|since| other.at <= since)
    };
    let is_before_end = period.until.is_none_or(|until| version.at < until);
    is_before_end && !all_versions.iter().any(replaced_it_before_period)
}

/// The fields of `Period` that come from reading the period's events.
#[derive(Default)]
struct EventSummary {
    decided_by: BTreeMap<String, u64>,
    outcomes: BTreeMap<Tenant, BTreeMap<Outcome, u64>>,
    kinds: BTreeMap<String, u64>,
    human_decisions: Vec<Entry>,
    incomplete_counts: BTreeMap<String, u64>,
    incomplete: Vec<Entry>,
}

impl EventSummary {
    fn add(&mut self, row: &BatchRow, tenant: &Tenant) {
        *self.kinds.entry(text_of(row, Column::Kind)).or_default() += 1;
        match row.kind() {
            Some(Kind::Decided | Kind::Escalation) => self.add_decision(row, tenant),
            Some(kind @ (Kind::Granted | Kind::Denied | Kind::Erased)) => self.add_human_decision(row, tenant, kind),
            None if LaterKind::of(row).is_some_and(LaterKind::is_about_stop) => self.add_stop(row, tenant),
            _ => {}
        }
        self.add_if_incomplete(row, tenant);
    }

    fn add_decision(&mut self, row: &BatchRow, tenant: &Tenant) {
        let Some(outcome) = row.outcome() else { return };
        let outcomes = self.outcomes.entry(tenant.clone()).or_default();
        *outcomes.entry(outcome).or_default() += 1;
        // A decision that was imported from another tool names no version.
        let version = row.text(Column::PolicyHash).unwrap_or("imported");
        *self.decided_by.entry(version.to_owned()).or_default() += 1;
    }

    fn add_human_decision(&mut self, row: &BatchRow, tenant: &Tenant, kind: Kind) {
        if self.human_decisions.len() >= LISTED_MAX {
            return;
        }
        let actor = row.text(Column::Actor).unwrap_or_default();
        let identified_by = row.actor_identified_by().unwrap_or_default();
        let subject = row.text(Column::Ref).or(row.text(Column::Reason)).unwrap_or("a standing grant");
        let what = format!("{kind} by {actor} ({identified_by}): {subject}");
        self.human_decisions.push(Entry::new(row, tenant, what));
    }

    fn add_stop(&mut self, row: &BatchRow, tenant: &Tenant) {
        if self.human_decisions.len() < LISTED_MAX {
            let what = format!(
                "{} by {}: {}",
                text_of(row, Column::Kind),
                text_of(row, Column::Actor),
                text_of(row, Column::Reason)
            );
            self.human_decisions.push(Entry::new(row, tenant, what));
        }
    }

    fn add_if_incomplete(&mut self, row: &BatchRow, tenant: &Tenant) {
        let lacking = lacking_inputs(row);
        if lacking.is_empty() {
            return;
        }
        let causes: BTreeSet<&str> = lacking.iter().map(|(_, cause)| *cause).collect();
        for cause in causes {
            *self.incomplete_counts.entry(cause.to_owned()).or_default() += 1;
        }
        if self.incomplete.len() < LISTED_MAX {
            let phrases: Vec<String> = lacking.iter().map(|(path, cause)| format!("{path} {cause}")).collect();
            self.incomplete.push(Entry::new(row, tenant, phrases.join(", ")));
        }
    }
}

/// The path of each value that was withheld or erased, with the cause.
fn lacking_inputs<'a>(row: &'a BatchRow) -> Vec<(&'a str, &'a str)> {
    let mut lacking = match row.cell(Column::Withheld) {
        Cell::Map(withheld) => withheld,
        _ => Vec::new(),
    };
    for (input, hash) in INPUTS {
        if row.lacks(input, hash) {
            lacking.push((input.name(), Cause::Erased.name()));
        }
    }
    lacking
}

fn text_of(row: &BatchRow, column: Column) -> String {
    row.text(column).unwrap_or_default().to_owned()
}
