//! Named objects in a folder or a bucket. A put that returns is durable; one that fails may still have landed.

use super::{cache::FileCache, cloud};
use crate::domain::{Context, Error, Result, digest::Digest};
use crate::storage::{files, runtime};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{
    GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion, path::Path as Key, prefix::PrefixStore,
};
use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

#[derive(Clone)]
pub struct Store {
    pub url: String,
    backend: StoreBackend,
    pub(super) cache: Arc<FileCache>,
    keeps_versions: Arc<AtomicBool>,
}

#[derive(Clone)]
enum StoreBackend {
    Folder(PathBuf),
    Bucket(Arc<dyn ObjectStore>),
}

/// An object as it was listed. `version` changes when it is replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub name: String,
    pub size: u64,
    version: Option<String>,
}

impl Object {
    /// A digest of the name and the version.
    pub(crate) fn fingerprint(&self) -> Digest {
        Digest::of(format!("{}\n{}", self.name, self.version.as_deref().unwrap_or_default()))
    }
}

/// The version of an object that a conditional put may replace.
pub(crate) struct Condition {
    name: String,
    expected: UpdateVersion,
}

/// Where a folder's puts are staged. Readers of Parquet pass over names with a leading dot.
const STAGING: &str = ".staging";

impl Store {
    /// A folder, or a `file://`, `s3://`, `gs://` or `az://` URL. `settings` are variables such as AWS_REGION.
    pub fn open(url: &str, settings: &[(String, String)]) -> Result<Self> {
        let bad = |why: &dyn std::fmt::Display| Error::input(format!("cannot use {url}: {why}"));
        if !url.contains("://") {
            return Ok(Self::folder(Path::new(url)));
        }
        let parsed = url::Url::parse(url).map_err(|error| bad(&error))?;
        if parsed.scheme() == "file" {
            let path = parsed.to_file_path().map_err(|()| bad(&"write file:///absolute/path"))?;
            return Ok(Self::folder(&path));
        }
        let prefix = Key::from_url_path(parsed.path()).map_err(|error| bad(&error))?;
        let bucket = cloud::connect(parsed.scheme(), url, settings).map_err(|why| bad(&why))?;
        Ok(Self::bucket(url.trim_end_matches('/'), Arc::new(PrefixStore::new(bucket, prefix))))
    }

    pub fn folder(path: &Path) -> Self {
        Self::at(path.display().to_string(), StoreBackend::Folder(path.to_owned()))
    }

    pub fn bucket(url: &str, bucket: Arc<dyn ObjectStore>) -> Self {
        Self::at(url.to_owned(), StoreBackend::Bucket(bucket))
    }

    fn at(url: String, backend: StoreBackend) -> Self {
        Self { url, backend, cache: Arc::default(), keeps_versions: Arc::default() }
    }

    /// Whether an answer from the bucket has shown that it keeps the old bytes of what is replaced or deleted.
    pub(crate) fn keeps_versions(&self) -> bool {
        self.keeps_versions.load(Ordering::Relaxed)
    }

    fn note_version(&self, version: Option<&str>) {
        // Google's store numbers every object, whether it keeps the old ones or not.
        if version.is_some_and(|version| version != "null") && !self.url.starts_with("gs://") {
            self.keeps_versions.store(true, Ordering::Relaxed);
        }
    }

