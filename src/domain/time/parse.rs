//! Reads times and time zones as logs and people write them.

use super::{
    Time,
    span::{SECOND, Span},
};
use crate::domain::{Error, Result, decimal::Decimal, text};
use jiff::{
    Timestamp, civil,
    fmt::{rfc2822, temporal},
    tz::TimeZone,
};

/// What is wrong with a time. The words follow "the time X" in a message.
type Complaint = &'static str;

impl Time {
    /// Reads a time in RFC 3339 or a form close to it, in RFC 2822, or as a count of seconds, milliseconds,
    /// microseconds or nanoseconds since 1970.
    ///
    /// A time with no offset is read in `zone`. Without a zone it is ambiguous, and is refused.
    pub fn parse(given: &str, zone: Option<&TimeZone>) -> Result<Self> {
        parse_time(given.trim(), zone).map_err(|complaint| {
            Error::input(format!("the time {} {complaint}; write it as 2026-12-14T09:14:03Z", text::quote(given)))
        })
    }

    /// Reads one end of a time range as people type it: `now`, a span before `now` such as `7d`, a date, or a time.
    /// A date or a time with no offset is in UTC.
    pub fn parse_bound(text: &str, now: Time) -> Result<Self> {
        let text = text.trim();
        if text == "now" {
            return Ok(now);
        }
        if let Ok(Span(millis)) = text.parse() {
            return Ok(now.minus(millis));
        }
        Self::parse(text, Some(&TimeZone::UTC))
            .map_err(|error| Error::input(format!("{error}, as a date, or as a span such as 7d")))
    }
}

fn parse_time(text: &str, zone: Option<&TimeZone>) -> Result<Time, Complaint> {
    let millis = match Decimal::parse(text) {
        Some(number) => epoch_millis(&number)
            .ok_or("is no count of seconds, milliseconds, microseconds or nanoseconds since 1970")?,
        None => parse_calendar_time(text, zone)?.as_millisecond(),
    };
    let time = Time(millis);
    if time < Time(0) || time >= Time::END {
        return Err("is before 1970 or after 8999");
    }
    Ok(time)
}

/// Converts a count since 1970 to milliseconds. Its unit is inferred from its number of digits.
///
/// The range that is accepted for each unit starts in 1973. So no two ranges overlap, and a date that is written as
/// `20261214` is refused.
fn epoch_millis(number: &Decimal) -> Option<i64> {
    /// One thousandth, in the units of `Amount::fraction`.
    const THOUSANDTH: u128 = 10_u128.pow(33);

    let count = number.amount()?;
    let digits = count.whole.checked_ilog10()? + 1;
    let millis = match digits {
        9..=11 => count.whole * SECOND as u128 + count.fraction / THOUSANDTH, // seconds
        12..=14 => count.whole,                                               // milliseconds
        15..=17 => count.whole / 1000,                                        // microseconds
        18..=20 => count.whole / 1_000_000,                                   // nanoseconds
        _ => return None,
    };
    millis.try_into().ok()
}

/// Reads a time that is written as a date and a time of day.
fn parse_calendar_time(text: &str, zone: Option<&TimeZone>) -> Result<Timestamp, Complaint> {
    let normalized = normalize_offset(text);
    if let Ok(instant) = normalized.parse::<Timestamp>() {
        return Ok(instant);
    }
    if let Ok(local) = normalized.parse::<civil::DateTime>() {
        let Some(zone) = zone else {
            return Err("has no time zone, so it is ambiguous (`ingest` takes one as --zone)");
        };
        let candidates = zone.to_ambiguous_timestamp(local);
        return candidates.unambiguous().map_err(|_| "falls in a change of the clocks, so it needs an offset");
    }
    rfc2822::DateTimeParser::new().parse_timestamp(text).map_err(|_| "cannot be read")
}

/// Rewrites an ending such as ` UTC` or ` +01:00` as RFC 3339 has it.
fn normalize_offset(text: &str) -> String {
    let without_utc = text.strip_suffix("UTC").or_else(|| text.strip_suffix("GMT"));
    match without_utc {
        Some(local) => format!("{}Z", local.trim_end()),
        None => text.replace(" +", "+").replace(" -", "-"),
    }
}

/// Finds a time zone by its IANA name or as a fixed offset. The zones' rules are built into the binary.
pub fn zone(name: &str) -> Result<TimeZone> {
    match temporal::DateTimeParser::new().parse_time_zone(name) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => Err(Error::input(format!(
            "unknown time zone {}; use a name such as Europe/Berlin, or +02:00",
            text::quote(name)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::time::{DAY, MINUTE};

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
