//! Avro's binary form of the records that every decision passes through, written field by field. The library looks up
//! each field in the schema, which cost a fifth of the stages' time. A test holds the two to the same bytes.

use super::{FleetAnswer, Reply};
use crate::domain::{
    Tenant,
    decimal::Amount,
    decision::{Cause, Count, Finding, Hit, Increment, Outcome, Probe, Score, Tri, Truth},
    digest::Key,
    event::{Cell, Column, Event, Row, Type},
    message::{Answer, Decision, Intent, Origin, SourceOffset, Status, Submission},
    time::Time,
};

pub(super) trait Datum: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// `None` if the bytes are not such a value.
    fn get(from: &mut &[u8]) -> Option<Self>;
}

impl Datum for i64 {
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = ((self << 1) ^ (self >> 63)) as u64;
        while rest > 0x7f {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn get(from: &mut &[u8]) -> Option<Self> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let byte = *from.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }
}

fn put_bytes(bytes: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    (bytes.as_ref().len() as i64).put(out);
    out.extend_from_slice(bytes.as_ref());
}

fn get_bytes<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = i64::get(from)?.try_into().ok()?;
    from.split_off(..length)
}

fn get_text<'a>(from: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(get_bytes(from)?).ok()
}

fn put_items<T>(items: &[T], out: &mut Vec<u8>, put: impl Fn(&T, &mut Vec<u8>)) {
    if !items.is_empty() {
        (items.len() as i64).put(out);
        items.iter().for_each(|item| put(item, out));
    }
    out.push(0);
}

/// Every item takes a byte, so a false count runs out of bytes before it has reserved much.
fn get_items<'a, T>(from: &mut &'a [u8], get: impl Fn(&mut &'a [u8]) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    loop {
        let count = i64::get(from)?;
        match count {
            0 => return Some(items),
            // The block's size in bytes follows a negative count.
            ..0 => _ = i64::get(from)?,
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            items.push(get(from)?);
        }
    }
}

/// The branch of a union of null and one other type.
fn get_presence(from: &mut &[u8]) -> Option<bool> {
    [false, true].get(usize::try_from(i64::get(from)?).ok()?).copied()
}

macro_rules! values {
    ($($($type:ty),+: |$value:ident, $out:ident| $put:expr, |$from:ident| $get:expr;)+) => {$($(
        impl Datum for $type {
            fn put(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $put
            }

            fn get($from: &mut &[u8]) -> Option<Self> {
                $get
            }
        }
    )+)+};
}

values! {
    i32, u32: |number, out| i64::from(*number).put(out), |from| i64::get(from)?.try_into().ok();
    bool: |flag, out| out.push((*flag).into()), |from| [false, true].get(usize::from(*from.split_off_first()?)).copied();
    Time: |time, out| time.0.put(out), |from| i64::get(from).map(Time);
    Vec<u8>: |bytes, out| put_bytes(bytes, out), |from| get_bytes(from).map(Into::into);
    String: |text, out| put_bytes(text, out), |from| get_text(from).map(Into::into);
    Intent, Status, Outcome, Tri, Cause: |named, out| put_bytes(named.name(), out), |from| Self::named(get_text(from)?);
    Tenant, Key, Amount: |value, out| put_bytes(value.to_string(), out), |from| get_text(from)?.parse().ok();
}

impl<T: Datum> Datum for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        i64::from(self.is_some()).put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn get(from: &mut &[u8]) -> Option<Self> {
        if get_presence(from)? { T::get(from).map(Some) } else { Some(None) }
    }
}

impl<T: Datum> Datum for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_items(self, out, T::put);
    }

    fn get(from: &mut &[u8]) -> Option<Self> {
        get_items(from, T::get)
    }
}

/// The fields in the schema's order. Those after `;` are not sent.
macro_rules! records {
    ($($type:ident { $($field:ident),+ $(; $unsent:ident)? })+) => {$(
        impl Datum for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)+
            }

            fn get(from: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Datum::get(from)?,)+ $($unsent: Default::default())? })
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
    fn put(&self, out: &mut Vec<u8>) {
        for column in Column::ALL {
            let cell = self.cell(*column);
            if column.is_optional() {
                i64::from(!matches!(cell, Cell::Null)).put(out);
            }
            match cell {
                Cell::Null => {}
                Cell::Int(number) | Cell::Time(Time(number)) => number.put(out),
                Cell::Bool(flag) => flag.put(out),
                Cell::Text(text) => put_bytes(text, out),
                Cell::List(items) => put_items(&items, out, |item, out| put_bytes(item, out)),
                Cell::Map(pairs) => put_items(&pairs, out, |(key, value), out| {
                    [key, value].iter().for_each(|text| put_bytes(text, out))
                }),
            }
        }
    }

    fn get(from: &mut &[u8]) -> Option<Self> {
        let mut event = Self::default();
        for column in Column::ALL {
            if column.is_optional() && !get_presence(from)? {
                continue;
            }
            let cell = match column.kind() {
                Type::Int => Cell::Int(Datum::get(from)?),
                Type::Bool => Cell::Bool(Datum::get(from)?),
                Type::Time => Cell::Time(Datum::get(from)?),
                Type::Label | Type::Text | Type::Json => Cell::Text(get_text(from)?),
                Type::List => Cell::List(get_items(from, get_text)?),
                Type::Map => Cell::Map(get_items(from, |from| Some((get_text(from)?, get_text(from)?)))?),
            };
            event.set(*column, cell).ok()?;
        }
        Some(event)
    }
}
