//! Archives in a process of its own for `decide`, the hook and the proxy, whose callers wait for them to exit.

use crate::domain::{Context, Result};
use crate::jobs::{
    Settings, Stores,
    pipeline::archiver::passing::{self, Runner},
};
use crate::storage::Shutdown;
use std::{
    env,
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

/// A script often removes its folder right after its last command. The pass waits this long before it writes, so that
/// it does not add files to a folder that is being removed.
const START_DELAY: Duration = Duration::from_secs(1);

/// Opens stores whose writes start `precedent archive --in-passing` when that is due.
pub fn open_stores(settings: Settings) -> Result<Stores> {
    Stores::open_unattended(settings, Runner::Process(archive_command))
}

/// What `precedent archive --in-passing` does.
pub fn run(settings: Settings) -> Result<()> {
    thread::sleep(START_DELAY);
    if !settings.data.join("log.db").exists() {
        return Ok(());
    }
    passing::run_pass(&Stores::open(settings)?, &Shutdown::default())
}

fn archive_command(settings: &Settings) -> Result<Command> {
    let mut command = Command::new(env::current_exe().or_failed("cannot find precedent's own program")?);
    // The process names the folder only as its working directory. Once that is removed, nothing can be made in it, so
    // the process can neither bring the folder back nor write to a new one of the same name.
    command.current_dir(&settings.data);
    // No variable or config file may send it to another log or archive than the writer's.
    command.args(["archive", "--in-passing", "--data", ".", "--config", "/dev/null"]);
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("PRECEDENT_") {
            command.env_remove(name);
        }
    }
    if let Some(archive) = &settings.archive {
        command.env("PRECEDENT_ARCHIVE", seen_from(&settings.data, archive)?);
    }
    // A signal that is meant for the writer's job, such as Ctrl-C, should not end the pass.
    command.process_group(0);
    Ok(command)
}

/// The archive's folder or URL, for a process that runs in the data folder.
fn seen_from(data: &Path, archive: &str) -> Result<PathBuf> {
    if archive.contains("://") {
        return Ok(archive.into());
    }
    let absolute = |path: &Path| path::absolute(path).or_failed("cannot find the working directory");
    let archive = absolute(Path::new(archive))?;
    match archive.strip_prefix(absolute(data)?) {
        Ok(inside) => Ok(Path::new(".").join(inside)),
        Err(_) => Ok(archive),
    }
}
