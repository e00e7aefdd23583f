//! Checks the keys in the data folder: that they are private, and that they signed the archive's checkpoints.

use super::check::{Check, Health, Problem};
use crate::domain::{Result, text::counted};
use crate::jobs::integrity::checkpoints;
use crate::storage::{archive::Archive, keys::Keys};

pub(super) fn examine(keys: &Keys, archive: &Archive, has_embedded_log: bool) -> Check {
    let problems = find_problems(keys, archive, has_embedded_log);
    Check::of("keys", "they are private, and cover every checkpoint in the archive", problems)
}

fn find_problems(keys: &Keys, archive: &Archive, has_embedded_log: bool) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for path in keys.exposed() {
        let path = path.display();
        problems.push(Problem::failed(
            format!("every user of this machine can read {path}"),
            format!("run `chmod 600 {path}`; if a signing key may have been read, rotate it"),
        ));
    }
    // On Kafka, the request key is kept in the cluster.
    if has_embedded_log {
        if keys.has_request_key() {
            // Reading the key shows that it is sound.
            keys.request_key()?;
        } else {
            problems.push(Problem::failed(
                "request.key is missing, so retries and approvals of masked proposals will not match",
                "restore the keys folder from a backup",
            ));
        }
    }
    problems.extend(checkpoint_problems(keys, archive, has_embedded_log)?);
    Ok(problems)
}

/// The problems with each chain's newest checkpoint.
fn checkpoint_problems(keys: &Keys, archive: &Archive, has_embedded_log: bool) -> Result<Vec<Problem>> {
    let trusted = keys.trusted()?;
    let mut problems = Vec::new();
    let mut signed_by_others = Vec::new();
    for stored in checkpoints::newest_stored(archive, None, None)?.into_values() {
        if let Some(name) = stored.unreadable {
            problems.push(Problem::failed(
                format!("{name} is unreadable"),
                "restore it from a backup; or delete it and run `precedent audit checkpoint`",
            ));
        }
        if let Some(checkpoint) = stored.usable
            && checkpoint.check(&trusted).is_err()
        {
            signed_by_others.push(checkpoint);
        }
    }
    if let Some(example) = signed_by_others.first() {
        // On Kafka only the archivers have the signing key, so a data folder with no key may be as it should.
        let should_have_key = has_embedded_log || !trusted.is_empty();
        let health = if should_have_key { Health::Failed } else { Health::Warning };
        let chains = counted(signed_by_others.len() as u64, "chain");
        problems.push(Problem::new(
            health,
            format!("no key in the data folder signed the last checkpoint of {chains}, such as {}", example.tenant),
            "restore keys/checkpoint.key from a backup, or give the archiver's --data; every archiver needs the same key",
        ));
    }
    Ok(problems)
}
