//! Results go to standard output; progress and complaints to standard error.

use crate::domain::{Context, Error, Result, decision::Outcome, text};
use crate::jobs::Progress;
use crate::storage::{files, lock, temporary::RemovedOnSignal};
use indicatif::{ProgressBar, ProgressStyle};
use std::{
    io::{self, BufWriter, IsTerminal, Stdout, Write},
    path::Path,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

static OUT: LazyLock<Mutex<BufWriter<Stdout>>> =
    LazyLock::new(|| Mutex::new(BufWriter::with_capacity(1 << 16, io::stdout())));
static CLOSED: AtomicBool = AtomicBool::new(false);

/// Standard output, buffered.
pub struct Out;

impl Out {
    fn watched<T>(result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| CLOSED.store(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed))
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Self::watched(lock(&OUT).write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Self::watched(lock(&OUT).flush())
    }
}

pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Relaxed)
}

pub fn flush() -> Result<()> {
    Out.flush().or_failed("cannot write the output")
}

/// Prints a line. A user's text must have gone through `text::clip` or `text::visible`.
pub fn print_line(line: impl AsRef<str>) -> Result<()> {
    Out.write_all(line.as_ref().as_bytes()).and_then(|()| Out.write_all(b"\n")).or_failed("cannot write the output")
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_line(serde_json::to_string(value).or_failed("cannot write JSON")?)
}

/// Prints the value if JSON is wanted, and else the text.
pub fn print_result(json: bool, value: &impl serde::Serialize, text: impl FnOnce() -> String) -> Result<()> {
    if json { print_json(value) } else { print_line(text().trim_end()) }
}

pub fn print_diagnostic(label: &str, message: &str) {
    let message = message.lines().map(text::visible).collect::<Vec<_>>().join("\n");
    drop(writeln!(io::stderr(), "{label}: {message}"));
}

/// Writes to a file that appears whole or not at all; with no path, or `-`, to standard output.
pub fn write_to<T>(path: Option<&Path>, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else { return write(&mut Out) };
    let unwritable = format!("cannot write {}", path.display());
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        // A pipe or a device must be written into, not replaced.
        let mut out = BufWriter::new(std::fs::File::options().write(true).open(path).or_failed(&unwritable)?);
        return write(&mut out).and_then(|result| out.flush().or_failed(&unwritable).map(|()| result));
    }
    let mut out = BufWriter::with_capacity(1 << 16, files::staged(files::parent(path), false).or_failed(&unwritable)?);
    let _listed = RemovedOnSignal::new(out.get_ref().path());
    let result = write(&mut out)?;
    files::publish(out.into_inner().or_failed(&unwritable)?, path, true).or_failed(&unwritable).map(|_| result)
}

pub fn write_text(path: Option<&Path>, text: &str) -> Result<()> {
    write_to(path, |out| out.write_all(text.as_bytes()).or_failed("cannot write the output"))
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks at the terminal, and fails unless the answer is yes.
pub fn confirm(question: &str) -> Result<()> {
    flush()?;
    drop(write!(io::stderr(), "{question} [y/N] "));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).or_failed("cannot read the answer")?;
    if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
        Ok(())
    } else {
        Err(Error::failed("nothing was changed"))
    }
}

#[derive(Clone, Copy)]
pub enum Style {
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warning = 33,
    Notice = 36,
}

pub fn paint(text: impl std::fmt::Display, tone: Style) -> String {
    static COLOURED: LazyLock<bool> =
        LazyLock::new(|| io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty()));
    if *COLOURED { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text.to_string() }
}

pub fn outcome(outcome: Outcome) -> String {
    paint(outcome, [Style::Good, Style::Warning, Style::Notice, Style::Bad][outcome as usize])
}

/// Rows in columns. A column of numbers is set to the right.
pub fn table(indent: usize, rows: &[Vec<String>]) -> String {
    let width = |cell: &String| {
        cell.chars().count()
            - cell.split('\x1b').skip(1).filter_map(|code| code.find('m')).map(|end| end + 2).sum::<usize>()
    };
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let cells = |column: usize| rows.iter().filter_map(move |row| row.get(column));
    let is_number = |cell: &String| cell.chars().all(|c| c.is_ascii_digit() || ",.+-".contains(c));
    let layout: Vec<_> = (0..columns)
        .map(|column| {
            (cells(column).map(width).max().unwrap_or(0), rows.len() > 1 && cells(column).skip(1).all(is_number))
        })
        .collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&layout).map(|(cell, (wanted, right))| {
            let pad = " ".repeat(wanted - width(cell));
            if *right { pad + cell } else { cell.clone() + &pad }
        });
        format!("{:indent$}{}", "", padded.collect::<Vec<_>>().join("  ")).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;

/// A progress bar on standard error, if that is a terminal. It clears itself when dropped.
#[derive(Clone)]
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(stage: &str, total: Option<u64>) -> Self {
        let bar = Self(ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear));
        bar.begin(stage, total);
        bar
    }

    /// Counts the events of a trail, but only if someone is watching.
    pub fn for_trail(stage: &str, trail: &crate::storage::trail::Trail) -> Self {
        let total =
            || trail.tenants().ok()?.iter().map(|tenant| trail.length(tenant).ok().map(|length| length as u64)).sum();
        Self::new(stage, io::stderr().is_terminal().then(total).flatten())
    }

    pub fn suspend<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.suspend(work)
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Progress for Bar {
    fn begin(&self, stage: &str, total: Option<u64>) {
        let template =
            if total.is_some() { "{msg} {wide_bar} {percent}% ({eta} left)" } else { "{msg} {spinner} {human_pos}" };
        self.0.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        self.0.set_length(total.unwrap_or(0));
        self.0.reset();
        self.0.set_message(stage.to_owned());
    }

    fn advance(&self, steps: u64) -> Result<()> {
        self.0.inc(steps);
        Ok(())
    }
}
