//! Shows a problem in a YAML text with its file, its line, and a caret under its column.

use crate::domain::{Error, policy::node::Problem, text};
use serde::Serialize;
use std::fmt;

/// The most characters of a line that are shown.
const LINE_CHARS_MAX: usize = 120;
/// If more characters than this come before the problem, the start of the line is left out.
const CHARS_BEFORE_MAX: usize = 90;
/// How many characters before the problem are shown then.
const CHARS_BEFORE_WHEN_CUT: usize = 40;

/// A problem, with the line that it is on.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    pub file: String,
    /// Counted from 1. It is 0 if the problem is on no one line.
    pub line: usize,
    pub column: usize,
    pub message: String,
    /// The text of the line.
    #[serde(skip)]
    text: String,
}

impl Diagnostic {
    /// `sources` has the name and the text of each file, in the order by which the problem numbers them.
    pub fn new(problem: Problem, sources: &[(String, String)]) -> Self {
        let location = problem.spot;
        let (file, source) = match sources.get(location.file) {
            Some((name, source)) => (name.as_str(), source.as_str()),
            None => ("", ""),
        };
        let text = line_of(source, location.line);
        Self { file: file.to_owned(), line: location.line, column: location.column, message: problem.message, text }
    }

    /// As `new`, for a problem in a text that includes no other.
    pub(super) fn in_text(problem: Problem, name: &str, text: &str) -> Self {
        Self::new(problem, &[(name.to_owned(), text.to_owned())])
    }

    /// Writes the line, and under it a caret that points at the column.
    fn write_excerpt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let line = self.text.replace('\t', " ");
        let chars_before = self.column.saturating_sub(1);
        let skipped = if chars_before > CHARS_BEFORE_MAX { chars_before - CHARS_BEFORE_WHEN_CUT } else { 0 };
        let shown: String = line.chars().skip(skipped).collect();
        let shown_before: String = shown.chars().take(chars_before - skipped).collect();
        // An invisible character is shown as an escape, which is wider.
        let caret_indent = text::visible(&shown_before).chars().count();
        let number = self.line.to_string();
        let margin = " ".repeat(number.len());
        write!(out, "\n {number} | {}", text::clip(&shown, LINE_CHARS_MAX))?;
        write!(out, "\n {margin} | {:caret_indent$}^", "")
    }
}

/// The line with this number, counted from 1, or nothing if there is none. A lone carriage return ends a line in YAML.
fn line_of(source: &str, number: usize) -> String {
    let Some(index) = number.checked_sub(1) else {
        return String::new();
    };
    let source = source.replace("\r\n", "\n");
    let line = source.split(['\n', '\r']).nth(index);
    line.unwrap_or_default().to_owned()
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.file)?;
        if self.line > 0 {
            write!(out, ":{}:{}", self.line, self.column)?;
        }
        write!(out, ": {}", self.message)?;
        if !self.text.trim().is_empty() {
            self.write_excerpt(out)?;
        }
        Ok(())
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::input(diagnostic.to_string())
    }
}
