//! Parses and converts the values of flags.

use crate::domain::{
    Error, Result, Tenant,
    time::{Span, Time},
};
use crate::storage::now;
use std::time::Duration;

pub fn key_value(text: &str) -> Result<(String, String)> {
    let Some((key, value)) = text.split_once('=') else {
        return Err(Error::input("write it as KEY=VALUE"));
    };
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// A topic prefix may have the same characters as a tenant's name.
pub(super) fn topic_prefix(text: &str) -> Result<String> {
    match Tenant::parse_unreserved(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err(Error::input("use letters, digits, `.`, `_` and `-`")),
    }
}

/// Parses one end of a range: a time, a date, or a span before now.
pub fn time_bound(text: &str) -> Result<Time> {
    Time::parse_bound(text, now())
}

pub fn duration(Span(millis): Span) -> Duration {
    Duration::from_millis(millis as u64)
}
