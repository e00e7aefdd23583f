//! Plans and records erasures, on request or by age. An erasure removes events' inputs, and the chain still verifies.
//!
//! An erasure is only recorded here. The archiver carries it out from that record, so that a crash cannot leave it half
//! done and forgotten.

use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    event::{Column, Event, INPUTS, Kind, Row, Seq, SeqRanges},
    message::{Answer, Intent, Submission},
    time::{DAY, Span, Time},
    view::{Details, Note},
};
use crate::encoding::batch::BatchRow;
use crate::jobs::{Stores, query::selection::Selection};
use crate::storage::{
    now,
    trail::{Query, Trail},
};
use std::collections::{BTreeMap, HashSet};

/// The least age at which inputs may be erased by age: six calendar months, which the EU AI Act asks of logs.
pub const DEFAULT_FLOOR: Span = Span(184 * DAY);

/// One erasure event names at most this many ranges, which bounds its size.
const RANGES_PER_EVENT_MAX: usize = 10_000;
const REASON_BYTES_MAX: usize = 2000;
/// How far back retention looks for the progress of its last run. If it finds none, it starts from the first event.
const PROGRESS_LOOKBACK: i64 = 30 * DAY;

/// The events to erase in each chain.
pub type Plan = BTreeMap<Tenant, SeqRanges>;

/// Whether an erasure also covers the releases, receipts and comments that refer to a selected event.
#[derive(Clone, Copy, PartialEq)]
enum RelatedEvents {
    /// They are erased with the event, however much later they came.
    Included,
    /// They are erased only if they are selected themselves. An erasure by age leaves them until they are old enough.
    Excluded,
}

/// Fails if erasing the inputs from before `before` would erase any that are younger than `floor`.
pub fn check_floor(before: Time, floor: Span) -> Result<()> {
    let latest = now().minus(floor.0);
    if before > latest {
        return Err(Error::input(format!(
            "records must be kept for {floor}, so nothing from after {latest} can be erased by age; choose an earlier time, or lower --retention-floor"
        )));
    }
    Ok(())
}

/// The selected events that still have an input. `seqs` narrows the selection to those events. Unless the erasure is
/// `by_age`, the events' releases, receipts and comments are included.
pub fn plan(trail: &Trail, selection: &Selection, seqs: Option<&[Seq]>, by_age: bool) -> Result<Plan> {
    let related = if by_age { RelatedEvents::Excluded } else { RelatedEvents::Included };
    plan_from(1, trail, selection, seqs, related)
}

/// `plan` for the events from the `seq` `first` on.
fn plan_from(
    first: Seq,
    trail: &Trail,
    selection: &Selection,
    seqs: Option<&[Seq]>,
    related: RelatedEvents,
) -> Result<Plan> {
    let columns = [Column::Detail, Column::Args, Column::Context, Column::ModelOutput];
    let mut query = selection.query(&columns).seqs(first, Seq::MAX);
    if related == RelatedEvents::Included {
        query.until = Time(i64::MAX);
    }

    let mut plan = Plan::new();
    for tenant in selection.tenants(trail)? {
        let mut to_erase = SeqRanges::default();
        // This stays empty if related events are excluded.
        let mut selected = HashSet::new();
        trail.rows(&tenant, &query, |row| {
            let is_selected = selection.takes(row) && seqs.is_none_or(|seqs| seqs.contains(&row.seq()));
            if is_selected && related == RelatedEvents::Included {
                selected.insert(row.seq());
            }
            let is_covered = is_selected || row.about_seq().is_some_and(|seq| selected.contains(&seq));
            if is_covered && has_input(row) {
                to_erase.push(row.seq());
            }
            Ok(true)
        })?;
        if !to_erase.0.is_empty() {
            plan.insert(tenant, to_erase);
        }
    }
    Ok(plan)
}

fn has_input(row: &BatchRow) -> bool {
    INPUTS.iter().any(|(input, _)| row.text(*input).is_some())
}

