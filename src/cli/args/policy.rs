//! Finds the policy that an argument names.

use crate::domain::{Result, policy::Policy};
use crate::jobs::{
    policies::{self, PolicyFile},
    replay::Candidate,
};
use crate::storage::trail::Trail;
use std::{path::Path, sync::Arc};

/// `name` is a file, the start of a version's hash, or `current`. A file that exists wins over the other two.
/// The trail is opened only for a hash.
pub fn resolve_policy(name: &str, open_trail: impl FnOnce() -> Result<Trail>) -> Result<Candidate> {
    let path = Path::new(name);
    if !path.is_file() {
        if name == "current" {
            return Ok(Candidate::Current);
        }
        if looks_like_hash(name) {
            let document = policies::resolve(&open_trail()?, name)?;
            let policy = Policy::from_document(&document)?;
            return Ok(Candidate::Policy(Arc::new(policy)));
        }
    }
    let file = PolicyFile::load(path)?;
    Ok(Candidate::Policy(file.policy))
}

fn looks_like_hash(name: &str) -> bool {
    name.trim_start_matches("sha256:").bytes().all(|byte| byte.is_ascii_hexdigit())
}
