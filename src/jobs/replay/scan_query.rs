//! Works out which columns and rows of the trail a replay must read.

use super::{
    origins,
    policy_set::{PolicySet, all_trackers},
    reuse,
};
use crate::domain::{
    Result, Tenant,
    decimal::Decimal,
    event::{Column, INPUTS},
    policy::{
        columns::{columns_of, scope_columns},
        tracker::Tracker,
    },
    time::Time,
};
use crate::jobs::query::{origins::COLUMNS as ORIGIN_COLUMNS, selection::Selection};
use crate::storage::trail::{Query, Trail};

/// The columns that judging a decision reads, whatever the policy.
pub(super) const JUDGED_COLUMNS: [Column; 14] = [
    Column::Kind,
    Column::At,
    Column::Action,
    Column::Agent,
    Column::Outcome,
    Column::Enforced,
    Column::Rule,
    Column::Route,
    Column::Category,
    Column::Quorum,
    Column::Approvers,
    Column::PolicyHash,
    Column::Detail,
    Column::Withheld,
];

/// The further columns that a `Line` shows.
pub(super) const LINE_COLUMNS: [Column; 6] =
    [Column::Id, Column::RequestId, Column::Session, Column::Target, Column::Actor, Column::Ref];

/// The query for the selected events, and for the other events that the sets' limits and session rules count.
pub(super) fn scan_query(trail: &Trail, tenant: &Tenant, selection: &Selection, sets: &[PolicySet]) -> Result<Query> {
    let mut query = open_query(selection, sets);
    if all_trackers(sets).any(|tracker| tracker.keeps_origins()) {
        origins::bound(&mut query, trail, tenant, selection, windows_since(selection, sets))?;
    }
    Ok(query)
}

/// The inputs that a scan need fetch only where some decision has to be evaluated.
pub(super) fn deferred_columns(trail: &Trail, selection: &Selection, sets: &[PolicySet]) -> Vec<Column> {
    let mut all_sets = sets.iter().flat_map(PolicySet::and_reference);
    // In a bucket, a second request for most groups would cost more than the others' inputs do.
    let is_local = !trail.archive.store.is_remote();
    let may_do_without = |set: &PolicySet| set.reuse.is_some() || (is_local && set.trackers.is_empty());
    if all_sets.any(|set| !may_do_without(set) || set.reads_origins()) {
        return Vec::new();
    }
    let filtered = selection.query(&[]).columns;
    INPUTS.iter().map(|(input, _)| *input).filter(|input| !filtered.contains(input)).collect()
}

/// The start of the longest window that ends at the start of the range.
fn windows_since(selection: &Selection, sets: &[PolicySet]) -> Time {
    let longest_window = all_trackers(sets).map(|tracker| tracker.window.0).max().unwrap_or(0);
    selection.query(&[]).since.minus(longest_window)
}

/// As `scan_query`, but with no bounds in time if origins are read. The caller must bound it by `seq`.
pub(super) fn open_query(selection: &Selection, sets: &[PolicySet]) -> Query {
    let mut query = selection.query(&JUDGED_COLUMNS);
    for set in sets.iter().flat_map(PolicySet::and_reference) {
        add_columns_read_by(set, &mut query.columns);
    }
    query.columns.sort();
    query.columns.dedup();

    // Filters choose what is reported, never what is counted. The probe skips the events of other sessions, so it
    // may stay only if no count spans sessions.
    if !all_trackers(sets).all(|tracker| counts_within_session(tracker, selection)) {
        query.probe = None;
    }

    query.since = windows_since(selection, sets);
    if all_trackers(sets).any(|tracker| tracker.keeps_origins()) {
        query.since = Time(i64::MIN);
        query.until = Time(i64::MAX);
    }
    query
}

fn add_columns_read_by(set: &PolicySet, columns: &mut Vec<Column>) {
    for policy in &set.policies {
        for rule in &policy.rules {
            columns.extend(scope_columns(&rule.scope));
        }
        columns.extend(columns_of(&policy.trackers));
        if policy.each_part().any(|part| !part.risk.keywords.is_empty()) {
            columns.extend([Column::Args, Column::Target]);
        }
    }
    if set.is_recorded {
        columns.push(Column::Engine);
    }
    if set.reuse.is_some() {
        columns.extend(reuse::COLUMNS);
    }
    if set.reads_origins() {
        columns.extend(ORIGIN_COLUMNS);
    }
}

/// Whether the tracker's counts for the selected session depend on that session's events alone.
fn counts_within_session(tracker: &Tracker, selection: &Selection) -> bool {
    if tracker.is_mark {
        return true;
    }
    let is_per_session = tracker.per.iter().any(|field| field.column == Some(Column::Session));
    is_per_session && !session_is_number(selection)
}

/// A limit's `per` reads a name such as `7` as a number, so a session called `7.0` shares its counts.
fn session_is_number(selection: &Selection) -> bool {
    selection.session.as_deref().is_some_and(|session| Decimal::parse(session.trim()).is_some())
}
