//! Finds the archive's chains, their files, and the events that each file covers.

use super::{
    event_file::{self, EventFile, chain_folder, day_folder},
    file::OpenFile,
    store::Store,
};
use crate::domain::{
    ErrorKind, Result, Tenant,
    event::{Event, Seq},
};
use crate::encoding::manifest::Manifest;
use crate::storage::trail::parallel::in_order;
use std::collections::BTreeSet;

/// How often work on a chain's files starts again because another writer got in its way.
pub(crate) const TRIES_MAX: usize = 50;
/// No file holds more events than this, so a file that starts further back cannot reach a given event.
const FILE_EVENTS_MAX: Seq = 1 << 17;

#[derive(Clone)]
pub struct Archive {
    pub store: Store,
}

impl Archive {
    /// The tenants that have a folder of events.
    pub fn tenants(&self) -> Result<Vec<Tenant>> {
        self.chains_in("events")
    }

    pub(crate) fn has_tenant(&self, tenant: &Tenant) -> Result<bool> {
        self.store.has_folder(&chain_folder(tenant))
    }

    pub(super) fn chains_in(&self, folder: &str) -> Result<Vec<Tenant>> {
        let folders = self.store.folders(folder)?;
        let names = folders.iter().filter_map(|folder| folder.strip_prefix("chain="));
        Ok(names.filter_map(|name| name.parse().ok()).collect())
    }

    /// A chain's files in order of `seq`.
    pub fn files(&self, tenant: &Tenant) -> Result<Vec<EventFile>> {
        self.files_since(tenant, None)
    }

    /// A chain's files of this UTC day and later ones, in order of `seq`. `None` stands for the earliest day.
    pub(crate) fn files_since(&self, tenant: &Tenant, day: Option<i64>) -> Result<Vec<EventFile>> {
        // The listing starts at a name between the folders of two days. SeaweedFS would skip a folder that has the very
        // name after which it is asked to start. No event is dated before 1970.
        let start = match day {
            Some(day) if day > 0 => format!("{}z", day_folder(day - 1)),
            _ => String::new(),
        };
        let objects = self.store.list_after(&chain_folder(tenant), &start)?;
        Ok(EventFile::among(objects))
    }

    /// Files among which are all those that come after the manifest's index, whether or not they are committed yet.
    pub(crate) fn open_files(&self, tenant: &Tenant, manifest: &Manifest) -> Result<Vec<EventFile>> {
        self.files_since(tenant, manifest.open_day)
    }

    /// A chain's files of these UTC days, in order of `seq`.
    pub(crate) fn files_of_days(&self, tenant: &Tenant, days: &BTreeSet<i64>) -> Result<Vec<EventFile>> {
        let folders: Vec<String> =
            days.iter().map(|day| format!("{}/{}", chain_folder(tenant), day_folder(*day))).collect();
        let mut objects = Vec::new();
        in_order(
            &folders,
            self.store.requests_at_once(),
            |folder| self.store.list(folder),
            |_, listed| {
                objects.extend(listed?);
                Ok(true)
            },
        )?;
        Ok(EventFile::among(objects))
    }

    /// The name of the file that starts with this event.
    pub fn file_name(first: &Event) -> String {
        event_file::file_name(first)
    }

    /// Reads a file's footer.
    pub fn open(&self, file: &EventFile) -> Result<OpenFile> {
        OpenFile::open(&self.store, file)
    }

    /// Runs `work` on a chain's files. If `work` fails, and one of the files was replaced or deleted meanwhile, it
    /// runs again on a new listing.
    pub(crate) fn with_files<T>(&self, tenant: &Tenant, work: impl FnMut(&[EventFile]) -> Result<T>) -> Result<T> {
        self.with_files_since(tenant, None, work)
    }

    /// `with_files` for the files that `files_since` gives.
    pub(crate) fn with_files_since<T>(
        &self,
        tenant: &Tenant,
        day: Option<i64>,
        mut work: impl FnMut(&[EventFile]) -> Result<T>,
    ) -> Result<T> {
        let mut files = self.files_since(tenant, day)?;
        for _ in 1..TRIES_MAX {
            let result = work(&files);
            if result.is_ok() {
                return result;
            }
            match self.files_since(tenant, day) {
                Ok(relisted) if !relisted.starts_with(&files) => files = relisted,
                _ => return result,
            }
        }
        work(&files)
    }

    /// The `seq` of a file's last event.
    pub(crate) fn end_of(&self, file: &EventFile) -> Result<Seq> {
        self.store.cache.ends.get_or_read(&file.object, || Ok(self.open(file)?.last()))
    }

    /// The index of the earliest file that holds the first event of `files[index]`.
    ///
    /// That is `index` itself unless files overlap. They overlap only if a merge was cut short, or if an archiver that
    /// was paused wrote a file that had been merged meanwhile.
    pub(crate) fn covering(&self, files: &[EventFile], index: usize) -> Result<usize> {
        let file = &files[index];
        let may_cover = |earlier: &&EventFile| earlier.day == file.day && file.first - earlier.first < FILE_EVENTS_MAX;
        let candidate_count = files[..index].iter().rev().take_while(may_cover).count();
        let first_candidate = index - candidate_count;

        let mut found = first_candidate;
        let stop_if_it_covers = |_: &EventFile, end: Result<Seq>| {
            let covers = match end {
                Ok(end) => end >= file.first,
                // A damaged file must fail only a scan that needs its events.
                Err(error) if error.kind() == ErrorKind::Damaged => false,
                Err(error) => return Err(error),
            };
            if covers {
                return Ok(false);
            }
            found += 1;
            Ok(true)
        };
        let workers = self.store.requests_at_once();
        in_order(&files[first_candidate..index], workers, |earlier| self.end_of(earlier), stop_if_it_covers)?;
        Ok(found)
    }

    /// The `seq` of the last event in a chain's files, or 0 if the chain has no files.
    pub(crate) fn length(&self, tenant: &Tenant, manifest: &Manifest) -> Result<Seq> {
        self.with_files_since(tenant, manifest.open_day, |files| {
            if files.is_empty() {
                return Ok(0);
            }
            // An earlier file that overlaps the last one may reach further than the last one does.
            let first_candidate = self.covering(files, files.len() - 1)?;
            let mut length = 0;
            for file in &files[first_candidate..] {
                length = self.end_of(file)?.max(length);
            }
            Ok(length)
        })
    }

    /// The Parquet files in a chain's folder that do not belong to the chain. Other tools would read their rows.
    pub fn strays(&self, tenant: &Tenant) -> Result<Vec<String>> {
        let objects = self.store.list(&chain_folder(tenant))?;
        let files = self.files(tenant)?;
        let mut strays = Vec::new();
        for object in objects {
            if object.name.ends_with(".parquet") && EventFile::from_object(object.clone()).is_none() {
                strays.push(object.name);
            }
        }
        // Two files in the folders of different days may claim the same first event.
        for pair in files.windows(2) {
            if pair[0].first == pair[1].first {
                strays.push(pair[1].object.name.clone());
            }
        }
        Ok(strays)
    }
}
