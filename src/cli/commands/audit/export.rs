//! `audit export`: writes events as one stream, or adds the new ones to a folder.

use crate::cli::{
    args::{Filters, Global},
    output::{self, Bar},
};
use crate::domain::{
    Error, Result,
    text::{counted, quote},
};
use crate::jobs::transfer::export::{self, Format};
use crate::storage::archive::Store;
use serde_json::json;
use std::{io::IsTerminal, path::Path};

#[derive(clap::Args)]
pub struct ExportArgs {
    /// jsonl, csv, parquet, ocsf or delta
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// A file; or a folder or URL, to which each run adds what is new [default: standard output]
    #[arg(long, value_name = "PATH")]
    out: Option<String>,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(global: &Global, ExportArgs { format, out, filters }: ExportArgs) -> Result<()> {
    let trail = global.trail()?;
    let selection = filters.selection()?;
    let out = out.as_deref();
    let folder = match out {
        Some(out) if choose_folder(global, out, format) => Some(out),
        _ => None,
    };
    let bar = Bar::for_trail("exporting", &trail);
    let count = if let Some(url) = folder {
        let store = Store::open(url, &global.settings().credentials)?;
        export::to_lake(&trail, &selection, &filters.fingerprint(), format, &store, &bar)?
    } else {
        if format == Format::Parquet && out.is_none() && std::io::stdout().is_terminal() {
            return Err(Error::input("Parquet is not for a terminal; give --out"));
        }
        output::write_to(out.map(Path::new), |file| export::to_stream(&trail, &selection, format, file, &bar))?
    };
    bar.clear();
    print_written(global, count, out)
}

/// Decides whether `--out` is a folder. That is a guess from its name, so a note says which way it went.
fn choose_folder(global: &Global, out: &str, format: Format) -> bool {
    let reason = why_folder(out, format);
    if !global.json && out != "-" {
        let quoted = quote(out);
        output::note(match reason {
            Some(reason) => format!("{quoted} is taken as a folder, since {reason}; each run adds what is new"),
            None => format!("{quoted} is taken as one file; for a folder, end its name with /"),
        });
    }
    reason.is_some()
}

/// The reason to take `--out` for a folder, or `None` if it is a file.
fn why_folder(out: &str, format: Format) -> Option<&'static str> {
    let path = Path::new(out);
    if format == Format::Delta {
        Some("a Delta table is one")
    } else if out.contains("://") {
        Some("it is a URL")
    } else if out.ends_with('/') {
        Some("it ends in /")
    } else if path.is_dir() {
        Some("a folder has that name")
    } else if path.extension().is_none() && !path.exists() && out != "-" {
        Some("its name has no extension")
    } else {
        None
    }
}

/// Says how many events went to `out`. It prints nothing if the events themselves went to standard output.
pub fn print_written(global: &Global, count: u64, out: Option<&str>) -> Result<()> {
    let Some(out) = out.filter(|out| *out != "-") else { return Ok(()) };
    let value = json!({"exported": count, "out": out});
    output::print_result(global.json, &value, || format!("Wrote {} to {out}.", counted(count, "event")))
}
