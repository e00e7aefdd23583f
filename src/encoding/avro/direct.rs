//! Reads and writes Avro's binary form field by field, for the records that every decision passes through.
//!
//! The library looks up each field in the schema, which would take a fifth of the stages' time. A test checks that the
//! library and this file give the same bytes.

use super::records::{FleetAnswer, Reply};
use crate::domain::{
    Tenant,
    decimal::Amount,
    decision::{Cause, Count, Finding, Hit, Increment, Outcome, Probe, Score, Tri, Truth},
    digest::Key,
    event::{Cell, Column, Event, Row, Type},
    message::{Answer, Decision, Intent, Origin, SourceOffset, Status, Submission},
    time::Time,
};

/// Each byte of a variable-length integer holds this many of its bits, lowest first.
const VARINT_BITS: usize = 7;
const VARINT_MASK: u8 = 0x7f;
/// The bit that says that another byte of the integer follows.
const VARINT_CONTINUES: u8 = 0x80;

/// A value that has a binary form in Avro.
pub(super) trait Datum: Sized {
    fn write(&self, out: &mut Vec<u8>);

    /// Reads a value from the start of `from`, and advances past it. Gives `None` if the bytes are not such a value.
    fn read(from: &mut &[u8]) -> Option<Self>;
}

/// An Avro `long` is a variable-length integer in zigzag coding, which moves the sign to the lowest bit.
impl Datum for i64 {
    fn write(&self, out: &mut Vec<u8>) {
        let mut zigzag = ((self << 1) ^ (self >> 63)) as u64;
        while zigzag > u64::from(VARINT_MASK) {
            out.push(zigzag as u8 | VARINT_CONTINUES);
            zigzag >>= VARINT_BITS;
        }
        out.push(zigzag as u8);
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        let mut zigzag = 0;
        for shift in (0..u64::BITS).step_by(VARINT_BITS) {
            let byte = *from.split_off_first()?;
            zigzag |= u64::from(byte & VARINT_MASK) << shift;
            if byte & VARINT_CONTINUES == 0 {
                let value_bits = (zigzag >> 1) as i64;
                let sign_bit = (zigzag & 1) as i64;
                return Some(value_bits ^ -sign_bit);
            }
        }
        None
    }
}

fn write_bytes(bytes: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    let bytes = bytes.as_ref();
    let length = bytes.len() as i64;
    length.write(out);
    out.extend_from_slice(bytes);
}

fn read_bytes<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(i64::read(from)?).ok()?;
    from.split_off(..length)
}

fn read_text<'a>(from: &mut &'a [u8]) -> Option<&'a str> {
    let bytes = read_bytes(from)?;
    str::from_utf8(bytes).ok()
}

/// Writes an array or a map as one block, followed by the empty block that ends it.
fn write_items<T>(items: &[T], out: &mut Vec<u8>, write_item: impl Fn(&T, &mut Vec<u8>)) {
    if !items.is_empty() {
        let count = items.len() as i64;
        count.write(out);
        for item in items {
            write_item(item, out);
        }
    }
    out.push(0);
}

/// Reads the blocks of an array or a map.
///
/// Nothing is reserved from a block's count. Every item takes at least a byte, so a false count runs out of input
/// before it has used much memory.
fn read_items<'a, T>(from: &mut &'a [u8], read_item: impl Fn(&mut &'a [u8]) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    loop {
        let count = i64::read(from)?;
        if count == 0 {
            return Some(items);
        }
        if count < 0 {
            // A negative count is followed by the block's size in bytes, which is not needed here.
            i64::read(from)?;
        }
        for _ in 0..count.unsigned_abs() {
            items.push(read_item(from)?);
        }
    }
}

/// Writes the branch of a union of null and one other type.
fn write_presence(is_present: bool, out: &mut Vec<u8>) {
    i64::from(is_present).write(out);
}

/// Reads the branch of a union of null and one other type. Gives true if a value follows.
fn read_presence(from: &mut &[u8]) -> Option<bool> {
    match i64::read(from)? {
        0 => Some(false),
        1 => Some(true),
        _ => None,
    }
}

impl Datum for bool {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        match from.split_off_first()? {
            0 => Some(false),
            1 => Some(true),
            _ => None,
        }
    }
}

impl Datum for Time {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        i64::read(from).map(Time)
    }
}

impl Datum for Vec<u8> {
    fn write(&self, out: &mut Vec<u8>) {
        write_bytes(self, out);
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        read_bytes(from).map(<[u8]>::to_vec)
    }
}

impl Datum for String {
    fn write(&self, out: &mut Vec<u8>) {
        write_bytes(self, out);
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        read_text(from).map(str::to_owned)
    }
}

