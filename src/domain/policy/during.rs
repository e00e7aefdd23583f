//! `during`: the hours, days and dates in which a rule applies.

use super::node::{Checked, Node};
use crate::domain::{
    text,
    time::{self, Time},
};
use jiff::tz::TimeZone;

const DAYS: &[&str] = &["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// A day's name may be shortened to this many letters.
const DAY_LETTERS_MIN: usize = 3;
const EVERY_DAY: u8 = 0b111_1111;
const MINUTES_PER_HOUR: i32 = 60;
const MINUTES_PER_DAY: i32 = 24 * MINUTES_PER_HOUR;

/// One entry of `during`. A time is inside it if the day, the hour and the date all fit.
#[derive(Clone)]
pub struct Window {
    /// One bit for each day of the week. The lowest bit is Monday.
    days: u8,
    hours: Hours,
    zone: TimeZone,
    /// The first instant that is inside the window.
    pub from: Time,
    /// The first instant that is past the window.
    pub until: Time,
}

impl Window {
    pub(super) fn compile(node: &Node) -> Checked<Self> {
        node.keys("`during`", &["days", "hours", "zone", "from", "until"])?;
        let zone = compile_zone(node)?;
        let days = compile_days(node)?;
        let hours = compile_hours(node)?;
        let from = compile_date(node, "from", &zone)?.unwrap_or(Time(i64::MIN));
        let until = compile_date(node, "until", &zone)?.unwrap_or(Time(i64::MAX));
        Ok(Self { days, hours, zone, from, until })
    }

    /// Whether `at` is inside the window.
    pub fn holds(&self, at: Time) -> bool {
        let local = self.zone.to_datetime(at.instant());
        let minute_of_day = i32::from(local.hour()) * MINUTES_PER_HOUR + i32::from(local.minute());
        if !self.hours.contains(minute_of_day) {
            return false;
        }
        let day_bit = 1 << local.weekday().to_monday_zero_offset();
        self.days & day_bit != 0 && (self.from..self.until).contains(&at)
    }

    /// Whether the window has no days or no dates, so that it can never hold.
    pub fn is_never(&self) -> bool {
        self.days == 0 || self.from >= self.until
    }
}

pub(super) fn compile_zone(window: &Node) -> Checked<TimeZone> {
    let Some(name) = window.get("zone") else { return Ok(TimeZone::UTC) };
    time::zone(name.text()?).map_err(|error| name.spot.problem(error.to_string()))
}

fn compile_days(window: &Node) -> Checked<u8> {
    if window.get("days").is_none() {
        return Ok(EVERY_DAY);
    }
    let mut days = 0;
    for day in window.each("days") {
        let name = text::fold(day.text()?);
        let Some(index) = day_index(&name) else {
            return Err(day.spot.problem(text::unknown("day", &name, DAYS)));
        };
        days |= 1 << index;
    }
    Ok(days)
}

fn day_index(name: &str) -> Option<usize> {
    if name.len() < DAY_LETTERS_MIN {
        return None;
    }
    DAYS.iter().position(|day| day.starts_with(name))
}

fn compile_hours(window: &Node) -> Checked<Hours> {
    let Some(range) = window.get("hours") else { return Ok(Hours::ALL_DAY) };
    Hours::parse(range.text()?).ok_or_else(|| range.expected("two different times of day, as in \"22:00-06:00\""))
}

fn compile_date(window: &Node, key: &str, zone: &TimeZone) -> Checked<Option<Time>> {
    let Some(date) = window.get(key) else { return Ok(None) };
    match Time::parse(date.text()?, Some(zone)) {
        Ok(time) => Ok(Some(time)),
        Err(error) => Err(date.spot.problem(format!("{error}, or as a date"))),
    }
}

/// A range of minutes since local midnight, without its end. If the end is not after the start, the range passes
/// midnight.
#[derive(Clone, Copy)]
struct Hours {
    start: i32,
    end: i32,
}

impl Hours {
    const ALL_DAY: Self = Self { start: 0, end: MINUTES_PER_DAY };

    /// Parses `22:00-06:00`. Only the end may be `24:00`.
    fn parse(range: &str) -> Option<Self> {
        let (start, end) = range.split_once(['-', '–'])?;
        let start = parse_minute_of_day(start)?;
        let end = parse_minute_of_day(end)?;
        if start == end || start >= MINUTES_PER_DAY {
            return None;
        }
        Some(Self { start, end })
    }

    fn contains(self, minute: i32) -> bool {
        if self.start < self.end {
            (self.start..self.end).contains(&minute)
        } else {
            !(self.end..self.start).contains(&minute)
        }
    }
}

/// Parses a time of day from `00:00` to `24:00`.
fn parse_minute_of_day(clock: &str) -> Option<i32> {
    let (hour, minute) = clock.trim().split_once(':')?;
    let hour = i32::from(hour.parse::<u8>().ok()?);
    let minute = i32::from(minute.parse::<u8>().ok()?);
    let minute_of_day = hour * MINUTES_PER_HOUR + minute;
    if minute >= MINUTES_PER_HOUR || minute_of_day > MINUTES_PER_DAY {
        return None;
    }
    Some(minute_of_day)
}
