//! Removes erased inputs from the files that an incremental export wrote earlier.
//!
//! `.claims/<format>-erased-<tenant>` records how far a chain was searched for erasures. That marker moves only once
//! the files are rewritten, so the run after a crash does the rest.

use super::{
    delta_schema::timestamp_type,
    errors::UNWRITABLE,
    lake::{FileRange, Lake},
};
use crate::domain::{
    Context, Result, Tenant,
    event::{Column, Event, INPUTS, Kind, Row, Seq, SeqRanges},
};
use crate::encoding::parquet;
use crate::jobs::query::selection::Selection;
use crate::storage::trail::{Query, Trail};
use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch},
    compute::{cast, nullif},
    datatypes::{DataType, Int64Type, Schema, TimeUnit},
    error::ArrowError,
};
use bytes::Bytes;
use std::collections::BTreeMap;

/// The events of each chain whose inputs were erased.
type Erased = BTreeMap<Tenant, SeqRanges>;

/// Finds the erasures that were recorded since the last run, and rewrites every file that they affect.
pub(super) fn apply_erasures(lake: &mut Lake, trail: &Trail, selection: &Selection) -> Result<()> {
    let store = lake.store;
    let mut erased = Erased::new();
    let mut new_markers = Vec::new();
    for tenant in selection.tenants(trail)? {
        let marker = format!(".claims/{}-erased-{tenant}", lake.format);
        let searched: Seq = store.get_json(&marker)?.unwrap_or(0);
        let length = trail.length(&tenant)?;
        if length <= searched {
            continue;
        }
        let query = Query::of(&[Column::Kind]).seqs(searched + 1, length);
        for erasure in trail.find(&tenant, &query, |row| row.kind() == Some(Kind::Erased))? {
            erased.entry(tenant.clone()).or_default().join(&SeqRanges::erased_by(&erasure));
        }
        new_markers.push((marker, length));
    }

    if !erased.is_empty() {
        let scrubber = Scrubber { trail, selection, erased };
        for object in store.list("")? {
            scrubber.scrub(lake, &object.name)?;
        }
    }
    for (marker, length) in new_markers {
        store.put(&marker, length.to_string())?;
    }
    Ok(())
}

struct Scrubber<'a> {
    trail: &'a Trail,
    selection: &'a Selection,
    erased: Erased,
}

