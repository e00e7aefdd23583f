//! House rules as tests. They match text, so they catch slips and leave the rest to review.

#[path = "tidy/imports.rs"]
mod imports;

use std::{
    fs,
    path::{Path, PathBuf},
};

const LAYERS: [&str; 6] = ["domain", "encoding", "storage", "jobs", "server", "cli"];
/// Each part of `jobs` may use only those before it.
const JOB_GROUPS: [&str; 13] = [
    "policy_cache.rs",
    "stores.rs",
    "query",
    "policies",
    "replay",
    "suggest",
    "integrity",
    "decide",
    "pipeline",
    "transfer",
    "startup",
    "ops",
    "demo",
];
/// Hash maps iterate in random order, which must never reach a verdict or a hash.
const IMPURE: [&str; 10] =
    ["async", "tokio::", "rand::", "::now(", "HashMap", "HashSet", "std::env", "std::fs", "std::io", "std::net"];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|end| end == "rs"))
        .collect()
}

/// Each file's name under `src`, and its text with comment lines left empty. `compat` is left out.
fn sources() -> Vec<(String, String)> {
    let mut found = Vec::new();
    for path in rust_files(Path::new("src")) {
        let name = path.strip_prefix("src").unwrap().display().to_string();
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<_> = text.lines().map(|line| if line.trim().starts_with("//") { "" } else { line }).collect();
        if !name.starts_with("compat/") {
            found.push((name, lines.join("\n")));
        }
    }
    found
}

/// Fails on any line that `is_banned`, in the files that the rule `applies` to.
fn forbid(why: &str, applies: impl Fn(&str) -> bool, is_banned: impl Fn(&str) -> bool) {
    let files: Vec<_> = sources().into_iter().filter(|(name, _)| applies(name)).collect();
    assert!(!files.is_empty(), "no file is subject to this rule: {why}");
    let mut found = Vec::new();
    for (name, text) in files {
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| is_banned(line)) {
            found.push(format!("src/{name}:{number}: {}", line.trim()));
        }
    }
    assert!(found.is_empty(), "{why}; see docs/ARCHITECTURE.md\n{}", found.join("\n"));
}

fn holds_any(line: &str, texts: &[impl AsRef<str>]) -> bool {
    texts.iter().any(|text| line.contains(text.as_ref()))
}

fn import_graph() -> std::collections::BTreeMap<String, std::collections::BTreeSet<String>> {
    let without_tests = |(name, text): (String, String)| (name, text.split("#[cfg(test)]").next().unwrap().to_owned());
    imports::graph(&sources().into_iter().map(without_tests).collect::<Vec<_>>())
}

#[test]
fn imports_point_down() {
    for (rank, layer) in LAYERS.iter().enumerate() {
        // A grouped import would hide its layer.
        let mut banned = vec!["crate::{".to_owned()];
        for above in &LAYERS[rank + 1..] {
            banned.extend([format!("crate::{above}"), format!("super::{above}::")]);
        }
        forbid("a layer uses only those below it", |name| name.starts_with(layer), |line| holds_any(line, &banned));
    }
}

#[test]
fn the_domain_is_pure() {
    forbid("the domain is pure", |name| name.starts_with("domain"), |line| holds_any(line, &IMPURE));
}

#[test]
fn groups_of_jobs_use_only_earlier_groups() {
    let rank = |file: &str| {
        let group = file.strip_prefix("jobs/")?.split('/').next().filter(|group| *group != "mod.rs")?;
        Some(JOB_GROUPS.iter().position(|known| *known == group).expect("every group is in JOB_GROUPS"))
    };
    for (file, used) in import_graph().iter().filter(|(file, _)| rank(file).is_some()) {
        for other in used {
            assert!(rank(other) <= rank(file), "src/{file} uses src/{other}, which comes later");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let graph = import_graph();
    let circles: Vec<_> = graph.keys().filter_map(|file| Some(imports::circle(&graph, file)?.join(" -> "))).collect();
    assert!(circles.is_empty(), "move what these share into a file of its own:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_through_re_exports_and_inline_paths() {
    let files = [
        ("a/mod.rs", "mod b;\nmod c;\npub use c::{\nSecond,\n};"),
        ("a/b.rs", "use super::Second;"),
        ("a/c.rs", "use crate::d;\nfn f() { d::third() }"),
        ("d.rs", "fn third() { crate::a::b::first() }"),
    ];
    let graph = imports::graph(&files.map(|(name, text)| (name.to_owned(), text.to_owned())));
    assert_eq!(imports::circle(&graph, &"a/b.rs".to_owned()).unwrap(), ["a/b.rs", "a/c.rs", "d.rs", "a/b.rs"]);
    assert_eq!(imports::circle(&graph, &"a/mod.rs".to_owned()), None);
}

#[test]
fn old_names_are_used_only_in_compat() {
    let aliases = fs::read_to_string("src/compat/types.rs").unwrap();
    let word = |text: &str| text.split(|c: char| !c.is_alphanumeric()).next().unwrap().to_owned();
    let mut old: Vec<_> = aliases.split(" as ").skip(1).map(word).collect();
    old.push("Workspace".to_owned());
    // These are ordinary words too, and name variants of enums.
    old.retain(|name| !["Runs", "Standing", "Stop"].contains(&name.as_str()));
    assert!(old.contains(&"Ledger".to_owned()));
    // Text in quotes is a message or a stored name, and stays as it is.
    let is_old = |line: &str| {
        let code = line.split('"').step_by(2);
        code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'))
            .any(|word| old.iter().any(|name| name == word))
    };
    forbid("use the new name", |_| true, is_old);

    let modules = "batcher gate checkpoints erase period doctor monitor tokens notifier explain follow selection ingest \
                   approvals archiver audit chainer evaluator export import receipts verify";
    let mut old_paths: Vec<_> = modules.split_whitespace().map(|module| format!("jobs::{module}")).collect();
    old_paths.extend(["event::Runs", "approval::Standing", "storage::Stop"].map(String::from));
    forbid("use the path through the group", |_| true, |line| holds_any(line, &old_paths));
}

#[test]
fn only_start_up_and_doctor_ask_which_log_there_is() {
    let may_ask = |name: &str| name.starts_with("jobs/startup") || name.starts_with("jobs/ops/doctor");
    forbid("use `EventLog`", |name| !may_ask(name), |line| holds_any(line, &["Backend::Kafka", "Backend::Embedded"]));
}

#[test]
fn only_views_name_keys_of_detail() {
    let names_a_key = ["put_detail(\"", ".detail().get(\"", ".detail().text_at(\"", ".flag(\""];
    forbid("use `Details` or `Note`", |name| !name.starts_with("domain/view"), |line| holds_any(line, &names_a_key));
}

#[test]
fn statements_are_plain() {
    let binds_a_tuple = |line: &str| line.trim().starts_with("let (") && line.contains(") = (");
    forbid("bind one name a line", |_| true, binds_a_tuple);
    forbid("write the condition as an `if`", |_| true, |line| holds_any(line, &[".filter(|_|", ".take_if(|_|"]));
}
