//! Keeps track of temporary files and folders that hold inputs, so that they are removed even if a signal ends the
//! process.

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

/// The paths that must be removed on a signal. The signal's handler keeps the lock until the process has ended.
static PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A removal is tried several times, since other threads may still add files to a folder while it is being removed.
const REMOVAL_TRIES_MAX: usize = 100;
const OWNER_ONLY_MODE: u32 = 0o700;
/// By the shell's convention, a process that a signal ends has this exit code plus the signal's number.
const SIGNAL_EXIT_CODE_BASE: i32 = 128;

/// While this value lives, a signal removes its path.
pub(crate) struct RemovedOnSignal {
    path: PathBuf,
}

impl RemovedOnSignal {
    pub(crate) fn new(path: &Path) -> Self {
        lock(&PATHS).insert(path.to_owned());
        Self { path: path.to_owned() }
    }
}

impl Drop for RemovedOnSignal {
    fn drop(&mut self) {
        lock(&PATHS).remove(&self.path);
    }
}

/// A temporary folder that only its owner can open. It is removed when dropped, or on a signal.
pub(crate) struct PrivateFolder {
    folder: TempDir,
    _removed_on_signal: RemovedOnSignal,
}

impl PrivateFolder {
    pub(crate) fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("precedent-")
            .permissions(Permissions::from_mode(OWNER_ONLY_MODE))
            .tempdir()
            .or_failed("cannot make a temporary folder; check TMPDIR")?;
        let removed_on_signal = RemovedOnSignal::new(folder.path());
        Ok(Self { folder, _removed_on_signal: removed_on_signal })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Code that makes a folder holds this guard meanwhile, so that it cannot bring back a folder which a signal has just
/// removed.
pub(super) fn hold_off_removal() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    lock(&PATHS)
}

/// From now on, SIGINT and SIGTERM remove the tracked paths before they end the process.
#[cfg(feature = "cli")]
pub(crate) fn remove_on_signal() -> Result<()> {
    use signal_hook::{
        consts::{SIGINT, SIGTERM},
        iterator::Signals,
        low_level::emulate_default_handler,
    };
    use std::process;

    let mut signals = Signals::new([SIGINT, SIGTERM]).or_failed("cannot listen for signals")?;
    super::threads::spawn("signals", move || {
        let Some(signal) = signals.forever().next() else { return };
        let paths = lock(&PATHS);
        for path in paths.iter() {
            remove_with_retries(path);
        }
        // The default handler ends the process. The exit below is reached only if that fails.
        let _ = emulate_default_handler(signal);
        process::exit(SIGNAL_EXIT_CODE_BASE + signal);
    });
    Ok(())
}

/// Errors are ignored, since the process is about to end.
fn remove_with_retries(path: &Path) {
    for _ in 0..REMOVAL_TRIES_MAX {
        if !path.exists() {
            return;
        }
        let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    }
}
