//! `audit export`: writes events as one stream, or adds the new ones to a folder.

use crate::cli::{
    args::{Filters, Global},
    output::{self, Bar},
};
use crate::domain::{Error, Result, text::counted};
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
    let folder = out.filter(|out| is_folder(out, format));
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

fn is_folder(out: &str, format: Format) -> bool {
    let path = Path::new(out);
    format == Format::Delta
        || out.contains("://")
        || out.ends_with('/')
        || path.is_dir()
        || (path.extension().is_none() && !path.exists() && out != "-")
}

/// Says how many events went to `out`. It prints nothing if the events themselves went to standard output.
pub fn print_written(global: &Global, count: u64, out: Option<&str>) -> Result<()> {
    let Some(out) = out.filter(|out| *out != "-") else { return Ok(()) };
    let value = json!({"exported": count, "out": out});
    output::print_result(global.json, &value, || format!("Wrote {} to {out}.", counted(count, "event")))
}
