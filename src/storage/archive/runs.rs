//! The files of an index run, in `manifests/chain=<tenant>/<run>/`: `segments.json`, and the key files.

use super::{layout::Archive, manifests::manifest_folder};
use crate::domain::{
    Error, Result, Tenant,
    event::Seq,
    index::{Entry, Segment},
};
use crate::encoding::{
    key_file::{self, DIRECTORY_BYTES_MAX, Directory},
    manifest::Run,
};
use bytes::Bytes;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Range, RangeInclusive},
    sync::Arc,
};

pub(crate) struct RunFiles<'a> {
    archive: &'a Archive,
    run: &'a Run,
    folder: String,
}

impl Archive {
    pub(crate) fn run_files<'a>(&'a self, tenant: &Tenant, run: &'a Run) -> RunFiles<'a> {
        RunFiles { archive: self, run, folder: format!("{}/{}", manifest_folder(tenant), run.name()) }
    }

    /// How many files each run's folder holds, whether or not the manifest names that run.
    pub(crate) fn stored_runs(&self, tenant: &Tenant) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        let folder = manifest_folder(tenant);
        for object in self.store.list(&folder)? {
            if let Some((run, _)) = object.name[folder.len() + 1..].split_once('/') {
                *counts.entry(run.to_owned()).or_default() += 1;
            }
        }
        Ok(counts)
    }

    pub(crate) fn delete_run(&self, tenant: &Tenant, name: &str) -> Result<()> {
        self.store.delete_folder(&format!("{}/{name}", manifest_folder(tenant)))
    }
}

impl RunFiles<'_> {
    fn segments_name(&self) -> String {
        format!("{}/segments.json", self.folder)
    }

    fn key_file_name(&self, file: u64) -> String {
        format!("{}/{file:06}.keys", self.folder)
    }

    /// Decodes what was fetched of a file, and puts the file's address in any error.
    fn decode<T>(&self, name: &str, bytes: Option<Bytes>, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let decoded = match bytes {
            Some(bytes) => decode(&bytes),
            None => Err(Error::damaged("it is missing")),
        };
        decoded.map_err(|error| error.at(self.archive.store.url_of(name)))
    }

    pub fn segments(&self) -> Result<Arc<Vec<Segment>>> {
        let weigh = |segments: &Vec<Segment>| size_of_val(&segments[..]);
        self.archive.store.cache.segments.get_or_read(&self.segments_name(), weigh, || self.read_segments())
    }

    /// `segments` from the store, whatever the cache holds.
    pub fn read_segments(&self) -> Result<Vec<Segment>> {
        let name = self.segments_name();
        self.decode(&name, self.archive.store.get(&name)?, |bytes| self.run.decode_segments(bytes))
    }

    /// Every entry of one key file, from the store. All of the file's bytes are checked.
    pub fn read_key_file(&self, file: u64) -> Result<Vec<Entry>> {
        let name = self.key_file_name(file);
        let keys = self.run.keys_in(file);
        self.decode(&name, self.archive.store.get(&name)?, |bytes| {
            let entries = key_file::decode(bytes)?;
            if entries.iter().any(|entry| !keys.contains(&entry.key)) {
                return Err(Error::damaged("it holds keys of another file"));
            }
            Ok(entries)
        })
    }

    /// The blocks that hold an event with one of the keys.
    pub fn blocks_with(&self, keys: &BTreeSet<u64>) -> Result<BTreeSet<Seq>> {
        let mut blocks = BTreeSet::new();
        let sorted: Vec<u64> = keys.iter().copied().collect();
        for of_file in sorted.chunk_by(|a, b| self.run.file_of(*a) == self.run.file_of(*b)) {
            let name = self.key_file_name(self.run.file_of(of_file[0]));
            let directory = self.directory(&name)?;
            // Keys whose pages touch are fetched together.
            let mut fetches: Vec<Range<usize>> = Vec::new();
            for key in of_file {
                let pages = directory.pages_with(&(*key..=*key));
                match fetches.last_mut() {
                    Some(last) if pages.start <= last.end => last.end = pages.end,
                    _ => fetches.push(pages),
                }
            }
            for pages in fetches {
                let entries = self.read_pages(&name, &directory, &pages)?;
                blocks.extend(entries.iter().filter(|entry| keys.contains(&entry.key)).map(|entry| entry.block));
            }
        }
        Ok(blocks)
    }

    /// The entries with these keys, which all belong to one key file.
    pub fn entries_with(&self, keys: &RangeInclusive<u64>) -> Result<Vec<Entry>> {
        let name = self.key_file_name(self.run.file_of(*keys.start()));
        let directory = self.directory(&name)?;
        let mut entries = self.read_pages(&name, &directory, &directory.pages_with(keys))?;
        entries.retain(|entry| keys.contains(&entry.key));
        Ok(entries)
    }

    fn directory(&self, name: &str) -> Result<Arc<Directory>> {
        let store = &self.archive.store;
        let read = || self.decode(name, store.get_part(name, 0..DIRECTORY_BYTES_MAX)?, Directory::decode);
        store.cache.directories.get_or_read(name, |_| DIRECTORY_BYTES_MAX as usize, read)
    }

    fn read_pages(&self, name: &str, directory: &Directory, pages: &Range<usize>) -> Result<Vec<Entry>> {
        if pages.is_empty() {
            return Ok(Vec::new());
        }
        let bytes = self.archive.store.get_part(name, directory.bytes_of(pages))?;
        self.decode(name, bytes, |bytes| directory.decode_pages(pages, bytes))
    }

    pub fn write_segments(&self, bytes: Vec<u8>) -> Result<()> {
        self.archive.store.put(&self.segments_name(), bytes)
    }

    /// `entries` are sorted, and all belong to this file.
    pub fn write_key_file(&self, file: u64, entries: &[Entry]) -> Result<()> {
        self.archive.store.put(&self.key_file_name(file), key_file::encode(entries))
    }

    /// The numbers of the key files that are not stored yet.
    pub fn missing_key_files(&self) -> Result<Vec<u64>> {
        let stored: BTreeSet<String> =
            self.archive.store.list(&self.folder)?.into_iter().map(|object| object.name).collect();
        Ok((0..self.run.files()).filter(|file| !stored.contains(&self.key_file_name(*file))).collect())
    }
}
