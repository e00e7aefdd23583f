//! Works out which source file uses items of which other, from `use` statements and paths in the text.

use std::collections::{BTreeMap, BTreeSet};

/// The parts of a path from the crate root.
type Path = Vec<String>;

/// For each file, the files that define what it uses. A `pub use` is followed, and is no use itself.
pub fn graph(files: &[(String, String)]) -> BTreeMap<String, BTreeSet<String>> {
    let modules: BTreeMap<Path, &String> = files.iter().map(|(name, _)| (module_of(name), name)).collect();
    let mut aliases = BTreeMap::new();
    let mut used = BTreeMap::new();
    for (name, code) in files {
        used.insert(name, paths_in(&module_of(name), code, &modules, &mut aliases));
    }
    let definers = |(name, paths): (&String, Vec<Path>)| {
        let found = paths.into_iter().filter_map(|path| definer(path, &modules, &aliases));
        (name.clone(), found.filter(|other| other != name).collect())
    };
    used.into_iter().map(definers).collect()
}

/// A chain of imports that leads from `start` back to it.
pub fn circle(graph: &BTreeMap<String, BTreeSet<String>>, start: &String) -> Option<Vec<String>> {
    let mut chains = std::collections::VecDeque::from([vec![start.clone()]]);
    let mut seen = BTreeSet::new();
    while let Some(chain) = chains.pop_front() {
        for next in &graph[chain.last().unwrap()] {
            let longer = [&chain[..], std::slice::from_ref(next)].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                chains.push_back(longer);
            }
        }
    }
    None
}

fn module_of(file: &str) -> Path {
    file.trim_end_matches(".rs").split('/').filter(|part| *part != "mod").map(String::from).collect()
}

/// What a file uses. Each name that it imports is added to `aliases`.
fn paths_in(
    module: &Path,
    code: &str,
    modules: &BTreeMap<Path, &String>,
    aliases: &mut BTreeMap<Path, Path>,
) -> Vec<Path> {
    let mut used = Vec::new();
    let mut body = String::new();
    let mut lines = code.lines().map(str::trim);
    while let Some(line) = lines.next() {
        let Some((visibility, tree)) = line.split_once("use ").filter(|(start, _)| is_visibility(start)) else {
            body += line;
            body.push('\n');
            continue;
        };
        let mut tree = tree.to_owned();
        while !tree.ends_with(';') {
            tree += lines.next().unwrap();
        }
        for import in expand(tree.trim_end_matches(';')) {
            let (written, alias) = import.split_once(" as ").unwrap_or((&import, ""));
            let Some(path) = absolute(module, written, modules) else { continue };
            let name = if alias.is_empty() { path.last().unwrap() } else { alias };
            aliases.insert([&module[..], &[name.to_owned()]].concat(), path.clone());
            if visibility.is_empty() {
                used.push(path);
            }
        }
    }
    let words = body.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    for written in words.filter(|word| word.contains("::")) {
        let through_import = || [module.clone(), written.split("::").map(String::from).collect()].concat();
        used.push(absolute(module, written, modules).unwrap_or_else(through_import));
    }
    used
}

fn is_visibility(text: &str) -> bool {
    ["", "pub ", "pub(crate) ", "pub(super) "].contains(&text) || text.starts_with("pub(in ")
}

/// `a::{b, c::{d}}` gives `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, group)) = tree.trim().split_once('{') else { return vec![tree.trim().to_owned()] };
    let mut depth = 0;
    let parts = group[..group.len() - 1].split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    let paths = parts.filter(|part| !part.trim().is_empty()).flat_map(expand);
    paths.map(|path| format!("{prefix}{path}")).collect()
}

/// `None` unless the path starts at the crate, a parent or a child module.
fn absolute(module: &Path, written: &str, modules: &BTreeMap<Path, &String>) -> Option<Path> {
    let mut path = module.clone();
    for (index, part) in written.split("::").enumerate() {
        match part {
            "crate" => path.clear(),
            "super" => path.truncate(path.len() - 1),
            "self" => {}
            _ => {
                path.push(part.to_owned());
                if index == 0 && !modules.contains_key(&path) {
                    return None;
                }
            }
        }
    }
    Some(path)
}

fn definer(path: Path, modules: &BTreeMap<Path, &String>, aliases: &BTreeMap<Path, Path>) -> Option<String> {
    let length = (1..=path.len()).rev().find(|length| modules.contains_key(&path[..*length]))?;
    let item = path.get(..=length)?;
    match aliases.get(item) {
        Some(target) if target != item => definer([target, &path[length + 1..]].concat(), modules, aliases),
        _ => Some(modules[&path[..length]].clone()),
    }
}
