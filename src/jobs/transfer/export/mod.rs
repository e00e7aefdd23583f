//! Records out: one stream, an incremental set of files, or a bundle that stands on its own.

mod bundle;
mod coverage;
mod delta;
mod lake;
mod scrub;

pub use bundle::bundle;
pub(crate) use bundle::bundle_for;
pub use lake::{read_lake, to_lake};

use crate::domain::{
    Context, Error, Result,
    event::{Cell, Column, Event, Row},
    named_enum,
};
use crate::encoding::{batch::to_arrow, csv, event_json, ocsf, parquet};
use crate::jobs::{
    Progress,
    query::{audit, selection::Selection},
};
use crate::storage::trail::Trail;
use std::{collections::BTreeMap, io::Write};

named_enum! {
    Format, "format" { Jsonl = "jsonl", Csv = "csv", Parquet = "parquet", Ocsf = "ocsf", Delta = "delta" }
}

const UNWRITABLE: &str = "cannot write the export";

impl Format {
    fn header(self) -> String {
        if self == Self::Csv { csv::row(Column::NAMES) } else { String::new() }
    }

    fn line(self, event: &Event) -> String {
        let cell = |column: &Column| match event.cell(*column) {
            Cell::Null => String::new(),
            Cell::Text(text) => text.to_owned(),
            Cell::Time(time) => time.to_string(),
            other => {
                let mut out = String::new();
                event_json::write_cell(*column, other, &mut out);
                out
            }
        };
        match self {
            Self::Csv => csv::row(Column::ALL.iter().map(cell)),
            Self::Ocsf => ocsf::line(event) + "\n",
            _ => event_json::line(event) + "\n",
        }
    }
}

/// Writes the selected events in chain order, and gives how many.
pub fn to_stream(
    trail: &Trail,
    selection: &Selection,
    format: Format,
    out: &mut (dyn Write + Send),
    progress: &dyn Progress,
) -> Result<u64> {
    let mut count = 0;
    let mut has_warned = false;
    // JSON Lines is what `verify` reads, so a broken trail can be taken away in that form to be examined.
    let mut on_fault = |fault: Error| {
        if format != Format::Jsonl {
            return Err(fault);
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("the export holds an event that fails its hashes; `precedent audit verify` names it");
        }
        Ok(())
    };
    let mut all = |each: &mut dyn FnMut(Event) -> Result<()>| {
        let counted = |event| {
            count += 1;
            each(event)?;
            progress.advance(1).map(|()| true)
        };
        audit::each_or_fault(trail, selection, &BTreeMap::new(), counted, &mut on_fault)
    };
    match format {
        Format::Delta => return Err(Error::input("a Delta table is a folder; name it with --out")),
        Format::Parquet => {
            let (mut writer, mut waiting) = (parquet::writer(out, &to_arrow::<Event>(&[]))?, Vec::new());
            all(&mut |event| {
                waiting.push(event);
                if waiting.len() == 512 {
                    writer.write(&to_arrow(&std::mem::take(&mut waiting))).or_failed(UNWRITABLE)
                } else {
                    Ok(())
                }
            })?;
            writer.write(&to_arrow(&waiting)).and_then(|()| writer.close()).or_failed(UNWRITABLE)?;
        }
        _ => {
            out.write_all(format.header().as_bytes()).or_failed(UNWRITABLE)?;
            all(&mut |event| out.write_all(format.line(&event).as_bytes()).or_failed(UNWRITABLE))?;
        }
    }
    Ok(count)
}
