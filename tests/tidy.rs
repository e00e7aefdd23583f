//! House rules as tests. They match text, so they catch slips and leave the rest to review.

use std::{
    fs,
    path::{Path, PathBuf},
};

const LAYERS: [&str; 6] = ["domain", "encoding", "storage", "jobs", "server", "cli"];
/// Hash maps iterate in random order, which must never reach a verdict or a hash.
const IMPURE: [&str; 10] =
    ["async", "tokio::", "rand::", "::now(", "HashMap", "HashSet", "std::env", "std::fs", "std::io", "std::net"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|end| end == "rs"))
        .collect()
}

fn forbid(layer: &str, banned: &[String]) {
    let files = sources(&Path::new("src").join(layer));
    assert!(!files.is_empty(), "src/{layer} is missing");
    for path in files {
        let text = fs::read_to_string(&path).unwrap();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().starts_with("//")) {
            let found = banned.iter().find(|word| line.contains(*word));
            assert_eq!(found, None, "{}:{number}: not for this layer; see docs/ARCHITECTURE.md", path.display());
        }
    }
}

#[test]
fn imports_point_down() {
    for (rank, layer) in LAYERS.iter().enumerate() {
        let upward =
            LAYERS[rank + 1..].iter().flat_map(|above| [format!("crate::{above}"), format!("super::{above}::")]);
        // A grouped import would hide its layer.
        forbid(layer, &upward.chain(["crate::{".to_owned()]).collect::<Vec<_>>());
    }
}

#[test]
fn the_domain_is_pure() {
    forbid("domain", &IMPURE.map(String::from));
}
