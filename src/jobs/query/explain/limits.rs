//! Explains the conditions of a rule that depend on earlier actions: `after` and `limit`.

use super::{
    explanation::Check,
    history::{CounterId, History},
};
use crate::domain::{
    Result,
    decimal::Amount,
    decision::{CounterStore, Sum, Tri},
    event::Column,
    policy::{
        Policy, Rule,
        field::Reader,
        tracker::{Addend, Tracker},
    },
    time::Time,
};

#[derive(Clone, Copy)]
enum Condition {
    /// Holds if the tracker has counted any earlier action.
    After,
    /// Holds if the tracker's total, with this action, is above `max`.
    Limit { max: Amount },
}

pub(super) fn stateful_checks(
    policy: &Policy,
    rule: &Rule,
    reader: &Reader,
    at: Time,
    history: &mut History,
) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    if let Some(tracker) = rule.after {
        checks.push(check_tracker(Condition::After, policy, tracker, reader, at, history)?);
    }
    if let Some(limit) = rule.limit {
        checks.push(check_tracker(Condition::Limit { max: limit.max }, policy, limit.tracker, reader, at, history)?);
    }
    Ok(checks)
}

fn check_tracker(
    condition: Condition,
    policy: &Policy,
    tracker_index: u32,
    reader: &Reader,
    at: Time,
    history: &mut History,
) -> Result<Check> {
    let tracker = policy.tracker(tracker_index);
    let description = describe(condition, tracker, reader);
    let check = |value: &str, holds: Tri| Check::new(&description, value, holds);
    let addend = tracker.addend(reader);
    let key = tracker.key(reader);

    if tracker.is_mark && reader.row.text(Column::Session).is_none() {
        return Ok(check("no session", Tri::False));
    }
    let own_amount = match addend {
        Addend::Known(amount) => amount,
        Addend::Absent => return Ok(check("no amount", Tri::False)),
        Addend::Invalid => return Ok(check("the amount is negative or no number", Tri::Undetermined)),
        Addend::Hidden(cause, _) => return Ok(check(&format!("({cause})"), Tri::Undetermined)),
    };
    let key = match key {
        Ok(key) => key,
        // An amount that exceeds the limit by itself does so whichever counter it belongs to.
        Err(_) if matches!(condition, Condition::Limit { max } if own_amount > max) => {
            return Ok(check(&format!("{own_amount} alone"), Tri::True));
        }
        Err((cause, _)) => return Ok(check(&format!("({cause})"), Tri::Undetermined)),
    };

    let earlier_total = history.counters.total(tracker, key, at)?;
    let mut check = check_total(condition, &description, earlier_total, own_amount);
    check.earlier = history.earlier_in(&CounterId { tracker: tracker_index, key });
    Ok(check)
}

/// The condition in words, with the values that choose its counter.
fn describe(condition: Condition, tracker: &Tracker, reader: &Reader) -> String {
    let mut counter = String::new();
    for field in &tracker.per {
        counter.push_str(&format!(" for {} {}", field.name, reader.look_up(field).describe()));
    }
    let window = tracker.describe_window();
    match condition {
        Condition::After => format!("after: an earlier action within {window}{counter}"),
        Condition::Limit { max } => {
            let measure = match &tracker.sum {
                Some(field) => format!("sum of {}", field.name),
                None => "count".to_owned(),
            };
            format!("limit: {measure} above {max} in {window}{counter}")
        }
    }
}

fn check_total(condition: Condition, description: &str, earlier: Sum, own_amount: Amount) -> Check {
    let is_met = match condition {
        Condition::After => earlier.amount > Amount::ZERO,
        Condition::Limit { max } => earlier.amount + own_amount > max,
    };
    let mut value = match condition {
        Condition::After => format!("{} found", earlier.amount),
        Condition::Limit { .. } => {
            format!("{} earlier + {own_amount} now = {}", earlier.amount, earlier.amount + own_amount)
        }
    };
    let mut holds = Tri::from(is_met);
    if let Some(cause) = earlier.doubt() {
        value.push_str(&format!(", and some that are {cause}"));
        // The actions that cannot be read could only raise the total.
        if !is_met {
            holds = Tri::Undetermined;
        }
    }
    Check::new(description, &value, holds)
}
