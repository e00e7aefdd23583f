//! `audit checkpoint`: signs and prints a checkpoint of each chain. Other commands read that output back from here.

use crate::cli::{args::Global, output};
use crate::domain::{Error, Result, Tenant};
use crate::encoding::checkpoint::Checkpoint;
use crate::jobs::{integrity::checkpoints, pipeline::archiver::Archiver, query::selection::Selection};
use crate::storage::{input::Input, trail::Trail};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The largest file of checkpoints or keys, and the largest proof, that is read.
pub const TEXT_BYTES_MAX: usize = 16 << 20;

#[derive(clap::Args)]
pub struct CheckpointArgs {
    #[arg(long)]
    tenant: Option<Tenant>,
    /// [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(global: &Global, args: CheckpointArgs) -> Result<()> {
    let stores = global.stores()?;
    // Each checkpoint is stored in the archive, so the events that it covers must be in the archive too.
    Archiver::new(&stores).archive_all(&())?;
    let trail = Trail::of_archive(stores.archive.clone());
    let selection = Selection { tenant: args.tenant, ..Selection::default() };
    let tenants = selection.tenants(&trail)?;
    if tenants.is_empty() {
        return Err(Error::not_found(
            "nothing is recorded, so there is nothing to sign; check --data, --kafka and --archive",
        ));
    }
    let mut signed = Vec::new();
    for tenant in &tenants {
        signed.push(checkpoints::publish(&trail, &stores.keys, tenant)?);
    }
    let public_key = stores.keys.signing_key()?.public().to_string();
    let text = if global.json {
        let listed: Vec<_> = signed.iter().map(checkpoint_json).collect();
        format!("{}\n", json!({"public_key": public_key, "checkpoints": listed}))
    } else {
        signed.into_iter().map(|checkpoint| checkpoint.note).collect()
    };
    output::write_text(args.out.as_deref(), &text)
}

fn checkpoint_json(checkpoint: &Checkpoint) -> Value {
    json!({"tenant": checkpoint.tenant, "size": checkpoint.size, "root": checkpoint.root, "note": checkpoint.note})
}

pub fn read_all_checkpoints(paths: &[PathBuf]) -> Result<Vec<Checkpoint>> {
    let mut checkpoints = Vec::new();
    for path in paths {
        checkpoints.extend(read_checkpoints(path)?);
    }
    Ok(checkpoints)
}

/// Reads what `audit checkpoint` printed, with or without `--json`.
pub fn read_checkpoints(path: &Path) -> Result<Vec<Checkpoint>> {
    let text = Input::open(path)?.text(TEXT_BYTES_MAX)?;
    let notes = notes_in_json(&text).unwrap_or(text);
    Checkpoint::parse_all(&notes).map_err(|error| error.at(path.display()))
}

/// The signed notes in the command's JSON output, joined. Returns `None` for any other text.
fn notes_in_json(text: &str) -> Option<String> {
    let value: Value = serde_json::from_str(text).ok()?;
    let checkpoints = value["checkpoints"].as_array()?;
    Some(checkpoints.iter().filter_map(|checkpoint| checkpoint["note"].as_str()).collect())
}
