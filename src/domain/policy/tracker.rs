//! Trackers: what `limit` and `after` count.

use super::{
    condition::Scope,
    field::{Field, Reader, Value},
    risk::Risk,
};
use crate::domain::{
    decimal::{Amount, Decimal},
    decision::{Cause, Increment, Outcome, Score, Tri},
    digest::Key,
    event::{Column, Row},
    time::Span,
};
use std::sync::Arc;

pub struct Tracker {
    /// A digest of all that decides what is counted. Rule ids and `max` are not in it, so a rename or a new
    /// threshold keeps the count.
    pub id: Key,
    pub scope: Arc<Scope>,
    pub per: Vec<Field>,
    pub sum: Option<Field>,
    pub window: Span,
    /// Counts attempts with these outcomes; if `None`, actions that went ahead.
    pub outcomes: Option<Vec<Outcome>>,
    /// A session mark, which an action with no session does not leave.
    pub is_mark: bool,
    /// Set if the scope reads `risk.score`.
    pub(super) risk: Option<Arc<Risk>>,
}

/// What one action would add.
pub enum Addend {
    Absent,
    /// Negative, or no number.
    Invalid,
    Hidden(Cause, u32),
    Known(Amount),
}

/// Live, absent context is a value like any other. A candidate's caller might have sent it.
fn read<'a>(field: &Field, reader: &Reader<'a>) -> Value<'a> {
    match reader.read(field) {
        Value::Absent if reader.candidate && field.column == Some(Column::Context) => {
            Value::Hidden { cause: Cause::Missing, present: false }
        }
        value => value,
    }
}

impl Tracker {
    /// The digest of the `per` values, or the cause and field that hide it.
    pub fn key(&self, reader: &Reader) -> Result<Key, (Cause, u32)> {
        if let Some((_, key)) = reader.last_key.get().filter(|(tracker, _)| *tracker == self.id) {
            return Ok(key);
        }
        let mut values = String::with_capacity(64);
        for field in &self.per {
            match (read(field, reader), self.is_mark) {
                (Value::Text(session), true) => values.push_str(&session),
                (value, _) => value.write_key(&mut values).map_err(|cause| (cause, field.index))?,
            }
            values.push(',');
        }
        let key = Key::of(values);
        reader.last_key.set(Some((self.id, key)));
        Ok(key)
    }

    pub fn addend(&self, reader: &Reader) -> Addend {
        let Some(field) = &self.sum else { return Addend::Known(Amount::ONE) };
        match read(field, reader) {
            Value::Absent => Addend::Absent,
            Value::Hidden { cause, .. } => Addend::Hidden(cause, field.index),
            value => value
                .digits()
                .and_then(Decimal::parse)
                .and_then(|number| number.amount())
                .map_or(Addend::Invalid, Addend::Known),
        }
    }

    /// What an action within `scope.actions` adds if it counts. `candidate` is as in `Reader`.
    pub fn share(&self, row: &dyn Row, candidate: bool) -> Option<Increment> {
        self.share_of(&Reader::new(
            row,
            self.risk.as_ref().map_or(Score::exactly(0), |risk| risk.score(row)),
            candidate,
        ))
    }

    /// `share`, through a reader that has the score under the tracker's own policy.
    pub fn share_of(&self, reader: &Reader) -> Option<Increment> {
        if self.is_mark {
            reader.row.text(Column::Session)?;
        }
        let truth = Some(self.scope.test(reader)).filter(|truth| truth.most == Tri::True)?;
        let (amount, hidden) = match self.addend(reader) {
            Addend::Absent | Addend::Invalid => return None,
            Addend::Hidden(cause, _) => (Amount::ZERO, Some(cause)),
            Addend::Known(amount) => (amount, None),
        };
        let key = self.key(reader);
        let doubt = truth.cause.or(hidden).or(key.err().map(|(cause, _)| cause));
        Some(Increment {
            key: key.unwrap_or(Key::ANY),
            amount: if doubt.is_some() { Amount::ZERO } else { amount },
            doubt,
        })
    }

    /// Whether a decision with this outcome counts. A release has no outcome, and goes ahead.
    pub fn counts(&self, outcome: Option<Outcome>, goes_ahead: bool) -> bool {
        self.outcomes.as_ref().map_or(goes_ahead, |wanted| outcome.is_some_and(|outcome| wanted.contains(&outcome)))
    }
}
