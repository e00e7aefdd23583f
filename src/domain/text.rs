//! Text helpers: letter case, invisible characters, and "did you mean".

use std::borrow::Cow;
use unicode_general_category::{GeneralCategory, get_general_category};

/// ASCII text of this length nearly always has a capital, and copying it costs no more than looking for one.
const ALWAYS_COPIED_BYTES: usize = 64;
/// How many characters of a user's text a message quotes.
const QUOTE_CHARS_MAX: usize = 80;
/// How many characters of a list of known names a message shows.
const KNOWN_NAMES_CHARS_MAX: usize = 400;
/// Longer names are not compared, because the cost of a comparison grows with the product of the two lengths.
const COMPARED_BYTES_MAX: usize = 256;
/// The similarity, from 0 to 1, that a name needs in order to be suggested.
const SIMILARITY_MIN: f64 = 0.5;
/// The least similarity of two names of which one contains the other.
const SUBSTRING_SIMILARITY: f64 = 0.6;
/// A shorter name is contained in too many others for that to be a sign of similarity.
const SUBSTRING_BYTES_MIN: usize = 3;

/// Folds letter case, so that texts can be compared without regard to it. Each character becomes one character.
pub fn fold(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        return Cow::Owned(fold_unicode(text));
    }
    if text.len() < ALWAYS_COPIED_BYTES && !has_ascii_capital(text) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.to_ascii_lowercase())
}

fn has_ascii_capital(text: &str) -> bool {
    // Unlike `any`, `fold` has no early exit, so the compiler can test many bytes at once.
    text.bytes().fold(false, |found, byte| found | byte.is_ascii_uppercase())
}

/// Folds the characters outside ASCII one by one, and then all of the ASCII in one pass.
fn fold_unicode(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = first_outside_ascii(rest.as_bytes()) {
        out.push_str(&rest[..at]);
        let mut chars = rest[at..].chars();
        if let Some(c) = chars.next() {
            out.push(fold_char(c));
        }
        rest = chars.as_str();
    }
    out.push_str(rest);
    out.make_ascii_lowercase();
    out
}

/// The index of the first byte that is not ASCII. For speed, it skips whole chunks of ASCII first.
fn first_outside_ascii(bytes: &[u8]) -> Option<usize> {
    const CHUNK_BYTES: usize = 16;

    let (chunks, _) = bytes.as_chunks::<CHUNK_BYTES>();
    let ascii_chunks = chunks.iter().take_while(|chunk| chunk.is_ascii()).count();
    let skipped = ascii_chunks * CHUNK_BYTES;
    let offset = bytes[skipped..].iter().position(|byte| !byte.is_ascii())?;
    Some(skipped + offset)
}

fn fold_char(c: char) -> char {
    // Converting to upper case first gives one result for letters with two lower-case forms, such as σ and ς.
    let mut upper_chars = c.to_uppercase();
    let upper = if upper_chars.len() == 1 { upper_chars.next().unwrap_or(c) } else { c };
    upper.to_lowercase().next().unwrap_or(c)
}

/// Whether this is a control or format character (Unicode categories Cc and Cf).
pub fn is_invisible(c: char) -> bool {
    c.is_control() || (!c.is_ascii() && get_general_category(c) == GeneralCategory::Format)
}

/// Escapes the characters that could control a terminal, break a line or be invisible to a reader.
pub fn visible(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| is_invisible(c) || matches!(c, '\u{2028}' | '\u{2029}');
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    Cow::Owned(out)
}

/// The first `max` characters of the text, escaped by `visible`. An ellipsis marks a cut.
pub fn clip(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", visible(&text[..end])),
        None => visible(text).into_owned(),
    }
}

/// A user's text in backticks, clipped and escaped so that it is safe to put in a message.
pub fn quote(text: &str) -> String {
    format!("`{}`", clip(text, QUOTE_CHARS_MAX))
}

/// The known name that a misspelt one most likely means. Among equally similar names, it is the first.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > COMPARED_BYTES_MAX {
        return None;
    }
    let name = fold(name);
    let mut best = None;
    let mut best_score = 0.0;
    for candidate in known {
        if candidate.len() > COMPARED_BYTES_MAX {
            continue;
        }
        let score = similarity(&name, &fold(candidate));
        if score >= SIMILARITY_MIN && score > best_score {
            best = Some(candidate);
            best_score = score;
        }
    }
    best
}

/// How alike two folded names are, from 0 to 1.
fn similarity(name: &str, other: &str) -> f64 {
    let by_edits = strsim::normalized_damerau_levenshtein(name, other);
    let shorter_bytes = name.len().min(other.len());
    let is_substring = shorter_bytes >= SUBSTRING_BYTES_MIN && (other.contains(name) || name.contains(other));
    if is_substring { by_edits.max(SUBSTRING_SIMILARITY) } else { by_edits }
}

/// Advice on what to write in place of a name that is not known.
pub fn suggest(name: &str, known: &[&str]) -> String {
    match nearest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "none is defined".to_owned(),
        None => format!("use one of: {}", clip(&known.join(", "), KNOWN_NAMES_CHARS_MAX)),
    }
}

/// The whole message for a name that is not known. `what` is the kind of name, such as `field`.
pub fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    format!("unknown {what} {}; {}", quote(name), suggest(name, known))
}

/// A number with its thousands separated, as in `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut out = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

/// A number with its noun, as in `1 event` and `2 events`.
pub fn counted(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", grouped(number))
}
