//! Writes files so that they appear whole or not at all, and survive a power cut.

use super::temporary::hold_off_removal;
use crate::domain::{Context, Result};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::Path,
    thread,
    time::{Duration, Instant},
};
use tempfile::NamedTempFile;

/// Only the owner may read and write the file.
const SECRET_MODE: u32 = 0o600;
/// The umask alone decides who may read and write the file.
const ORDINARY_MODE: u32 = 0o666;
/// A longer wait for a lock is logged.
const QUIET_WAIT_MAX: Duration = Duration::from_secs(10);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Makes a hidden file in `folder`, to be written and then passed to [`publish`]. Only its owner can read a `secret`
/// file.
pub fn staged(folder: &Path, secret: bool) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(fs::Permissions::from_mode(if secret { SECRET_MODE } else { ORDINARY_MODE }));
    make_folder(folder)?;
    builder.tempfile_in(folder)
}

/// Moves a staged file to `path`, and syncs both the file and its folder. Without `replace`, this returns false if a
/// file is there already.
pub fn publish(staged: NamedTempFile, path: &Path, replace: bool) -> io::Result<bool> {
    let folder = parent(path);
    make_folder(folder)?;
    staged.as_file().sync_all()?;
    let moved = if replace { staged.persist(path) } else { staged.persist_noclobber(path) };
    match moved {
        Ok(_) => {
            sync_folder(folder)?;
            Ok(true)
        }
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    }
}

/// The folder that holds `path`. For a bare name it is `.`.
pub fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// Makes a folder and its parents, and syncs each new entry.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(parent(folder))?;
    let no_removal = hold_off_removal();
    fs::create_dir_all(folder)?;
    drop(no_removal);
    sync_folder(parent(folder))
}

/// A new name in a folder is durable only once the folder itself is synced.
fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Writes a file that only its owner can read. Without `replace`, this returns false if a file is there already.
pub fn write_secret(path: &Path, bytes: &[u8], replace: bool) -> Result<bool> {
    let written = stage_secret(parent(path), bytes).and_then(|file| publish(file, path, replace));
    written.or_failed(format_args!("cannot write {}", path.display()))
}

fn stage_secret(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = staged(folder, true)?;
    file.write_all(bytes)?;
    Ok(file)
}

/// Replaces a secret file if it still holds `seen`, and returns whether it did.
///
/// No lock is taken, so that a suspended writer cannot hold up the others. Instead, each writer removes the drafts of
/// all other writers before it compares. A writer that was overtaken then has no draft to move into place.
pub fn swap_secret(path: &Path, seen: Option<&str>, bytes: &[u8]) -> Result<bool> {
    let drafts = path.with_extension("drafts");
    let draft = stage_only_draft(&drafts, bytes).or_failed(format_args!("cannot write in {}", drafts.display()))?;
    let current = read_if_there(path)?;
    if current.as_deref() != seen {
        return Ok(false);
    }
    let published =
        unless_gone(publish(draft, path, true)).or_failed(format_args!("cannot write {}", path.display()))?;
    Ok(published.is_some())
}

/// Stages a secret file in `folder`, and removes every other file there.
fn stage_only_draft(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let draft = stage_secret(folder, bytes)?;
    // The slow sync is done first, so that little time is left in which another writer can remove the draft.
    draft.as_file().sync_all()?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if draft.path().file_name() != Some(&entry.file_name()) {
            unless_gone(fs::remove_file(entry.path()))?;
        }
    }
    Ok(draft)
}

/// Turns the error for a missing file into `None`.
pub(super) fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The text of a file, or `None` if there is no such file.
pub fn read_if_there(path: &Path) -> Result<Option<String>> {
    unless_gone(fs::read_to_string(path)).or_failed(format_args!("cannot read {}", path.display()))
}

/// Takes an exclusive lock on a file, which is made if need be. The lock is held until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    wait_for_lock(path).or_failed(format_args!("cannot lock {}", path.display()))
}

/// As `lock`, but gives `None` if the lock is held, and makes no folder.
pub(crate) fn try_lock(path: &Path) -> Result<Option<File>> {
    let cannot_lock = format!("cannot lock {}", path.display());
    let file = File::options().create(true).append(true).open(path).or_failed(&cannot_lock)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).or_failed(&cannot_lock),
    }
}

fn wait_for_lock(path: &Path) -> io::Result<File> {
    make_folder(parent(path))?;
    let file = File::options().create(true).append(true).open(path)?;
    let began = Instant::now();
    while began.elapsed() < QUIET_WAIT_MAX {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_POLL_INTERVAL),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    tracing::warn!("still waiting for {}; if the process that holds it is suspended, end it", path.display());
    file.lock()?;
    Ok(file)
}

/// The files at any depth under a folder that have a wanted name, in order. Links to folders are not followed.
#[cfg(feature = "cli")]
pub(crate) fn find(folder: &Path, is_wanted: fn(&str) -> bool) -> Result<Vec<std::path::PathBuf>> {
    let mut found = Vec::new();
    if !folder.is_dir() {
        return Ok(found);
    }
    let unreadable = format!("cannot read {}", folder.display());
    for entry in std::fs::read_dir(folder).or_input(&unreadable)? {
        let entry = entry.or_input(&unreadable)?;
        if entry.file_type().or_input(&unreadable)?.is_dir() {
            found.extend(find(&entry.path(), is_wanted)?);
        } else if is_wanted(&entry.file_name().to_string_lossy()) {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}
