//! Trackers, which define what `limit` and `after` count. The totals themselves are in a `CounterStore`.

use super::{
    condition::Scope,
    engine::engine_of,
    field::{Field, Reader, Value},
    outcome::Outcome,
    period::Period,
    risk::Risk,
    score::Score,
    truth::{Cause, Tri},
};
use crate::domain::{
    decimal::{Amount, Decimal},
    digest::Key,
    event::{Column, Row},
    time::{DAY, Span, Time},
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The buffer for an action's `per` values starts at this size, so that it seldom has to grow.
const KEY_TEXT_CAPACITY: usize = 64;

pub struct Tracker {
    /// A digest of everything that decides what is counted. It leaves out the rule's id and `max`, so that renaming a
    /// rule or changing its threshold keeps the totals.
    pub id: Key,
    /// The actions that are counted.
    pub scope: Arc<Scope>,
    /// Each combination of these fields' values has a total of its own.
    pub per: Vec<Field>,
    /// The field to add up. If it is `None`, each action adds one.
    pub sum: Option<Field>,
    pub window: Span,
    /// The tracker counts attempts that got one of these outcomes. If it is `None`, it counts actions that went ahead.
    pub outcomes: Option<Vec<Outcome>>,
    /// The tracker belongs to an `after`, and marks sessions. An action that has no session leaves no mark.
    pub is_mark: bool,
    /// The policy's `risk`, if the scope reads `risk.score`.
    pub(super) risk: Option<Arc<Risk>>,
    /// Set if the tracker counts from the start of a calendar period. `window` is then the longest such period.
    pub(crate) period: Option<Period>,
}

/// The amount that one action would add to a total.
pub enum Addend {
    /// The action lacks the `sum` field.
    Absent,
    /// The `sum` field is negative, or is not a number.
    Invalid,
    /// The `sum` field cannot be read. The number is the field's index in the scope.
    Hidden(Cause, u32),
    Known(Amount),
}

/// What one action adds under one key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Share")]
pub struct Increment {
    /// `Key::ANY` if the `per` values cannot be read.
    pub key: Key,
    /// Zero if `doubt` is set.
    pub amount: Amount,
    /// Why the record does not show what the action adds, if it does not.
    pub doubt: Option<Cause>,
}

impl Tracker {
    /// The id of the tracker that `for_origins` gives.
    pub(crate) const ORIGINS: Key = Key(*b"session origins1");

    /// A tracker that counts no action. A policy with an `origin` has it, so that the origins of its sessions are
    /// filled, kept and dropped along with the totals.
    pub(super) fn for_origins() -> Self {
        let names = ["session", "args"].into_iter().filter_map(|name| Field::parse(name).ok());
        Self {
            id: Self::ORIGINS,
            scope: Arc::new(Scope { actions: Some(Vec::new()), parts: Vec::new(), fields: names.collect() }),
            per: Vec::new(),
            sum: None,
            window: Span(DAY),
            outcomes: None,
            is_mark: true,
            risk: None,
            period: None,
        }
    }

    #[inline]
    pub(crate) fn keeps_origins(&self) -> bool {
        self.id == Self::ORIGINS
    }

    /// The last instant before the window that ends at `at`.
    #[inline]
    pub(crate) fn before_window(&self, at: Time) -> Time {
        match &self.period {
            Some(period) => period.start(at).minus(1),
            None => at.minus(self.window.0),
        }
    }

    /// The window in words.
    pub(crate) fn describe_window(&self) -> String {
        self.period.as_ref().map_or_else(|| self.window.to_string(), Period::to_string)
    }

    /// The digest of the action's `per` values. If one cannot be read, the error gives the cause and the field's index.
    pub fn key(&self, reader: &Reader) -> Result<Key, (Cause, u32)> {
        if let Some(key) = reader.cached_key(self.id) {
            return Ok(key);
        }
        let mut values = String::with_capacity(KEY_TEXT_CAPACITY);
        for field in &self.per {
            match read_tracked(field, reader) {
                // A session is a name, so `1` and `1.0` must stay two sessions.
                Value::Text(session) if self.is_mark => values.push_str(&session),
                value => value.write_key(&mut values).map_err(|cause| (cause, field.index))?,
            }
            values.push(',');
        }
        let key = Key::of(values);
        reader.cache_key(self.id, key);
        Ok(key)
    }

    pub fn addend(&self, reader: &Reader) -> Addend {
        let Some(field) = &self.sum else { return Addend::Known(Amount::ONE) };
        match read_tracked(field, reader) {
            Value::Absent => Addend::Absent,
            Value::Hidden { cause, .. } => Addend::Hidden(cause, field.index),
            value => match amount_of(&value) {
                Some(amount) => Addend::Known(amount),
                None => Addend::Invalid,
            },
        }
    }

    /// What a recorded action adds if its outcome is counted, by the engine that decided it. The caller must have checked `scope.actions`. For `candidate`,
    /// see [`Reader::candidate`].
    pub fn share(&self, row: &dyn Row, candidate: bool) -> Option<Increment> {
        let score = match &self.risk {
            Some(risk) => risk.score(row),
            None => Score::exactly(0),
        };
        let reader = Reader::new(row, score, candidate).under_engine(engine_of(row));
        self.share_of(&reader)
    }

    /// Like [`Tracker::share`], with a reader whose score was computed under the tracker's own policy.
    pub fn share_of(&self, reader: &Reader) -> Option<Increment> {
        if self.is_mark && reader.row.text(Column::Session).is_none() {
            return None;
        }
        let in_scope = self.scope.test(reader);
        if in_scope.most != Tri::True {
            return None;
        }
        let mut increment = Increment { key: Key::ANY, amount: Amount::ZERO, doubt: in_scope.cause };
        match self.addend(reader) {
            Addend::Absent | Addend::Invalid => return None,
            Addend::Hidden(cause, _field) => increment.doubt = increment.doubt.or(Some(cause)),
            Addend::Known(amount) => increment.amount = amount,
        }
        match self.key(reader) {
            Ok(key) => increment.key = key,
            Err((cause, _field)) => increment.doubt = increment.doubt.or(Some(cause)),
        }
        if increment.doubt.is_some() {
            increment.amount = Amount::ZERO;
        }
        Some(increment)
    }

    /// Whether the tracker counts a decision with this outcome. A release has no outcome, and goes ahead.
    pub fn counts(&self, outcome: Option<Outcome>, goes_ahead: bool) -> bool {
        match &self.outcomes {
            Some(counted) => outcome.is_some_and(|outcome| counted.contains(&outcome)),
            None => goes_ahead,
        }
    }
}

/// Reads a `per` or `sum` field. For a live policy, absent context is simply absent. For a candidate it is unknown,
/// because the caller might have sent it had that policy been in force.
fn read_tracked<'a>(field: &Field, reader: &'a Reader) -> Value<'a> {
    match reader.look_up(field) {
        Value::Absent if reader.candidate && field.is_in_context() => {
            Value::Hidden { cause: Cause::Missing, present: false }
        }
        value => value,
    }
}

fn amount_of(value: &Value) -> Option<Amount> {
    let digits = value.digits()?;
    Decimal::parse(digits)?.amount()
}
