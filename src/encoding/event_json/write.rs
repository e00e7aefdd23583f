//! Writes an event as JSON. A change to the canonical form changes every hash, so it needs a new format version.

use crate::domain::{
    event::{Cell, Column, Row, Type},
    json::{self, Json},
    time::Time,
};
use crate::encoding::{
    batch::{Batch, BatchRow, Memo},
    raw_json::Raw,
};
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use std::{fmt::Write, slice, sync::LazyLock};

/// Enough for the exported line of most events.
const LINE_CAPACITY: usize = 2048;

/// The columns that the canonical form leaves out. The inputs are covered through their hashes, so that they can be
/// erased, and `prev_hash` is appended to the canonical form.
const NOT_CANONICAL: [Column; 5] = [Column::Hash, Column::PrevHash, Column::Args, Column::Context, Column::ModelOutput];

/// The fields of the canonical form, in RFC 8785's order.
static CANONICAL_FIELDS: LazyLock<Vec<Field>> = LazyLock::new(|| {
    let mut columns: Vec<_> = Column::ALL.iter().copied().filter(|column| !NOT_CANONICAL.contains(column)).collect();
    columns.sort_by_key(|column| column.name());
    columns.into_iter().map(Field::new).collect()
});

/// The fields of an exported line, in the order in which they are written.
static EXPORTED_FIELDS: LazyLock<Vec<Field>> = LazyLock::new(|| Column::ALL.iter().copied().map(Field::new).collect());

/// A column with its JSON key, which is formatted once for all events.
struct Field {
    column: Column,
    /// The name in quotes, followed by a colon.
    key: String,
}

impl Field {
    fn new(column: Column) -> Self {
        Self { column, key: format!("\"{column}\":") }
    }
}

/// Writes the form of an event that is hashed.
pub fn write_canonical(event: &impl Row, out: &mut String) {
    write_fields(event, &CANONICAL_FIELDS, out);
}

/// The whole event on one line, with its inputs exactly as they are stored.
pub fn line(event: &impl Row) -> String {
    let mut out = String::with_capacity(LINE_CAPACITY);
    write_fields(event, &EXPORTED_FIELDS, &mut out);
    out
}

/// An event's exported line, which serde embeds unchanged in other JSON.
pub(crate) struct Embedded(String);

impl Serialize for Embedded {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let line = Raw(Json(&self.0));
        // A damaged input makes the line invalid JSON. It is better to show the line as a string than to hide it.
        if line.is_valid() { line.serialize(out) } else { out.serialize_str(&self.0) }
    }
}

pub(crate) fn embedded(event: &impl Row) -> Embedded {
    Embedded(line(event))
}

/// `embedded` as a `RawValue`. That cannot hold the key that serde_json reserves, so such a line becomes a string.
pub fn raw(event: &impl Row) -> Box<RawValue> {
    let line = line(event);
    match RawValue::from_string(line.clone()) {
        Ok(json) => json,
        Err(_) => to_raw_value(&line).expect("text is valid JSON"),
    }
}

/// Writes an object of those of the fields that are not null.
fn write_fields(event: &impl Row, fields: &[Field], out: &mut String) {
    let mut separator = '{';
    for field in fields {
        let cell = event.cell(field.column);
        if matches!(cell, Cell::Null) {
            continue;
        }
        out.push(separator);
        out.push_str(&field.key);
        write_cell(field.column, cell, out);
        separator = ',';
    }
    out.push('}');
}

/// A faster `write_canonical` for the rows of one batch. It skips the columns that are null in every row, and formats
/// each value of a column with few distinct values only once.
pub fn canonical_writer(batch: &Batch) -> impl FnMut(&BatchRow, &mut String) {
    let mut write_rows = canonical_forms_writer(batch);
    let mut form = String::new();
    move |row, out| {
        write_rows(slice::from_ref(row), slice::from_mut(&mut form));
        out.push_str(&form);
    }
}

