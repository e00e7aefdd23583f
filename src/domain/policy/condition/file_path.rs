//! File paths as engine 2 reads them, by their text alone: with the home folder, on Windows, and with gaps.

use crate::domain::{
    policy::{
        gaps::{self, ANY, HOME, START},
        truth::Tri,
    },
    text::fold,
};
use std::fmt;

/// The folders that an action's context names.
#[derive(Clone, Copy)]
pub(super) struct Anchors<'a> {
    pub cwd: Option<&'a str>,
    pub home: Option<&'a str>,
}

/// What keeps a path from being resolved.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lack {
    Cwd,
    Home,
    /// The text is no path, such as a URL.
    Sense,
}

/// An absolute path with no `.` or `..` left in it.
pub(super) struct FilePath {
    root: Root,
    segments: Vec<String>,
}

#[derive(PartialEq)]
enum Root {
    Posix,
    /// A drive such as `c:`, or a share such as `\\server\share`. Such a path is in lower case.
    Windows(String),
    /// Another user's home folder, such as `~ann`.
    User(String),
    /// The first segment starts with a gap, which may hold any folders.
    Unknown,
}

/// Whether engine 1 reads this path as engine 2 does.
pub(super) fn is_plain(path: &str) -> bool {
    !path.starts_with(['~', '$', '\\']) && !has_drive(path)
}

fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic())
}

fn is_windows(path: &str) -> bool {
    path.starts_with(r"\\") || (has_drive(path) && matches!(path.as_bytes().get(2), None | Some(b'/' | b'\\')))
}

/// What follows the home folder, if the path starts with one of its spellings.
fn after_home(path: &str) -> Option<&str> {
    let rest = ["~", "$HOME", "${HOME}"].iter().find_map(|spelling| path.strip_prefix(spelling))?;
    (rest.is_empty() || rest.starts_with(['/', '\\'])).then_some(rest)
}

impl Anchors<'_> {
    fn absolute(self, path: &str) -> Result<String, Lack> {
        if let Some(rest) = after_home(path) {
            let home = self.home.filter(|home| home.starts_with('/') || is_windows(home)).ok_or(Lack::Home)?;
            return Ok(format!("{home}{rest}"));
        }
        if is_windows(path) || path.starts_with('~') {
            return Ok(path.to_owned());
        }
        let windows_cwd = self.cwd.filter(|cwd| is_windows(cwd));
        match windows_cwd {
            Some(cwd) if path.starts_with(['/', '\\']) => return Ok(on_windows(path, cwd)),
            // `c:name` is relative to a folder that each drive keeps for itself.
            Some(_) if has_drive(path) => return Err(Lack::Sense),
            None if path.starts_with('/') => return Ok(path.to_owned()),
            _ => {}
        }
        let cwd = Anchors { cwd: None, ..self }.absolute(self.cwd.ok_or(Lack::Cwd)?)?;
        Ok(format!("{cwd}/{path}"))
    }

    /// Fills in the folder that a path from a shell line starts with. One that the context lacks becomes a gap.
    pub fn fill(self, path: &str) -> (FilePath, Option<Lack>) {
        let mut lack = None;
        let mut filled = path.to_owned();
        for (mark, spelling) in [(HOME, "~"), (START, ".")] {
            if filled.contains(mark) {
                let folder = self.absolute(spelling).inspect_err(|missing| lack = Some(*missing));
                filled = filled.replace(mark, &folder.unwrap_or_else(|_| ANY.to_string()));
            }
        }
        let unknown = FilePath { root: Root::Unknown, segments: vec![ANY.to_string()] };
        (FilePath::with_gaps(&filled, self).unwrap_or(unknown), lack)
    }
}

/// A path that starts with a slash, where the working folder is on Windows. Git Bash writes `c:` as `/c`.
fn on_windows(path: &str, cwd: &str) -> String {
    match path.as_bytes() {
        [_, b'/' | b'\\', ..] => format!(r"\\{}", &path[2..]),
        [b'/', letter] | [b'/', letter, b'/', ..] if letter.is_ascii_alphabetic() => {
            format!("{}:{}", &path[1..2], &path[2..])
        }
        _ if has_drive(cwd) => format!("{}{path}", &cwd[..2]),
        _ => path.to_owned(),
    }
}

impl FilePath {
    pub fn resolve(path: &str, anchors: Anchors) -> Result<Self, Lack> {
        if path.contains("://") && !is_windows(path) || path.starts_with("file:") {
            return Err(Lack::Sense);
        }
        let absolute = anchors.absolute(path)?;
        if absolute.contains('\0') {
            return Err(Lack::Sense);
        }
        if is_windows(&absolute) {
            return Self::of_windows(&absolute);
        }
        let (first, rest) = absolute.split_once('/').unwrap_or((&absolute, ""));
        let root = if first.is_empty() { Root::Posix } else { Root::User(first.to_owned()) };
        Self::below(root, rest.split('/'))
    }

