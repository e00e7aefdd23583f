//! Reads an event from its exported line.
//!
//! The reader is strict, because a field that it dropped or coerced would escape the check of the event's hash.

use crate::domain::{
    Error, Result,
    event::{Cell, Column, Event, Type, check_format},
    json::{self, DEPTH_MAX, Json, Shape},
    text,
    time::Time,
};
use jiff::Timestamp;

/// An input may be nested to `DEPTH_MAX` by itself, so the line that holds it needs more.
const LINE_DEPTH_MAX: usize = DEPTH_MAX + 2;

/// Reads an exported line.
pub fn parse(line: &str) -> Result<Event> {
    let stored = json::compact_to_depth(line, LINE_DEPTH_MAX).map_err(|error| Error::damaged(error.to_string()))?;
    parse_stored(&stored)
}

/// Like `parse`, for text that is already in stored form.
pub fn parse_stored(stored: &str) -> Result<Event> {
    let object = Json(stored);
    let format = object.get("format").and_then(Json::integer).unwrap_or(0);
    check_format(format)?;

    let mut event = Event::default();
    let mut required_found = 0;
    for (name, value) in object.entries() {
        let Some(column) = Column::named(&name) else {
            return Err(Error::damaged(format!("an event has no field {}", text::quote(&name))));
        };
        if set_field(&mut event, column, value).is_none() {
            return Err(Error::damaged(format!("the event's `{column}` holds no valid value")));
        }
        if !column.is_optional() {
            required_found += 1;
        }
    }
    if required_found < required_columns().count() {
        let missing = required_columns().find(|column| object.get(column.name()).is_none()).unwrap_or(Column::Format);
        return Err(Error::damaged(format!("the event has no `{missing}`")));
    }
    Ok(event)
}

fn required_columns() -> impl Iterator<Item = Column> {
    Column::ALL.iter().copied().filter(|column| !column.is_optional())
}

/// Sets one field from its JSON value. Gives `None` if the value is not one that the writer could have written.
fn set_field(event: &mut Event, column: Column, value: Json) -> Option<()> {
    let mut set = |cell: Cell| event.set(column, cell).ok();
    match (column.kind(), value.shape()) {
        (_, Shape::Null) => None,
        (Type::Int, _) => set(Cell::Int(value.integer()?)),
        (Type::Bool, _) => set(Cell::Bool(value.0.parse().ok()?)),
        (Type::Time, _) => set(Cell::Time(exact_time(value)?)),
        (Type::Label | Type::Text, _) => set(Cell::Text(&value.text()?)),
        // `detail` is hashed with sorted keys, whereas an input is hashed exactly as it stands.
        (Type::Json, _) if column == Column::Detail => {
            let mut sorted = String::new();
            value.write_sorted(&mut sorted);
            set(Cell::Text(&sorted))
        }
        (Type::Json, _) => set(Cell::Text(value.0)),
        (Type::List, Shape::List) => {
            let items = value.items().map(Json::text).collect::<Option<Vec<_>>>()?;
            let borrowed = items.iter().map(|item| item.as_ref()).collect();
            set(Cell::List(borrowed))
        }
        (Type::Map, Shape::Object) => {
            let mut pairs = Vec::new();
            for (key, member) in value.entries() {
                pairs.push((key, member.text()?));
            }
            let borrowed = pairs.iter().map(|(key, text)| (key.as_ref(), text.as_ref())).collect();
            set(Cell::Map(borrowed))
        }
        _ => None,
    }
}

/// Reads a time, provided that it is written exactly as the writer would write it.
fn exact_time(value: Json) -> Option<Time> {
    let text = value.text()?;
    let instant: Timestamp = text.parse().ok()?;
    let time = Time(instant.as_millisecond());
    (time.spelt() == text.as_bytes()).then_some(time)
}
