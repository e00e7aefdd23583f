//! Buffered standard output, which remembers whether its reader has gone.

use crate::domain::{Context, Result};
use crate::storage::lock;
use serde::Serialize;
use std::{
    io::{self, BufWriter, Stdout, Write},
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

pub(super) const BUFFER_BYTES: usize = 1 << 16;
pub(super) const UNWRITABLE: &str = "cannot write the output";

static BUFFER: LazyLock<Mutex<BufWriter<Stdout>>> =
    LazyLock::new(|| Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, io::stdout())));
static CLOSED: AtomicBool = AtomicBool::new(false);

/// A handle on the process's one buffer.
pub(super) struct BufferedStdout;

impl Write for BufferedStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&BUFFER).write(bytes).inspect_err(remember_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&BUFFER).flush().inspect_err(remember_if_closed)
    }
}

fn remember_if_closed(error: &io::Error) {
    CLOSED.store(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
}

/// Whether the last failure to write was because the reader had closed the pipe.
pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Relaxed)
}

pub fn flush() -> Result<()> {
    BufferedStdout.flush().or_failed(UNWRITABLE)
}

/// Prints a line. A user's text must have gone through `text::clip` or `text::visible`, or it could steer the terminal.
pub fn print_line(line: impl AsRef<str>) -> Result<()> {
    BufferedStdout.write_all(line.as_ref().as_bytes()).or_failed(UNWRITABLE)?;
    BufferedStdout.write_all(b"\n").or_failed(UNWRITABLE)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string(value).or_failed("cannot write JSON")?;
    print_line(json)
}

/// Prints a command's result: `value` if JSON is wanted, and otherwise what `text` returns.
pub fn print_result(json: bool, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    if json { print_json(value) } else { print_line(text().trim_end()) }
}
