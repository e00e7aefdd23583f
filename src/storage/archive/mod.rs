//! The archive's layout: Parquet files of events, and the policies that decided them.

mod cache;
#[cfg_attr(not(feature = "cloud"), path = "no_cloud.rs")]
mod cloud;
mod erasures;
mod file;
mod store;

pub use file::OpenFile;
pub use store::{Object, Store};

use super::trail::parallel::in_order;
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    digest::Digest,
    event::{Event, Seq, SeqRanges},
    time::Time,
};
use jiff::tz::TimeZone;
use std::sync::Arc;

/// How often work on a chain's files starts again because another writer got in its way.
pub(crate) const TRIES_MAX: usize = 50;
/// No file holds more events than this, so none that starts further back can reach a given event.
const FILE_EVENTS_MAX: Seq = 1 << 17;
const FOOTERS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Archive {
    pub store: Store,
}

/// A file of events, as far as its name tells.
#[derive(Clone, Debug, PartialEq)]
pub struct EventFile {
    pub first: Seq,
    /// The UTC day of every `at` in it, counted from 1970.
    pub day: i64,
    pub object: Object,
}

impl Archive {
    pub fn tenants(&self) -> Result<Vec<Tenant>> {
        Ok(self.store.folders("events")?.iter().filter_map(|name| name.strip_prefix("chain=")?.parse().ok()).collect())
    }

    /// A chain's files in order of `seq`.
    pub fn files(&self, tenant: &Tenant) -> Result<Vec<EventFile>> {
        Ok(Self::event_files(self.store.list(&format!("events/chain={tenant}"))?))
    }

    /// A chain's files, and its erased events, from one listing.
    pub(crate) fn files_and_erased(&self, tenant: &Tenant) -> Result<(Vec<EventFile>, Arc<SeqRanges>)> {
        let objects = self.store.list(&format!("events/chain={tenant}"))?;
        let list_name = erasures::name(tenant);
        let erased = self.read_erased(objects.iter().find(|object| object.name == list_name))?;
        Ok((Self::event_files(objects), erased))
    }

    fn event_files(objects: Vec<Object>) -> Vec<EventFile> {
        let mut files: Vec<_> = objects.into_iter().filter_map(Self::named).collect();
        files.sort_by_key(|file| file.first);
        files
    }

    /// Does `work` on a chain's files. If it fails and one of them was replaced or deleted meanwhile, it starts again.
    pub(crate) fn with_files<T>(&self, tenant: &Tenant, mut work: impl FnMut(&[EventFile]) -> Result<T>) -> Result<T> {
        let mut files = self.files(tenant)?;
        for _ in 1..TRIES_MAX {
            let result = work(&files);
            if result.is_ok() {
                return result;
            }
            match self.files(tenant) {
                Ok(now) if !now.starts_with(&files) => files = now,
                _ => return result,
            }
        }
        work(&files)
    }

    /// The `seq` of a file's last event.
    pub(crate) fn end_of(&self, file: &EventFile) -> Result<Seq> {
        self.store.cache.ends.get_or_read(&file.object, || Ok(self.open(file)?.last()))
    }

    /// The index of the earliest file that holds the first event of `files[index]`. It is another only if a merge was
    /// cut short, or an archiver that was paused wrote a file that had been merged meanwhile.
    pub(crate) fn covering(&self, files: &[EventFile], index: usize) -> Result<usize> {
        let file = &files[index];
        let may_cover = |other: &EventFile| other.day == file.day && file.first - other.first < FILE_EVENTS_MAX;
        let start = files[..index].iter().rposition(|other| !may_cover(other)).map_or(0, |before| before + 1);
        let workers = if self.store.is_remote() { FOOTERS_AT_ONCE } else { 1 };
        let mut found = start;
        in_order(
            &files[start..index],
            workers,
            |other| self.end_of(other),
            |_, end| {
                let covers = match end {
                    Ok(end) => end >= file.first,
                    // A damaged file fails the scan that needs it, and no other.
                    Err(error) if error.kind() == ErrorKind::Damaged => false,
                    Err(error) => return Err(error),
                };
                found += usize::from(!covers);
                Ok(!covers)
            },
        )?;
        Ok(found)
    }

    /// The `seq` of the last event in a chain's files.
    pub(crate) fn length(&self, tenant: &Tenant) -> Result<Seq> {
        self.with_files(tenant, |files| {
            let Some(last) = files.len().checked_sub(1) else { return Ok(0) };
            let candidates = &files[self.covering(files, last)?..];
            candidates.iter().try_fold(0, |length, file| Ok(self.end_of(file)?.max(length)))
        })
    }

    /// Parquet files among a chain's that are none of its own. Other tools would read their rows.
    pub fn strays(&self, tenant: &Tenant) -> Result<Vec<String>> {
        let (listed, own) = (self.store.list(&format!("events/chain={tenant}"))?, self.files(tenant)?);
        let is_foreign = |object: &Object| object.name.ends_with(".parquet") && Self::named(object.clone()).is_none();
        let twins =
            own.windows(2).filter(|pair| pair[0].first == pair[1].first).map(|pair| pair[1].object.name.clone());
        Ok(listed.into_iter().filter(is_foreign).map(|object| object.name).chain(twins).collect())
    }

    fn named(object: Object) -> Option<EventFile> {
        let (date, first) = object.name.split_once("/date=")?.1.strip_suffix(".parquet")?.split_once('/')?;
        let first = first.parse().ok().filter(|seq| first.len() == 20 && (1..1 << 53).contains(seq))?;
        Some(EventFile { first, day: Time::parse(date, Some(&TimeZone::UTC)).ok()?.day(), object })
    }

    /// The name of the file that starts with this event.
    pub fn file_name(first: &Event) -> String {
        format!("events/chain={}/date={}/{:020}.parquet", first.tenant, first.at.date(), first.seq)
    }

    pub fn open(&self, file: &EventFile) -> Result<OpenFile> {
        OpenFile::open(&self.store, file)
    }

    pub fn put_policy(&self, document: &str, source: Option<&str>) -> Result<()> {
        let hash = Digest::of(document);
        self.store.create(&format!("policies/{hash}.json"), document.to_owned())?;
        source.map_or(Ok(()), |source| self.store.create(&format!("policies/{hash}.yaml"), source.to_owned()).map(drop))
    }

    pub fn policy(&self, hash: &str) -> Result<Option<String>> {
        let Ok(digest) = hash.parse::<Digest>() else { return Ok(None) };
        let Some(bytes) = self.store.get(&format!("policies/{hash}.json"))? else { return Ok(None) };
        match String::from_utf8(bytes.into()) {
            Ok(document) if Digest::of(&document) == digest => Ok(Some(document)),
            _ => Err(Error::damaged(format!("{}/policies/{hash}.json does not have that hash", self.store.url))
                .with_hint("restore it from a backup")),
        }
    }
}
