//! Removes erased inputs from the files that an incremental export wrote earlier.
//!
//! `.claims/<format>-erased-<tenant>` records how far a chain was searched for erasures. It moves only once the files
//! are rewritten, so the run after a crash does the rest.

use super::{Format, UNWRITABLE, lake::Lake};
use crate::domain::{
    Context, Result, Tenant,
    event::{Column, Event, INPUTS, Kind, Row, Seq, SeqRanges},
};
use crate::encoding::parquet;
use crate::jobs::query::selection::Selection;
use crate::storage::trail::{Query, Trail};
use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow::{
    array::{Array, AsArray, BooleanArray, RecordBatch},
    compute::{cast, nullif},
    datatypes::{DataType, Int64Type, TimeUnit},
    error::ArrowError,
};
use bytes::Bytes;
use std::{collections::BTreeMap, ops::RangeInclusive};

type Erased = BTreeMap<Tenant, SeqRanges>;

impl Lake<'_> {
    pub(super) fn apply_erasures(&mut self, trail: &Trail, selection: &Selection) -> Result<()> {
        let mut erased = Erased::new();
        let mut progress = Vec::new();
        for tenant in selection.tenants(trail)? {
            let marker = format!(".claims/{}-erased-{tenant}", self.format);
            let searched: Seq = self.store.get_json(&marker)?.unwrap_or(0);
            let length = trail.length(&tenant)?;
            if length <= searched {
                continue;
            }
            let query = Query::of(&[Column::Kind]).seqs(searched + 1, length);
            for erasure in trail.find(&tenant, &query, |row| row.kind() == Some(Kind::Erased))? {
                erased.entry(tenant.clone()).or_default().join(&SeqRanges::erased_by(&erasure));
            }
            progress.push((marker, length));
        }
        if !erased.is_empty() {
            for object in self.store.list("")? {
                self.scrub(&object.name, &erased, trail, selection)?;
            }
        }
        progress.iter().try_for_each(|(marker, length)| self.store.put(marker, length.to_string()))
    }

    fn scrub(&mut self, name: &str, erased: &Erased, trail: &Trail, selection: &Selection) -> Result<()> {
        // A Delta file's name starts with a random word.
        let own_name = if self.table.is_some() { name.split_once('-').map_or(name, |(_, rest)| rest) } else { name };
        let held = self.parse_name(own_name);
        let is_affected = match &held {
            Some((tenant, seqs)) => erased.get(tenant).is_some_and(|runs| runs.overlaps(*seqs.start(), *seqs.end())),
            // Another program may have compacted a Delta table into files of its own.
            None => self.table.is_some() && name.ends_with(".parquet") && !name.starts_with("_delta_log/"),
        };
        if !is_affected {
            return Ok(());
        }
        let old = self.store.get(name)?.unwrap_or_default();
        if let Some((tenant, seqs)) = held.as_ref().filter(|_| !matches!(self.format, Format::Parquet | Format::Delta))
        {
            let text = self.text_again(trail, selection, tenant, seqs)?;
            return if old == text { Ok(()) } else { self.store.put(name, text) };
        }
        let scrubbed =
            without_inputs(old, erased).or_damaged(format_args!("{}/{name} is unreadable", self.store.url))?;
        let Some(batches) = scrubbed else { return Ok(()) };
        let mut writer = parquet::writer(Vec::new(), &batches[0])?;
        batches.iter().try_for_each(|batch| writer.write(batch)).or_failed(UNWRITABLE)?;
        let bytes = writer.into_inner().or_failed(UNWRITABLE)?;
        let Some(table) = &mut self.table else { return self.store.put(name, bytes) };
        let new_name = if held.is_some() { own_name } else { "compacted.parquet" };
        table.replace(name, new_name, bytes, batches.iter().map(RecordBatch::num_rows).sum())
    }

    /// A text file's events as the trail has them now.
    fn text_again(
        &self,
        trail: &Trail,
        selection: &Selection,
        tenant: &Tenant,
        seqs: &RangeInclusive<Seq>,
    ) -> Result<String> {
        // The times that an export is given differ from run to run.
        let selection = Selection { since: None, until: None, ..selection.clone() };
        let mut text = self.format.header();
        trail.rows(tenant, &Query::whole().seqs(*seqs.start(), *seqs.end()), |row| {
            if selection.takes(row) {
                text.push_str(&self.format.line(&Event::from_row(row)?));
            }
            Ok(true)
        })?;
        Ok(text)
    }
}

/// A Parquet file's rows with the erased inputs set to null; `None` if it holds none of them.
fn without_inputs(file: Bytes, erased: &Erased) -> Result<Option<Vec<RecordBatch>>, ArrowError> {
    let mut batches = Vec::new();
    let mut has_changed = false;
    for batch in ParquetRecordBatchReaderBuilder::try_new(file)?.build()? {
        let batch = batch?;
        let schema = batch.schema();
        let tenants = cast(batch.column(schema.index_of(Column::Tenant.name())?), &DataType::Utf8)?;
        let seqs = cast(batch.column(schema.index_of(Column::Seq.name())?), &DataType::Int64)?;
        let is_erased = |(tenant, seq): (Option<&str>, Option<Seq>)| {
            let runs = tenant.and_then(|name| erased.get(&name.parse::<Tenant>().ok()?));
            Some(runs.zip(seq).is_some_and(|(runs, seq)| runs.contains(seq)))
        };
        let rows = tenants.as_string::<i32>().iter().zip(seqs.as_primitive::<Int64Type>());
        let mask: BooleanArray = rows.map(is_erased).collect();
        let mut columns = batch.columns().to_vec();
        for (input, _) in INPUTS {
            let column = &mut columns[schema.index_of(input.name())?];
            let scrubbed = nullif(column, &mask)?;
            has_changed |= scrubbed.null_count() > column.null_count();
            *column = scrubbed;
        }
        let mut fields = Vec::new();
        for (field, mut column) in schema.fields().iter().zip(columns) {
            // Spark writes times in an old form that is read as nanoseconds, which Delta does not know.
            if matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) {
                column = cast(&column, &DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())))?;
            }
            fields.push((field.name(), column, field.is_nullable()));
        }
        batches.push(RecordBatch::try_from_iter_with_nullable(fields)?);
    }
    Ok(has_changed.then_some(batches))
}
