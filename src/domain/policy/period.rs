//! Calendar periods, from whose start a limit with `window: day`, `week` or `month` counts.

use crate::domain::{
    named_enum,
    time::{DAY, Span, Time},
};
use jiff::{ToSpan, tz::TimeZone};
use std::fmt;

named_enum! {
    Unit, "period" {
        Day = "day",
        /// A week starts on Monday.
        Week = "week",
        Month = "month",
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Period {
    pub unit: Unit,
    pub zone: TimeZone,
}

impl Period {
    /// No period is longer than this, even if the zone's clocks are put back in it.
    pub fn longest(&self) -> Span {
        let days = match self.unit {
            Unit::Day => 1,
            Unit::Week => 7,
            Unit::Month => 31,
        };
        Span(days * DAY + DAY / 8)
    }

    /// The first instant of the period that `at` lies in.
    pub fn start(&self, at: Time) -> Time {
        let date = self.zone.to_datetime(at.instant()).date();
        let first_day = match self.unit {
            Unit::Day => date,
            Unit::Week => date.saturating_sub(i64::from(date.weekday().to_monday_zero_offset()).days()),
            Unit::Month => date.first_of_month(),
        };
        let earliest = at.minus(self.longest().0);
        self.zone.to_timestamp(first_day.into()).map_or(earliest, |start| Time(start.as_millisecond()).max(earliest))
    }
}

/// This text is part of a tracker's id, and so must never change.
impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.zone.iana_name() {
            Some(name) => write!(out, "the calendar {} ({name})", self.unit),
            None => write!(out, "the calendar {} ({})", self.unit, self.zone.to_offset(Time(0).instant())),
        }
    }
}
