//! Erasure: inputs go, the chain stays. It is recorded first, so that a crash leaves it to be finished.

use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    event::{Column, Event, INPUTS, Kind, Row, Seq, SeqRanges},
    message::{Intent, Submission},
    time::{DAY, Span, Time},
    view::{Details, Note},
};
use crate::jobs::{Stores, query::selection::Selection};
use crate::storage::{
    now,
    trail::{Query, Trail},
};
use std::collections::{BTreeMap, HashSet};

/// Six calendar months, the least that the EU AI Act asks of logs.
pub const DEFAULT_FLOOR: Span = Span(184 * DAY);

/// The runs that one event names at most, which bounds its size.
const RUNS_MAX: usize = 10_000;

pub type Plan = BTreeMap<Tenant, SeqRanges>;

pub fn check_floor(before: Time, floor: Span) -> Result<()> {
    match now().minus(floor.0) {
        latest if before > latest => Err(Error::input(format!(
            "records must be kept for {floor}, so nothing from after {latest} can be erased by age; choose an earlier time, or lower --retention-floor"
        ))),
        _ => Ok(()),
    }
}

/// The selected events that still have an input, with their releases, receipts and comments. `seqs` narrows it.
pub fn plan(trail: &Trail, selection: &Selection, seqs: Option<&[Seq]>, by_age: bool) -> Result<Plan> {
    plan_from(1, trail, selection, seqs, by_age)
}

fn plan_from(first: Seq, trail: &Trail, selection: &Selection, seqs: Option<&[Seq]>, by_age: bool) -> Result<Plan> {
    let mut plan = Plan::new();
    for tenant in selection.tenants(trail)? {
        let (mut runs, mut chosen, mut asked) = (
            SeqRanges::default(),
            HashSet::new(),
            selection
                .query(&[Column::Detail, Column::Args, Column::Context, Column::ModelOutput])
                .seqs(first, Seq::MAX),
        );
        // What is about a chosen event may come much later. By age, it waits for its own turn.
        asked.until = if by_age { asked.until } else { Time(i64::MAX) };
        trail.rows(&tenant, &asked, |row| {
            let is_own = selection.takes(row) && seqs.is_none_or(|seqs| seqs.contains(&row.seq()));
            if is_own && !by_age {
                chosen.insert(row.seq());
            }
            let is_about = || row.about_seq().is_some_and(|seq| chosen.contains(&seq));
            if (is_own || is_about()) && INPUTS.iter().any(|(input, _)| row.text(*input).is_some()) {
                runs.push(row.seq());
            }
            Ok(true)
        })?;
        plan.extend(Some((tenant, runs)).filter(|(_, runs)| !runs.0.is_empty()));
    }
    Ok(plan)
}

/// Records the erasures. From then on every reader hides those inputs, and the next archiving removes them.
pub fn record(stores: &Stores, plan: &Plan, reason: &str, by: &Person) -> Result<Vec<Event>> {
    submit(stores, drafts(plan, reason, by)?)
}

fn drafts(plan: &Plan, reason: &str, by: &Person) -> Result<Vec<Submission>> {
    if reason.trim().is_empty() || reason.len() > 2000 {
        return Err(Error::input("an erasure needs a reason of up to 2,000 characters, such as a ticket's number"));
    }
    let draft = |(tenant, runs): (&Tenant, &[(Seq, Seq)])| {
        let mut draft =
            Event { reason: Some(reason.to_owned()), ..Event::draft(tenant.clone(), Kind::Erased.name(), now()) };
        by.sign(&mut draft);
        draft.note(Note::ErasedRanges(runs));
        Submission::new(Intent::Record, draft)
    };
    Ok(plan
        .iter()
        .flat_map(|(tenant, runs)| runs.0.chunks(RUNS_MAX).map(move |runs| (tenant, runs)))
        .map(draft)
        .collect())
}

fn submit(stores: &Stores, batch: Vec<Submission>) -> Result<Vec<Event>> {
    if batch.is_empty() {
        Ok(Vec::new())
    } else {
        stores.event_log.submit(batch)?.into_iter().map(|answer| answer.into_event()).collect()
    }
}

/// Erases a tenant's inputs that are older than `age`, by whole days, so that each file is rewritten once.
pub fn apply_retention(stores: &Stores, tenant: &Tenant, age: Span) -> Result<u64> {
    let trail = stores.trail_of(Some(tenant))?;
    let until = Time(now().minus(age.0).day() * DAY);
    let recent = Query { since: now().minus(30 * DAY), ..Query::of(&[Column::Kind, Column::Detail]) };
    let done = trail.pick(tenant, &recent, |row| row.retention_through())?.pop().unwrap_or(0);
    // This comes before the plan, so that it covers no event that the plan has not seen.
    let mut through = done;
    trail.rows(tenant, &Query::of(&[Column::At]).seqs(done + 1, Seq::MAX), |row| {
        if row.at() < until {
            through = row.seq();
        }
        Ok(row.at() < until)
    })?;
    let selection = Selection { tenant: Some(tenant.clone()), until: Some(until), ..Selection::default() };
    let plan = plan_from(done + 1, &trail, &selection, None, true)?;
    let by = Person { user: "precedent".to_owned(), groups: Vec::new(), identified_by: "retention".to_owned() };
    let mut batch = drafts(&plan, &format!("retention: older than {}", until.date()), &by)?;
    // The progress is recorded only once all else is.
    let Some(mut last) = batch.pop() else { return Ok(0) };
    submit(stores, batch)?;
    last.draft.note(Note::RetentionThrough(through));
    submit(stores, vec![last])?;
    Ok(plan.values().map(SeqRanges::count).sum())
}
