//! Counts the selected decisions, by the value of a field or by the hour.

use crate::domain::{
    Error, Result,
    decision::{Outcome, Score},
    event::{Column, Kind, Row, Type},
    json::{self, Json, Shape},
    policy::field::{Field, Reader, Value},
    text,
    time::{HOUR, Time},
};
use crate::encoding::{
    batch::{Batch, BatchRow},
    event_json,
};
use crate::jobs::query::selection::Selection;
use crate::storage::trail::Trail;
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A count with more distinct values than this fails, which bounds its memory.
const VALUES_MAX: usize = 1_000_000;

#[derive(Debug, Serialize)]
pub struct ValueCount {
    /// The value as it is stored. It is null where the field is absent.
    pub value: Box<RawValue>,
    pub count: u64,
}

/// How often each value occurs, by the value's JSON text.
type Counts = HashMap<String, u64>;

/// What events are grouped by.
enum GroupBy {
    /// A column that does not hold JSON, such as `agent`.
    Column(Column),
    /// A field as a policy names it, such as `args.amount`.
    Field(Field),
}

impl GroupBy {
    fn parse(name: &str) -> Result<Self> {
        let column_name = if name == "risk.score" { "risk_score" } else { name };
        match Column::named(column_name) {
            Some(column) if column.kind() != Type::Json => Ok(Self::Column(column)),
            _ => Field::parse(name).map(Self::Field).map_err(Error::input),
        }
    }

    fn columns_to_read(&self) -> Vec<Column> {
        let source = match self {
            Self::Column(column) => Some(*column),
            Self::Field(field) => field.column,
        };
        match source {
            Some(column) => vec![column, Column::Kind, Column::Withheld],
            None => vec![Column::Kind, Column::Withheld],
        }
    }

    /// The row's distinct values as JSON text: the items of a list, or else the one value.
    fn values(&self, row: &BatchRow) -> BTreeSet<String> {
        match self {
            Self::Column(column) => column_values(row, *column),
            Self::Field(field) => field_values(row, field),
        }
    }
}

fn column_values(row: &BatchRow, column: Column) -> BTreeSet<String> {
    let mut written = String::new();
    event_json::write_cell(column, row.cell(column), &mut written);
    let cell = Json(&written);
    if cell.shape() == Shape::List {
        return cell.items().map(|Json(item)| item.to_owned()).collect();
    }
    BTreeSet::from([written])
}

fn field_values(row: &BatchRow, field: &Field) -> BTreeSet<String> {
    let reader = Reader::new(row, Score::default(), false);
    let value = reader.look_up(field);
    reader.items(&value).iter().map(as_json).collect()
}

fn as_json(value: &Value) -> String {
    match value {
        Value::Absent => "null".to_owned(),
        Value::Hidden { .. } => json::quoted(&value.describe()),
        _ => value.describe(),
    }
}

/// How many selected decisions have each value of a field, the commonest first. Each item of a list counts.
///
/// Events of every kind are counted if the field is `kind`, or if the selection names a kind.
pub fn count_by(trail: &Trail, selection: &Selection, name: &str) -> Result<Vec<ValueCount>> {
    let group_by = GroupBy::parse(name)?;
    let selects_kind = selection.globs.iter().any(|(column, _)| *column == Column::Kind);
    let counts_every_kind = selects_kind || matches!(group_by, GroupBy::Column(Column::Kind));
    let count_batch = |batch: &Batch| {
        let mut counts = Counts::new();
        for row in batch.rows() {
            let is_counted_kind = counts_every_kind || row.kind().is_some_and(Kind::is_decision);
            if !is_counted_kind || !selection.takes(&row) {
                continue;
            }
            for value in group_by.values(&row) {
                *counts.entry(value).or_default() += 1;
            }
        }
        counts
    };

    let query = selection.query(&group_by.columns_to_read());
    let mut totals = Counts::new();
    for tenant in selection.tenants(trail)? {
        trail.scan(&tenant, &query, count_batch, |_, counts| {
            for (value, count) in counts {
                *totals.entry(value).or_default() += count;
            }
            if totals.len() > VALUES_MAX {
                let name = text::quote(name);
                return Err(Error::input(format!("{name} has over a million values; narrow the selection")));
            }
            Ok(true)
        })?;
    }
    Ok(commonest_first(totals))
}

/// Values with equal counts are ordered by their text.
fn commonest_first(counts: Counts) -> Vec<ValueCount> {
    let mut counts: Vec<(String, u64)> = counts.into_iter().collect();
    counts.sort_by(|(a_value, a_count), (b_value, b_count)| b_count.cmp(a_count).then_with(|| a_value.cmp(b_value)));
    let mut sorted = Vec::new();
    for (text, count) in counts {
        if let Ok(value) = RawValue::from_string(text) {
            sorted.push(ValueCount { value, count });
        }
    }
    sorted
}

/// The number of selected decisions with each outcome, for each hour that had any.
pub fn by_hour(trail: &Trail, selection: &Selection) -> Result<BTreeMap<Time, BTreeMap<Outcome, u64>>> {
    let query = selection.query(&[Column::Outcome]);
    let mut hours = BTreeMap::<Time, BTreeMap<Outcome, u64>>::new();
    for tenant in selection.tenants(trail)? {
        trail.rows(&tenant, &query, |row| {
            if let Some(outcome) = row.outcome()
                && selection.takes(row)
            {
                let hour = Time(row.at().0 / HOUR * HOUR);
                let outcomes = hours.entry(hour).or_default();
                *outcomes.entry(outcome).or_default() += 1;
            }
            Ok(true)
        })?;
    }
    Ok(hours)
}