    /// As `resolve`, for a path that may have gaps. A gap that can hold `/..` makes all before it meaningless.
    pub fn with_gaps(path: &str, anchors: Anchors) -> Result<Self, Lack> {
        let may_go_up =
            |name: &&str| gaps::has_gap(name) && name.starts_with('.') && gaps::equals(name, "..") != Tri::False;
        let names: Vec<_> = path.split('/').collect();
        let Some(last) = names.iter().rposition(|name| name.contains(ANY) || may_go_up(name)) else {
            return Self::resolve(path, anchors);
        };
        let known_end = names[last].rsplit_once(ANY).map_or("", |(_, end)| end);
        let first = format!("{ANY}{known_end}");
        Self::below(Root::Unknown, [first.as_str()].into_iter().chain(names[last + 1..].iter().copied()))
    }

    fn of_windows(path: &str) -> Result<Self, Lack> {
        let path = fold(path).replace('\\', "/");
        let device = path.strip_prefix("//?/").or_else(|| path.strip_prefix("//./"));
        let path = device.map_or(path.clone(), |rest| {
            rest.strip_prefix("unc/").map_or(rest.to_owned(), |share| format!("//{share}"))
        });
        // Windows drops the dots and the spaces at the end of a name.
        let names =
            path.split('/').map(|name| if name.trim_end() == ".." { ".." } else { name.trim_end_matches(['.', ' ']) });
        let mut names = names.filter(|name| !name.is_empty());
        let first = names.next().ok_or(Lack::Sense)?;
        let root = match path.starts_with("//") {
            true => format!(r"\\{first}\{}", names.next().unwrap_or_default()),
            false if has_drive(first) => first.to_owned(),
            false => return Err(Lack::Sense),
        };
        Self::below(Root::Windows(root), names)
    }

    fn below<'a>(root: Root, names: impl Iterator<Item = &'a str>) -> Result<Self, Lack> {
        let mut segments = Vec::new();
        for name in names {
            match name {
                "" | "." => {}
                ".." if root == Root::Unknown && segments.len() == 1 => segments = vec![ANY.to_string()],
                // The parent of `/` or of a drive is the root itself, but that of a home folder is unknown.
                ".." if segments.is_empty() && matches!(root, Root::User(_)) => return Err(Lack::Sense),
                ".." => drop(segments.pop()),
                _ => segments.push(name.to_owned()),
            }
        }
        Ok(Self { root, segments })
    }

    /// Whether this path is the folder or lies inside it.
    pub fn is_under(&self, folder: &Self) -> Tri {
        match (&self.root, &folder.root) {
            (own, other) if own == other => starts_with(&self.segments, &folder.segments),
            (Root::Windows(_), Root::Windows(_)) => Tri::False,
            // One file can have both kinds of name, as `/c/x`, `/mnt/c/x` or `/x` and `c:\x`.
            (Root::Posix, Root::Windows(_)) | (Root::Windows(_), Root::Posix) => {
                let mut pairs = self
                    .spellings()
                    .into_iter()
                    .flat_map(|own| folder.spellings().into_iter().map(move |other| (own.clone(), other)));
                if pairs.any(|(own, other)| starts_with(&own, &other) != Tri::False) {
                    Tri::Undetermined
                } else {
                    Tri::False
                }
            }
            _ => Tri::Undetermined,
        }
    }

    /// The segments in lower case, with each way in which another system may spell the root in front of them.
    fn spellings(&self) -> Vec<Vec<String>> {
        let segments: Vec<_> = self.segments.iter().map(|name| fold(name).into_owned()).collect();
        let Root::Windows(root) = &self.root else { return vec![segments] };
        let names: Vec<_> = root.split(['\\', ':']).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let mut starts = vec![names.clone()];
        if has_drive(root) {
            starts.extend([Vec::new(), [vec!["mnt".to_owned()], names].concat()]);
        }
        starts.into_iter().map(|start| [start, segments.clone()].concat()).collect()
    }
}

fn starts_with(path: &[String], folder: &[String]) -> Tri {
    if path.len() < folder.len() {
        return Tri::False;
    }
    path.iter().zip(folder).map(|(name, wanted)| gaps::equals(name, wanted)).min().unwrap_or(Tri::True)
}

impl fmt::Display for FilePath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names = self.segments.join("/");
        match &self.root {
            Root::Posix => write!(out, "/{names}"),
            Root::Windows(root) | Root::User(root) => write!(out, "{root}/{names}"),
            Root::Unknown => out.write_str(&names),
        }
    }
}
