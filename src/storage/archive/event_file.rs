//! The names of files of events: `events/chain=<tenant>/date=<day>/<first seq>.parquet`.

use super::object::Object;
use crate::domain::{
    Tenant,
    event::{Event, Seq},
    time::{DAY, Time},
};
use jiff::tz::TimeZone;
use std::ops::Range;

/// The `seq` in a name is padded with zeros to this width, so that names sort as their numbers do.
const SEQ_DIGITS: usize = 20;
/// A name with any other `seq` is not that of a file of events.
const VALID_SEQS: Range<Seq> = 1..1 << 53;

/// A file of events, as far as its name tells.
#[derive(Clone, Debug, PartialEq)]
pub struct EventFile {
    /// The `seq` of the file's first event.
    pub first: Seq,
    /// The UTC day of every `at` in the file, counted from 1970.
    pub day: i64,
    pub object: Object,
}

impl EventFile {
    /// Parses the object's name. Returns `None` if that is not the name of a file of events.
    pub(super) fn from_object(object: Object) -> Option<Self> {
        let (_, after_chain) = object.name.split_once("/date=")?;
        let (date, digits) = after_chain.strip_suffix(".parquet")?.split_once('/')?;
        let first: Seq = digits.parse().ok()?;
        if digits.len() != SEQ_DIGITS || !VALID_SEQS.contains(&first) {
            return None;
        }
        let midnight = Time::parse(date, Some(&TimeZone::UTC)).ok()?;
        Some(Self { first, day: midnight.day(), object })
    }

    /// The files of events among `objects`, in order of `seq`.
    pub(super) fn among(objects: Vec<Object>) -> Vec<Self> {
        let mut files: Vec<Self> = objects.into_iter().filter_map(Self::from_object).collect();
        files.sort_by_key(|file| file.first);
        files
    }
}

/// The folder that holds a chain's files.
pub(super) fn chain_folder(tenant: &Tenant) -> String {
    format!("events/chain={tenant}")
}

/// The name of the file that starts with this event.
pub(super) fn file_name(first: &Event) -> String {
    format!("{}/date={}/{:0SEQ_DIGITS$}.parquet", chain_folder(&first.tenant), first.at.date(), first.seq)
}

/// The name of a UTC day's folder within a chain's folder.
pub(super) fn day_folder(day: i64) -> String {
    format!("date={}", Time(day * DAY).date())
}
