//! A replay that takes unchanged rules' results from the record reports what a full one does. A failure prints its seed.

use crate::{
    exact::{START, pick, some_members},
    support::{On, Site, text},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use parquet::file::reader::{FileReader, SerializedFileReader};
use precedent::domain::{
    digest::Digest,
    time::{DAY, HOUR},
};
use std::{
    fs,
    path::{Path, PathBuf},
};

#[derive(Clone)]
struct Draft {
    settings: String,
    list: &'static str,
    rules: Vec<String>,
}

fn some_rule(random: &mut Rng) -> String {
    let action = pick(random, &["pay", "pay", "read", "mail", "'m*'", "[pay, read]", "'*'"]);
    let test = pick(
        random,
        &[
            "",
            "when: {args.n: {gt: 20}},",
            "when: {args.n: {gt: 70}},",
            "unless: {args.to: {in: {list: known}}},",
            "when: {context.tier: gold},",
            "when: {any: [{context.tier: gold}, {args.to: x}]},",
            "when: {args.missing: 1},",
            "when: {risk.score: {gte: 40}},",
            "limit: {max: 2, window: 1h},",
        ],
    );
    let outcome = pick(random, &["allow", "warn", "block", "require_approval", "block, mode: observe"]);
    format!("match: {{action: {action}}}, {test} outcome: {outcome}")
}

fn some_settings(random: &mut Rng) -> String {
    let setting =
        pick(random, &["", "", "", "mode: observe", "combine: first-match", "record: {mask: [args.category]}"]);
    format!("risk: {{keywords: {{y: {}}}}}\n{setting}", pick(random, &["10", "40"]))
}

impl Draft {
    fn some(random: &mut Rng) -> Self {
        Self { settings: some_settings(random), list: "x", rules: (0..4).map(|_| some_rule(random)).collect() }
    }

    fn edited(&self, random: &mut Rng) -> Self {
        let mut draft = self.clone();
        let index = random.usize(..draft.rules.len());
        match random.u8(..9) {
            0 => draft.settings = some_settings(random),
            1 => draft.list = pick(random, &["x", "y"]),
            2 if index > 0 => drop(draft.rules.pop()),
            3 => draft.rules.push(some_rule(random)),
            4 => draft.rules.swap(0, index),
            5 => {}
            _ => draft.rules[index] = some_rule(random),
        }
        draft
    }

    fn yaml(&self) -> String {
        let rules: String =
            self.rules.iter().enumerate().map(|(id, rule)| format!("  - {{id: r{id}, {rule}}}\n")).collect();
        format!("version: 1\ndefault: allow\n{}\nlists: {{known: [{}]}}\nrules:\n{rules}", self.settings, self.list)
    }
}

/// Each day becomes a file. Most have only one action, so that some files need no inputs.
fn ingest_days(site: &Site, random: &mut Rng, days: std::ops::Range<i64>) {
    let mut lines = String::new();
    for day in days {
        let only = pick(random, &["pay", "read", "mail", "other", ""]);
        for hour in 0..12 {
            let members = loop {
                let members =
                    some_members(random).replace("escalate", if only.is_empty() { "escalate" } else { "other" });
                if members.contains(&format!(r#""action": "{only}"#)) {
                    break members;
                }
            };
            let time = START.plus((day - 400) * DAY + hour * HOUR / 4);
            lines += &(text(&format!(r#""time": "{time}", {members}"#)) + "\n");
        }
    }
    site.run("ingest -", &lines).is(0, &[]);
}

#[test]
fn the_report_equals_that_of_a_full_replay() {
    let mut changed = 0;
    for seed in 0..10 {
        let random = &mut Rng::with_seed(seed);
        let site = Site::new(On::Embedded);
        let mut baseline = Draft { settings: String::new(), ..Draft::some(random) };
        baseline.rules = vec!["match: {action: pay}, when: {args.n: {gt: 50}}, outcome: require_approval".to_owned()];
        let mut versions = vec![Draft::some(random)];
        for round in 0..3 {
            site.apply(None, &versions[round].yaml());
            if seed % 3 == round as u64 && seed % 2 == 0 {
                site.write("baseline.yaml", baseline.yaml());
                site.run("policy apply --baseline baseline.yaml --yes --no-replay", "").is(0, &[]);
            }
            ingest_days(&site, random, round as i64 * 5..round as i64 * 5 + 5);
            versions.push(versions[round].edited(random));
        }
        if seed % 2 == 1 {
            site.run("audit erase --tenant default --session s1 --reason test --yes", "").is(0, &[]);
        }
        site.write("baseline.yaml", baseline.yaml().replace("gt: 50", "gt: 10"));
        let since = format!(" --since {}", START.plus(-393 * DAY + HOUR));
        for turn in 0..8 {
            site.write("candidate.yaml", versions[turn % 4].edited(random).yaml());
            let options =
                pick(random, &["", "", " --against current", " --agent b", &since, " --baseline baseline.yaml"]);
            let [quick, full] = ["", " --full"].map(|flag| {
                let report = site.json(&format!("replay --policy candidate.yaml --out lines.jsonl{options}{flag}"));
                (report, site.read("lines.jsonl"), site.json(&format!("replay --policy candidate.yaml{options}{flag}")))
            });
            assert_eq!(quick, full, "seed {seed}, turn {turn}");
            // A replay that writes lines reads the inputs of every change, so its examples are never put off.
            assert_eq!(full.0["groups"], full.2["groups"], "seed {seed}, turn {turn}");
            changed += full.0["changed_count"].as_u64().unwrap();
            assert!(full.0["groups"].is_array());
        }
    }
    assert!(changed > 500, "the candidates changed only {changed} decisions");
}

#[test]
fn the_rows_of_a_file_that_meets_no_changed_rule_are_not_read() {
    replay_past_ruined_columns("", |_| true);
}

#[test]
fn a_replay_that_needs_the_rows_reads_no_arguments_of_an_action_that_meets_no_changed_rule() {
    replay_past_ruined_columns(" --agent a", |column| column == "args");
}

fn replay_past_ruined_columns(options: &str, is_ruined: fn(&str) -> bool) {
    let site = Site::new(On::Embedded);
    let policy = "version: 1\ndefault: allow\nrules:
  - {id: large, match: {action: pay}, when: {args.n: {gt: 20}}, outcome: block}
  - {id: long, match: {action: mail}, when: {args.n: {gt: 20}}, outcome: warn}\n";
    site.apply(None, policy);
    // The first tenant shows the replay that records have the field. With `--out`, it is done before the second begins.
    let call = |(tenant, action)| {
        text(&format!(
            r#""tenant": "{tenant}", "time": "2020-01-01T00:00:00Z", "action": "{action}", "args": {{"n": 30}}"#
        ))
    };
    site.run("ingest -", &[("a", "pay"), ("b", "mail")].map(call).join("\n")).is(0, &[]);

    ruin_columns(&file_of(&site, "b", "2020-01-01", 1), is_ruined);

    site.write("candidate.yaml", policy.replacen("gt: 20", "gt: 40", 1));
    let report = site.json(&format!("replay --policy candidate.yaml --out changes.jsonl{options}"));
    assert_eq!((report["loosened"].as_u64(), report["after"]["warn"].as_u64()), (Some(1), Some(1)));
    for line in ["replay --policy candidate.yaml --full", "replay"] {
        assert!(site.run(line, "").err.contains("unreadable"), "{line}");
    }
}

#[test]
fn a_full_replay_reads_no_arguments_that_neither_a_rule_nor_an_example_needs() {
    let site = Site::new(On::Embedded);
    site.apply(None, "version: 1\ndefault: allow\n");
    // A scan reads three files ahead for each core, and those may not know yet that the examples are found.
    let days = 4 + 3 * std::thread::available_parallelism().unwrap().get() as i64;
    let time = |day| START.plus((day - 2000) * DAY);
    let call = |day| text(&format!(r#""time": "{}", "action": "book", "args": {{"day": {day}}}"#, time(day)));
    site.run("ingest -", &(1..=days).map(call).collect::<Vec<_>>().join("\n")).is(0, &[]);
    ruin_columns(&file_of(&site, "default", &time(days).to_string()[..10], days + 1), |column| column == "args");

    let rules = "  - {id: large, match: {action: pay}, when: {args.n: {gt: 20}}, outcome: block}
  - {id: books, match: {action: book}, outcome: warn}\n";
    site.write("candidate.yaml", format!("version: 1\ndefault: allow\nrules:\n{rules}"));
    let report = site.json("replay --policy candidate.yaml --full");
    let examples = report["groups"][0]["examples"].as_array().unwrap();
    let args: Vec<_> = examples.iter().map(|example| example["args"].as_str().unwrap()).collect();
    assert_eq!(args, [r#"{"day":1}"#, r#"{"day":2}"#, r#"{"day":3}"#]);
    assert_eq!(report["tightened"], days);
}

#[test]
fn verification_finds_tallies_that_would_hide_a_change() {
    let site = Site::new(On::Embedded);
    site.apply(None, "version: 1\ndefault: allow\n");
    site.run("ingest -", &text(r#""time": "2020-01-01T00:00:00Z", "action": "pay""#)).is(0, &[]);
    site.run("audit verify", "").is(0, &[]);

    let file = file_of(&site, "default", "2020-01-01", 1);
    let reader = SerializedFileReader::new(fs::File::open(&file).unwrap()).unwrap();
    let entries = reader.metadata().file_metadata().key_value_metadata().unwrap();
    let value_of = |key| entries.iter().find(|entry| entry.key == key).unwrap().value.clone().unwrap();
    let honest = value_of("precedent.tallies.0");
    let json = String::from_utf8(zstd::decode_all(&BASE64_STANDARD.decode(&honest).unwrap()[..]).unwrap()).unwrap();
    let forge = |letter: char| {
        let renamed = json.replace(r#""pay""#, &format!(r#""pa{letter}""#));
        BASE64_STANDARD.encode(zstd::bulk::compress(renamed.as_bytes(), 1).unwrap())
    };
    let forged = ('a'..'y').map(forge).find(|forged| forged.len() == honest.len()).unwrap();

    let mut bytes = fs::read(&file).unwrap();
    let replace = |bytes: &mut [u8], old: &str, new: &str| {
        let start = memchr::memmem::rfind(bytes, old.as_bytes()).unwrap();
        bytes[start..start + old.len()].copy_from_slice(new.as_bytes());
        start
    };
    replace(&mut bytes, &honest, &forged);
    let start = replace(&mut bytes, &value_of("precedent.sha256"), &"0".repeat(64));
    let checksum = Digest::of(&bytes).hex();
    bytes[start..start + 64].copy_from_slice(&checksum);
    assert!(precedent::encoding::parquet::checksum_holds(&bytes));
    fs::write(&file, bytes).unwrap();

    site.run("audit verify", "").is(1, &["tallies in the footer"]);
    site.write(
        "candidate.yaml",
        "version: 1\ndefault: allow\nrules: [{id: no, match: {action: pay}, outcome: block}]\n",
    );
    assert_eq!(site.json("replay --policy candidate.yaml --full")["tightened"], 1);
}

fn file_of(site: &Site, tenant: &str, day: &str, first: i64) -> PathBuf {
    site.folder.path().join(format!("data/archive/events/chain={tenant}/date={day}/{first:020}.parquet"))
}

fn ruin_columns(file: &Path, is_ruined: impl Fn(&str) -> bool) {
    let reader = SerializedFileReader::new(fs::File::open(file).unwrap()).unwrap();
    let mut bytes = fs::read(file).unwrap();
    for chunk in reader.metadata().row_group(0).columns() {
        if is_ruined(&chunk.column_path().string()) {
            let (start, length) = chunk.byte_range();
            bytes[start as usize..(start + length) as usize].fill(0xff);
        }
    }
    fs::write(file, bytes).unwrap();
}
