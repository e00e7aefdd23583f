//! Lengths of time, in milliseconds.

use crate::domain::{Error, Result, serde_as_text, text};
use std::{fmt, str::FromStr};

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;

const SPAN_MAX: i64 = 36_500 * DAY;

/// A positive length of time in milliseconds, written as `90s`, `1h30m` or `7d`. A day is always 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub i64);

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match parse_millis(text.trim()) {
            Some(millis @ 1..=SPAN_MAX) => Ok(Self(millis)),
            _ => Err(Error::input(format!(
                "{} is no span of time from 1ms to 36500d; write 90s, 30m, 24h or 7d",
                text::quote(text)
            ))),
        }
    }
}

/// Adds up the parts of a text such as `1h30m`. Each part is a count followed by a unit.
fn parse_millis(text: &str) -> Option<i64> {
    let mut total = 0_i64;
    let mut rest = text;
    while !rest.is_empty() {
        let count_end = rest.find(|c: char| !c.is_ascii_digit())?;
        let (count, after_count) = rest.split_at(count_end);
        let unit_end = after_count.find(|c: char| c.is_ascii_digit()).unwrap_or(after_count.len());
        let (unit, after_unit) = after_count.split_at(unit_end);

        let count: i64 = count.parse().ok()?;
        let unit_millis = unit_millis(unit.trim())?;
        let part = count.checked_mul(unit_millis)?;
        total = total.checked_add(part)?;
        rest = after_unit;
    }
    Some(total)
}

fn unit_millis(unit: &str) -> Option<i64> {
    match unit {
        "w" | "week" | "weeks" => Some(WEEK),
        "d" | "day" | "days" => Some(DAY),
        "h" | "hour" | "hours" => Some(HOUR),
        "m" | "min" | "minute" | "minutes" => Some(MINUTE),
        "s" | "sec" | "second" | "seconds" => Some(SECOND),
        "ms" => Some(1),
        _ => None,
    }
}

/// Writes the span in the largest unit, up to days, that divides it.
impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(millis) = *self;
        for (unit_millis, unit) in [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s")] {
            if millis % unit_millis == 0 {
                return write!(out, "{}{unit}", millis / unit_millis);
            }
        }
        write!(out, "{millis}ms")
    }
}

serde_as_text!(Span);
