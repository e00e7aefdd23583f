//! Adds actions to the counters, either as they are decided or from their recorded events.

use super::{
    counters::CounterStore,
    finding::Count,
    origins::{Digester, Observation},
};
use crate::domain::{
    Result,
    event::{Column, Kind, Row},
    policy::{
        outcome::Outcome,
        tracker::{Increment, Tracker},
    },
    time::Time,
};
use std::sync::Arc;

/// Adds an action's increments to the trackers that count its outcome. `outcome` is `None` for a release.
pub fn count(
    trackers: &[Arc<Tracker>],
    counts: &[Count],
    at: Time,
    outcome: Option<Outcome>,
    goes_ahead: bool,
    counters: &mut dyn CounterStore,
) -> Result<()> {
    for count in counts {
        let tracker = &trackers[count.tracker as usize];
        if tracker.counts(outcome, goes_ahead) {
            counters.add(tracker, count.share.key, at, count.share.into())?;
        }
    }
    Ok(())
}

/// What a recorded event adds to each tracker, going by the outcome that it really had.
pub fn recorded_shares<'a>(
    trackers: &'a [Arc<Tracker>],
    event: &'a dyn Row,
) -> impl Iterator<Item = (&'a Tracker, Increment)> {
    let kind = event.kind();
    let outcome = if kind == Some(Kind::Decided) { event.outcome() } else { None };
    let goes_ahead = match outcome {
        Some(outcome) => outcome.goes_ahead(event.enforced()),
        None => kind == Some(Kind::Released),
    };
    let action = event.text(Column::Action).unwrap_or_default();
    let candidate = false;
    trackers.iter().filter_map(move |tracker| {
        if !tracker.counts(outcome, goes_ahead) || !tracker.scope.takes(action) {
            return None;
        }
        let increment = tracker.share(event, candidate)?;
        Some((tracker.as_ref(), increment))
    })
}

/// Adds a recorded event to the counters. Calling this for each event of a chain rebuilds the tenant's counters.
pub fn count_recorded(trackers: &[Arc<Tracker>], event: &dyn Row, counters: &mut dyn CounterStore) -> Result<()> {
    for (tracker, increment) in recorded_shares(trackers, event) {
        counters.add(tracker, increment.key, event.at(), increment.into())?;
    }
    Ok(())
}

/// Takes a recorded event into the origins of its session, if one of the trackers keeps those.
pub(crate) fn observe_recorded(
    trackers: &[Arc<Tracker>],
    event: &dyn Row,
    digester: impl FnOnce() -> Digester,
    counters: &mut dyn CounterStore,
) -> Result<()> {
    if trackers.iter().any(|tracker| tracker.keeps_origins())
        && let Some(observation) = Observation::of(event, &digester())
    {
        counters.observe(&observation)?;
    }
    Ok(())
}
