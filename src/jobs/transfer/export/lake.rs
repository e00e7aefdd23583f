//! Incremental exports. What is there already says where to go on, so a repeated or interrupted run adds each event once.

use super::{
    Format, UNWRITABLE,
    delta::{Table, in_microseconds},
};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Event, Seq},
};
use crate::encoding::{batch::to_arrow, parquet};
use crate::jobs::{
    Progress,
    pipeline::archiver::FILE_BYTES_MAX,
    query::{audit, selection::Selection},
};
use crate::storage::{archive::Store, input::Input, trail::Trail};
use std::{collections::BTreeMap, ops::RangeInclusive, path::Path};

pub(super) struct Lake<'a> {
    pub store: &'a Store,
    pub format: Format,
    /// Set for a Delta table.
    pub table: Option<Table<'a>>,
}

/// Adds the selected events that the folder or bucket lacks, and gives how many. `filters` spells the selection. Inputs
/// that were erased since the last run are removed.
pub fn to_lake(
    trail: &Trail,
    selection: &Selection,
    filters: &str,
    format: Format,
    store: &Store,
    progress: &dyn Progress,
) -> Result<u64> {
    let mut lake = Lake { store, format, table: None };
    lake.check_source(trail, selection, filters)?;
    if format == Format::Delta {
        lake.table = Some(Table::open(store)?);
    }
    let (mut run, mut estimated_bytes, mut count) = (Vec::<Event>::new(), 0, 0);
    audit::each(trail, selection, &lake.reached()?, |event| {
        if run.first().is_some_and(|first| first.tenant != event.tenant) || estimated_bytes >= FILE_BYTES_MAX {
            estimated_bytes = 0;
            lake.add(&std::mem::take(&mut run))?;
        }
        (estimated_bytes, count) = (estimated_bytes + event.estimated_bytes(), count + 1);
        run.push(event);
        progress.advance(1).map(|()| true)
    })?;
    lake.add(&run)?;
    lake.apply_erasures(trail, selection)?;
    Ok(count)
}

pub(super) fn contended(store: &Store) -> Error {
    Error::failed(format!("another export is writing to {}; when it has ended, run this one again", store.url))
}

/// A folder of JSON Lines exports as one input; `None` if it has none.
pub fn read_lake(folder: &Path) -> Result<Option<Input>> {
    let mut names: Vec<_> = Store::folder(folder).list("")?.into_iter().map(|object| object.name).collect();
    names.retain(|name| name.starts_with("events-") && name.ends_with(".jsonl") && !name.ends_with(".ocsf.jsonl"));
    (!names.is_empty())
        .then(|| Input::joined(&folder.display().to_string(), names.iter().map(|name| folder.join(name)).collect()))
        .transpose()
}

impl Lake<'_> {
    /// Going on from where the last run ended is right only for the same chains and the same filters.
    fn check_source(&self, trail: &Trail, selection: &Selection, filters: &str) -> Result<()> {
        let same = |name: String, text: String| {
            Ok::<_, Error>(
                self.store.create(&name, text.clone())? || self.store.get(&name)?.is_some_and(|stored| stored == text),
            )
        };
        if !same(format!(".claims/{}-filters", self.format), filters.to_owned())? {
            return Err(Error::input(format!(
                "{} was filled with other filters, so events would be passed over; use the same ones, or a new folder",
                self.store.url
            )));
        }
        for tenant in selection.tenants(trail)? {
            if !same(format!(".claims/chain-{tenant}"), trail.event(&tenant, trail.start(&tenant))?.hash)? {
                return Err(Error::input(format!(
                    "{} holds another trail's chain of {tenant}; export to a new folder",
                    self.store.url
                )));
            }
        }
        Ok(())
    }

    pub fn extension(&self) -> &'static str {
        match self.format {
            Format::Ocsf => "ocsf.jsonl",
            Format::Delta => "parquet",
            other => other.name(),
        }
    }

    /// The chain and the events that a name such as `events-acme-1-9.csv` stands for.
    pub fn parse_name(&self, name: &str) -> Option<(Tenant, RangeInclusive<Seq>)> {
        let stem = name.strip_prefix("events-")?.strip_suffix(self.extension())?.strip_suffix('.')?;
        let (rest, last) = stem.rsplit_once('-')?;
        let (tenant, first) = rest.rsplit_once('-')?;
        Some((tenant.parse().ok()?, first.parse().ok()?..=last.parse().ok()?))
    }

    /// The last exported `seq` of each chain.
    fn reached(&self) -> Result<BTreeMap<Tenant, Seq>> {
        if let Some(table) = &self.table {
            return Ok(table.reached.clone());
        }
        let mut reached = BTreeMap::new();
        for (tenant, seqs) in self.store.list("")?.iter().filter_map(|object| self.parse_name(&object.name)) {
            let last = reached.entry(tenant).or_insert(0);
            *last = *seqs.end().max(last);
        }
        Ok(reached)
    }

    fn add(&mut self, run: &[Event]) -> Result<()> {
        let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
        let name = format!("events-{}-{:020}-{:020}.{}", first.tenant, first.seq, last.seq, self.extension());
        let bytes = match self.format {
            Format::Parquet | Format::Delta => {
                let table = |events| {
                    if self.format == Format::Delta { in_microseconds(to_arrow(events)) } else { Ok(to_arrow(events)) }
                };
                let mut writer = parquet::writer(Vec::new(), &table(&[])?)?;
                run.chunks(4096).try_for_each(|chunk| writer.write(&table(chunk)?).or_failed(UNWRITABLE))?;
                writer.into_inner().or_failed(UNWRITABLE)?
            }
            format => (format.header() + &run.iter().map(|event| format.line(event)).collect::<String>()).into_bytes(),
        };
        if let Some(table) = &mut self.table {
            return table.append(&first.tenant, last.seq, &name, bytes, run.len());
        }
        // Of two runs at once, the one that claims a first `seq` writes it. The same run again finds its own claim.
        let claim = format!(".claims/{}-{}-{:020}", self.format, first.tenant, first.seq);
        let claimed = if self.store.create(&claim, last.seq.to_string())? {
            last.seq
        } else {
            self.store.get_json(&claim)?.unwrap_or(0)
        };
        match run.iter().position(|event| event.seq == claimed) {
            Some(end) if end + 1 < run.len() => self.add(&run[..=end]).and_then(|()| self.add(&run[end + 1..])),
            Some(_) => self.store.create(&name, bytes).map(drop),
            None => Err(contended(self.store)),
        }
    }
}
