//! Named objects in a folder or a bucket, behind one interface.
//!
//! A write that returns is durable. A write that fails may still have taken effect.

use super::{bucket::Bucket, cache::FileCache, cloud, folder::Folder, object::Object};
use crate::domain::{Context, Error, Result};
use bytes::Bytes;
use object_store::{ObjectStore, PutMode, UpdateVersion, path::Path as Key, prefix::PrefixStore};
use serde::de::DeserializeOwned;
use std::{fmt::Display, ops::Range, path::Path, sync::Arc};
use url::Url;

const REMOTE_REQUESTS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Store {
    /// The folder's path or the bucket's URL, as messages show it.
    pub url: String,
    backend: StoreBackend,
    pub(super) cache: Arc<FileCache>,
}

#[derive(Clone)]
enum StoreBackend {
    Folder(Folder),
    Bucket(Bucket),
}

/// The version of an object that a conditional put may replace.
pub(crate) struct Condition {
    name: String,
    expected: UpdateVersion,
}

impl Store {
    /// Opens a folder, or a `file://`, `s3://`, `gs://` or `az://` URL. `settings` are variables such as AWS_REGION.
    pub fn open(url: &str, settings: &[(String, String)]) -> Result<Self> {
        if !url.contains("://") {
            return Ok(Self::folder(Path::new(url)));
        }
        let unusable = |reason: &dyn Display| Error::input(format!("cannot use {url}: {reason}"));
        let parsed = Url::parse(url).map_err(|error| unusable(&error))?;
        if parsed.scheme() == "file" {
            let Ok(path) = parsed.to_file_path() else {
                return Err(unusable(&"write file:///absolute/path"));
            };
            return Ok(Self::folder(&path));
        }
        let prefix = Key::from_url_path(parsed.path()).map_err(|error| unusable(&error))?;
        let client = cloud::connect(parsed.scheme(), url, settings).map_err(|reason| unusable(&reason))?;
        let client = Arc::new(PrefixStore::new(client, prefix));
        Ok(Self::bucket(url.trim_end_matches('/'), client))
    }

    pub fn folder(path: &Path) -> Self {
        Self::new(path.display().to_string(), StoreBackend::Folder(Folder::new(path)))
    }

    pub fn bucket(url: &str, bucket: Arc<dyn ObjectStore>) -> Self {
        Self::new(url.to_owned(), StoreBackend::Bucket(Bucket::new(url, bucket)))
    }

    fn new(url: String, backend: StoreBackend) -> Self {
        Self { url, backend, cache: Arc::default() }
    }

