//! Exports the selected events as one stream.

use super::{errors::UNWRITABLE, format::Format};
use crate::domain::{Context, Error, Result, event::Event};
use crate::encoding::{batch::to_arrow, parquet};
use crate::jobs::{
    Progress,
    query::{audit, selection::Selection},
};
use crate::storage::trail::Trail;
use std::{collections::BTreeMap, io::Write};

/// How many events are converted to Arrow at a time.
const BATCH_EVENTS: usize = 512;

/// Writes the selected events in chain order, and gives how many there were.
pub fn to_stream(
    trail: &Trail,
    selection: &Selection,
    format: Format,
    out: &mut (dyn Write + Send),
    progress: &dyn Progress,
) -> Result<u64> {
    let export = StreamExport { trail, selection, format, progress };
    match format {
        Format::Delta => Err(Error::input("a Delta table is a folder; name it with --out")),
        Format::Parquet => export.write_parquet(out),
        Format::Jsonl | Format::Csv | Format::Ocsf => export.write_text(out),
    }
}

struct StreamExport<'a> {
    trail: &'a Trail,
    selection: &'a Selection,
    format: Format,
    progress: &'a dyn Progress,
}

impl StreamExport<'_> {
    fn write_text(&self, out: &mut dyn Write) -> Result<u64> {
        out.write_all(self.format.header().as_bytes()).or_failed(UNWRITABLE)?;
        self.for_each_event(|event| {
            let line = self.format.line(&event);
            out.write_all(line.as_bytes()).or_failed(UNWRITABLE)
        })
    }

    fn write_parquet(&self, out: &mut (dyn Write + Send)) -> Result<u64> {
        let mut writer = parquet::writer(out, &to_arrow::<Event>(&[]))?;
        let mut batch = Vec::new();
        let count = self.for_each_event(|event| {
            batch.push(event);
            if batch.len() == BATCH_EVENTS {
                writer.write(&to_arrow(&batch)).or_failed(UNWRITABLE)?;
                batch.clear();
            }
            Ok(())
        })?;
        writer.write(&to_arrow(&batch)).or_failed(UNWRITABLE)?;
        writer.close().or_failed(UNWRITABLE)?;
        Ok(count)
    }

    /// Passes each selected event to `write`, and gives how many there were.
    fn for_each_event(&self, mut write: impl FnMut(Event) -> Result<()>) -> Result<u64> {
        let mut count = 0;
        let on_event = |event| {
            count += 1;
            write(event)?;
            self.progress.advance(1)?;
            Ok(true)
        };
        // An event that fails its hashes stops the export, except in JSON Lines. That is the format that `verify`
        // reads, so a broken trail can be taken away in it to be examined.
        let mut has_warned = false;
        let on_fault = |fault: Error| {
            if self.format != Format::Jsonl {
                return Err(fault);
            }
            if !has_warned {
                has_warned = true;
                tracing::warn!("the export holds an event that fails its hashes; `precedent audit verify` names it");
            }
            Ok(())
        };
        audit::each_or_fault(self.trail, self.selection, &BTreeMap::new(), on_event, on_fault)?;
        Ok(count)
    }
}
