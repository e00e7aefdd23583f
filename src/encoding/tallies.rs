//! A row group's tallies as an entry of a Parquet footer: JSON, compressed with zstd and written in base64.

use crate::domain::tally::Tallies;
use base64::{Engine, prelude::BASE64_STANDARD};

/// Longer tallies are left out, since every reader of a file fetches its footer.
const JSON_BYTES_MAX: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 1;

pub(crate) fn footer_key(group: usize) -> String {
    format!("precedent.tallies.{group}")
}

pub(crate) fn encode(tallies: &Tallies) -> Option<String> {
    let json = serde_json::to_vec(tallies).ok().filter(|json| json.len() <= JSON_BYTES_MAX)?;
    let compressed = zstd::bulk::compress(&json, ZSTD_LEVEL).ok()?;
    Some(BASE64_STANDARD.encode(compressed))
}

pub(crate) fn decode(text: &str) -> Option<Tallies> {
    let compressed = BASE64_STANDARD.decode(text).ok()?;
    let json = zstd::bulk::decompress(&compressed, JSON_BYTES_MAX).ok()?;
    serde_json::from_slice(&json).ok()
}
