//! Temporary files and folders that hold inputs. Only their owner can open such a folder, and a signal removes both.

use super::lock;
use crate::domain::{Context, Result};
use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};
use tempfile::TempDir;

/// What a signal must remove. Its handler keeps the lock until the process has ended.
static PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Other threads may still add files to a folder while it is being removed.
const REMOVAL_TRIES_MAX: usize = 100;

/// Keeps a path on the list for as long as it lives.
pub(crate) struct RemovedOnSignal(PathBuf);

impl RemovedOnSignal {
    pub(crate) fn new(path: &Path) -> Self {
        lock(&PATHS).insert(path.to_owned());
        Self(path.to_owned())
    }
}

impl Drop for RemovedOnSignal {
    fn drop(&mut self) {
        lock(&PATHS).remove(&self.0);
    }
}

pub(crate) struct PrivateFolder {
    folder: TempDir,
    _listed: RemovedOnSignal,
}

impl PrivateFolder {
    pub(crate) fn new() -> Result<Self> {
        let made = tempfile::Builder::new().prefix("precedent-").permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = made.or_failed("cannot make a temporary folder; check TMPDIR")?;
        Ok(Self { _listed: RemovedOnSignal::new(folder.path()), folder })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Whoever makes a folder holds this meanwhile, so that none comes back after a signal has removed it.
pub(super) fn hold_off_removal() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    lock(&PATHS)
}

/// From now on, SIGINT and SIGTERM remove what is listed before they end the process.
#[cfg(feature = "cli")]
pub(crate) fn remove_on_signal() -> Result<()> {
    use signal_hook::{
        consts::{SIGINT, SIGTERM},
        iterator::Signals,
    };

    let mut signals = Signals::new([SIGINT, SIGTERM]).or_failed("cannot listen for signals")?;
    std::thread::spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        let paths = lock(&PATHS);
        for path in paths.iter() {
            for _ in (0..REMOVAL_TRIES_MAX).take_while(|_| path.exists()) {
                drop(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
            }
        }
        drop(signal_hook::low_level::emulate_default_handler(signal));
        std::process::exit(128 + signal);
    });
    Ok(())
}
