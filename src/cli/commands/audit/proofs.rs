//! `audit verify`, `checkpoint`, `prove` and `key`.

use crate::cli::{
    Exit,
    args::Global,
    output::{self, Bar},
    views,
};
use crate::domain::{Error, Result, Tenant};
use crate::encoding::checkpoint::{Checkpoint, Proof, PublicKey};
use crate::jobs::{
    Settings, Stores,
    integrity::{
        checkpoints,
        verify::{self, Anchors},
    },
    pipeline::archiver::Archiver,
    query::{audit, selection::Selection},
    transfer::export,
};
use crate::storage::{
    archive::{Archive, Store},
    input::Input,
    keys::Keys,
    trail::Trail,
};
use serde_json::json;
use std::path::{Path, PathBuf};

const TEXT_BYTES_MAX: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Verify {
    /// An export, a bundle, a proof or an archive's folder [default: the trail]
    file: Option<PathBuf>,
    /// Checkpoints from `audit checkpoint`; they show a cut or rewritten end
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// The public key, or a file of them [default: the keys in the data folder]
    #[arg(long, value_name = "KEY|FILE")]
    key: Vec<String>,
    #[arg(long)]
    tenant: Option<Tenant>,
}

/// Reads what `audit checkpoint` printed, with or without `--json`.
pub(super) fn read_checkpoints(path: &Path) -> Result<Vec<Checkpoint>> {
    let text = Input::open(path)?.text(TEXT_BYTES_MAX)?;
    let notes = |value: serde_json::Value| {
        Some(value["checkpoints"].as_array()?.iter().filter_map(|each| each["note"].as_str()).collect::<String>())
    };
    Checkpoint::parse_all(&serde_json::from_str(&text).ok().and_then(notes).unwrap_or(text))
        .map_err(|error| error.at(path.display()))
}

fn read_keys(name: &str) -> Result<Vec<PublicKey>> {
    let text =
        if Path::new(name).is_file() { Input::open(Path::new(name))?.text(TEXT_BYTES_MAX)? } else { name.to_owned() };
    text.split_whitespace().map(str::parse).collect::<Result<_>>().map_err(|error| error.at("--key"))
}

pub fn verify(global: &Global, args: Verify) -> Result<Exit> {
    let checkpoints = args.checkpoint.iter().map(|path| read_checkpoints(path)).collect::<Result<Vec<_>>>()?.concat();
    let given = args.key.iter().map(|name| read_keys(name)).collect::<Result<Vec<_>>>()?.concat();
    let mut anchors =
        Anchors { checkpoints, keys: if given.is_empty() { Keys::of(&global.data).trusted()? } else { given.clone() } };
    let whole = |trail: &Trail, anchors: &Anchors| {
        verify::examine_trail(trail, args.tenant.as_ref(), anchors, &Bar::for_trail("verifying", trail))
    };
    let verification = match args.file.as_deref() {
        None => whole(&global.trail()?, &anchors)?,
        Some(folder)
            if folder.is_dir()
                && let Some(input) = export::read_lake(folder)? =>
        {
            verify::examine_file(input, args.tenant.as_ref(), &anchors, &Bar::new("verifying", None))?
        }
        Some(folder) if folder.is_dir() => {
            whole(&Trail::of_archive(Archive { store: Store::folder(folder) }), &anchors)?
        }
        Some(path) => {
            let mut input = Input::open(path)?;
            let head = String::from_utf8_lossy(&input.peek(64)?).into_owned();
            if Proof::is_one(&head) {
                return proof(global, &Proof::parse(&input.text(TEXT_BYTES_MAX)?)?, &anchors.keys);
            } else if head.starts_with("{\"event_id\"") {
                let printed: serde_json::Value = serde_json::from_str(&input.text(TEXT_BYTES_MAX)?).unwrap_or_default();
                return proof(global, &Proof::parse(printed["proof"].as_str().unwrap_or_default())?, &anchors.keys);
            } else if head.starts_with("PAR1") {
                return Err(Error::input(format!(
                    "{} is Parquet; verify the archive's whole folder, or a jsonl export",
                    path.display()
                )));
            }
            // A bundle comes from elsewhere, so this machine's own keys say nothing about it.
            anchors
                .keys
                .retain(|_| !head.starts_with("{\"bundle\"") || !given.is_empty() || !args.checkpoint.is_empty());
            verify::examine_file(input, args.tenant.as_ref(), &anchors, &Bar::new("verifying", None))?
        }
    };
    output::print_result(global.json, &verification, || views::findings(&verification))?;
    Ok(Exit::passed(verification.chains.intact))
}

