//! Finds the links in a text, for the `links` operator.

use regex::{Captures, Regex};
use std::sync::LazyLock;

/// How far past a comma or a semicolon to look for the start of another link.
const LOOKAHEAD_BYTES: usize = 64;

/// Punctuation at the end of a link is taken to belong to the sentence around it.
const TRAILING_PUNCTUATION: [char; 7] = ['.', ',', ';', ':', '!', '?', '*'];

/// Matches what a mail or chat client would turn into a link.
static LINK: LazyLock<Regex> = LazyLock::new(|| {
    let link_char = r#"[^\s<>"'`)\]}|]"#;
    let labels = r"(?:[\pL\pN-]+\.)+";
    let common_endings = "com|org|net|edu|gov|io|co|ai|app|dev|info|biz|xyz|me|us|uk|de|fr|eu|ru|cn";
    let forms = [
        // Any scheme with slashes: `ftp://a.example`.
        format!(r"[a-z][a-z0-9+]*://(?:\[[0-9a-f:.]+\])?{link_char}*"),
        // A web scheme without slashes: `http:a.example`.
        format!(r"https?:{link_char}+"),
        // A mail address. It is matched so that its domain is not taken for a link.
        format!(r"(?<mail>[a-z0-9._%+-]+@{labels}[a-z]+)(?<path>/{link_char}*)?"),
        format!(r"www\.{link_char}+"),
        // Slashes without a scheme: `//a.example`.
        format!(r"//{labels}[\pL\pN]{link_char}*"),
        // An IPv4 address with a path.
        format!(r"(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}(?::[0-9]+)?/{link_char}*"),
        // A bare domain with a path: `a.example/x`.
        format!(r"{labels}[a-z]{{2,}}(?::[0-9]+)?/{link_char}*"),
        // A bare domain with a common ending: `a.com`.
        format!(r"{labels}(?:{common_endings})(?-u:\b)(?:[.:?#@]{link_char}*)?"),
    ];
    Regex::new(&format!("(?i){}", forms.join("|"))).expect("the pattern is fixed")
});

/// The links in `text`, in order.
pub(super) fn find(text: &str) -> impl Iterator<Item = &str> {
    let matches = LINK.captures_iter(text).filter(|captures| !is_mail_address(captures));
    let matched_texts = matches.filter_map(|captures| captures.get(0)).map(|whole| whole.as_str());
    let links = matched_texts.flat_map(split_adjacent_links);
    links.map(|link| link.trim_end_matches(TRAILING_PUNCTUATION))
}

/// A mail address that is followed by a path is a link with a user name, as in `me@a.example/x`.
fn is_mail_address(captures: &Captures) -> bool {
    captures.name("mail").is_some() && captures.name("path").is_none()
}

/// Splits one match into its links. The links in a list may have nothing but a comma or a semicolon between them.
fn split_adjacent_links(matched: &str) -> impl Iterator<Item = &str> {
    let separators = matched.match_indices([',', ';']).map(|(index, _)| index);
    let splitting = separators.filter(move |&separator| link_follows(matched, separator));
    let ends = splitting.map(|separator| separator + 1).chain([matched.len()]);
    let mut start = 0;
    ends.map(move |end| {
        let link = &matched[start..end];
        start = end;
        link
    })
}

/// Whether a link starts directly after the character at the index `separator`.
fn link_follows(text: &str, separator: usize) -> bool {
    let end = text.ceil_char_boundary(separator + LOOKAHEAD_BYTES);
    let following = &text[separator + 1..end];
    LINK.find(following).is_some_and(|link| link.start() == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_found_in_prose() {
        let text = "See [this](https://a.example/x?y=1), www.b.example. Mail me@corp.com about notes.txt or c.com, d.example/p!";
        assert_eq!(
            find(text).collect::<Vec<_>>(),
            ["https://a.example/x?y=1", "www.b.example", "c.com", "d.example/p"]
        );
    }
}
