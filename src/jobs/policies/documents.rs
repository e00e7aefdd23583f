//! Finds the stored text of a policy version, in the archive or still only in the log.

use super::{file::PolicyFile, versions::activations};
use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Row},
    json::Json,
    policy::{Policy, node::Node},
    text::quote,
    view::Details,
};
use crate::encoding::yaml;
use crate::storage::trail::Trail;
use std::collections::BTreeSet;

/// A shorter start of a hash names no version, even if only one has it.
const PREFIX_DIGITS_MIN: usize = 4;

/// A version as YAML: as its author wrote it, if that text is kept and compiles to this hash.
pub fn source(trail: &Trail, policy: &Policy) -> Result<String> {
    Ok(as_yaml(policy, written_source(trail, &policy.hash)?))
}

/// As `source`, for a reader who is confined to one tenant. Another tenant may have written the same rules with comments
/// of its own, so the text comes only from this tenant's activations and those of the default policy.
pub(crate) fn source_within(trail: &Trail, policy: &Policy, tenant: &Tenant) -> Result<String> {
    for chain in [tenant, &Tenant::defaults()] {
        let written = trail.pick_last(chain, &activations(), |row| {
            let is_of_policy = row.text(Column::PolicyHash) == Some(&policy.hash);
            if is_of_policy { row.policy_source().map(String::from) } else { None }
        })?;
        if written.is_some() {
            return Ok(as_yaml(policy, written));
        }
    }
    Ok(as_yaml(policy, None))
}

fn as_yaml(policy: &Policy, written: Option<String>) -> String {
    let compiles_to_policy =
        |text: &String| PolicyFile::parse("", text).is_ok_and(|file| file.policy.hash == policy.hash);
    written.filter(compiles_to_policy).unwrap_or_else(|| yaml::write(&Node::from_json(Json(&policy.document))))
}

fn written_source(trail: &Trail, hash: &str) -> Result<Option<String>> {
    match trail.archive.store.get(&format!("policies/{hash}.yaml"))? {
        Some(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        None => Ok(trail.tail.sources.get(hash).cloned()),
    }
}

/// The document of the one version whose hash starts with `prefix`.
pub fn resolve(trail: &Trail, prefix: &str) -> Result<String> {
    let prefix = prefix.trim_start_matches("sha256:").to_ascii_lowercase();
    let objects = trail.archive.store.list("policies")?;
    let archived = objects.iter().filter_map(|object| object.name.strip_prefix("policies/")?.strip_suffix(".json"));
    let unarchived = trail.tail.documents.keys().map(String::as_str);
    let matching: BTreeSet<_> = archived.chain(unarchived).filter(|hash| hash.starts_with(&prefix)).collect();
    let Some(hash) = matching.first() else {
        return Err(Error::input(format!(
            "{} is no file and no policy version; `precedent policy history` lists the versions",
            quote(&prefix)
        )));
    };
    if matching.len() > 1 || prefix.len() < PREFIX_DIGITS_MIN {
        return Err(Error::input(format!(
            "{} is too short to name one policy version; give more of the hash",
            quote(&prefix)
        )));
    }
    trail.policy(hash)
}
