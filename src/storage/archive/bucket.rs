//! The store's back end for a bucket. Each method blocks on the asynchronous `object_store` client.

use super::object::Object;
use crate::storage::runtime;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{
    Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, Result, UpdateVersion, coalesce_ranges,
    path::Path as Key,
};
use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

/// Two byte ranges that are at most this far apart are fetched in one request.
const COALESCE_GAP_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub(super) struct Bucket {
    client: Arc<dyn ObjectStore>,
    /// Google Cloud Storage gives every object a version, whether or not it keeps the old ones.
    always_numbers_objects: bool,
    keeps_versions: Arc<AtomicBool>,
}

impl Bucket {
    pub fn new(url: &str, client: Arc<dyn ObjectStore>) -> Self {
        Self { client, always_numbers_objects: url.starts_with("gs://"), keeps_versions: Arc::default() }
    }

    /// Whether any response so far has shown that versioning is on.
    pub fn keeps_versions(&self) -> bool {
        self.keeps_versions.load(Ordering::Relaxed)
    }

    fn note_version(&self, version: Option<&str>) {
        // S3 gives the version "null" to an object that was written while versioning was off.
        let has_version = version.is_some_and(|version| version != "null");
        if has_version && !self.always_numbers_objects {
            self.keeps_versions.store(true, Ordering::Relaxed);
        }
    }

    /// Every object under `folder` whose name within it sorts after `start`, at any depth and in no order.
    pub fn list(&self, folder: &str, start: &str) -> Result<Vec<Object>> {
        let prefix = Key::from(folder);
        let listing = if start.is_empty() {
            self.client.list(Some(&prefix))
        } else {
            self.client.list_with_offset(Some(&prefix), &Key::from(format!("{folder}/{start}")))
        };
        let listed: Vec<ObjectMeta> = runtime().block_on(listing.try_collect())?;
        let object_of = |meta: ObjectMeta| Object { name: meta.location.into(), size: meta.size, version: meta.e_tag };
        Ok(listed.into_iter().map(object_of).collect())
    }

    pub fn has_folder(&self, folder: &str) -> Result<bool> {
        let mut listing = self.client.list(Some(&Key::from(folder)));
        Ok(runtime().block_on(listing.try_next())?.is_some())
    }

    /// The names of the folders directly under `folder`.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let prefix = Key::from(folder);
        let listed = runtime().block_on(self.client.list_with_delimiter(Some(&prefix)))?;
        let names = listed.common_prefixes.iter().filter_map(Key::filename);
        Ok(names.map(str::to_owned).collect())
    }

    pub fn head(&self, name: &str) -> Result<Option<Object>> {
        let meta = self.metadata(name)?;
        Ok(meta.map(|meta| Object { name: name.to_owned(), size: meta.size, version: meta.e_tag }))
    }

    fn metadata(&self, name: &str) -> Result<Option<ObjectMeta>> {
        let key = Key::from(name);
        let meta = unless_not_found(runtime().block_on(self.client.head(&key)))?;
        if let Some(meta) = &meta {
            self.note_version(meta.version.as_deref());
        }
        Ok(meta)
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let key = Key::from(name);
        let download = async { self.client.get(&key).await?.bytes().await };
        unless_not_found(runtime().block_on(download))
    }

    pub fn get_versioned(&self, name: &str) -> Result<Option<(Bytes, UpdateVersion)>> {
        let key = Key::from(name);
        let download = async {
            let response = self.client.get(&key).await?;
            let version = UpdateVersion { e_tag: response.meta.e_tag.clone(), version: response.meta.version.clone() };
            Ok((response.bytes().await?, version))
        };
        unless_not_found(runtime().block_on(download))
    }

    pub fn get_part(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let key = Key::from(name);
        let read = unless_not_found(runtime().block_on(self.client.get_range(&key, range.clone())));
        // A store refuses a range that starts past the end, with an error like any other.
        if read.is_err() && self.metadata(name).is_ok_and(|meta| meta.is_some_and(|meta| meta.size <= range.start)) {
            return Ok(Some(Bytes::new()));
        }
        read
    }

    /// Reads byte ranges of an object, and fails if the object is no longer the version that was listed.
    pub fn read(&self, object: &Object, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let key = &Key::from(object.name.as_str());
        let read_range = |range: Range<u64>| async move {
            let options =
                GetOptions { range: Some(range.into()), if_match: object.version.clone(), ..GetOptions::default() };
            self.client.get_opts(key, options).await?.bytes().await
        };
        runtime().block_on(coalesce_ranges(ranges, read_range, COALESCE_GAP_BYTES))
    }

    /// What a conditional put must send to replace the object, or `None` if it has changed since it was listed.
    ///
    /// This costs a request, because Google Cloud Storage takes the generation as the condition, and a listing does
    /// not give the generation.
    pub fn update_version(&self, object: &Object) -> Result<Option<UpdateVersion>> {
        match self.metadata(&object.name)? {
            Some(current) if unquoted(&current.e_tag) == unquoted(&object.version) => {
                Ok(Some(UpdateVersion { e_tag: current.e_tag, version: current.version }))
            }
            _ => Ok(None),
        }
    }

    /// Writes an object, and returns false if the condition in `mode` does not hold.
    pub fn write(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        let key = Key::from(name);
        let is_update = matches!(mode, PutMode::Update(_));
        match runtime().block_on(self.client.put_opts(&key, bytes.into(), mode.into())) {
            Ok(response) => {
                self.note_version(response.version.as_deref());
                Ok(true)
            }
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            Err(Error::NotFound { .. }) if is_update => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let key = Key::from(name);
        unless_not_found(runtime().block_on(self.client.delete(&key)))?;
        Ok(())
    }
}

/// Turns the error for a missing object into `None`.
fn unless_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Azure puts quotes around an ETag in a header, and none in a listing.
fn unquoted(e_tag: &Option<String>) -> Option<&str> {
    e_tag.as_deref().map(|text| text.trim_matches('"'))
}
