//! Finds the host of a URL, for the `host` operator.

use crate::domain::{policy::glob::Glob, text};
use core::net::Ipv6Addr;
use url::{Host, Url};

/// The URL standard reads a host after these schemes even if the slashes are missing, as in `http:2130706433`.
const SPECIAL_SCHEMES: [&str; 5] = ["http", "https", "ftp", "ws", "wss"];

/// The host that a browser would reach, without a final dot. A URL that has no scheme is read as `https`.
pub(super) fn host_of(url: &str) -> Option<String> {
    // The URL standard drops these characters before it looks for a scheme.
    let mut url = url.trim_matches(|c| c <= ' ').replace(['\t', '\n', '\r'], "");
    if !has_scheme(&url) {
        url = format!("https://{url}");
    }
    let parsed = Url::parse(&url).ok()?;
    // Under a scheme that the standard does not know, the parser leaves the host as it was written. A client would
    // still resolve that host, so it is normalised here.
    let written = parsed.host_str()?;
    let host = Host::parse(written).ok()?.to_string();
    Some(host.strip_suffix('.').unwrap_or(&host).to_owned())
}

/// Whether the text before the first colon is a scheme. In `localhost:8080` it is a host.
fn has_scheme(url: &str) -> bool {
    let Some((scheme, rest)) = url.split_once(':') else { return false };
    if SPECIAL_SCHEMES.iter().any(|special| scheme.eq_ignore_ascii_case(special)) {
        return true;
    }
    is_scheme_name(scheme) && !starts_with_port(rest)
}

fn is_scheme_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

fn starts_with_port(text: &str) -> bool {
    let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let has_digits = after_digits.len() < text.len();
    has_digits && (after_digits.is_empty() || after_digits.starts_with(['/', '?', '#', '\\']))
}

/// Compiles an operand of `host` into a glob over the hosts that `host_of` returns.
pub(super) fn host_glob(pattern: &str) -> Result<Glob, String> {
    if pattern.contains('/') {
        return Err(format!(
            "`host` takes a host alone, such as *.example.com; remove the scheme and path from {}",
            text::quote(pattern)
        ));
    }
    if let Ok(address) = pattern.parse::<Ipv6Addr>() {
        let host = Host::<String>::Ipv6(address);
        return Ok(Glob::new(&host.to_string()));
    }
    let labels: Vec<_> = pattern.trim_end_matches('.').split('.').map(ascii_label).collect();
    Ok(Glob::new(&labels.join(".")))
}

/// Converts an international label to its ASCII form (Punycode). Any other label stays as it is.
fn ascii_label(label: &str) -> String {
    if !label.is_ascii()
        && let Ok(ascii) = Host::parse(label)
    {
        return ascii.to_string();
    }
    label.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_follow_the_url_standard() {
        for (url, want) in [
            ("localhost:8080/x", Some("localhost")),
            ("https://a.example@b.example/", Some("b.example")),
            ("https://b.example\\@a.example/", Some("b.example")),
            (" ht\ntp://A.example./", Some("a.example")),
            ("http://0x7f.1/", Some("127.0.0.1")),
            ("http:2130706433", Some("127.0.0.1")),
            ("//a.example/x", Some("a.example")),
            ("a.example/?next=https://b.example", Some("a.example")),
            ("mailto:x@a.example", None),
            ("https://a b/", None),
            ("", None),
        ] {
            assert_eq!(host_of(url).as_deref(), want, "{url}");
        }
        assert!(host_glob("*.münchen.example").unwrap().matches(&host_of("https://www.MÜNCHEN.example").unwrap()));
    }
}
