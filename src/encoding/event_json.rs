//! Events as JSON: the exported line, and the canonical form that is hashed.

use super::batch::{Batch, BatchRow};
use crate::domain::{
    Error, Result,
    event::{Cell, Column, Event, Row, Type, check_format},
    json::{self, DEPTH_MAX, Json, Shape},
    text,
    time::Time,
};
use std::{fmt::Write, sync::LazyLock};

/// The columns under the hash in RFC 8785's order, each with its key written out.
static HASHED: LazyLock<Vec<(Column, String)>> = LazyLock::new(|| {
    let outside = [Column::Hash, Column::PrevHash, Column::Args, Column::Context, Column::ModelOutput];
    let mut columns: Vec<_> = Column::ALL.iter().filter(|column| !outside.contains(column)).collect();
    columns.sort_by_key(|column| column.name());
    columns.into_iter().map(keyed).collect()
});

static EXPORTED: LazyLock<Vec<(Column, String)>> = LazyLock::new(|| Column::ALL.iter().map(keyed).collect());

fn keyed(column: &Column) -> (Column, String) {
    (*column, format!("\"{column}\":"))
}

pub fn write_canonical(event: &impl Row, out: &mut String) {
    write_columns(event, &HASHED, out);
}

/// `write_canonical` for the rows of one batch: it passes over empty columns, and spells each label once.
pub fn canonical_writer(batch: &Batch) -> impl FnMut(&BatchRow, &mut String) {
    let spelt = |column: Column, key: &'static str| {
        batch.memo(column, move |text| {
            let mut out = String::new();
            if let Some(text) = text {
                out.extend([",", key]);
                json::write_text(&mut out, text);
            }
            out
        })
    };
    let present = HASHED.iter().filter(|(column, _)| batch.has(*column));
    let mut columns: Vec<_> =
        present.map(|(column, key)| (*column, &**key, batch.has_few(*column).then(|| spelt(*column, key)))).collect();
    move |row, out| {
        let start = out.len();
        for (column, key, spelt) in &mut columns {
            if let Some(spelt) = spelt {
                out.push_str(spelt.get(row));
                continue;
            }
            let cell = row.cell(*column);
            if !matches!(cell, Cell::Null) {
                out.push(',');
                out.push_str(key);
                write_cell(*column, cell, out);
            }
        }
        out.replace_range(start..out.len().min(start + 1), "{");
        out.push('}');
    }
}

/// The whole event on one line, its inputs verbatim.
pub fn line(event: &impl Row) -> String {
    let mut out = String::with_capacity(2048);
    write_columns(event, &EXPORTED, &mut out);
    out
}

fn write_columns(event: &impl Row, columns: &[(Column, String)], out: &mut String) {
    let mut separator = '{';
    for (column, key) in columns {
        let cell = event.cell(*column);
        if !matches!(cell, Cell::Null) {
            out.push(std::mem::replace(&mut separator, ','));
            out.push_str(key);
            write_cell(*column, cell, out);
        }
    }
    out.push('}');
}

pub fn write_cell(column: Column, cell: Cell, out: &mut String) {
    match cell {
        Cell::Null => out.push_str("null"),
        Cell::Int(digit @ 0..10) => out.push(char::from(b'0' + digit as u8)),
        Cell::Int(number) => drop(write!(out, "{number}")),
        Cell::Bool(flag) => out.push_str(if flag { "true" } else { "false" }),
        Cell::Time(time) => out.extend(["\"", str::from_utf8(&time.spelt()).unwrap_or_default(), "\""]),
        // Text that is more than one value could pose as several fields; as a string it fails its hash.
        Cell::Text(text) if column.kind() == Type::Json && Json(text).is_whole() => out.push_str(text),
        Cell::Text(text) => json::write_text(out, text),
        Cell::List(items) => json::write_list(out, items, |item, out| json::write_text(out, item)),
        Cell::Map(mut pairs) => {
            pairs.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()));
            json::write_object(out, pairs, |value, out| json::write_text(out, value));
        }
    }
}

/// Reads an exported line. It is strict, since a field that is dropped or coerced here would escape the hash.
pub fn parse(line: &str) -> Result<Event> {
    parse_stored(&json::compact_to_depth(line, DEPTH_MAX + 2).map_err(|error| Error::damaged(error.to_string()))?)
}

/// `parse`, for text in stored form.
pub fn parse_stored(stored: &str) -> Result<Event> {
    check_format(Json(stored).get("format").and_then(Json::integer).unwrap_or(0))?;
    let (mut event, mut required) = (Event::default(), 0);
    for (name, value) in Json(stored).entries() {
        let column = Column::named(&name)
            .ok_or_else(|| Error::damaged(format!("an event has no field {}", text::quote(&name))))?;
        set(&mut event, column, value)
            .ok_or_else(|| Error::damaged(format!("the event's `{column}` holds no valid value")))?;
        required += usize::from(!column.is_optional());
    }
    let mut needed = Column::ALL.iter().filter(|column| !column.is_optional());
    if required < needed.clone().count() {
        let missing = needed.find(|column| Json(stored).get(column.name()).is_none()).unwrap_or(&Column::Format);
        return Err(Error::damaged(format!("the event has no `{missing}`")));
    }
    Ok(event)
}

fn set(event: &mut Event, column: Column, value: Json) -> Option<()> {
    let mut put = |cell: Cell| event.set(column, cell).ok();
    match (column.kind(), value.shape()) {
        (_, Shape::Null) => None,
        (Type::Int, _) => put(Cell::Int(value.integer()?)),
        (Type::Bool, _) => put(Cell::Bool(value.0.parse().ok()?)),
        (Type::Time, _) => {
            let text = value.text()?;
            let time = Time(text.parse::<jiff::Timestamp>().ok()?.as_millisecond());
            put(Cell::Time(Some(time).filter(|time| time.spelt() == text.as_bytes())?))
        }
        (Type::Label | Type::Text, _) => put(Cell::Text(&value.text()?)),
        (Type::Json, _) if column == Column::Detail => {
            let mut sorted = String::new();
            value.write_sorted(&mut sorted);
            put(Cell::Text(&sorted))
        }
        (Type::Json, _) => put(Cell::Text(value.0)),
        (Type::List, Shape::List) => {
            let items = value.items().map(Json::text).collect::<Option<Vec<_>>>()?;
            put(Cell::List(items.iter().map(|item| &**item).collect()))
        }
        (Type::Map, Shape::Object) => {
            let pairs = value.entries().map(|(key, value)| Some((key, value.text()?))).collect::<Option<Vec<_>>>()?;
            put(Cell::Map(pairs.iter().map(|(key, value)| (&**key, &**value)).collect()))
        }
        _ => None,
    }
}

/// An event that serializes as its exported line, to stand inside other JSON.
pub fn raw(event: &impl Row) -> Box<serde_json::value::RawValue> {
    let line = line(event);
    // A damaged input is no JSON; showing the line as text beats hiding the event.
    serde_json::value::RawValue::from_string(line.clone())
        .unwrap_or_else(|_| serde_json::value::to_raw_value(&line).expect("text is valid JSON"))
}
