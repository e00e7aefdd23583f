//! The result of reading a Bash line.

use crate::domain::policy::{
    gaps::{self, ANY, HOME, NAME},
    shell::Word,
    truth::Tri,
};
use std::borrow::Cow;

/// Everything that a line would run and redirect, as far as its text shows.
#[derive(Default)]
pub(crate) struct Script {
    pub(super) commands: Vec<Invocation>,
    pub(super) redirections: Vec<NamedFile>,
    /// The first reason why the line may run more than its known commands.
    pub opaque: Option<&'static str>,
    /// Whether the line redirects into a file, or sets a variable that programs may read.
    pub(super) side_effect: Tri,
}

/// One command, with at least one word.
pub(super) struct Invocation {
    pub words: Vec<Word>,
    /// The folder in which it runs.
    pub folder: String,
    /// Variables are set in front of the program, as in `PAGER=x git log`.
    pub has_assignments: bool,
    /// A tool such as `uv run` starts the command. An allow-list that names the tool's words has admitted it.
    pub is_launched: bool,
    /// The command runs others, such as `sudo` does, so its operands are no files of its own.
    pub is_wrapper: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NamedFile {
    /// The folder that a relative `name` starts from.
    pub folder: String,
    pub name: String,
    pub is_written: bool,
}

/// A word whose text may have gaps.
pub(super) fn word_of(text: &str) -> Word {
    Word { computed: text.contains([ANY, NAME]), is_single: true, ..Word::plain(text) }
}

/// Any number of unknown words.
pub(super) fn unknown_words() -> Word {
    Word { is_single: false, ..word_of(&ANY.to_string()) }
}

impl Word {
    /// Whether the shell may turn the word into several that are unlike it.
    pub(super) fn may_split(&self) -> bool {
        self.computed && !self.is_single
    }

    /// The text, with a gap in place of each wildcard.
    pub(super) fn with_gaps(&self) -> Cow<'_, str> {
        if self.may_split() {
            return Cow::Owned(ANY.to_string());
        }
        if !self.has_wildcard {
            return Cow::Borrowed(&self.text);
        }
        let mut out = String::new();
        let mut rest = self.text.as_str();
        while let Some(start) = rest.find(['*', '?', '[']) {
            out.push_str(&rest[..start]);
            if !out.ends_with(NAME) {
                out.push(NAME);
            }
            rest = &rest[start..];
            // A class may hold `]`, so the gap reaches to the last one in the same name.
            let name = rest.split('/').next().unwrap_or_default();
            let length = if rest.starts_with('[') { name.rfind(']').unwrap_or(0) + 1 } else { 1 };
            rest = &rest[length..];
        }
        Cow::Owned(out + rest)
    }

    /// Whether the word is `wanted`, in which `~` may stand for the home folder.
    pub(super) fn equals(&self, wanted: &str) -> Tri {
        let is_same_in_home = self.text.strip_prefix(HOME).is_some_and(|rest| wanted.strip_prefix('~') == Some(rest));
        if self.text == wanted || is_same_in_home {
            return Tri::True;
        }
        // The home folder's own path is not known here, and is taken to be none that an operand spells out.
        if self.text.starts_with(HOME) && !self.computed {
            return Tri::False;
        }
        gaps::equals(&self.with_gaps(), wanted)
    }

    /// The name of the program that this word runs, unless that is computed.
    pub(super) fn program_name(&self) -> Option<&str> {
        let name = self.text.rsplit(['/', '\\']).next().unwrap_or_default();
        let is_pattern = self.has_wildcard && name.contains(['*', '?', ']']);
        if self.may_split() || is_pattern || gaps::has_gap(name) {
            return None;
        }
        Some(name.strip_suffix(".exe").unwrap_or(name))
    }
}
