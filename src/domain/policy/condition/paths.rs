//! Compares file paths by their text alone, for the `under` operator.

use crate::domain::text;
use std::{collections::BTreeMap, iter};

/// A path with no `.` or `..` left in it.
struct ResolvedPath {
    /// Empty for `/`, or else a home folder such as `~`, or a drive such as `c:`.
    root: String,
    segments: Vec<String>,
}

/// Whether the path is the folder or lies inside it. Returns `None` if the text does not tell.
pub(super) fn is_under(path: &str, folder: &str, cwd: Option<&str>) -> Option<bool> {
    let path = resolve(path, cwd)?;
    let folder = resolve(folder, cwd)?;
    if path.root == folder.root {
        return Some(path.segments.starts_with(&folder.segments));
    }
    // Two drives do not overlap. Other roots may, because it is not known where a home folder or a drive lies.
    let are_drives = is_drive(&path.root) && is_drive(&folder.root);
    if are_drives { Some(false) } else { None }
}

/// Many folders, as a tree of their roots and segments.
pub(super) struct FolderSet {
    cwd: Option<String>,
    /// The first node is the top of the tree, and its children are the roots.
    nodes: Vec<FolderNode>,
    /// Some folder's root is not a drive.
    has_other_roots: bool,
    has_unresolved: bool,
}

#[derive(Default)]
struct FolderNode {
    is_listed: bool,
    /// The position in `FolderSet::nodes` of each child.
    children: BTreeMap<String, usize>,
}

impl FolderSet {
    pub fn of(folders: &[String], cwd: Option<&str>) -> Self {
        let mut nodes = vec![FolderNode::default()];
        let mut has_other_roots = false;
        let mut has_unresolved = false;
        for folder in folders {
            let Some(folder) = resolve(folder, cwd) else {
                has_unresolved = true;
                continue;
            };
            has_other_roots |= !is_drive(&folder.root);
            let mut position = 0;
            for name in iter::once(folder.root).chain(folder.segments) {
                let unused = nodes.len();
                position = *nodes[position].children.entry(name).or_insert(unused);
                if position == unused {
                    nodes.push(FolderNode::default());
                }
            }
            nodes[position].is_listed = true;
        }
        Self { cwd: cwd.map(str::to_owned), nodes, has_other_roots, has_unresolved }
    }

    /// Whether the path is under any of the folders, of which there is at least one. Returns `None` if
    /// [`is_under`] says so of none, and does not tell for some.
    pub fn holds(&self, path: &str) -> Option<bool> {
        let path = resolve(path, self.cwd.as_deref())?;
        let mut node = &self.nodes[0];
        for name in iter::once(&path.root).chain(&path.segments) {
            let Some(child) = node.children.get(name) else { break };
            node = &self.nodes[*child];
            if node.is_listed {
                return Some(true);
            }
        }
        let may_overlap = if is_drive(&path.root) {
            self.has_other_roots
        } else {
            self.nodes[0].children.keys().any(|root| *root != path.root)
        };
        if may_overlap || self.has_unresolved { None } else { Some(false) }
    }
}

fn is_drive(root: &str) -> bool {
    root.ends_with(':')
}

fn resolve(path: &str, cwd: Option<&str>) -> Option<ResolvedPath> {
    let is_url = path.contains("://") || path.starts_with("file:");
    if is_url {
        return None;
    }
    let mut absolute = make_absolute(path, cwd)?;
    if absolute.contains('\0') {
        return None;
    }
    if has_drive(&absolute) {
        // Windows ignores case, and accepts both kinds of slash.
        absolute = text::fold(&absolute).replace('\\', "/");
    }
    let mut parts = absolute.split('/');
    let root = parts.next()?.to_owned();
    let mut segments = Vec::new();
    for part in parts {
        match part {
            "" | "." => {}
            ".." => {
                let was_at_root = segments.pop().is_none();
                // The parent of `/` or of a drive is the root itself, but the parent of a home folder is unknown.
                if was_at_root && root.starts_with('~') {
                    return None;
                }
            }
            _ => segments.push(part.to_owned()),
        }
    }
    Some(ResolvedPath { root, segments })
}

/// Puts `cwd` in front of a relative path. Returns `None` if that needs a `cwd` which is missing or is relative too.
fn make_absolute(path: &str, cwd: Option<&str>) -> Option<String> {
    if has_root(path) {
        return Some(path.to_owned());
    }
    match cwd {
        Some(cwd) if has_root(cwd) => Some(format!("{cwd}/{path}")),
        _ => None,
    }
}

fn has_root(path: &str) -> bool {
    path.starts_with(['/', '~']) || has_drive(path)
}

fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use super::*;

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
