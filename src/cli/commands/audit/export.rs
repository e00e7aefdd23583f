//! `audit export`, `bundle` and `report`.

use crate::cli::{
    args::{Filters, Global, Range},
    output::{self, Bar},
    views,
};
use crate::domain::{Error, Result, text::counted, time::Span};
use crate::jobs::{
    integrity::period,
    transfer::export::{self, Format},
};
use crate::storage::{archive::Store, keys::Keys};
use serde_json::json;
use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub struct Export {
    /// jsonl, csv, parquet, ocsf or delta
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// A file; or a folder or URL, to which each run adds what is new [default: standard output]
    #[arg(long, value_name = "PATH")]
    out: Option<String>,
    #[command(flatten)]
    filters: Filters,
}

fn done(global: &Global, count: u64, out: Option<&str>) -> Result<()> {
    let Some(out) = out.filter(|out| *out != "-") else { return Ok(()) };
    output::print_result(global.json, &json!({"exported": count, "out": out}), || {
        format!("Wrote {} to {out}.", counted(count, "event"))
    })
}

pub fn export(global: &Global, Export { format, out, filters }: Export) -> Result<()> {
    let (trail, selection) = (global.trail()?, filters.selection()?);
    let is_lake = |out: &&str| {
        let path = Path::new(out);
        format == Format::Delta
            || out.contains("://")
            || out.ends_with('/')
            || path.is_dir()
            || (path.extension().is_none() && !path.exists() && *out != "-")
    };
    let bar = Bar::for_trail("exporting", &trail);
    let count = match out.as_deref().filter(is_lake) {
        Some(url) => export::to_lake(
            &trail,
            &selection,
            &filters.fingerprint(),
            format,
            &Store::open(url, &global.settings().credentials)?,
            &bar,
        )?,
        None if format == Format::Parquet && out.is_none() && std::io::stdout().is_terminal() => {
            return Err(Error::input("Parquet is not for a terminal; give --out"));
        }
        None => output::write_to(out.as_deref().map(Path::new), |file| {
            export::to_stream(&trail, &selection, format, file, &bar)
        })?,
    };
    bar.clear();
    done(global, count, out.as_deref())
}

#[derive(clap::Args)]
pub struct Bundle {
    /// [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Pack at least this much earlier history, for candidates with longer windows
    #[arg(long, value_name = "SPAN")]
    lookback: Option<Span>,
    /// Checkpoints that the reader holds and will check it against [default: the archive's newest]
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    #[command(flatten)]
    range: Range,
}

pub fn bundle(global: &Global, args: Bundle) -> Result<()> {
    let (trail, keys) = (global.trail()?, Keys::of(&global.data));
    let held = args.checkpoint.iter().map(|path| super::proofs::read_checkpoints(path)).collect::<Result<Vec<_>>>()?;
    let count = output::write_to(args.out.as_deref(), |out| {
        export::bundle_for(
            &held.concat(),
            &trail,
            &keys,
            &args.range.selection(),
            args.lookback,
            out,
            &Bar::new("packing", None),
        )
    })?;
    done(global, count, args.out.as_deref().and_then(Path::to_str))
}

pub fn report(global: &Global, out: Option<&Path>, range: &Range) -> Result<()> {
    let trail = global.trail()?;
    let period = period::review(&trail, &Keys::of(&global.data), &range.selection(), &Bar::new("reviewing", None))?;
    if out.is_some() || !global.json {
        output::write_text(out, &views::period::page(&period))?;
    }
    match out {
        None if !global.json => Ok(()),
        _ => {
            output::print_result(global.json, &period, || format!("Wrote {}.", out.unwrap_or(Path::new("-")).display()))
        }
    }
}
