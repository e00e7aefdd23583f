//! What released versions stored still opens, verifies, replays and goes on. `data/store` wrote each folder.

use crate::support::{On, Site};
use serde_json::Value;
use std::{path::Path, process::Command};

fn copy_of(name: &str) -> Site {
    let site = Site::new(On::Embedded);
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/data").join(name).join(".");
    assert!(Command::new("cp").arg("-R").arg(stored).arg(site.folder.path()).status().unwrap().success());
    site
}

fn call(id: &str, args: &str) -> String {
    format!(r#"{{"id": "{id}", "tenant": "shop", "agent": "a", "session": "s", "action": "pay", "args": {args}}}"#)
}

fn reads_whole_and_goes_on(site: &Site) {
    let exported = site.read("events.jsonl");
    assert_eq!(site.run("audit export", "").out, exported);
    let verified = site.json("audit verify --checkpoint shop.checkpoint");
    assert_eq!(
        (verified["events"].as_u64(), verified["erased"].as_u64()),
        (Some(exported.lines().count() as u64), Some(1))
    );
    let report = site.json("replay");
    assert_eq!((report["compared"].as_u64(), report["changed_count"].as_u64()), (Some(7), Some(0)));

    let retried = site.run("decide --json", &call("masked", r#"{"n": 30, "pin": 4711}"#));
    let retried: Value = serde_json::from_str(&retried.is(0, &[]).out).unwrap();
    assert!(exported.contains(retried["hash"].as_str().unwrap()), "a retry gets its first answer");
    site.run("approvals grant waiting --as approver", "").is(0, &[]);
    site.run("approvals release waiting", &call("waiting", r#"{"n": 45}"#)).is(0, &[]);
    // 50, 30 and 45 of 140 are spent.
    site.run("decide", &call("too-much", r#"{"n": 16}"#)).is(4, &["budget"]);
    site.run("decide", &call("the-rest", r#"{"n": 15}"#)).is(0, &[]);
    site.json("archive");
    assert_eq!(site.json("audit verify --checkpoint shop.checkpoint")["intact"], true);
}

#[test]
fn format_1_opens_whole() {
    reads_whole_and_goes_on(&copy_of("stored-1"));
}

#[test]
fn format_1_is_rebuilt_from_its_archive() {
    let site = copy_of("stored-1");
    site.json("archive");
    std::fs::remove_file(site.folder.path().join("data/log.db")).unwrap();
    reads_whole_and_goes_on(&site);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let site = copy_of("stored-1");
    site.write("newer.jsonl", site.read("events.jsonl").replace(r#""format":1"#, r#""format":2"#));
    site.run("audit verify newer.jsonl", "").is(1, &["format 2", "upgrade precedent"]);

    let mut event = site.events().pop().unwrap();
    (event.format, event.seq) = (2, 1000);
    let (archive, name) = (&site.stores.archive, precedent::storage::archive::Archive::file_name(&event));
    archive.store.put(&name, precedent::encoding::parquet::archive_file(&[event]).unwrap()).unwrap();
    site.run("replay", "").is(1, &["format 2", "upgrade precedent", &name]);
    archive.store.delete(&name).unwrap();

    rusqlite::Connection::open(site.folder.path().join("data/log.db"))
        .unwrap()
        .execute_batch("PRAGMA user_version = 2")
        .unwrap();
    for command in ["replay", "decide"] {
        site.run(command, &call("new", "{}")).is(1, &["log.db has format 2", "upgrade precedent"]);
    }
}
