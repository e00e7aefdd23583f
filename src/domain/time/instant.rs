//! Instants, in milliseconds since 1970.

use super::span::DAY;
use jiff::{Timestamp, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;

/// An instant. It is displayed in RFC 3339, as in `2026-12-14T09:14:03.250Z`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(
    /// Milliseconds since the start of 1970, UTC.
    pub i64,
);

impl Time {
    /// The start of the year 9000. Every parsed time is earlier, which leaves room to add any span to it.
    pub const END: Self = Self(221_845_392_000_000);

    /// The time that many milliseconds later. It saturates on overflow.
    pub fn plus(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// The time that many milliseconds earlier. It saturates on overflow.
    pub fn minus(self, millis: i64) -> Self {
        Self(self.0.saturating_sub(millis))
    }

    /// The number of whole UTC days since the start of 1970.
    pub fn day(self) -> i64 {
        self.0.div_euclid(DAY)
    }

    /// The time as a `jiff` timestamp, or the largest timestamp if it is outside their range.
    pub fn instant(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }

    /// The UTC date, as in `2026-12-14`.
    pub fn date(self) -> String {
        let text = self.to_string();
        text[.."YYYY-MM-DD".len()].to_owned()
    }

    /// The text that `Display` writes, as ASCII bytes and without an allocation.
    #[doc(hidden)]
    pub fn spelt(self) -> [u8; 24] {
        let utc = Offset::UTC.to_datetime(self.instant());
        let mut out = *b"0000-00-00T00:00:00.000Z";
        write_digits(&mut out[0..4], utc.year() as u16);
        write_digits(&mut out[5..7], utc.month() as u16);
        write_digits(&mut out[8..10], utc.day() as u16);
        write_digits(&mut out[11..13], utc.hour() as u16);
        write_digits(&mut out[14..16], utc.minute() as u16);
        write_digits(&mut out[17..19], utc.second() as u16);
        write_digits(&mut out[20..23], utc.millisecond() as u16);
        out
    }
}

/// Fills `out` with the last decimal digits of `value`, padded with zeros.
fn write_digits(out: &mut [u8], mut value: u16) {
    for digit in out.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ascii = self.spelt();
        out.pad(str::from_utf8(&ascii).unwrap_or_default())
    }
}

/// A time is text in formats that people read, such as JSON, and milliseconds in binary formats, such as Avro.
impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { out.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return i64::deserialize(from).map(Self);
        }
        let text = String::deserialize(from)?;
        let instant = text.parse::<Timestamp>().map_err(de::Error::custom)?;
        Ok(Self(instant.as_millisecond()))
    }
}
