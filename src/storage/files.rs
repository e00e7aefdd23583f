//! Files that appear whole or not at all, and survive a power cut.

use crate::domain::{Context, Result};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};
use tempfile::NamedTempFile;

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
    fs::create_dir_all(folder)?;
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

pub fn read_if_there(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).or_failed(format_args!("cannot read {}", path.display())),
    }
}

/// Holds an exclusive lock on a file until it is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let take = || {
        make_folder(parent(path))?;
        let file = File::options().create(true).append(true).open(path)?;
        file.lock().map(|()| file)
    };
    take().or_failed(format_args!("cannot lock {}", path.display()))
}