impl<T: Datum> Datum for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        write_presence(self.is_some(), out);
        if let Some(value) = self {
            value.write(out);
        }
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        let is_present = read_presence(from)?;
        let value = if is_present { Some(T::read(from)?) } else { None };
        Some(value)
    }
}

impl<T: Datum> Datum for Vec<T> {
    fn write(&self, out: &mut Vec<u8>) {
        write_items(self, out, T::write);
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        read_items(from, T::read)
    }
}

/// Implements `Datum` for narrower integers, which Avro writes as it writes a `long`.
macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Datum for $type {
            fn write(&self, out: &mut Vec<u8>) {
                i64::from(*self).write(out);
            }

            fn read(from: &mut &[u8]) -> Option<Self> {
                i64::read(from)?.try_into().ok()
            }
        }
    )+};
}

integers!(i32, u32);

/// Implements `Datum` for enums from `named_enum!`. Each is written as a string that holds the variant's name.
macro_rules! named_enums {
    ($($type:ty),+) => {$(
        impl Datum for $type {
            fn write(&self, out: &mut Vec<u8>) {
                write_bytes(self.name(), out);
            }

            fn read(from: &mut &[u8]) -> Option<Self> {
                Self::named(read_text(from)?)
            }
        }
    )+};
}

named_enums!(Intent, Status, Outcome, Tri, Cause);

/// Implements `Datum` for types that are written as a string, through `Display` and `FromStr`.
macro_rules! text_values {
    ($($type:ty),+) => {$(
        impl Datum for $type {
            fn write(&self, out: &mut Vec<u8>) {
                write_bytes(self.to_string(), out);
            }

            fn read(from: &mut &[u8]) -> Option<Self> {
                read_text(from)?.parse().ok()
            }
        }
    )+};
}

text_values!(Tenant, Key, Amount);

/// Implements `Datum` for structs. The fields must be listed in the order of the schema. A field after `;` is not
/// sent, and gets its default value when the record is read.
macro_rules! records {
    ($($type:ident { $($field:ident),+ $(; $unsent:ident)? })+) => {$(
        impl Datum for $type {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$field.write(out);)+
            }

            fn read(from: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Datum::read(from)?,)+ $($unsent: Default::default())? })
            }
        }
    )+};
}

records! {
    Submission { intent, origin, known_tenant_only, wants_event, finding, draft }
    Origin { place, correlation, record }
    SourceOffset { topic, topic_id, partition, offset }
    Finding { score, hits, counts; untimed }
    Score { least, doubt }
    Hit { rule, truth, session, probe }
    Truth { least, most, cause, field }
    Probe { key, amount }
    Count { tracker, share }
    Increment { key, amount, doubt }
    Decision { event_id, seq, at, outcome, enforced, rule, reason, policy_hash, expires_at, released }
    Answer { status, decision, error, event }
    Reply { correlation, answer }
    FleetAnswer { request, id, tenant, correlation, status, decision, error }
}

impl Datum for Event {
    fn write(&self, out: &mut Vec<u8>) {
        for &column in Column::ALL {
            let cell = self.cell(column);
            if column.is_optional() {
                let is_present = !matches!(cell, Cell::Null);
                write_presence(is_present, out);
            }
            write_cell(cell, out);
        }
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        let mut event = Self::default();
        for &column in Column::ALL {
            if column.is_optional() && !read_presence(from)? {
                continue;
            }
            let cell = read_cell(column.kind(), from)?;
            event.set(column, cell).ok()?;
        }
        Some(event)
    }
}

fn write_cell(cell: Cell, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => {}
        Cell::Int(number) => number.write(out),
        Cell::Bool(flag) => flag.write(out),
        Cell::Time(time) => time.write(out),
        Cell::Text(text) => write_bytes(text, out),
        Cell::List(items) => write_items(&items, out, |item, out| write_bytes(item, out)),
        Cell::Map(pairs) => write_items(&pairs, out, |(key, value), out| {
            write_bytes(key, out);
            write_bytes(value, out);
        }),
    }
}

fn read_cell<'a>(kind: Type, from: &mut &'a [u8]) -> Option<Cell<'a>> {
    match kind {
        Type::Int => i64::read(from).map(Cell::Int),
        Type::Bool => bool::read(from).map(Cell::Bool),
        Type::Time => Time::read(from).map(Cell::Time),
        Type::Label | Type::Text | Type::Json => read_text(from).map(Cell::Text),
        Type::List => read_items(from, read_text).map(Cell::List),
        Type::Map => read_items(from, read_map_entry).map(Cell::Map),
    }
}

fn read_map_entry<'a>(from: &mut &'a [u8]) -> Option<(&'a str, &'a str)> {
    let key = read_text(from)?;
    let value = read_text(from)?;
    Some((key, value))
}
