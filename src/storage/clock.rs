//! The clock against which a writer's time is checked when the log is embedded.
//!
//! The boot clock counts from start-up, keeps counting during sleep, and cannot be set. The file `<data>/clock` records
//! when the machine started. The two together give a time that no change of the system's clock can move. The first
//! record after a start-up is made from the file system's clock.

use super::{files, lock, now};
use crate::domain::{
    Context, Result,
    clock::SKEW_MAX,
    time::{SECOND, Time},
};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Mutex,
};

/// Two clocks agree if they are at most this many milliseconds apart. A larger correction of the system's clock is
/// recorded, so that small corrections do not add up.
const DRIFT_MAX: u64 = 1000;
const NANOS_PER_MILLI: i64 = 1_000_000;

pub(crate) struct MachineClock {
    path: PathBuf,
    /// When the machine started, as last read from the file or written to it.
    booted_at: Mutex<Option<Time>>,
}

/// The content of `<data>/clock`.
#[derive(Serialize, Deserialize)]
struct BootRecord {
    /// The kernel's id for the start-up that this record describes.
    boot: String,
    booted_at: Time,
}

impl MachineClock {
    pub(crate) fn new(data: &Path) -> Self {
        Self { path: data.join("clock"), booted_at: Mutex::new(None) }
    }

    pub(crate) fn read(&self) -> Result<Time> {
        let mut cached = lock(&self.booted_at);
        if let Some(time) = cached.and_then(boot_time_if_agreed) {
            return Ok(time);
        }

        // Another process may have corrected the record, or an operator may have deleted it.
        let boot = boot_id();
        *cached = self.load(&boot)?;
        if let Some(time) = cached.and_then(boot_time_if_agreed) {
            return Ok(time);
        }

        let system_time = self.file_system_time()?;
        let Some(uptime) = uptime() else { return Ok(system_time) };
        if let Some(booted_at) = *cached {
            let boot_time = booted_at.plus(uptime);
            let drift = boot_time.0.abs_diff(system_time.0);
            // A drift beyond the allowed skew is taken for a wrong system clock, and the record is kept.
            if drift <= DRIFT_MAX || drift > SKEW_MAX as u64 {
                return Ok(boot_time);
            }
        }

        let record = BootRecord { boot, booted_at: system_time.minus(uptime) };
        self.save(&record)?;
        *cached = Some(record.booted_at);
        Ok(system_time)
    }

    /// When the machine started, if the file describes the start-up `boot`. An unreadable file counts as none.
    fn load(&self, boot: &str) -> Result<Option<Time>> {
        let text = files::read_if_there(&self.path)?.unwrap_or_default();
        match serde_json::from_str::<BootRecord>(&text) {
            Ok(record) if record.boot == boot => Ok(Some(record.booted_at)),
            _ => Ok(None),
        }
    }

    fn save(&self, record: &BootRecord) -> Result<()> {
        write_record(&self.path, record).or_failed(format_args!("cannot write {}", self.path.display()))
    }

    fn file_system_time(&self) -> Result<Time> {
        let folder = files::parent(&self.path);
        time_of_new_file(folder)
            .or_failed(format_args!("cannot write in {}; check its permissions and the free space", folder.display()))
    }
}

fn write_record(path: &Path, record: &BootRecord) -> io::Result<()> {
    let mut file = files::staged(files::parent(path), false)?;
    file.write_all(&serde_json::to_vec(record)?)?;
    files::publish(file, path, true)?;
    Ok(())
}

/// The time that the kernel gives a new file. The system call is made directly, so that a library which fakes this
/// process's time cannot change the answer.
fn time_of_new_file(folder: &Path) -> io::Result<Time> {
    let file = files::staged(folder, false)?;
    let status = rustix::fs::fstat(file.as_file())?;
    Ok(Time(status.st_mtime * SECOND + status.st_mtime_nsec as i64 / NANOS_PER_MILLI))
}

/// The time by the boot clock, if this process's clock agrees with it.
fn boot_time_if_agreed(booted_at: Time) -> Option<Time> {
    let boot_time = booted_at.plus(uptime()?);
    let drift = boot_time.0.abs_diff(now().0);
    if drift <= DRIFT_MAX { Some(boot_time) } else { None }
}

/// The kernel's id for this start-up, or an empty string if it gives none.
fn boot_id() -> String {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    text.trim().to_owned()
}

/// Milliseconds since start-up, sleep included.
///
/// This is `None` if the kernel gives no id for the start-up, since a record could then be mistaken for that of the
/// next start-up.
#[cfg(target_os = "linux")]
fn uptime() -> Option<i64> {
    use rustix::time::{ClockId, clock_gettime};
    use std::sync::LazyLock;

    static HAS_BOOT_ID: LazyLock<bool> = LazyLock::new(|| !boot_id().is_empty());
    if !*HAS_BOOT_ID {
        return None;
    }
    let time = clock_gettime(ClockId::Boottime);
    Some(time.tv_sec * SECOND + time.tv_nsec / NANOS_PER_MILLI)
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
        let booted_at = now().minus(uptime().unwrap() + 2 * DAY);
        clock.save(&BootRecord { boot, booted_at }).unwrap();
        let millis_off = now().0 - clock.read().unwrap().0;
        (millis_off + DAY / 2) / DAY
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
