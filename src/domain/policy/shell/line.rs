//! The result of analysing a shell line: its commands, and their words.

use crate::domain::policy::{glob::Glob, truth::Tri};

/// Everything that a shell line would run, as far as its text shows.
#[derive(Debug, Default)]
pub struct Line {
    pub(super) commands: Vec<Command>,
    /// The first reason why the line may run more than its known commands. It is one of the texts in `opaque`.
    pub opaque: Option<&'static str>,
    /// Whether the line redirects into a file, or sets a variable for later commands.
    pub(super) side_effect: Tri,
}

/// The values of `Line::opaque`.
pub(crate) mod opaque {
    pub const UNPARSED: &str = "it does not parse";
    pub const TOO_DEEP: &str = "it nests too deeply";
    pub const COMPUTED_PROGRAM: &str = "a program's name is computed";
    pub const COMPUTED_SCRIPT: &str = "a shell is given computed text";
    pub const PIPED_SCRIPT: &str = "a shell reads its commands from a pipe";
    pub const SUBSTITUTION_IN_SUBSCRIPT: &str = "a value holds a substitution that arithmetic would run";
    pub const EVAL: &str = "it uses eval";
}

#[derive(Clone, Debug)]
pub(crate) struct Command {
    /// The program, and then its arguments.
    pub words: Vec<Word>,
    /// Variables are set in front of the program, as in `PAGER=x git log`.
    pub has_assignments: bool,
}

/// A word with its quotes removed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Word {
    pub text: String,
    /// Part of the word comes from a variable, a substitution or a brace expansion.
    pub computed: bool,
    /// The word has an unquoted `*`, `?` or `[…]`, so the shell may replace it with file names.
    pub has_wildcard: bool,
    /// The word stays one word, even if it is computed. Engine 1 does not work this out, and leaves it false.
    pub is_single: bool,
}

impl Word {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    /// A word that could be anything.
    pub fn unknown() -> Self {
        Self { computed: true, ..Self::default() }
    }

    /// A word for a part of this one, such as the value in `--option=value`. It keeps `computed` and `has_wildcard`.
    pub fn with_text(&self, text: &str) -> Self {
        Self { text: text.to_owned(), ..*self }
    }

    /// Whether the shell passes the word on as it is written.
    pub fn is_literal(&self) -> bool {
        !self.computed && !self.has_wildcard
    }

    /// Whether the word is `wanted`. The result is undetermined if the word might expand to it.
    pub fn is(&self, wanted: &str) -> Tri {
        if self.computed {
            Tri::Undetermined
        } else if self.text == wanted {
            Tri::True
        } else if self.has_wildcard && self.wildcard_may_match(wanted) {
            Tri::Undetermined
        } else {
            Tri::False
        }
    }

    fn wildcard_may_match(&self, wanted: &str) -> bool {
        // `Glob` has no character classes, so a word with one is assumed to match.
        self.text.contains('[') || Glob::new(&self.text).matches(wanted)
    }

    /// The text after the last slash.
    pub fn base_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// The letters of a group of short flags, such as `rf` for `-rf`.
    pub fn short_flags(&self) -> Option<&str> {
        let letters = self.text.strip_prefix('-')?;
        if self.computed || letters.is_empty() || letters.starts_with('-') {
            return None;
        }
        Some(letters)
    }
}

/// Where a command's standard input comes from. This matters if the command is a shell, which would run that input.
pub(crate) enum Stdin {
    /// A pipe, or some other source whose content is not known.
    Stream,
    File,
    /// A here-document or a here-string.
    Text(Word),
}