impl Scrubber<'_> {
    /// Rewrites one file, if it holds erased inputs.
    fn scrub(&self, lake: &mut Lake, name: &str) -> Result<()> {
        let is_delta = lake.table.is_some();
        // In a Delta table, a file's name starts with a random prefix and a hyphen.
        let base_name = match name.split_once('-') {
            Some((_, rest)) if is_delta => rest,
            _ => name,
        };
        match lake.parse_name(base_name) {
            Some(range) if !self.affects(&range) => Ok(()),
            Some(range) if lake.format.is_text() => self.scrub_text(lake, name, &range),
            Some(_) => self.scrub_parquet(lake, name, base_name),
            // Another program may have compacted a Delta table into files of its own, which can hold any event.
            None if is_delta && name.ends_with(".parquet") && !name.starts_with("_delta_log/") => {
                self.scrub_parquet(lake, name, "compacted.parquet")
            }
            None => Ok(()),
        }
    }

    fn affects(&self, range: &FileRange) -> bool {
        self.erased.get(&range.tenant).is_some_and(|seqs| seqs.overlaps(range.first, range.last))
    }

    /// Exports a text file's events again, as the trail has them now.
    fn scrub_text(&self, lake: &Lake, name: &str, range: &FileRange) -> Result<()> {
        let old = lake.store.get(name)?.unwrap_or_default();
        // The times that an export is given differ from run to run, so they must not narrow an older file.
        let selection = Selection { since: None, until: None, ..self.selection.clone() };
        let query = Query::whole().seqs(range.first, range.last);
        let mut text = lake.format.header();
        self.trail.rows(&range.tenant, &query, |row| {
            if selection.takes(row) {
                let event = Event::from_row(row)?;
                text.push_str(&lake.format.line(&event));
            }
            Ok(true)
        })?;
        if old != text {
            lake.store.put(name, text)?;
        }
        Ok(())
    }

    /// Sets the erased inputs in a Parquet file to null. In a Delta table, the result is a new file whose name ends
    /// in `new_base_name`.
    fn scrub_parquet(&self, lake: &mut Lake, name: &str, new_base_name: &str) -> Result<()> {
        let store = lake.store;
        let old = store.get(name)?.unwrap_or_default();
        let scrubbed = self.without_inputs(old).or_damaged(format_args!("{}/{name} is unreadable", store.url))?;
        let Some(batches) = scrubbed else { return Ok(()) };

        let mut writer = parquet::writer(Vec::new(), &batches[0])?;
        for batch in &batches {
            writer.write(batch).or_failed(UNWRITABLE)?;
        }
        let bytes = writer.into_inner().or_failed(UNWRITABLE)?;
        let row_count = batches.iter().map(RecordBatch::num_rows).sum();
        match &mut lake.table {
            Some(table) => table.replace(name, new_base_name, bytes, row_count),
            None => store.put(name, bytes),
        }
    }

    /// A Parquet file's rows with the erased inputs set to null. `None` if the file holds none of those inputs.
    fn without_inputs(&self, file: Bytes) -> Result<Option<Vec<RecordBatch>>, ArrowError> {
        let mut batches = Vec::new();
        let mut has_changed = false;
        for batch in ParquetRecordBatchReaderBuilder::try_new(file)?.build()? {
            let batch = batch?;
            let schema = batch.schema();
            let erased_rows = self.erased_rows(&batch)?;
            let mut columns = batch.columns().to_vec();
            for (input, _) in INPUTS {
                let column = &mut columns[schema.index_of(input.name())?];
                let scrubbed = nullif(column, &erased_rows)?;
                has_changed |= scrubbed.null_count() > column.null_count();
                *column = scrubbed;
            }
            batches.push(batch_without_nanoseconds(&schema, columns)?);
        }
        Ok(has_changed.then_some(batches))
    }

    /// Says for each row whether its inputs were erased.
    fn erased_rows(&self, batch: &RecordBatch) -> Result<BooleanArray, ArrowError> {
        let tenants = column_as(batch, Column::Tenant, &DataType::Utf8)?;
        let seqs = column_as(batch, Column::Seq, &DataType::Int64)?;
        let rows = tenants.as_string::<i32>().iter().zip(seqs.as_primitive::<Int64Type>());
        Ok(rows.map(|(tenant, seq)| Some(self.is_erased(tenant, seq))).collect())
    }

    fn is_erased(&self, tenant: Option<&str>, seq: Option<Seq>) -> bool {
        let Some(Ok(tenant)) = tenant.map(str::parse::<Tenant>) else { return false };
        let Some(seq) = seq else { return false };
        self.erased.get(&tenant).is_some_and(|seqs| seqs.contains(seq))
    }
}

fn column_as(batch: &RecordBatch, column: Column, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let index = batch.schema().index_of(column.name())?;
    cast(batch.column(index), data_type)
}

/// Puts columns together as a batch, with times in nanoseconds converted to microseconds. Spark writes times in an old
/// form that is read as nanoseconds, and Delta has no such unit.
fn batch_without_nanoseconds(schema: &Schema, columns: Vec<ArrayRef>) -> Result<RecordBatch, ArrowError> {
    let mut fields = Vec::new();
    for (field, mut column) in schema.fields().iter().zip(columns) {
        if matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) {
            column = cast(&column, &timestamp_type())?;
        }
        fields.push((field.name(), column, field.is_nullable()));
    }
    RecordBatch::try_from_iter_with_nullable(fields)
}