    /// Whether each request crosses a network, so that it pays to send several at once.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.backend, StoreBackend::Bucket(_))
    }

    /// How many small requests it pays to have under way at once.
    pub(crate) fn requests_at_once(&self) -> usize {
        if self.is_remote() { REMOTE_REQUESTS_AT_ONCE } else { 1 }
    }

    /// A name that tells buckets apart. All folders share the empty name, since a folder may be moved, and its path
    /// may be spelt in many ways.
    pub fn identity(&self) -> &str {
        match self.backend {
            StoreBackend::Folder(_) => "",
            StoreBackend::Bucket(_) => &self.url,
        }
    }

    /// Whether a response from the bucket has shown that it keeps the old bytes of what is replaced or deleted.
    pub(crate) fn keeps_versions(&self) -> bool {
        match &self.backend {
            StoreBackend::Folder(_) => false,
            StoreBackend::Bucket(bucket) => bucket.keeps_versions(),
        }
    }

    /// The full address of an object, for a message.
    pub(super) fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    fn cannot(&self, verb: &str, name: &str, cause: impl Display) -> Error {
        Error::failed(format!("cannot {verb} {}: {cause}", self.url_of(name)))
            .with_hint("check the address, the credentials and the free space")
    }

    /// Every object under `folder`, at any depth, in order of name.
    pub fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.list_after(folder, "")
    }

    /// `list`, less the objects whose names within the folder sort before `start` or equal it.
    pub(crate) fn list_after(&self, folder: &str, start: &str) -> Result<Vec<Object>> {
        let mut objects = match &self.backend {
            StoreBackend::Folder(root) => {
                root.list(folder, start).map_err(|error| self.cannot("list", folder, error))?
            }
            StoreBackend::Bucket(bucket) => {
                bucket.list(folder, start).map_err(|error| self.cannot("list", folder, error))?
            }
        };
        objects.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(objects)
    }

    /// Whether there is any object under `folder`.
    pub(crate) fn has_folder(&self, folder: &str) -> Result<bool> {
        match &self.backend {
            StoreBackend::Folder(_) => Ok(self.head(folder)?.is_some()),
            StoreBackend::Bucket(bucket) => {
                bucket.has_folder(folder).map_err(|error| self.cannot("list", folder, error))
            }
        }
    }

    /// The names of the folders directly under `folder`.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        match &self.backend {
            StoreBackend::Folder(root) => root.children(folder).map_err(|error| self.cannot("list", folder, error)),
            StoreBackend::Bucket(bucket) => bucket.folders(folder).map_err(|error| self.cannot("list", folder, error)),
        }
    }

    /// One object as a listing would give it, or `None` if there is no such object.
    pub(crate) fn head(&self, name: &str) -> Result<Option<Object>> {
        match &self.backend {
            StoreBackend::Folder(root) => root.head(name).map_err(|error| self.cannot("read", name, error)),
            StoreBackend::Bucket(bucket) => bucket.head(name).map_err(|error| self.cannot("read", name, error)),
        }
    }

    /// The whole of an object, or `None` if there is no such object.
    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        match &self.backend {
            StoreBackend::Folder(root) => root.get(name).map_err(|error| self.cannot("read", name, error)),
            StoreBackend::Bucket(bucket) => bucket.get(name).map_err(|error| self.cannot("read", name, error)),
        }
    }

    /// `get`, with the condition that the object is still this version.
    pub(super) fn get_for_update(&self, name: &str) -> Result<Option<(Bytes, Condition)>> {
        let found = match &self.backend {
            StoreBackend::Folder(root) => root.get_versioned(name).map_err(|error| self.cannot("read", name, error))?,
            StoreBackend::Bucket(bucket) => {
                bucket.get_versioned(name).map_err(|error| self.cannot("read", name, error))?
            }
        };
        Ok(found.map(|(bytes, expected)| (bytes, Condition { name: name.to_owned(), expected })))
    }

    /// As much of a range as an object has, or `None` if there is no such object. It suits objects that never change.
    pub(super) fn get_part(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        match &self.backend {
            StoreBackend::Folder(root) => root.get_part(name, range).map_err(|error| self.cannot("read", name, error)),
            StoreBackend::Bucket(bucket) => {
                bucket.get_part(name, range).map_err(|error| self.cannot("read", name, error))
            }
        }
    }

    pub fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(bytes) = self.get(name)? else { return Ok(None) };
        let value = serde_json::from_slice(&bytes).or_damaged(format_args!("{}/{name} is unreadable", self.url))?;
        Ok(Some(value))
    }

    /// Reads byte ranges of an object, and fails if the object is no longer the version that was listed.
    pub fn read(&self, object: &Object, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let name = &object.name;
        if ranges.iter().any(|range| range.start > range.end || range.end > object.size) {
            return Err(Error::damaged(format!("{} points past its own end", self.url_of(name))));
        }
        match &self.backend {
            StoreBackend::Folder(root) => root.read(object, ranges).map_err(|error| self.cannot("read", name, error)),
            StoreBackend::Bucket(bucket) => {
                bucket.read(object, ranges).map_err(|error| self.cannot("read", name, error))
            }
        }
    }

    /// `read` for a single range.
    pub(super) fn read_range(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        let mut parts = self.read(object, &[range])?;
        Ok(parts.remove(0))
    }

    /// Writes a new object. Returns false if the name is taken, perhaps by the caller's own earlier try.
    pub fn create(&self, name: &str, bytes: impl Into<Bytes>) -> Result<bool> {
        self.write(name, bytes.into(), PutMode::Create)
    }

    /// Writes an object, whether or not the name is taken.
    pub fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.write(name, bytes.into(), PutMode::Overwrite)?;
        Ok(())
    }

    /// Replaces an object. Returns false if the object has changed since it was listed.
    pub fn replace(&self, object: &Object, bytes: impl Into<Bytes>) -> Result<bool> {
        match self.condition(object)? {
            Some(condition) => self.put_if(&condition, bytes),
            None => Ok(false),
        }
    }

    /// The condition that an object is still as it was listed, or `None` if the object is known to have changed.
    pub(crate) fn condition(&self, object: &Object) -> Result<Option<Condition>> {
        let name = &object.name;
        let expected = match &self.backend {
            StoreBackend::Folder(_) => Some(UpdateVersion { e_tag: object.version.clone(), version: None }),
            StoreBackend::Bucket(bucket) => {
                bucket.update_version(object).map_err(|error| self.cannot("read", name, error))?
            }
        };
        Ok(expected.map(|expected| Condition { name: name.clone(), expected }))
    }

    /// Sends a conditional put, and returns whether the store accepted it.
    pub(crate) fn put_if(&self, condition: &Condition, bytes: impl Into<Bytes>) -> Result<bool> {
        self.write(&condition.name, bytes.into(), PutMode::Update(condition.expected.clone()))
    }

    fn write(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        match &self.backend {
            StoreBackend::Folder(root) => {
                let _lock = root.lock()?;
                root.write(name, &bytes, &mode).map_err(|error| self.cannot("write", name, error))
            }
            StoreBackend::Bucket(bucket) => {
                bucket.write(name, bytes, mode).map_err(|error| self.cannot("write", name, error))
            }
        }
    }

    /// Deletes the objects under `folder`, and then the folder itself if it is a real one and nothing has been added.
    pub(super) fn delete_folder(&self, folder: &str) -> Result<()> {
        for object in self.list(folder)? {
            self.delete(&object.name)?;
        }
        if let StoreBackend::Folder(root) = &self.backend {
            let _lock = root.lock()?;
            root.remove_if_empty(folder);
        }
        Ok(())
    }

    /// Deletes an object. It is no error if there is no such object.
    pub fn delete(&self, name: &str) -> Result<()> {
        match &self.backend {
            StoreBackend::Folder(root) => root.delete(name).map_err(|error| self.cannot("delete", name, error)),
            StoreBackend::Bucket(bucket) => bucket.delete(name).map_err(|error| self.cannot("delete", name, error)),
        }
    }
}
