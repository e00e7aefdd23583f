//! Text helpers: letter case, invisible characters, and "did you mean".

use std::borrow::Cow;
use unicode_general_category::{GeneralCategory, get_general_category};

/// Folds letter case, one character to one character.
pub fn fold(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        // Long text nearly always has a capital, and copying it costs no more than looking for one.
        let is_folded = text.len() < 64 && !text.bytes().fold(false, |found, byte| found | byte.is_ascii_uppercase());
        return if is_folded { Cow::Borrowed(text) } else { Cow::Owned(text.to_ascii_lowercase()) };
    }
    let (mut out, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = first_outside_ascii(rest.as_bytes()) {
        let mut chars = rest[at..].chars();
        out.push_str(&rest[..at]);
        out.extend(chars.next().map(fold_char));
        rest = chars.as_str();
    }
    out.push_str(rest);
    out.make_ascii_lowercase();
    Cow::Owned(out)
}

fn first_outside_ascii(bytes: &[u8]) -> Option<usize> {
    let plain = 16 * bytes.as_chunks::<16>().0.iter().take_while(|chunk| chunk.is_ascii()).count();
    bytes[plain..].iter().position(|byte| !byte.is_ascii()).map(|at| plain + at)
}

fn fold_char(c: char) -> char {
    // Going through upper case joins letters with two lower forms, such as σ and ς.
    let mut upper = c.to_uppercase();
    let upper = if upper.len() == 1 { upper.next().unwrap_or(c) } else { c };
    upper.to_lowercase().next().unwrap_or(c)
}

/// A control or format character (Unicode Cc, Cf).
pub fn is_invisible(c: char) -> bool {
    c.is_control() || (!c.is_ascii() && get_general_category(c) == GeneralCategory::Format)
}

/// Spells out the characters that could steer a terminal or hide from a reader.
pub fn visible(text: &str) -> Cow<'_, str> {
    let hidden = |c: char| is_invisible(c) || matches!(c, '\u{2028}' | '\u{2029}');
    if !text.contains(hidden) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if hidden(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    Cow::Owned(out)
}

/// At most `max` characters of the text, made visible.
pub fn clip(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", visible(&text[..end])),
        None => visible(text).into_owned(),
    }
}

/// A user's text, fit for a message.
pub fn quote(text: &str) -> String {
    format!("`{}`", clip(text, 80))
}

/// The known name that a misspelt one most likely means.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > 256 {
        return None;
    }
    let name = fold(name);
    let likeness = |other: &str| {
        let other = fold(other);
        let contained = name.len().min(other.len()) >= 3 && (other.contains(&*name) || name.contains(&*other));
        strsim::normalized_damerau_levenshtein(&name, &other).max(if contained { 0.6 } else { 0.0 })
    };
    let scored = known.into_iter().filter(|other| other.len() <= 256).map(|other| (likeness(other), other));
    scored.filter(|(score, _)| *score >= 0.5).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, other)| other)
}

/// The fix for a name that is not among the known ones.
pub fn suggest(name: &str, known: &[&str]) -> String {
    match nearest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "none is defined".to_owned(),
        None => format!("use one of: {}", clip(&known.join(", "), 400)),
    }
}

pub fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    format!("unknown {what} {}; {}", quote(name), suggest(name, known))
}

/// `1234567` as `1,234,567`.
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

/// `1 event`, `2 events`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}
