//! The second clock of a single machine.
//!
//! The boot clock counts from start-up, goes on during sleep, and cannot be set. The file `<data>/clock` records when
//! the machine started, so the two together give a time that no change of the system's clock can move. The first
//! record after a start-up comes from the file system's clock.

use super::{files, lock, now};
use crate::domain::{Context, Result, clock::SKEW_MAX, time::Time};
use serde::{Deserialize, Serialize};
use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::Mutex,
};

/// A correction of the system's clock beyond this many milliseconds is recorded, so that small ones do not add up.
const DRIFT_MAX: u64 = 1000;

pub(crate) struct MachineClock {
    path: PathBuf,
    booted_at: Mutex<Option<Time>>,
}

#[derive(Serialize, Deserialize)]
struct Anchor {
    boot: String,
    booted_at: Time,
}

impl MachineClock {
    pub(crate) fn new(data: &Path) -> Self {
        Self { path: data.join("clock"), booted_at: Mutex::new(None) }
    }

    pub(crate) fn read(&self) -> Result<Time> {
        let mut cached = lock(&self.booted_at);
        if let Some(time) = cached.and_then(if_undisputed) {
            return Ok(time);
        }
        let boot = boot_id();
        *cached = self.load(&boot)?;
        if let Some(time) = cached.and_then(if_undisputed) {
            return Ok(time);
        }
        let system_time = self.file_system_time()?;
        let Some(uptime) = uptime() else { return Ok(system_time) };
        if let Some(booted_at) = *cached {
            let boot_time = booted_at.plus(uptime);
            let drift = boot_time.0.abs_diff(system_time.0);
            if drift <= DRIFT_MAX || drift > SKEW_MAX as u64 {
                return Ok(boot_time);
            }
        }
        let anchor = Anchor { boot, booted_at: system_time.minus(uptime) };
        self.save(&anchor)?;
        *cached = Some(anchor.booted_at);
        Ok(system_time)
    }

    /// When the machine started, if that was recorded since. An unreadable record counts as none.
    fn load(&self, boot: &str) -> Result<Option<Time>> {
        let text = files::read_if_there(&self.path)?.unwrap_or_default();
        let anchor = serde_json::from_str::<Anchor>(&text).ok();
        Ok(anchor.filter(|anchor| anchor.boot == boot).map(|anchor| anchor.booted_at))
    }

    fn save(&self, anchor: &Anchor) -> Result<()> {
        let write = || {
            let mut file = files::staged(files::parent(&self.path), false)?;
            file.write_all(&serde_json::to_vec(anchor)?)?;
            files::publish(file, &self.path, true)
        };
        write().map(drop).or_failed(format_args!("cannot write {}", self.path.display()))
    }

    /// The time that the kernel gives a new file. It is asked directly, past any library that fakes this process's time.
    fn file_system_time(&self) -> Result<Time> {
        let folder = files::parent(&self.path);
        let read = || -> std::io::Result<Time> {
            let file = files::staged(folder, false)?;
            let status = rustix::fs::fstat(file.as_file())?;
            Ok(Time(status.st_mtime * 1000 + status.st_mtime_nsec as i64 / 1_000_000))
        };
        read().or_failed(format_args!("cannot write in {}; check its permissions and the free space", folder.display()))
    }
}

/// The time by the boot clock, if this process's clock agrees with it.
fn if_undisputed(booted_at: Time) -> Option<Time> {
    let time = booted_at.plus(uptime()?);
    (time.0.abs_diff(now().0) <= DRIFT_MAX).then_some(time)
}

fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// Milliseconds since start-up, sleep included. Without an id for the start-up it would mislead after the next one.
#[cfg(target_os = "linux")]
fn uptime() -> Option<i64> {
    static HAS_BOOT_ID: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| !boot_id().is_empty());
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    HAS_BOOT_ID.then_some(time.tv_sec * 1000 + time.tv_nsec / 1_000_000)
}

#[cfg(not(target_os = "linux"))]
fn uptime() -> Option<i64> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::domain::time::DAY;

    /// How far the reading is from the system's clock, in whole days, given a record that is two days early.
    fn days_off(boot: String) -> i64 {
        let data = tempfile::tempdir().unwrap();
        let clock = MachineClock::new(data.path());
        clock.save(&Anchor { boot, booted_at: now().minus(uptime().unwrap() + 2 * DAY) }).unwrap();
        (now().0 - clock.read().unwrap().0 + DAY / 2) / DAY
    }

    #[test]
    fn a_step_of_the_system_clock_does_not_move_it() {
        assert_eq!(days_off(boot_id()), 2);
    }

    #[test]
    fn a_record_from_before_the_last_start_up_is_replaced() {
        assert_eq!(days_off("another".to_owned()), 0);
    }
}
