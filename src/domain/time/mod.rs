//! Instants and spans, in milliseconds.

use super::{Error, Result, decimal::Decimal, text};
use jiff::{
    Timestamp, civil,
    tz::{Offset, TimeZone},
};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Milliseconds since 1970, UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

impl Time {
    /// The start of the year 9000, which leaves room to add any span.
    pub const END: Self = Self(221_845_392_000_000);

    /// Reads a time as logs spell it. One with no offset is read in `zone`, and is ambiguous without that.
    pub fn parse(given: &str, zone: Option<&TimeZone>) -> Result<Self> {
        let text = given.trim();
        let bad = |why: &str| {
            Error::input(format!("the time {} {why}; write it as 2026-12-14T09:14:03Z", text::quote(given)))
        };
        let millis = if let Some(number) = Decimal::parse(text) {
            number
                .amount()
                .and_then(|epoch| epoch_millis(epoch.whole, epoch.fraction))
                .ok_or_else(|| bad("is no count of seconds, milliseconds, microseconds or nanoseconds since 1970"))?
        } else {
            let text = match text.strip_suffix("UTC").or_else(|| text.strip_suffix("GMT")) {
                Some(rest) => format!("{}Z", rest.trim_end()),
                None => text.replace(" +", "+").replace(" -", "-"),
            };
            let instant = match (text.parse::<Timestamp>(), zone) {
                (Ok(instant), _) => instant,
                (_, zone) => match (text.parse::<civil::DateTime>(), zone) {
                    (Ok(local), Some(zone)) => zone
                        .to_ambiguous_timestamp(local)
                        .unambiguous()
                        .map_err(|_| bad("falls in a change of the clocks, so it needs an offset"))?,
                    (Ok(_), None) => {
                        return Err(bad("has no time zone, so it is ambiguous (`ingest` takes one as --zone)"));
                    }
                    (Err(_), _) => jiff::fmt::rfc2822::DateTimeParser::new()
                        .parse_timestamp(given.trim())
                        .map_err(|_| bad("cannot be read"))?,
                },
            };
            instant.as_millisecond()
        };
        if (0..Self::END.0).contains(&millis) { Ok(Self(millis)) } else { Err(bad("is before 1970 or after 8999")) }
    }

    /// The end of a range as people type it: a time, a plain date (UTC), or a span before `now`, such as `7d`.
    pub fn parse_bound(text: &str, now: Time) -> Result<Self> {
        match text.trim() {
            "now" => Ok(now),
            text => match text.parse::<Span>() {
                Ok(span) => Ok(now.minus(span.0)),
                Err(_) => Self::parse(text, Some(&TimeZone::UTC))
                    .map_err(|error| Error::input(format!("{error}, as a date, or as a span such as 7d"))),
            },
        }
    }

    pub fn plus(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    pub fn minus(self, millis: i64) -> Self {
        Self(self.0.saturating_sub(millis))
    }

    pub fn day(self) -> i64 {
        self.0.div_euclid(DAY)
    }

    pub fn instant(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }

    /// `2026-12-14`.
    pub fn date(self) -> String {
        self.to_string()[..10].to_owned()
    }

    /// RFC 3339, UTC, with milliseconds.
    pub fn spelt(self) -> [u8; 24] {
        let civil = Offset::UTC.to_datetime(self.instant());
        let mut out = *b"0000-00-00T00:00:00.000Z";
        let mut put = |end: usize, width: usize, mut value: u16| {
            for digit in out[end - width..end].iter_mut().rev() {
                *digit = b'0' + (value % 10) as u8;
                value /= 10;
            }
        };
        put(4, 4, civil.year() as u16);
        put(7, 2, civil.month() as u16);
        put(10, 2, civil.day() as u16);
        put(13, 2, civil.hour() as u16);
        put(16, 2, civil.minute() as u16);
        put(19, 2, civil.second() as u16);
        put(23, 3, civil.millisecond() as u16);
        out
    }
}

/// The unit is told by size. Each accepted range starts in 1973, so none overlap, and `20261214` is refused.
fn epoch_millis(whole: u128, fraction: u128) -> Option<i64> {
    let millis = match whole.checked_ilog10()? {
        8..=10 => whole * 1000 + fraction / 10_u128.pow(33),
        11..=13 => whole,
        14..=16 => whole / 1000,
        17..=19 => whole / 1_000_000,
        _ => return None,
    };
    millis.try_into().ok()
}

/// A zone by its IANA name or as a fixed offset, from the rules built into the binary.
pub fn zone(name: &str) -> Result<TimeZone> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(
        || {
            Error::input(format!(
                "unknown time zone {}; use a name such as Europe/Berlin, or +02:00",
                text::quote(name)
            ))
        },
    )
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(str::from_utf8(&self.spelt()).unwrap_or_default())
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { out.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return i64::deserialize(from).map(Self);
        }
        let instant = String::deserialize(from)?.parse::<Timestamp>().map_err(serde::de::Error::custom)?;
        Ok(Self(instant.as_millisecond()))
    }
}

