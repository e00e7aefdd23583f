//! `audit verify`: recomputes the hashes of the trail, or of an archive, an export, a bundle or a proof.

use super::checkpoint::{TEXT_BYTES_MAX, read_all_checkpoints};
use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar},
    views,
};
use crate::domain::{Error, Result, Tenant};
use crate::encoding::checkpoint::{Proof, PublicKey};
use crate::jobs::{
    integrity::{
        checkpoints,
        verify::{self, Anchors, Extent, Findings},
    },
    transfer::export,
};
use crate::storage::{
    archive::{Archive, Store},
    input::Input,
    keys::Keys,
    trail::Trail,
};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// How much of a file's start is read to tell what kind of file it is.
const HEAD_BYTES: usize = 64;

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// An export, a bundle, a proof or an archive's folder [default: the trail]
    file: Option<PathBuf>,
    /// Checkpoints from `audit checkpoint`; they show a cut or rewritten end
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Read only the events after those checkpoints, in the trail or an archive's folder
    #[arg(long, requires = "checkpoint")]
    incremental: bool,
    /// The public key, or a file of them [default: the keys in the data folder]
    #[arg(long, value_name = "KEY|FILE")]
    key: Vec<String>,
    #[arg(long)]
    tenant: Option<Tenant>,
}

enum FileKind {
    Proof,
    /// What `audit prove --json` printed.
    ProofInJson,
    Parquet,
    Bundle,
    Export,
}

impl FileKind {
    fn of(input: &mut Input) -> Result<Self> {
        let head = String::from_utf8_lossy(&input.peek(HEAD_BYTES)?).into_owned();
        Ok(if Proof::is_one(&head) {
            Self::Proof
        } else if head.starts_with("{\"event_id\"") {
            Self::ProofInJson
        } else if head.starts_with("PAR1") {
            Self::Parquet
        } else if head.starts_with("{\"bundle\"") {
            Self::Bundle
        } else {
            Self::Export
        })
    }
}

pub fn run(global: &Global, args: VerifyArgs) -> Result<Exit> {
    let checkpoints = read_all_checkpoints(&args.checkpoint)?;
    let given_keys = read_keys(&args.key)?;
    let has_given_anchors = !given_keys.is_empty() || !args.checkpoint.is_empty();
    let keys = if given_keys.is_empty() { Keys::of(&global.data).trusted()? } else { given_keys };
    let mut anchors = Anchors { checkpoints, keys };
    let tenant = args.tenant.as_ref();
    let extent = if args.incremental { Extent::AfterCheckpoints } else { Extent::Whole };
    let findings = match args.file.as_deref() {
        None => examine_trail(&global.trail()?, tenant, &anchors, extent)?,
        Some(folder) if folder.is_dir() => examine_folder(folder, tenant, &anchors, extent)?,
        Some(path) if args.incremental => return Err(read_whole(path)),
        Some(path) => {
            let mut input = Input::open(path)?;
            match FileKind::of(&mut input)? {
                FileKind::Proof => return verify_proof(global, &input.text(TEXT_BYTES_MAX)?, &anchors.keys),
                FileKind::ProofInJson => {
                    let printed: Value = serde_json::from_str(&input.text(TEXT_BYTES_MAX)?).unwrap_or_default();
                    return verify_proof(global, printed["proof"].as_str().unwrap_or_default(), &anchors.keys);
                }
                FileKind::Parquet => {
                    return Err(Error::input(format!(
                        "{} is Parquet; verify the archive's whole folder, or a jsonl export",
                        path.display()
                    )));
                }
                // A bundle comes from elsewhere, so this machine's own keys say nothing about it.
                FileKind::Bundle if !has_given_anchors => anchors.keys.clear(),
                FileKind::Bundle | FileKind::Export => {}
            }
            examine_export(input, tenant, &anchors)?
        }
    };
    output::print_result(global.json, &findings, || views::verification::findings(&findings))?;
    Ok(Exit::passed(findings.chains.intact))
}

/// Each value of `--key` is either a file of public keys, or the keys themselves.
fn read_keys(values: &[String]) -> Result<Vec<PublicKey>> {
    let mut keys = Vec::new();
    for value in values {
        let path = Path::new(value);
        let text = if path.is_file() { Input::open(path)?.text(TEXT_BYTES_MAX)? } else { value.clone() };
        for word in text.split_whitespace() {
            keys.push(word.parse().map_err(|error: Error| error.at("--key"))?);
        }
    }
    Ok(keys)
}

/// A folder holds either an incremental export or an archive.
fn examine_folder(folder: &Path, tenant: Option<&Tenant>, anchors: &Anchors, extent: Extent) -> Result<Findings> {
    if let Some(input) = export::read_lake(folder)? {
        if extent == Extent::AfterCheckpoints {
            return Err(read_whole(folder));
        }
        return examine_export(input, tenant, anchors);
    }
    let archive = Archive { store: Store::folder(folder) };
    examine_trail(&Trail::of_archive(archive), tenant, anchors, extent)
}

fn read_whole(path: &Path) -> Error {
    let cause = format!("{} is no archive, and only an archive can be read from the middle", path.display());
    Error::input(cause).with_hint("leave out --incremental")
}

fn examine_trail(trail: &Trail, tenant: Option<&Tenant>, anchors: &Anchors, extent: Extent) -> Result<Findings> {
    verify::examine_trail(trail, tenant, anchors, extent, &Bar::for_trail("verifying", trail))
}

fn examine_export(input: Input, tenant: Option<&Tenant>, anchors: &Anchors) -> Result<Findings> {
    verify::examine_file(input, tenant, anchors, &Bar::new("verifying", None))
}

fn verify_proof(global: &Global, text: &str, keys: &[PublicKey]) -> Result<Exit> {
    let proof = Proof::parse(text)?;
    proof.checkpoint.check(keys)?;
    let event = checkpoints::proven_event(&proof)?;
    let size = proof.checkpoint.size;
    let value = json!({
        "intact": true,
        "event_id": event.id,
        "tenant": event.tenant,
        "seq": event.seq,
        "hash": event.hash,
        "size": size,
    });
    output::print_result(global.json, &value, || {
        format!(
            "Proof holds — event #{} of {} is among the {size} that the checkpoint signs.\n{}",
            event.seq,
            event.tenant,
            views::events::table(std::slice::from_ref(&event))
        )
    })?;
    Ok(Exit::Done)
}
