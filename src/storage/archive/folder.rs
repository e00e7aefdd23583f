//! The store's back end for a local folder, where each object is a file.

use super::object::Object;
use crate::domain::Result;
use crate::storage::files::{self, unless_gone};
use bytes::Bytes;
use object_store::{PutMode, UpdateVersion};
use std::{
    fs::{self, File, Metadata},
    io::{self, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

/// The folder in which a file is written before it is moved into place. Parquet readers skip names with a leading dot.
const STAGING_FOLDER: &str = ".staging";
const LOCK_FILE: &str = ".lock";

#[derive(Clone)]
pub(super) struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// Every file under `folder`, at any depth and in no order. It leaves out names with a leading dot, and the
    /// folder's own entries that sort before `start`.
    pub fn list(&self, folder: &str, start: &str) -> io::Result<Vec<Object>> {
        let mut objects = Vec::new();
        self.list_into(folder, start, &mut objects)?;
        Ok(objects)
    }

    fn list_into(&self, folder: &str, start: &str, objects: &mut Vec<Object>) -> io::Result<()> {
        for entry in self.children(folder)? {
            if entry.starts_with('.') || entry.as_str() < start {
                continue;
            }
            let name = if folder.is_empty() { entry } else { format!("{folder}/{entry}") };
            // Another process may have deleted the file since the folder was read.
            let Some(metadata) = self.metadata(&name)? else { continue };
            if metadata.is_dir() {
                self.list_into(&name, "", objects)?;
            } else {
                objects.push(object_of(name, &metadata));
            }
        }
        Ok(())
    }

    /// The names directly under `folder`. A missing folder counts as empty.
    pub fn children(&self, folder: &str) -> io::Result<Vec<String>> {
        let Some(entries) = unless_gone(fs::read_dir(self.root.join(folder)))? else {
            return Ok(Vec::new());
        };
        let mut names = Vec::new();
        for entry in entries {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        Ok(names)
    }

    pub fn head(&self, name: &str) -> io::Result<Option<Object>> {
        let metadata = self.metadata(name)?;
        Ok(metadata.map(|metadata| object_of(name.to_owned(), &metadata)))
    }

    fn metadata(&self, name: &str) -> io::Result<Option<Metadata>> {
        unless_gone(fs::metadata(self.root.join(name)))
    }

    pub fn get(&self, name: &str) -> io::Result<Option<Bytes>> {
        let bytes = unless_gone(fs::read(self.root.join(name)))?;
        Ok(bytes.map(Bytes::from))
    }

    pub fn get_versioned(&self, name: &str) -> io::Result<Option<(Bytes, UpdateVersion)>> {
        let Some(file) = unless_gone(File::open(self.root.join(name)))? else { return Ok(None) };
        let metadata = file.metadata()?;
        let bytes = read_range(&file, &(0..metadata.len()))?;
        Ok(Some((bytes, UpdateVersion { e_tag: Some(version_of(&metadata)), version: None })))
    }

    pub fn get_part(&self, name: &str, range: Range<u64>) -> io::Result<Option<Bytes>> {
        let Some(file) = unless_gone(File::open(self.root.join(name)))? else { return Ok(None) };
        let size = file.metadata()?.len();
        let bytes = read_range(&file, &(range.start.min(size)..range.end.min(size)))?;
        Ok(Some(bytes))
    }

    /// Reads byte ranges of a file, and fails if the file is no longer the version that was listed.
    pub fn read(&self, object: &Object, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let file = File::open(self.root.join(&object.name))?;
        let version = version_of(&file.metadata()?);
        if Some(version) != object.version {
            return Err(io::Error::other("it was replaced meanwhile"));
        }
        ranges.iter().map(|range| read_range(&file, range)).collect()
    }

    /// Keeps out every other writer, in any process, until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        files::lock(&self.root.join(LOCK_FILE))
    }

    /// Writes a file, and returns false if the condition in `mode` does not hold. The caller must hold `lock`.
    pub fn write(&self, name: &str, bytes: &[u8], mode: &PutMode) -> io::Result<bool> {
        let path = self.root.join(name);
        if let PutMode::Update(expected) = mode {
            let current = fs::metadata(&path).ok().map(|metadata| version_of(&metadata));
            if current != expected.e_tag {
                return Ok(false);
            }
        }

        // With the lock held, any staged file was left by a crash, and it may hold an input that is to be erased.
        let staging = self.root.join(STAGING_FOLDER);
        for leftover in self.children(STAGING_FOLDER)? {
            fs::remove_file(staging.join(leftover))?;
        }

        let mut staged = files::staged(&staging, false)?;
        staged.write_all(bytes)?;
        let may_replace = *mode != PutMode::Create;
        files::publish(staged, &path, may_replace)
    }

    /// The caller must hold `lock`, so that no write finds its folder gone.
    pub fn remove_if_empty(&self, folder: &str) {
        // An empty folder that stays does no harm.
        let _ = fs::remove_dir(self.root.join(folder));
    }

    pub fn delete(&self, name: &str) -> io::Result<()> {
        unless_gone(fs::remove_file(self.root.join(name)))?;
        Ok(())
    }
}

fn object_of(name: String, metadata: &Metadata) -> Object {
    Object { name, size: metadata.len(), version: Some(version_of(metadata)) }
}

/// A file system has no ETag, so the inode, the time of the last change and the size stand in for one.
fn version_of(metadata: &Metadata) -> String {
    format!("{}-{}.{}-{}", metadata.ino(), metadata.mtime(), metadata.mtime_nsec(), metadata.len())
}

fn read_range(file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}
