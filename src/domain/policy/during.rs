//! `during`: the hours, days and dates in which a rule applies.

use super::node::{Checked, Node};
use crate::domain::{
    text,
    time::{self, Time},
};
use jiff::tz::TimeZone;

pub struct Window {
    /// One bit a day, from Monday.
    days: u8,
    /// Minutes of the day, the end excluded. An end that is not after the start lies past midnight.
    hours: (i32, i32),
    zone: TimeZone,
    pub from: Time,
    pub until: Time,
}

const DAYS: &[&str] = &["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

impl Window {
    pub(super) fn compile(node: &Node) -> Checked<Self> {
        node.keys("`during`", &["days", "hours", "zone", "from", "until"])?;
        let zone = match node.get("zone") {
            Some(name) => time::zone(name.text()?).map_err(|error| name.spot.problem(error.to_string()))?,
            None => TimeZone::UTC,
        };
        let mut days = if node.get("days").is_some() { 0 } else { 0x7f };
        for day in node.each("days") {
            let name = text::fold(day.text()?);
            let found = DAYS.iter().position(|known| name.len() >= 3 && known.starts_with(&*name));
            days |= 1 << found.ok_or_else(|| day.spot.problem(text::unknown("day", &name, DAYS)))?;
        }
        let hours = match node.get("hours") {
            Some(hours) => minutes(hours.text()?)
                .ok_or_else(|| hours.expected("two different times of day, as in \"22:00-06:00\""))?,
            None => (0, 24 * 60),
        };
        let bound = |key: &str, open: Time| match node.get(key) {
            Some(date) => Time::parse(date.text()?, Some(&zone))
                .map_err(|error| date.spot.problem(format!("{error}, or as a date"))),
            None => Ok(open),
        };
        Ok(Self { days, hours, from: bound("from", Time(i64::MIN))?, until: bound("until", Time(i64::MAX))?, zone })
    }

    pub fn holds(&self, at: Time) -> bool {
        let local = self.zone.to_datetime(at.instant());
        let (minute, (start, end)) = (i32::from(local.hour()) * 60 + i32::from(local.minute()), self.hours);
        let in_hours = if start < end { (start..end).contains(&minute) } else { !(end..start).contains(&minute) };
        in_hours
            && self.days >> local.weekday().to_monday_zero_offset() & 1 == 1
            && (self.from..self.until).contains(&at)
    }

    pub fn is_never(&self) -> bool {
        self.days == 0 || self.from >= self.until
    }
}

fn minutes(range: &str) -> Option<(i32, i32)> {
    let minute = |clock: &str| {
        let (hour, minute) = clock.trim().split_once(':')?;
        let (hour, minute) = (i32::from(hour.parse::<u8>().ok()?), i32::from(minute.parse::<u8>().ok()?));
        (minute < 60 && hour * 60 + minute <= 24 * 60).then_some(hour * 60 + minute)
    };
    let (start, end) = range.split_once(['-', '–'])?;
    Some((minute(start)?, minute(end)?)).filter(|(start, end)| start != end && *start < 24 * 60)
}