fn proof(global: &Global, proof: &Proof, keys: &[PublicKey]) -> Result<Exit> {
    proof.checkpoint.check(keys)?;
    let event = checkpoints::proven_event(proof)?;
    let value = json!({"intact": true, "event_id": event.id, "tenant": event.tenant, "seq": event.seq, "hash": event.hash, "size": proof.checkpoint.size});
    let text = || {
        format!(
            "Proof holds — event #{} of {} is among the {} that the checkpoint signs.\n{}",
            event.seq,
            event.tenant,
            proof.checkpoint.size,
            views::events::table(std::slice::from_ref(&event))
        )
    };
    output::print_result(global.json, &value, text).map(|()| Exit::Done)
}

#[derive(clap::Args)]
pub struct Sign {
    #[arg(long)]
    tenant: Option<Tenant>,
    /// [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn sign(global: &Global, args: Sign) -> Result<()> {
    let stores = global.stores()?;
    // What a checkpoint in the archive covers must be in the archive too.
    Archiver::new(&stores).archive_all(&())?;
    let trail = Trail::of_archive(stores.archive.clone());
    let tenants = Selection { tenant: args.tenant, ..Selection::default() }.tenants(&trail)?;
    if tenants.is_empty() {
        return Err(Error::not_found(
            "nothing is recorded, so there is nothing to sign; check --data, --kafka and --archive",
        ));
    }
    let signed =
        tenants.iter().map(|tenant| checkpoints::publish(&trail, &stores.keys, tenant)).collect::<Result<Vec<_>>>()?;
    let listed: Vec<_> = signed
        .iter()
        .map(|each| json!({"tenant": each.tenant, "size": each.size, "root": each.root, "note": each.note}))
        .collect();
    let value = json!({"public_key": stores.keys.signing_key()?.public().to_string(), "checkpoints": listed});
    output::write_text(
        args.out.as_deref(),
        &if global.json { format!("{value}\n") } else { signed.into_iter().map(|each| each.note).collect() },
    )
}

#[derive(clap::Args)]
pub struct Prove {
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

pub fn prove(global: &Global, args: Prove) -> Result<()> {
    let stores = global.stores()?;
    let trail = stores.trail()?;
    let event = audit::find_one(&trail, args.tenant.as_ref(), &args.id)?;
    let checkpoint = match &args.checkpoint {
        None => checkpoints::sign(&trail, &stores.keys, &event.tenant)?,
        Some(path) => {
            let own = read_checkpoints(path)?
                .into_iter()
                .filter(|checkpoint| checkpoint.tenant == event.tenant)
                .max_by_key(|checkpoint| checkpoint.size);
            own.ok_or_else(|| Error::input(format!("{} holds no checkpoint of {}", path.display(), event.tenant)))?
        }
    };
    let proof = checkpoints::prove(&trail, &event, checkpoint)?.to_string();
    let value = json!({"event_id": event.id, "hash": event.hash, "proof": proof});
    output::write_text(
        args.out.as_deref(),
        &if global.json && args.out.is_none() { format!("{value}\n") } else { proof },
    )
}

/// The archive is looked at only if the key is missing, so that printing one needs no credentials.
fn current_key(global: &Global, keys: &Keys) -> Result<PublicKey> {
    if keys.has_signing_key() {
        return Ok(keys.signing_key()?.public());
    }
    let local = Stores::open(Settings { kafka: None, ..global.settings() })?;
    Ok(checkpoints::signing_key(&local.archive, keys)?.public())
}

pub fn key(global: &Global, rotate: bool) -> Result<()> {
    let keys = Keys::of(&global.data);
    let key = if rotate { keys.rotate()? } else { current_key(global, &keys)? }.to_string();
    output::print_result(
        global.json,
        &json!({"public_key": key, "trusted": keys.trusted()?.iter().map(ToString::to_string).collect::<Vec<_>>()}),
        || key.clone(),
    )
}
