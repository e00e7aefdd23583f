//! Writes a result to the file that `--out` names.

use super::stdout::{BUFFER_BYTES, BufferedStdout, UNWRITABLE};
use crate::domain::{Context, Result};
use crate::storage::{files, temporary::RemovedOnSignal};
use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

/// Writes to a file that appears whole or not at all. With no path, or with `-`, it writes to standard output.
pub fn write_to<T>(path: Option<&Path>, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return write(&mut BufferedStdout);
    };
    // A pipe or a device must be written into, not replaced.
    let is_special = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    if is_special { write_in_place(path, write) } else { write_and_rename(path, write) }
}

pub fn write_text(path: Option<&Path>, text: &str) -> Result<()> {
    write_to(path, |out| out.write_all(text.as_bytes()).or_failed(UNWRITABLE))
}

fn write_in_place<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let unwritable = format!("cannot write {}", path.display());
    let file = File::options().write(true).open(path).or_failed(&unwritable)?;
    let mut out = BufWriter::new(file);
    let result = write(&mut out)?;
    out.flush().or_failed(&unwritable)?;
    Ok(result)
}

fn write_and_rename<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let unwritable = format!("cannot write {}", path.display());
    let is_secret = false;
    let staged = files::staged(files::parent(path), is_secret).or_failed(&unwritable)?;
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, staged);
    let _removed_on_signal = RemovedOnSignal::new(out.get_ref().path());
    let result = write(&mut out)?;
    let staged = out.into_inner().or_failed(&unwritable)?;
    let replace = true;
    files::publish(staged, path, replace).or_failed(&unwritable)?;
    Ok(result)
}
