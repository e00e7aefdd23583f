//! Finds addresses in text: mail addresses, the hosts of links, and account numbers. docs/policy.md defines them.

use crate::domain::json::{Json, Shape};
use memchr::memmem;
use regex::Regex;
use std::sync::LazyLock;

/// The three forms, in the order in which they are tried. The text must be in lower case.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let domain = r"[a-z0-9-]+(?:\.[a-z0-9-]+)+";
    let pattern = format!(
        r"(?-u)[a-z0-9._%+-]+@{domain}|(?:https?://|\bwww\.){domain}|\b[a-z]{{2}}[0-9]{{2}}[a-z0-9]{{10,30}}\b"
    );
    Regex::new(&pattern).expect("the pattern is fixed")
});

/// The length of the shortest account number.
const ACCOUNT_BYTES_MIN: usize = 14;

/// Gives `each` the addresses in a text, from left to right.
pub(crate) fn in_text(text: &str, mut each: impl FnMut(&str)) {
    if !may_hold_address(text.as_bytes()) {
        return;
    }
    let lower = if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_lowercase() };
    for found in ADDRESS.find_iter(&lower) {
        let address = found.as_str();
        if address.contains('@') {
            each(address);
            continue;
        }
        let starts = ["http://", "https://", "www."];
        let host = starts.iter().find_map(|start| address.strip_prefix(start)).unwrap_or(address);
        each(host.strip_prefix("www.").unwrap_or(host));
    }
}

/// Gives `each` the addresses in the keys and the texts of a value, and whether that key or text is one word.
pub(crate) fn in_json(value: Json, mut each: impl FnMut(&str, bool)) {
    // The callback returns false so that every leaf is visited.
    value.any_leaf(|leaf, _is_key| {
        // An escape only adds to what a text seems to hold, so most texts need not be unescaped.
        if leaf.shape() == Shape::Text && may_hold_address(leaf.0.as_bytes()) {
            let text = leaf.plain();
            let is_one_word = text.split_whitespace().nth(1).is_none();
            in_text(&text, |address| each(address, is_one_word));
        }
        false
    });
}

/// A quick test that is true for every text with an address.
fn may_hold_address(text: &[u8]) -> bool {
    let follows_www = |dot: usize| dot >= 3 && text[dot - 3..dot].eq_ignore_ascii_case(b"www");
    let is_sign = |index: usize| match text[index] {
        b'@' => true,
        b':' => text[index..].starts_with(b"://"),
        _ => follows_www(index),
    };
    // Only the Kelvin sign and the dotted I become ASCII letters in lower case.
    let has_odd_letter =
        || ["\u{212a}", "\u{130}"].iter().any(|letter| memmem::find(text, letter.as_bytes()).is_some());
    memchr::memchr3_iter(b'@', b':', b'.', text).any(is_sign)
        || has_long_word_with_digit(text)
        || (!text.is_ascii() && has_odd_letter())
}

/// Whether some run of letters and digits is long enough for an account number, and has a digit.
fn has_long_word_with_digit(text: &[u8]) -> bool {
    // Any such run covers one of these places.
    let mut place = ACCOUNT_BYTES_MIN - 1;
    while place < text.len() {
        let before = text[..=place].iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let start = place + 1 - before;
        if before < ACCOUNT_BYTES_MIN {
            place = start + ACCOUNT_BYTES_MIN - 1;
            continue;
        }
        let word = text[start..].split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
        if word.iter().any(u8::is_ascii_digit) {
            return true;
        }
        place = start + word.len() + ACCOUNT_BYTES_MIN;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_found() {
        for (text, want) in [
            ("Mail Ann.B+x@Corp.example, please.", "ann.b+x@corp.example"),
            ("https://www.a.example/x?to=b@c.example www.d.example", "a.example b@c.example d.example"),
            ("http://u@a.example awww.b.example www.com a.example", "u@a.example"),
            ("DE89370400440532013000, xDE89370400440532013000 de89short", "de89370400440532013000"),
        ] {
            let mut found = Vec::new();
            in_text(text, |address| found.push(address.to_owned()));
            assert_eq!(found.join(" "), want, "{text}");
        }
    }

    #[test]
    fn the_quick_test_misses_no_address() {
        let parts =
            ["a", "Z", "9", "de89", "0123456", "abcdefg", " ", ".", "@", "WwW.", "http", "://", "-", "\u{212a}", "é"];

        let mut with_address = 0;
        for seed in 0..20_000 {
            let choices = crate::domain::digest::Digest::of(seed.to_string()).0;
            let text: String =
                choices[..=seed % 11].iter().map(|choice| parts[usize::from(*choice) % parts.len()]).collect();
            if ADDRESS.is_match(&text.to_lowercase()) {
                with_address += 1;
                assert!(may_hold_address(text.as_bytes()), "{text}");
            }
        }
        assert!(with_address > 500, "{with_address}");
    }
}
