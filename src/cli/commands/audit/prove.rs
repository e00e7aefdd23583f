//! `audit prove`: writes a proof that one event is in its chain.

use super::checkpoint::read_checkpoints;
use crate::cli::{args::Global, output};
use crate::domain::{Error, Result, Tenant};
use crate::encoding::checkpoint::Checkpoint;
use crate::jobs::{integrity::checkpoints, query::audit};
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct ProveArgs {
    /// The event, by any name that `explain` takes
    id: String,
    /// Prove it under a checkpoint that the other party already has [default: a new one]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// A .tlog-proof file [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[arg(long)]
    tenant: Option<Tenant>,
}

pub fn run(global: &Global, args: ProveArgs) -> Result<()> {
    let stores = global.stores()?;
    let trail = stores.trail_for(args.tenant.as_ref())?;
    let event = audit::find_one(&trail, args.tenant.as_ref(), &args.id)?;
    let checkpoint = match &args.checkpoint {
        Some(path) => newest_checkpoint_in(path, &event.tenant)?,
        None => checkpoints::sign(&trail, &stores.keys, &event.tenant)?,
    };
    let proof = checkpoints::prove(&trail, &event, checkpoint)?.to_string();
    // A file always gets the plain proof, which other verifiers read.
    if global.json && args.out.is_none() {
        return output::print_json(&json!({"event_id": event.id, "hash": event.hash, "proof": proof}));
    }
    output::write_text(args.out.as_deref(), &proof)
}

fn newest_checkpoint_in(path: &Path, tenant: &Tenant) -> Result<Checkpoint> {
    let of_tenant = read_checkpoints(path)?.into_iter().filter(|checkpoint| checkpoint.tenant == *tenant);
    let newest = of_tenant.max_by_key(|checkpoint| checkpoint.size);
    newest.ok_or_else(|| Error::input(format!("{} holds no checkpoint of {tenant}", path.display())))
}