/// A positive length of time, written `90s`, `1h30m` or `7d`. A day is 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub i64);

const UNITS: [(i64, &[&str]); 6] = [
    (7 * DAY, &["w", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (HOUR, &["h", "hour", "hours"]),
    (MINUTE, &["m", "min", "minute", "minutes"]),
    (SECOND, &["s", "sec", "second", "seconds"]),
    (1, &["ms"]),
];

impl FromStr for Span {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (mut rest, mut total) = (text.trim(), 0_i64);
            while !rest.is_empty() {
                let (count, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
                let (unit, after) = after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
                let (size, _) = UNITS.iter().find(|(_, names)| names.contains(&unit.trim()))?;
                total = total.checked_add(count.parse::<i64>().ok()?.checked_mul(*size)?)?;
                rest = after;
            }
            (1..=36_500 * DAY).contains(&total).then_some(Self(total))
        };
        read().ok_or_else(|| {
            Error::input(format!(
                "{} is no span of time from 1ms to 36500d; write 90s, 30m, 24h or 7d",
                text::quote(text)
            ))
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (size, names) = UNITS[1..].iter().find(|(size, _)| self.0 % size == 0).unwrap_or(&UNITS[5]);
        write!(out, "{}{}", self.0 / size, names[0])
    }
}

super::serde_as_text!(Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2026-12-14T09:14:03.250Z",
            "2026-12-14 09:14:03.25+00",
            "2026-12-14T10:14:03.250999+01:00",
            "2026-12-14 04:14:03.250 -0500",
            "2026-12-14 09:14:03.250 UTC",
            "2026-12-14t09:14:03,250z",
            "1797239643.25",
            "1797239643250",
            "1797239643250000",
            "1797239643250000000",
        ] {
            assert_eq!(Time::parse(text, None).unwrap().to_string(), "2026-12-14T09:14:03.250Z", "{text}");
        }
    }

    #[test]
    fn unclear_times_say_why() {
        for (text, why) in [
            ("2026-12-14T09:14:03", "no time zone"),
            ("01/02/2026", "cannot be read"),
            ("20261214", "since 1970"),
            ("1969-12-31T00:00:00Z", "before 1970"),
            ("1e999999999", "since 1970"),
        ] {
            assert!(Time::parse(text, None).unwrap_err().to_string().contains(why), "{text}");
        }
    }

    #[test]
    fn bounds_take_spans_and_dates() {
        let now = Time(100 * DAY);
        assert_eq!(Time::parse_bound("7d", now), Ok(Time(93 * DAY)));
        assert_eq!(Time::parse_bound("1h30m", now), Ok(now.minus(90 * MINUTE)));
        assert_eq!(Time::parse_bound("1970-01-03", now), Ok(Time(2 * DAY)));
        assert!(Time::parse_bound("7", now).is_err());
    }
}
