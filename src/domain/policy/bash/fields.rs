//! The last steps of expanding a word: braces, the tilde, splitting into fields, and noticing wildcards.

use super::script::{unknown_words, word_of};
use crate::domain::policy::{
    gaps::{ANY, NAME, NUMBER},
    shell::Word,
};
use std::mem;

/// A word whose braces give more words than this, or that has more braces, is taken to be unknown.
const BRACE_WORDS_MAX: usize = 256;

/// A part of a word, once its quotes and substitutions are read.
#[derive(Clone, PartialEq)]
pub(super) enum Piece {
    /// Text without quotes. It holds none of `{`, `,` and `}`.
    Bare(String),
    /// One of `{`, `,` and `}`, without quotes.
    Brace(char),
    /// Text that the shell leaves as it is.
    Quoted(String),
    /// The result of an expansion without quotes, which the shell splits.
    Value(String),
}

impl Piece {
    pub fn expanded(value: &str, is_quoted: bool) -> Self {
        if is_quoted { Self::Quoted(value.to_owned()) } else { Self::Value(value.to_owned()) }
    }
}

/// The pieces as one text, as an assignment or a here-document takes them.
pub(super) fn join(pieces: &[Piece]) -> String {
    let mut text = String::new();
    for piece in pieces {
        match piece {
            Piece::Bare(part) | Piece::Quoted(part) | Piece::Value(part) => text.push_str(part),
            Piece::Brace(c) => text.push(*c),
        }
    }
    text
}

/// The words that a command gets for these pieces.
pub(super) fn words_of(pieces: Vec<Piece>, home: Option<&str>) -> Vec<Word> {
    let Some(alternatives) = expand_braces(pieces) else { return vec![unknown_words()] };
    let mut words = Vec::new();
    for mut pieces in alternatives {
        expand_tilde(&mut pieces, home);
        split(&pieces, &mut words);
    }
    words
}

/// Replaces a `~` at the start of the word, or of the value in `name=~/x`.
pub(super) fn expand_tilde(pieces: &mut Vec<Piece>, home: Option<&str>) {
    let Some(Piece::Bare(first)) = pieces.first() else { return };
    let start = match first.split_once("=~") {
        Some((name, _)) if super::walker::is_name(name) => name.len() + 1,
        _ if first.starts_with('~') => 0,
        _ => return,
    };
    let end = first[start..].find('/').map_or(first.len(), |length| start + length);
    let is_own_home = end == start + 1;
    let folder = match home {
        Some(home) if is_own_home => home.to_owned(),
        _ => format!("/{ANY}"),
    };
    let parts = [Piece::Bare(first[..start].to_owned()), Piece::Quoted(folder), Piece::Bare(first[end..].to_owned())];
    pieces.splice(..1, parts);
}

/// Gives `None` if the result is too large, or is a range of letters.
fn expand_braces(pieces: Vec<Piece>) -> Option<Vec<Vec<Piece>>> {
    let openers = pieces.iter().filter(|piece| **piece == Piece::Brace('{')).count();
    if openers > BRACE_WORDS_MAX || (openers > 0 && join(&pieces).len() > BRACE_WORDS_MAX * BRACE_WORDS_MAX) {
        return None;
    }
    let mut finished = Vec::new();
    let mut pending = vec![pieces];
    while let Some(pieces) = pending.pop() {
        let Some(marks) = (0..pieces.len()).find_map(|start| group_at(&pieces, start)) else {
            finished.push(pieces);
            continue;
        };
        let before = &pieces[..marks[0]];
        let after = &pieces[marks[marks.len() - 1] + 1..];
        if let [open, _close] = marks[..] {
            let is_of_numbers = !join(&pieces[open + 1..=open + 1]).contains(|c: char| c.is_ascii_alphabetic());
            if !is_of_numbers {
                return None;
            }
            pending.push([before, &[Piece::Quoted(NUMBER.to_string())], after].concat());
            continue;
        }
        for pair in marks.windows(2).rev() {
            pending.push([before, &pieces[pair[0] + 1..pair[1]], after].concat());
            if finished.len() + pending.len() > BRACE_WORDS_MAX {
                return None;
            }
        }
    }
    Some(finished)
}

/// The places of the braces and the commas of a list or a range that opens at `start`.
fn group_at(pieces: &[Piece], start: usize) -> Option<Vec<usize>> {
    if pieces[start] != Piece::Brace('{') {
        return None;
    }
    let mut marks = vec![start];
    let mut depth = 0;
    for (index, piece) in pieces.iter().enumerate().skip(start + 1) {
        match piece {
            Piece::Brace('{') => depth += 1,
            Piece::Brace(',') if depth == 0 => marks.push(index),
            Piece::Brace('}') if depth > 0 => depth -= 1,
            // Bash reads on past a `}` that closes neither a list nor a range.
            Piece::Brace('}') if marks.len() > 1 || is_range(&pieces[start + 1..index]) => {
                marks.push(index);
                return Some(marks);
            }
            _ => {}
        }
    }
    None
}

fn is_range(inside: &[Piece]) -> bool {
    let [Piece::Bare(text)] = inside else { return false };
    let is_bound = |part: &str| part.parse::<i64>().is_ok() || (part.len() == 1 && part != ".");
    text.contains("..") && text.split("..").all(is_bound)
}

/// One field, while it is put together.
#[derive(Default)]
struct Field {
    text: String,
    /// The field is a word even if it is empty.
    has_quotes: bool,
    has_wildcard: bool,
    may_split: bool,
}

impl Field {
    fn push_unquoted(&mut self, text: &str) {
        self.text.push_str(text);
        let closes_class = text.contains(']') && self.text.contains('[');
        self.has_wildcard |= closes_class || text.contains(['*', '?']);
    }

    fn finish(&mut self, words: &mut Vec<Word>) {
        let Self { text, has_quotes, has_wildcard, may_split } = mem::take(self);
        if has_quotes || !text.is_empty() {
            words.push(Word { has_wildcard, is_single: !may_split, ..word_of(&text) });
        }
    }
}

fn split(pieces: &[Piece], words: &mut Vec<Word>) {
    let mut field = Field::default();
    for piece in pieces {
        match piece {
            Piece::Brace(c) => field.text.push(*c),
            // A parenthesis belongs to an extended pattern, such as `!(a|b)`.
            Piece::Bare(text) if text.contains('(') => {
                field.text.push(ANY);
                field.may_split = true;
            }
            Piece::Bare(text) => field.push_unquoted(text),
            Piece::Quoted(text) => {
                field.text.push_str(text);
                field.has_quotes = true;
            }
            Piece::Value(value) => {
                for (index, part) in value.split([' ', '\t', '\n']).enumerate() {
                    if index > 0 {
                        field.finish(words);
                    }
                    field.push_unquoted(part);
                    field.may_split |= part.contains([ANY, NAME]);
                }
            }
        }
    }
    field.finish(words);
}
