//! The folder or bucket that an incremental export fills: how its files are named, and how one is added.
//!
//! Each file holds a stretch of one chain, and is called `events-<tenant>-<first>-<last>.<extension>`. Small files
//! under `.claims/` record which trail and filters the folder is for, and which run writes each file.

use super::{
    delta::Table,
    delta_schema::in_microseconds,
    errors::{UNWRITABLE, contended},
    format::Format,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Event, Seq},
};
use crate::encoding::{batch::to_arrow, parquet};
use crate::jobs::query::selection::Selection;
use crate::storage::{archive::Store, input::Input, trail::Trail};
use arrow::array::RecordBatch;
use std::{collections::BTreeMap, path::Path};

const FILE_PREFIX: &str = "events-";
/// How many events are converted to Arrow at a time.
const BATCH_EVENTS: usize = 4096;

pub(super) struct Lake<'a> {
    pub store: &'a Store,
    pub format: Format,
    /// Set for a Delta table.
    pub table: Option<Table<'a>>,
}

/// The stretch of a chain that a file's name stands for, with both ends included.
pub(super) struct FileRange {
    pub tenant: Tenant,
    pub first: Seq,
    pub last: Seq,
}

/// Opens a folder of JSON Lines exports as one input. Gives `None` if the folder has no such files.
pub fn read_lake(folder: &Path) -> Result<Option<Input>> {
    let mut paths = Vec::new();
    for object in Store::folder(folder).list("")? {
        let name = &object.name;
        if name.starts_with(FILE_PREFIX) && name.ends_with(".jsonl") && !name.ends_with(".ocsf.jsonl") {
            paths.push(folder.join(name));
        }
    }
    if paths.is_empty() {
        return Ok(None);
    }
    let input = Input::joined(&folder.display().to_string(), paths)?;
    Ok(Some(input))
}

impl<'a> Lake<'a> {
    /// Opens a folder, which must be empty or have been filled from the same chains with the same filters.
    pub fn open(store: &'a Store, format: Format, trail: &Trail, selection: &Selection, filters: &str) -> Result<Self> {
        let mut lake = Self { store, format, table: None };
        lake.check_source(trail, selection, filters)?;
        if format == Format::Delta {
            lake.table = Some(Table::open(store)?);
        }
        Ok(lake)
    }

    /// Going on from where the last run ended is right only for the same chains and the same filters.
    fn check_source(&self, trail: &Trail, selection: &Selection, filters: &str) -> Result<()> {
        let url = &self.store.url;
        if !self.claim(&format!(".claims/{}-filters", self.format), filters)? {
            return Err(Error::input(format!(
                "{url} was filled with other filters, so events would be passed over; use the same ones, or a new folder"
            )));
        }
        for tenant in selection.tenants(trail)? {
            // The hash of its first event identifies a chain.
            let first_event = trail.event(&tenant, trail.start(&tenant))?;
            if !self.claim(&format!(".claims/chain-{tenant}"), &first_event.hash)? {
                return Err(Error::input(format!(
                    "{url} holds another trail's chain of {tenant}; export to a new folder"
                )));
            }
        }
        Ok(())
    }

    /// Stores the text under this name if the name is free. Gives whether the name now holds that text.
    fn claim(&self, name: &str, text: &str) -> Result<bool> {
        if self.store.create(name, text.to_owned())? {
            return Ok(true);
        }
        Ok(self.store.get(name)?.is_some_and(|stored| stored == text))
    }

    /// Reads a name such as `events-acme-1-9.csv`. Gives `None` for any other name, or for another format's file.
    pub fn parse_name(&self, name: &str) -> Option<FileRange> {
        let stem = name.strip_prefix(FILE_PREFIX)?.strip_suffix(self.format.extension())?.strip_suffix('.')?;
        let (rest, last) = stem.rsplit_once('-')?;
        let (tenant, first) = rest.rsplit_once('-')?;
        Some(FileRange { tenant: tenant.parse().ok()?, first: first.parse().ok()?, last: last.parse().ok()? })
    }

    /// The last exported `seq` of each chain.
    pub fn last_exported(&self) -> Result<BTreeMap<Tenant, Seq>> {
        if let Some(table) = &self.table {
            return Ok(table.last_exported.clone());
        }
        let mut last_exported = BTreeMap::new();
        for object in self.store.list("")? {
            let Some(range) = self.parse_name(&object.name) else { continue };
            let last = last_exported.entry(range.tenant).or_insert(0);
            *last = range.last.max(*last);
        }
        Ok(last_exported)
    }

    /// Adds a file with these events, which are of one chain and in order.
    pub fn add(&mut self, events: &[Event]) -> Result<()> {
        let Some(first) = events.first() else { return Ok(()) };
        let last = &events[events.len() - 1];
        let extension = self.format.extension();
        let name = format!("{FILE_PREFIX}{}-{:020}-{:020}.{extension}", first.tenant, first.seq, last.seq);
        let bytes = if self.format.is_text() { self.encode_text(events) } else { self.encode_parquet(events)? };
        if let Some(table) = &mut self.table {
            return table.append(&first.tenant, last.seq, &name, bytes, events.len());
        }

        let claimed_last = self.claim_file_end(first, last.seq)?;
        let Some(position) = events.iter().position(|event| event.seq == claimed_last) else {
            return Err(contended(self.store));
        };
        let (claimed, rest) = events.split_at(position + 1);
        if rest.is_empty() {
            self.store.create(&name, bytes)?;
            return Ok(());
        }
        // An earlier run claimed a shorter file. That file is written as claimed, and the rest go in another.
        self.add(claimed)?;
        self.add(rest)
    }

    /// Claims that the file which starts at `first` ends at `last`, and gives the end that holds. Of two runs at once,
    /// the one that claims first fixes the end. A run that is repeated finds its own claim.
    fn claim_file_end(&self, first: &Event, last: Seq) -> Result<Seq> {
        let claim = format!(".claims/{}-{}-{:020}", self.format, first.tenant, first.seq);
        if self.store.create(&claim, last.to_string())? {
            return Ok(last);
        }
        Ok(self.store.get_json(&claim)?.unwrap_or(0))
    }

    fn encode_text(&self, events: &[Event]) -> Vec<u8> {
        let mut text = self.format.header();
        for event in events {
            text.push_str(&self.format.line(event));
        }
        text.into_bytes()
    }

    fn encode_parquet(&self, events: &[Event]) -> Result<Vec<u8>> {
        let mut writer = parquet::writer(Vec::new(), &self.record_batch(&[])?)?;
        for chunk in events.chunks(BATCH_EVENTS) {
            let batch = self.record_batch(chunk)?;
            writer.write(&batch).or_failed(UNWRITABLE)?;
        }
        writer.into_inner().or_failed(UNWRITABLE)
    }

    fn record_batch(&self, events: &[Event]) -> Result<RecordBatch> {
        let batch = to_arrow(events);
        if self.format == Format::Delta { in_microseconds(&batch) } else { Ok(batch) }
    }
}
