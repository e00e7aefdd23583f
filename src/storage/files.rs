//! Files that appear whole or not at all, and survive a power cut.

use crate::domain::{Context, Result};
use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::Path,
    time::{Duration, Instant},
};
use tempfile::NamedTempFile;

/// A longer wait for a lock is logged.
const QUIET_WAIT_MAX: Duration = Duration::from_secs(10);

/// A hidden file in `folder`, to be moved into place. Only its owner can read a secret one.
pub fn staged(folder: &Path, secret: bool) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if secret { 0o600 } else { 0o666 }));
    make_folder(folder)?;
    builder.tempfile_in(folder)
}

/// Moves a staged file into place. Unless `replace`, gives false if one is there already.
pub fn publish(staged: NamedTempFile, path: &Path, replace: bool) -> io::Result<bool> {
    make_folder(parent(path))?;
    staged.as_file().sync_all()?;
    match if replace { staged.persist(path) } else { staged.persist_noclobber(path) } {
        Ok(_) => File::open(parent(path))?.sync_all().map(|()| true),
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    }
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a folder and its parents, syncing each new entry.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(parent(folder))?;
    let no_removal = super::temporary::hold_off_removal();
    fs::create_dir_all(folder)?;
    drop(no_removal);
    File::open(parent(folder))?.sync_all()
}

/// Writes a file that only its owner can read.
pub fn write_secret(path: &Path, bytes: &[u8], replace: bool) -> Result<bool> {
    let write = || {
        let mut file = staged(parent(path), true)?;
        file.write_all(bytes)?;
        publish(file, path, replace)
    };
    write().or_failed(format_args!("cannot write {}", path.display()))
}

/// Replaces a secret file if it still holds `seen`; otherwise gives false. It takes no lock, so a writer that is
/// suspended holds nobody up: the next one removes its draft, and it then has nothing to move into place.
pub fn swap_secret(path: &Path, seen: Option<&str>, bytes: &[u8]) -> Result<bool> {
    let drafts = path.with_extension("drafts");
    let draft = || {
        let mut file = staged(&drafts, true)?;
        file.write_all(bytes)?;
        // Synced now, so that little time is left in which another writer can remove it.
        file.as_file().sync_all()?;
        for other in fs::read_dir(&drafts)? {
            let other = other?;
            if file.path().file_name() != Some(&other.file_name()) {
                unless_gone(fs::remove_file(other.path()))?;
            }
        }
        Ok::<_, io::Error>(file)
    };
    let draft = draft().or_failed(format_args!("cannot write in {}", drafts.display()))?;
    if read_if_there(path)?.as_deref() != seen {
        return Ok(false);
    }
    let moved = unless_gone(publish(draft, path, true));
    moved.map(|moved| moved.is_some()).or_failed(format_args!("cannot write {}", path.display()))
}

/// Takes a missing file for no error.
pub(super) fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn read_if_there(path: &Path) -> Result<Option<String>> {
    unless_gone(fs::read_to_string(path)).or_failed(format_args!("cannot read {}", path.display()))
}

/// Holds an exclusive lock on a file until it is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let take = || {
        make_folder(parent(path))?;
        let file = File::options().create(true).append(true).open(path)?;
        let began = Instant::now();
        while began.elapsed() < QUIET_WAIT_MAX {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
                taken => return taken.map(|()| file).map_err(io::Error::from),
            }
        }
        tracing::warn!("still waiting for {}; if the process that holds it is suspended, end it", path.display());
        file.lock().map(|()| file)
    };
    take().or_failed(format_args!("cannot lock {}", path.display()))
}
