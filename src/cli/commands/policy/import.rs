//! `policy import`: prints the equivalent of another tool's policy.

use crate::cli::{args::Global, output};
use crate::domain::Result;
use crate::jobs::transfer::import::policy::{Peer, translate};
use std::path::Path;

pub fn run(global: &Global, peer: Peer, path: &Path, taxonomy: Option<&Path>) -> Result<()> {
    let translation = translate(peer, path, taxonomy)?;
    for warning in &translation.warnings {
        output::warning(warning);
    }
    output::print_result(global.json, &translation, || translation.policy.clone())
}