/// Records the erasures. From then on every reader hides those inputs, and the next archiving removes them.
pub fn record(stores: &Stores, plan: &Plan, reason: &str, by: &Person) -> Result<Vec<Event>> {
    let batch = submissions(plan, reason, by)?;
    submit(stores, batch)
}

fn submissions(plan: &Plan, reason: &str, by: &Person) -> Result<Vec<Submission>> {
    if reason.trim().is_empty() || reason.len() > REASON_BYTES_MAX {
        return Err(Error::input("an erasure needs a reason of up to 2,000 bytes, such as a ticket's number"));
    }
    let mut batch = Vec::new();
    for (tenant, SeqRanges(all_ranges)) in plan {
        for ranges in all_ranges.chunks(RANGES_PER_EVENT_MAX) {
            let mut draft = Event::draft(tenant.clone(), Kind::Erased.name(), now());
            draft.reason = Some(reason.to_owned());
            by.sign(&mut draft);
            draft.note(Note::ErasedRanges(ranges));
            batch.push(Submission::new(Intent::Record, draft));
        }
    }
    Ok(batch)
}

fn submit(stores: &Stores, batch: Vec<Submission>) -> Result<Vec<Event>> {
    if batch.is_empty() {
        return Ok(Vec::new());
    }
    let answers = stores.event_log.submit(batch)?;
    answers.into_iter().map(Answer::into_event).collect()
}

/// Erases a tenant's inputs that are older than `age`, and returns the number of events that had any.
///
/// It erases whole days, so that each file is rewritten only once.
pub fn apply_retention(stores: &Stores, tenant: &Tenant, age: Span) -> Result<u64> {
    let trail = stores.trail_of(Some(tenant))?;
    let cutoff = Time(now().minus(age.0).day() * DAY);
    let old_progress = recorded_progress(&trail, tenant)?;
    // The new progress is read before the plan is made, so that it covers no event which the plan has not seen.
    let new_progress = progress_at_cutoff(&trail, tenant, old_progress, cutoff)?;

    let selection = Selection { tenant: Some(tenant.clone()), until: Some(cutoff), ..Selection::default() };
    let plan = plan_from(old_progress + 1, &trail, &selection, None, RelatedEvents::Excluded)?;
    let by = Person { user: "precedent".to_owned(), groups: Vec::new(), identified_by: "retention".to_owned() };
    let reason = format!("retention: older than {}", cutoff.date());
    let mut batch = submissions(&plan, &reason, &by)?;

    // The last event carries the progress. It is submitted on its own, once all the others are recorded.
    let Some(mut last) = batch.pop() else { return Ok(0) };
    submit(stores, batch)?;
    last.draft.note(Note::RetentionThrough(new_progress));
    submit(stores, vec![last])?;
    Ok(plan.values().map(SeqRanges::count).sum())
}

/// The `seq` up to which an earlier run of retention has erased, or 0 if no recent run says.
fn recorded_progress(trail: &Trail, tenant: &Tenant) -> Result<Seq> {
    let mut query = Query::of(&[Column::Kind, Column::Detail]);
    query.since = now().minus(PROGRESS_LOOKBACK);
    let recorded = trail.pick(tenant, &query, |row| row.retention_through())?;
    Ok(recorded.last().copied().unwrap_or(0))
}

/// Moves `progress` forward over the events before `cutoff`, and stops at the first event that is not that old.
fn progress_at_cutoff(trail: &Trail, tenant: &Tenant, mut progress: Seq, cutoff: Time) -> Result<Seq> {
    let query = Query::of(&[Column::At]).seqs(progress + 1, Seq::MAX);
    trail.rows(tenant, &query, |row| {
        if row.at() >= cutoff {
            return Ok(false);
        }
        progress = row.seq();
        Ok(true)
    })?;
    Ok(progress)
}
