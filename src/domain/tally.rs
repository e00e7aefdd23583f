//! Counts the events of a row group that were decided alike, so that a replay can judge each such set once.

use super::{
    event::{Cell, Column, Kind, Row, Seq},
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Decisions are alike if they agree in these columns, and other events if they agree in the first. Files store values
/// in this order.
pub(crate) const TALLIED: [Column; 16] = [
    Column::Kind,
    Column::Outcome,
    Column::Rule,
    Column::Matched,
    Column::Undetermined,
    Column::Signals,
    Column::Detail,
    Column::Action,
    Column::Enforced,
    Column::Category,
    Column::Route,
    Column::Approvers,
    Column::Quorum,
    Column::PolicyHash,
    Column::Engine,
    Column::Withheld,
];

/// Events that are more varied than this get no tallies, which would save little.
const TALLIES_MAX: usize = 1024;
const TALLIES_PER_ACTION_MAX: usize = 64;

/// The tallies of some consecutive events.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tallies {
    /// The `seq` of the first event.
    pub first: Seq,
    /// In order of action, and then of each tally's first event.
    pub tallies: Vec<AlikeEvents>,
}

/// One tally. As a `Row` it has the values that its events share, and the earliest of their times.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AlikeEvents {
    pub count: u64,
    pub earliest: Time,
    pub latest: Time,
    values: Vec<Value>,
}

/// A `Cell` that owns its text.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Value {
    Null,
    Int(i64),
    Bool(bool),
    Text(String),
    List(Vec<String>),
    Map(BTreeMap<String, String>),
}

impl Tallies {
    /// `None` if there is no event, if they are not consecutive, or if they are too varied.
    pub fn of(events: &[impl Row]) -> Option<Self> {
        let first = events.first()?.seq();
        let mut by_action = BTreeMap::<Option<&str>, Vec<AlikeEvents>>::new();
        let mut tally_count = 0;
        for (event, seq) in events.iter().zip(first..=Seq::MAX) {
            if event.seq() != seq {
                return None;
            }
            let is_decision = event.text(Column::Kind) == Some(Kind::Decided.name());
            let action = if is_decision { event.text(Column::Action) } else { None };
            let tallies = by_action.entry(action).or_default();
            if let Some(tally) = tallies.iter_mut().find(|tally| tally.is_like(event)) {
                tally.add(event.at());
                continue;
            }
            if tally_count == TALLIES_MAX || tallies.len() == TALLIES_PER_ACTION_MAX {
                return None;
            }
            let columns = if is_decision { &TALLIED[..] } else { &TALLIED[..1] };
            tallies.push(AlikeEvents::starting_with(event, columns));
            tally_count += 1;
        }
        Some(Self { first, tallies: by_action.into_values().flatten().collect() })
    }

    pub fn event_count(&self) -> u64 {
        self.tallies.iter().fold(0, |sum, tally| sum.saturating_add(tally.count))
    }
}

impl AlikeEvents {
    fn starting_with(event: &impl Row, columns: &[Column]) -> Self {
        let values = columns.iter().map(|column| Value::of(event.cell(*column))).collect();
        Self { count: 1, earliest: event.at(), latest: event.at(), values }
    }

    fn is_like(&self, event: &impl Row) -> bool {
        self.values.iter().zip(TALLIED).all(|(value, column)| match value {
            // Text is read more quickly as such than as a cell.
            Value::Text(text) => event.text(column) == Some(text),
            _ => value.cell() == event.cell(column),
        })
    }

    fn add(&mut self, at: Time) {
        self.count += 1;
        self.earliest = self.earliest.min(at);
        self.latest = self.latest.max(at);
    }
}

impl Row for AlikeEvents {
    fn cell(&self, column: Column) -> Cell<'_> {
        if column == Column::At {
            return Cell::Time(self.earliest);
        }
        let found = self.values.iter().zip(TALLIED).find(|(_, tallied)| *tallied == column);
        found.map_or(Cell::Null, |(value, _)| value.cell())
    }
}

impl Value {
    fn of(cell: Cell) -> Self {
        match cell {
            // No tallied column holds a time.
            Cell::Null | Cell::Time(_) => Self::Null,
            Cell::Int(number) => Self::Int(number),
            Cell::Bool(flag) => Self::Bool(flag),
            Cell::Text(text) => Self::Text(text.to_owned()),
            Cell::List(items) => Self::List(items.into_iter().map(str::to_owned).collect()),
            Cell::Map(pairs) => Self::Map(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()),
        }
    }

    #[inline]
    fn cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            Self::Int(number) => Cell::Int(*number),
            Self::Bool(flag) => Cell::Bool(*flag),
            Self::Text(text) => Cell::Text(text),
            Self::List(items) => Cell::List(items.iter().map(String::as_str).collect()),
            Self::Map(pairs) => Cell::Map(pairs.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::event::{Event, Type};

    fn decision(seq: Seq) -> Event {
        Event {
            seq,
            at: Time(seq),
            kind: Kind::Decided.name().into(),
            agent: Some(seq.to_string()),
            ..Event::default()
        }
    }

    #[test]
    fn a_difference_in_any_tallied_column_makes_another_tally() {
        for column in TALLIED {
            let mut events: Vec<_> = (5..8).map(decision).collect();
            let cell = match column.kind() {
                Type::Int => Cell::Int(1),
                Type::Bool => Cell::Bool(false),
                Type::List => Cell::List(Vec::new()),
                Type::Map => Cell::Map(vec![("args", "masked")]),
                _ => Cell::Text("warn"),
            };
            events[1].set(column, cell.clone()).unwrap();
            let Tallies { first, tallies } = Tallies::of(&events).unwrap();
            let counts: Vec<_> = tallies.iter().map(|tally| (tally.count, tally.earliest.0, tally.latest.0)).collect();
            assert_eq!((first, counts), (5, vec![(2, 5, 7), (1, 6, 6)]), "{column}");
            assert_eq!(tallies[1].cell(column), cell);
        }
    }

    #[test]
    fn events_with_a_gap_or_with_too_much_variety_have_no_tallies() {
        assert_eq!(Tallies::of(&[decision(1), decision(3)]), None);
        let varied = |seq| Event { detail: Some(format!("[{seq}]")), ..decision(seq) };
        assert!(Tallies::of(&(1..=64).map(varied).collect::<Vec<_>>()).is_some());
        assert_eq!(Tallies::of(&(1..=65).map(varied).collect::<Vec<_>>()), None);
    }
}
