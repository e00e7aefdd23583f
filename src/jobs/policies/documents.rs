//! Finds the stored text of a policy version, in the archive or still only in the log.

use super::file::PolicyFile;
use crate::domain::{
    Error, Result,
    json::Json,
    policy::{Policy, node::Node},
    text::quote,
};
use crate::encoding::yaml;
use crate::storage::trail::Trail;
use std::collections::BTreeSet;

/// A shorter start of a hash names no version, even if only one has it.
const PREFIX_DIGITS_MIN: usize = 4;

/// A version as YAML: as its author wrote it, if that text is kept and compiles to this hash.
pub fn source(trail: &Trail, policy: &Policy) -> Result<String> {
    if let Some(written) = written_source(trail, &policy.hash)?
        && let Ok(file) = PolicyFile::parse("", &written)
        && file.policy.hash == policy.hash
    {
        return Ok(written);
    }
    let document = Node::from_json(Json(&policy.document));
    Ok(yaml::write(&document))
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