    /// Whether each request crosses a network, so that it pays to send several at once.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.backend, StoreBackend::Bucket(_))
    }

    /// Tells buckets apart. All folders count as one, since a folder may be moved or spelt in many ways.
    pub fn identity(&self) -> &str {
        if let StoreBackend::Bucket(_) = self.backend { &self.url } else { "" }
    }

    fn trouble(&self, verb: &str, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::failed(format!("cannot {verb} {}/{name}: {cause}", self.url))
            .with_hint("check the address, the credentials and the free space")
    }

    /// Every object under a folder's name, in order of name.
    pub fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let mut found = Vec::new();
        match &self.backend {
            StoreBackend::Folder(root) => {
                walk(root, folder, &mut found).map_err(|error| self.trouble("list", folder, error))?
            }
            StoreBackend::Bucket(bucket) => {
                let listed: Vec<_> = runtime()
                    .block_on(bucket.list(Some(&folder.into())).try_collect())
                    .map_err(|error| self.trouble("list", folder, error))?;
                found.extend(listed.into_iter().map(|meta| Object {
                    name: meta.location.into(),
                    size: meta.size,
                    version: meta.e_tag,
                }));
            }
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    /// The names of the folders directly under one.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        match &self.backend {
            StoreBackend::Folder(root) => {
                Ok(entries(&root.join(folder)).map_err(|error| self.trouble("list", folder, error))?)
            }
            StoreBackend::Bucket(bucket) => {
                let listed = runtime()
                    .block_on(bucket.list_with_delimiter(Some(&folder.into())))
                    .map_err(|error| self.trouble("list", folder, error))?;
                Ok(listed.common_prefixes.iter().filter_map(|prefix| Some(prefix.filename()?.to_owned())).collect())
            }
        }
    }

    /// One object as a listing would give it.
    pub(crate) fn head(&self, name: &str) -> Result<Option<Object>> {
        let object = |size, version| Object { name: name.to_owned(), size, version };
        match &self.backend {
            StoreBackend::Folder(root) => {
                let found = files::unless_gone(fs::metadata(root.join(name)));
                let found = found.map_err(|error| self.trouble("read", name, error))?;
                Ok(found.map(|metadata| object(metadata.len(), Some(version(&metadata)))))
            }
            StoreBackend::Bucket(bucket) => Ok(self.describe(bucket, name)?.map(|meta| object(meta.size, meta.e_tag))),
        }
    }

    fn describe(&self, bucket: &Arc<dyn ObjectStore>, name: &str) -> Result<Option<ObjectMeta>> {
        match runtime().block_on(bucket.head(&name.into())) {
            Ok(meta) => {
                self.note_version(meta.version.as_deref());
                Ok(Some(meta))
            }
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.trouble("read", name, error)),
        }
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        match &self.backend {
            StoreBackend::Folder(root) => files::unless_gone(fs::read(root.join(name)).map(Bytes::from))
                .map_err(|error| self.trouble("read", name, error)),
            StoreBackend::Bucket(bucket) => {
                match runtime().block_on(async { bucket.get(&name.into()).await?.bytes().await }) {
                    Err(object_store::Error::NotFound { .. }) => Ok(None),
                    read => read.map(Some).map_err(|error| self.trouble("read", name, error)),
                }
            }
        }
    }

    pub fn get_json<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.get(name)?
            .map(|bytes| serde_json::from_slice(&bytes).or_damaged(format_args!("{}/{name} is unreadable", self.url)))
            .transpose()
    }

    /// Parts of an object, or an error if it is no longer the one that was listed.
    pub fn read(&self, object: &Object, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > object.size) {
            return Err(Error::damaged(format!("{}/{} points past its own end", self.url, object.name)));
        }
        match &self.backend {
            StoreBackend::Folder(root) => {
                let read = || {
                    let file = File::open(root.join(&object.name))?;
                    if Some(version(&file.metadata()?)) != object.version {
                        return Err(io::Error::other("it was replaced meanwhile"));
                    }
                    let part = |range: &Range<u64>| {
                        let mut bytes = vec![0; (range.end - range.start) as usize];
                        file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
                    };
                    ranges.iter().map(part).collect::<io::Result<_>>()
                };
                read().map_err(|error| self.trouble("read", &object.name, error))
            }
            StoreBackend::Bucket(bucket) => {
                let key = &Key::from(&*object.name);
                let part = |range: Range<u64>| async move {
                    let options = GetOptions {
                        range: Some(range.into()),
                        if_match: object.version.clone(),
                        ..GetOptions::default()
                    };
                    bucket.get_opts(key, options).await?.bytes().await
                };
                runtime()
                    .block_on(object_store::coalesce_ranges(ranges, part, 1 << 18))
                    .map_err(|error| self.trouble("read", &object.name, error))
            }
        }
    }

    /// Writes an object unless the name is taken, perhaps by an earlier try of the caller's own.
    pub fn create(&self, name: &str, bytes: impl Into<Bytes>) -> Result<bool> {
        self.write(name, bytes.into(), PutMode::Create)
    }

    pub fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.write(name, bytes.into(), PutMode::Overwrite).map(drop)
    }

    /// Replaces an object, unless it has changed since it was listed.
    pub fn replace(&self, object: &Object, bytes: impl Into<Bytes>) -> Result<bool> {
        match self.condition(object)? {
            Some(condition) => self.put_if(&condition, bytes),
            None => Ok(false),
        }
    }

    /// The condition that an object is still as it was listed; `None` if it is known to have changed.
    pub(crate) fn condition(&self, object: &Object) -> Result<Option<Condition>> {
        let mut expected = UpdateVersion { e_tag: object.version.clone(), version: None };
        // Google's store takes the generation as the condition, and a listing does not give it.
        if let StoreBackend::Bucket(bucket) = &self.backend {
            match self.describe(bucket, &object.name)? {
                Some(now) if now.e_tag == object.version => expected.version = now.version,
                _ => return Ok(None),
            }
        }
        Ok(Some(Condition { name: object.name.clone(), expected }))
    }

    /// Sends a conditional put, and gives whether the store took it.
    pub(crate) fn put_if(&self, condition: &Condition, bytes: impl Into<Bytes>) -> Result<bool> {
        self.write(&condition.name, bytes.into(), PutMode::Update(condition.expected.clone()))
    }

    fn write(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        match &self.backend {
            StoreBackend::Folder(root) => {
                let _alone = files::lock(&root.join(".lock"))?;
                let write = || {
                    let path = root.join(name);
                    if matches!(&mode, PutMode::Update(seen) if seen.e_tag != fs::metadata(&path).ok().as_ref().map(version))
                    {
                        return Ok(false);
                    }
                    // With the lock held, whatever is staged was left by a crash, and may hold a payload to erase.
                    entries(&root.join(STAGING))?
                        .iter()
                        .try_for_each(|left| fs::remove_file(root.join(STAGING).join(left)))?;
                    let mut staged = files::staged(&root.join(STAGING), false)?;
                    staged.write_all(&bytes)?;
                    files::publish(staged, &path, mode != PutMode::Create)
                };
                write().map_err(|error: io::Error| self.trouble("write", name, error))
            }
            StoreBackend::Bucket(bucket) => {
                let is_update = matches!(mode, PutMode::Update(_));
                match runtime().block_on(bucket.put_opts(&name.into(), bytes.into(), mode.into())) {
                    Ok(put) => {
                        self.note_version(put.version.as_deref());
                        Ok(true)
                    }
                    Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                        Ok(false)
                    }
                    Err(object_store::Error::NotFound { .. }) if is_update => Ok(false),
                    Err(error) => Err(self.trouble("write", name, error)),
                }
            }
        }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match &self.backend {
            StoreBackend::Folder(root) => files::unless_gone(fs::remove_file(root.join(name)))
                .map(drop)
                .map_err(|error| self.trouble("delete", name, error)),
            StoreBackend::Bucket(bucket) => match runtime().block_on(bucket.delete(&name.into())) {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(self.trouble("delete", name, error)),
            },
        }
    }
}

fn version(metadata: &fs::Metadata) -> String {
    format!("{}-{}.{}-{}", metadata.ino(), metadata.mtime(), metadata.mtime_nsec(), metadata.len())
}

fn entries(folder: &Path) -> io::Result<Vec<String>> {
    let Some(read) = files::unless_gone(fs::read_dir(folder))? else { return Ok(Vec::new()) };
    read.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn walk(root: &Path, folder: &str, found: &mut Vec<Object>) -> io::Result<()> {
    for entry in entries(&root.join(folder))?.iter().filter(|entry| !entry.starts_with('.')) {
        let name = if folder.is_empty() { entry.clone() } else { format!("{folder}/{entry}") };
        match files::unless_gone(fs::metadata(root.join(&name)))? {
            Some(metadata) if metadata.is_dir() => walk(root, &name, found)?,
            Some(metadata) => found.push(Object { name, size: metadata.len(), version: Some(version(&metadata)) }),
            None => {}
        }
    }
    Ok(())
}
