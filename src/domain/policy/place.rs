//! Hosts, links and paths.

use super::glob::Glob;
use crate::domain::text;
use regex::Regex;
use std::sync::LazyLock;
use url::{Host, Url};

/// The host that a browser would reach, less a final dot.
pub fn host(url: &str) -> Option<String> {
    // The URL standard drops these before it looks for a scheme.
    let url = url.trim_matches(|c| c <= ' ').replace(['\t', '\n', '\r'], "");
    let has_scheme = url.split_once(':').is_some_and(|(scheme, rest)| {
        let after_port = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_port =
            after_port.len() < rest.len() && (after_port.is_empty() || after_port.starts_with(['/', '?', '#', '\\']));
        let special = ["http", "https", "ftp", "ws", "wss"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
        let named = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        special || (named && !is_port)
    });
    let parsed = Url::parse(&if has_scheme { url } else { format!("https://{url}") }).ok()?;
    // Under a scheme that the standard does not know, the host is left as written; a client would still resolve it.
    let host = &Host::parse(parsed.host_str()?).ok()?.to_string();
    Some(host.strip_suffix('.').unwrap_or(host).to_owned())
}

/// A glob over hosts as `host` gives them: international labels in their ASCII form.
pub fn host_glob(pattern: &str) -> Result<Glob, String> {
    if pattern.contains('/') {
        return Err(format!(
            "`host` takes a host alone, such as *.example.com; remove the scheme and path from {}",
            text::quote(pattern)
        ));
    }
    if let Ok(address) = pattern.parse::<core::net::Ipv6Addr>() {
        return Ok(Glob::new(&Host::<String>::Ipv6(address).to_string()));
    }
    let label = |label: &str| match Host::parse(label) {
        Ok(ascii) if !label.is_ascii() => ascii.to_string(),
        _ => label.to_owned(),
    };
    Ok(Glob::new(&pattern.trim_end_matches('.').split('.').map(label).collect::<Vec<_>>().join(".")))
}

/// What a mail or chat client would turn into a link: text with a scheme or `www.`, or a bare name with a path or a
/// common ending. Mail addresses are matched only so that their domains are passed over.
static LINK: LazyLock<Regex> = LazyLock::new(|| {
    let (rest, name) = (r#"[^\s<>"'`)\]}|]"#, r"(?:[\pL\pN-]+\.)+");
    let common = "com|org|net|edu|gov|io|co|ai|app|dev|info|biz|xyz|me|us|uk|de|fr|eu|ru|cn";
    let kinds = [
        format!(r"[a-z][a-z0-9+]*://(?:\[[0-9a-f:.]+\])?{rest}*"),
        format!(r"https?:{rest}+"),
        format!(r"(?<mail>[a-z0-9._%+-]+@{name}[a-z]+)(?<path>/{rest}*)?"),
        format!(r"www\.{rest}+"),
        format!(r"//{name}[\pL\pN]{rest}*"),
        format!(r"(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}(?::[0-9]+)?/{rest}*"),
        format!(r"{name}[a-z]{{2,}}(?::[0-9]+)?/{rest}*"),
        format!(r"{name}(?:{common})(?-u:\b)(?:[.:?#@]{rest}*)?"),
    ];
    Regex::new(&format!("(?i){}", kinds.join("|"))).expect("the pattern is fixed")
});

pub fn links(text: &str) -> impl Iterator<Item = &str> {
    let found = LINK.captures_iter(text).filter(|found| found.name("mail").is_none() || found.name("path").is_some());
    let links = found.filter_map(|found| found.get(0)).flat_map(|link| {
        // Links in a list may have nothing but a comma or a semicolon between them.
        let (link, mut start) = (link.as_str(), 0);
        let breaks = link.match_indices([',', ';']).filter(|(at, _)| {
            LINK.find(&link[at + 1..link.ceil_char_boundary(at + 64)]).is_some_and(|next| next.start() == 0)
        });
        breaks.map(|(at, _)| at + 1).chain([link.len()]).map(move |end| &link[std::mem::replace(&mut start, end)..end])
    });
    links.map(|link| link.trim_end_matches(['.', ',', ';', ':', '!', '?', '*']))
}

/// Whether the path is the folder or lies inside it. `None` if that cannot be told.
pub fn is_under(path: &str, folder: &str, cwd: Option<&str>) -> Option<bool> {
    let (path, folder) = (resolve(path, cwd)?, resolve(folder, cwd)?);
    // Where `~` or a drive lies is unknown, so each compares only with its own kind.

    let are_drives = path[0].ends_with(':') && folder[0].ends_with(':');
    (path[0] == folder[0] || are_drives).then(|| path.starts_with(&folder))
}

/// The root (empty, `~` or a drive), then the segments.
fn resolve(path: &str, cwd: Option<&str>) -> Option<Vec<String>> {
    let has_drive =
        |path: &str| matches!(path.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic());
    let is_rooted = |path: &str| path.starts_with(['/', '~']) || has_drive(path);
    let mut whole =
        if is_rooted(path) { path.to_owned() } else { format!("{}/{path}", cwd.filter(|cwd| is_rooted(cwd))?) };
    if has_drive(&whole) {
        whole = text::fold(&whole).replace('\\', "/");
    }
    let mut parts = whole.split('/');
    let mut segments = vec![
        parts
            .next()
            .filter(|_| !whole.contains('\0') && !path.contains("://") && !path.starts_with("file:"))?
            .to_owned(),
    ];
    for part in parts {
        match part {
            ".." if segments.len() > 1 => drop(segments.pop()),
            ".." if segments[0].starts_with('~') => return None,
            "" | "." | ".." => {}
            _ => segments.push(part.to_owned()),
        }
    }
    Some(segments)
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
            assert_eq!(host(url).as_deref(), want, "{url}");
        }
        assert!(host_glob("*.münchen.example").unwrap().matches(&host("https://www.MÜNCHEN.example").unwrap()));
    }

    #[test]
    fn links_are_found_in_prose() {
        let text = "See [this](https://a.example/x?y=1), www.b.example. Mail me@corp.com about notes.txt or c.com, d.example/p!";
        assert_eq!(
            links(text).collect::<Vec<_>>(),
            ["https://a.example/x?y=1", "www.b.example", "c.com", "d.example/p"]
        );
    }

    #[test]
    fn paths_compare_by_resolved_segments() {
        for (path, folder, cwd, want) in [
            ("/a/b/../c", "/a/b", None, Some(false)),
            ("/../a//b/./c", "/a/b/", None, Some(true)),
            ("/a/bc", "/a/b", None, Some(false)),
            ("c", "/a", None, None),
            ("../c", "/a", Some("/a/b"), Some(true)),
            ("/a/x", ".", Some("/a"), Some(true)),
            ("~/.ssh/id", "/app", Some("/app"), None),
            ("~/x/../.ssh/id", "~/.ssh", None, Some(true)),
            ("/x", "/", None, Some(true)),
            ("..\\Keys\\k", "c:/app/keys", Some("C:\\App\\src"), Some(true)),
        ] {
            assert_eq!(is_under(path, folder, cwd), want, "{path} under {folder}");
        }
    }
}
