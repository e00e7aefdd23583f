//! `audit key`: prints or replaces the key that signs checkpoints.

use crate::cli::{args::Global, output};
use crate::domain::Result;
use crate::encoding::checkpoint::PublicKey;
use crate::jobs::{Settings, Stores, integrity::checkpoints};
use crate::storage::keys::Keys;
use serde_json::json;

pub fn run(global: &Global, rotate: bool) -> Result<()> {
    let keys = Keys::of(&global.data);
    let key = if rotate { keys.rotate()? } else { current_key(global, &keys)? };
    let trusted: Vec<_> = keys.trusted()?.iter().map(PublicKey::to_string).collect();
    let value = json!({"public_key": key.to_string(), "trusted": trusted});
    output::print_result(global.json, &value, || key.to_string())
}

/// The archive is opened only if the key is missing, so that printing an existing key needs no credentials.
fn current_key(global: &Global, keys: &Keys) -> Result<PublicKey> {
    if keys.has_signing_key() {
        return Ok(keys.signing_key()?.public());
    }
    let stores = Stores::open(Settings { kafka: None, ..global.settings() })?;
    Ok(checkpoints::signing_key(&stores.archive, keys)?.public())
}