/// As `canonical_writer`, but it replaces one text for each of several rows. It goes field by field, so that it reads
/// each column's memory in order.
pub(crate) fn canonical_forms_writer(batch: &Batch) -> impl FnMut(&[BatchRow], &mut [String]) {
    let mut writers = Vec::new();
    for field in CANONICAL_FIELDS.iter() {
        if !batch.has(field.column) {
            continue;
        }
        let mut memo = None;
        if batch.has_few(field.column) {
            memo = Some(batch.memo(field.column, move |text| text_member(field, text)));
        }
        writers.push(MemberWriter { field, memo });
    }
    move |rows, forms| {
        forms.iter_mut().for_each(String::clear);
        for writer in &mut writers {
            writer.write(rows, forms);
        }
        for form in forms {
            // Every member starts with a comma, and the opening brace takes the place of the first.
            form.replace_range(..form.len().min(1), "{");
            form.push('}');
        }
    }
}

/// Writes one field of the rows of a batch.
struct MemberWriter<F> {
    field: &'static Field,
    /// The formatted member for each value, if the column has few distinct values.
    memo: Option<Memo<String, F>>,
}

impl<F: FnMut(Option<&str>) -> String> MemberWriter<F> {
    /// Adds `,"key":value` to each row's form, or nothing if the value is null.
    fn write(&mut self, rows: &[BatchRow], forms: &mut [String]) {
        let Field { column, key } = self.field;
        let rows = rows.iter().zip(forms);
        if let Some(memo) = &mut self.memo {
            rows.for_each(|(row, form)| form.push_str(memo.get(row)));
        } else if matches!(column.kind(), Type::Label | Type::Text) {
            // Most fields that remain are ids and hashes, which are read more quickly as text than as a cell.
            for (row, form) in rows {
                if let Some(text) = row.text(*column) {
                    form.push(',');
                    form.push_str(key);
                    json::write_text(form, text);
                }
            }
        } else {
            for (row, form) in rows {
                let cell = row.cell(*column);
                if !matches!(cell, Cell::Null) {
                    form.push(',');
                    form.push_str(key);
                    write_cell(*column, cell, form);
                }
            }
        }
    }
}

/// Formats `,"key":"text"`, or nothing if there is no text.
fn text_member(field: &Field, text: Option<&str>) -> String {
    let mut out = String::new();
    if let Some(text) = text {
        out.push(',');
        out.push_str(&field.key);
        json::write_text(&mut out, text);
    }
    out
}

/// Writes the value of one field as JSON.
pub fn write_cell(column: Column, cell: Cell, out: &mut String) {
    match cell {
        Cell::Null => out.push_str("null"),
        Cell::Int(number) => write_int(number, out),
        Cell::Bool(flag) => out.push_str(if flag { "true" } else { "false" }),
        Cell::Time(time) => write_time(time, out),
        // Tampered text that holds more than one value could pose as several fields. It is written as a string
        // instead, which makes the event fail its hash.
        Cell::Text(text) if column.kind() == Type::Json && Json(text).is_whole() => out.push_str(text),
        Cell::Text(text) => json::write_text(out, text),
        Cell::List(items) => json::write_list(out, items, |item, out| json::write_text(out, item)),
        Cell::Map(mut pairs) => {
            pairs.sort_by(|(left, _), (right, _)| json::compare_keys(left, right));
            json::write_object(out, pairs, |value, out| json::write_text(out, value));
        }
    }
}

fn write_int(number: i64, out: &mut String) {
    // Most integers in an event have one digit, and pushing it is faster than formatting it.
    if (0..10).contains(&number) {
        out.push(char::from(b'0' + number as u8));
    } else {
        write!(out, "{number}").expect("writing to a string cannot fail");
    }
}

fn write_time(time: Time, out: &mut String) {
    let ascii = time.spelt();
    out.push('"');
    out.push_str(str::from_utf8(&ascii).unwrap_or_default());
    out.push('"');
}
