//! The commands, through the binary.

use crate::support::{On, Site, text};
use precedent::domain::event::Column;
use serde_json::{Value, json};

crate::on_both_logs!(ingest_loses_nothing_and_adds_nothing_twice, decide_answers_by_its_exit_status);

const GATE: &str = "version: 1\ndefault: allow\nrules:\n  - {id: big, when: {args.n: {gt: 100}}, outcome: require_approval, approvers: [finance]}\n  - {id: drop, match: {action: drop}, outcome: block}\n";

fn history(members: impl IntoIterator<Item = String>) -> String {
    members
        .into_iter()
        .zip(0..)
        .map(|(members, minute)| text(&format!(r#""time": {}, {members}"#, 1_700_000_000 + 60 * minute)) + "\n")
        .collect()
}

fn recorded() -> Site {
    let site = Site::new(On::Embedded);
    site.apply(None, GATE);
    let calls = (0..12).map(|n| format!(r#""id": "c{n}", "action": "{}", "args": {{"n": {}, "to": ["x", "y{}"]}}, "context": {{}}, "model_output": "m""#, if n == 3 { "drop" } else { "pay" }, n * 20, n % 2));
    site.run("ingest -", &history(calls)).is(0, &["Ingested 12"]);
    site
}

fn ingest_loses_nothing_and_adds_nothing_twice(site: &Site) {
    site.apply(None, GATE);
    let twin = text(r#""time": "2026-01-01T00:00:01Z""#);
    let lines = [
        text(r#""id": "late", "time": "2026-01-01 02:00:00+01:00""#),
        "{\"agent\": \"a\", \"act".to_owned(),
        twin.clone(),
        twin,
        text(r#""time": 1767225600, "tool": "x""#),
        text(&format!(r#""time": 1767225600, "args": {{"a": "{}"}}"#, "x".repeat(300_000))),
        text(&format!(r#""time": 1767225600, "args": {{"a": {}{}}}"#, "[".repeat(70), "]".repeat(70))),
        text(r#""time": 1767225600, "tenant": "../x""#),
        text(r#""time": "2999-01-01T00:00:00Z""#),
        text(r#""id": "late", "time": 1767229200, "action": "other""#),
        text(""),
    ];
    site.write("in.jsonl", lines.join("\r\n"));
    let faults = [
        "line 2: invalid JSON",
        "line 5: unknown field",
        "line 6: the proposal is too large",
        "64 levels",
        "line 8: the tenant",
        "--allow-future",
        "line 10: conflict",
        "line 11: `time`",
    ];
    site.run("ingest in.jsonl", "").is(2, &faults).is(2, &["Ingested 3 decisions", "8 rejected"]);
    let events = site.events();
    assert_eq!(events.last().unwrap().request_id.as_deref(), Some("late"));
    site.run("ingest in.jsonl", "").is(2, &["Ingested 0", "3 already there"]);
    site.run("ingest -", &text(r#""time": "2025-01-01T00:00:00Z""#))
        .is(2, &["2025-01-01T00:00:00.000Z", "2026-01-01T01:00:00.000Z"]);
    assert_eq!(site.events(), events);
    assert_eq!(site.stores.archive.files(&Default::default()).unwrap().len(), 1);
}

fn decide_answers_by_its_exit_status(site: &Site) {
    site.apply(None, GATE);
    for (members, status) in
        [("", 0), (r#""args": {"n": 101}"#, 3), (r#""action": "drop""#, 4), (r#""args": {"n": 1, "n": 2}"#, 2)]
    {
        site.run("decide", &text(members)).is(status, &[]);
    }
    let call = text(r#""id": "pay-1", "args": {"n": 500.10}"#);
    let printed = site.run("decide --json", &call).is(3, &[r#""args":{"n":500.10}"#]).out.clone();
    assert_eq!(site.run("decide --json", &call).out, printed);
    site.run("approvals release pay-1", &call).is(1, &["0 of the 1"]);
    site.run("approvals grant pay-1 --as cfo --group finance --comment fine", "").is(0, &["1 of 1"]);
    assert_eq!(site.json("approvals list")["approvals"][1]["status"], "approved");
    site.run("approvals release pay-1", &call).is(0, &["Released"]);
    site.run("receipt pay-1 --result TX-1", "").is(0, &[]);
    site.run("explain pay-1", "").is(
        0,
        &[
            "agrees with the record",
            "when args.n: {gt: 100}  ←  500.10",
            "by cfo in finance",
            "fine",
            "action.released",
            "TX-1",
        ],
    );
    site.run("record external external.triage --outcome spam", &text("")).is(0, &[]);
    site.run("record session s --outcome done", "").is(0, &[]);
    let replay = site.json("replay s");
    assert_eq!((&replay["changed_count"], &replay["unsupported_kinds"]), (&json!(0), &json!(["external.triage"])));
    assert_eq!(replay["decisions"].as_array().unwrap().last().unwrap()["replayed"], "done");
}

#[test]
fn fifty_processes_share_one_budget() {
    let site = Site::new(On::Embedded);
    site.apply(
        None,
        "version: 1\ndefault: allow\nrules: [{id: cap, limit: {sum: args.n, max: 100, window: 1h}, outcome: block}]",
    );
    site.write("call.json", text(r#""args": {"n": 30}"#));
    let calls: Vec<_> = (0..50)
        .map(|_| site.command("decide call.json").stdout(std::process::Stdio::null()).spawn().unwrap())
        .collect();
    let mut statuses: Vec<_> = calls.into_iter().map(|mut call| call.wait().unwrap().code().unwrap()).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [vec![0; 3], vec![4; 47]].concat());
}

#[test]
fn an_unreachable_broker_is_an_error_and_never_an_allow() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let ran = Site::new(On::Embedded).run(&format!("decide --kafka {closed} --timeout 1s"), &text(""));
    assert_eq!(ran.is(1, &[&closed.to_string(), "check that the brokers are up"]).out, "");
}

#[test]
fn any_change_to_an_export_fails_at_its_event() {
    let site = recorded();
    let export = site.run("audit export --tenant default", "").out;
    let lines: Vec<_> = export.lines().map(str::to_owned).collect();
    let check = |lines: &[String], seq: u32, what: &str| {
        let ran = site.run("audit verify -", &lines.join("\n"));
        assert!(
            ran.status == 1 && ran.out.starts_with(&format!("Audit chain BROKEN at event #{seq} ")),
            "{what}: {ran:?}"
        );
    };
    site.run("audit verify -", &export).is(0, &["Audit chain intact — 13 events verified.", "unproven"]);
    let event: Value = serde_json::from_str(&lines[8]).unwrap();
    for name in Column::NAMES {
        let edited = match &event[name] {
            Value::Null => json!("added"),
            Value::Number(number) => json!(number.as_i64().unwrap() + 1),
            Value::Bool(flag) => json!(!flag),
            Value::String(text) if text.ends_with('Z') => json!(text.replacen("20", "21", 1)),
            Value::String(text) => json!(format!("{text}0")),
            Value::Array(_) => json!(["added"]),
            Value::Object(_) => json!({"added": 1}),
        };
        let (mut changed, mut without) = (event.clone(), event.clone());
        changed[name] = edited;
        for event in
            [Some(changed), without.as_object_mut().unwrap().shift_remove(*name).map(|_| without)].into_iter().flatten()
        {
            check(&[&lines[..8], &[event.to_string()], &lines[9..]].concat(), 9, name);
        }
    }
    check(&[&lines[..4], &lines[5..]].concat(), 5, "removed");
    check(&lines[1..], 1, "first removed");
    check(&[&lines[..5], &lines[4..]].concat(), 6, "repeated");
    check(&[&lines[..4], &lines[5..6], &lines[4..5], &lines[6..]].concat(), 5, "swapped");
    site.write("export.jsonl", &export);
    assert_eq!(site.json("replay export.jsonl --data elsewhere")["compared"], 12);
    site.run("replay --data elsewhere --fail-on loosened", "").is(1, &["proves nothing"]);
    site.run("audit export --out lake", "").is(0, &[]);
    site.run("audit verify lake", "").is(0, &["14 events verified"]);
    site.run("audit export --out lake --outcome block", "").is(2, &["other filters"]);
    site.run("audit verify data", "").is(1, &["nothing was verified"]);
    site.write("gap.jsonl", [&lines[..4], &lines[5..]].concat().join("\n"));
    site.run("replay gap.jsonl", "").is(1, &["expected event #5"]);
}

#[test]
fn a_guess_from_a_name_is_said_on_standard_error() {
    let site = recorded();
    site.decide(r#""session": "s1""#);
    for (line, status, note) in [
        ("audit export --out all.jsonl", 0, "`all.jsonl` is taken as one file"),
        ("audit export --out lake", 0, "`lake` is taken as a folder, since its name has no extension"),
        ("replay all.jsonl", 0, "`all.jsonl` is read as a file, since a file has that name"),
        ("replay absent.json", 2, "`absent.json` is read as a file, since it ends in .json"),
        ("replay s1", 0, "`s1` is read as a session"),
    ] {
        let ran = site.run(line, "");
        assert!(ran.status == status && ran.err.contains(note) && !ran.out.contains(note), "{line}: {ran:?}");
        let ran = site.run(&format!("{line} --json"), "");
        assert!(ran.status == status && !ran.err.contains("note:"), "{line} --json: {ran:?}");
    }
    assert_eq!(site.run("audit export --out -", "").is(0, &[]).err, "");
}

#[test]
fn what_cannot_be_replayed_is_listed_never_guessed() {
    let site = Site::new(On::Embedded);
    site.apply(None, "version: 1\ndefault: allow\nrecord: {mask: [args.pin]}\nrules: [{id: big, when: {args.n: {gt: 100}}, outcome: require_approval}]");
    let call = |index| match index {
        0..3 => {
            r#""args": {"n": 1, "pin": "s3cret-pin"}, "context": {"tier": "gold"}, "model_output": "It is S3CRET-PIN.""#
                .to_owned()
        }
        3..5 => r#""args": {"n": 1}"#.to_owned(),
        // These lack both, but are held either way.
        5..42 => r#""args": {"n": 500, "pin": "s3cret-pin"}"#.to_owned(),
        42..45 => r#""args": {"n": 75}, "context": {"tier": "gold"}"#.to_owned(),
        _ => r#""args": {"n": 1, "note": "[masked]"}, "context": {"tier": "gold"}"#.to_owned(),
    };
    site.run("ingest -", &history((0..200).map(call))).is(0, &[]);
    let rules = [
        "{id: big, when: {args.n: {gt: 50}}",
        "{id: pin, when: {args.pin: '0000'}",
        "{id: tier, when: {context.tier: tin}",
    ]
    .map(|rule| format!("{rule}, outcome: require_approval}}"));
    site.write("new.yaml", format!("version: 1\ndefault: allow\nrules: [{}]", rules.join(", ")));
    let report = site.json("replay --policy new.yaml --out rows.jsonl");
    assert_eq!(
        [
            &report["total"],
            &report["compared"],
            &report["changed_count"],
            &report["before"]["require_approval"],
            &report["after"]["require_approval"]
        ],
        [200, 195, 3, 37, 40]
    );
    assert_eq!(report["not_replayed"]["reasons"], json!({"masked": 3, "missing": 2}));
    let rows: Vec<Value> = site.read("rows.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (rows.len(), &rows[0]["field"], &rows[0]["rule"], &rows[3]["field"], &rows[7]["replayed"]),
        (8, &json!("args.pin"), &json!("pin"), &json!("context.tier"), &json!("require_approval"))
    );
    assert!(!site.run("audit export", "").out.to_lowercase().contains("s3cret"));
    site.run("explain default#2 --policy new.yaml", "")
        .is(0, &["approximation", "the rule pin needs args.pin, which is masked"]);

    site.write("per.yaml", "version: 1\ndefault: allow\nrules: [{id: r, limit: {max: 1, window: 1h, per: [context.customer]}, outcome: block}]");
    assert_eq!(site.json("replay --policy per.yaml")["not_replayed"]["reasons"], json!({"missing": 200}));

    site.apply(None, "version: 1\ndefault: allow\nrecord: {mask: [args.category, args.card.*]}");
    let masked = site.decide(r#""action": "escalate", "time": 1700000000, "args": {"category": "hush", "card": "pä\"x"}, "model_output": "p\\u00e4\\\"x""#);
    assert_eq!(
        (masked.category, masked.args.as_deref(), masked.model_output.as_deref()),
        (None, Some(r#"{"category":"[masked]","card":"[masked]"}"#), Some("[masked]"))
    );

    site.apply(None, "version: 1\ndefault: allow\nrecord: {mask: [args.*.*.pin]}");
    let wide = site.decide(&format!(
        r#""action": "escalate", "args": {{"{}": [{}]}}"#,
        "k".repeat(20_000),
        [r#"{"pin":1}"#; 1000].join(",")
    ));
    assert_eq!((wide.args, wide.withheld), (None, Some([("args".to_owned(), "not_stored".to_owned())].into())));

    site.apply(None, "version: 1\ndefault: allow\nrecord: {payload: hash}");
    site.decide(r#""args": {"n": 1}"#);
    assert_eq!(site.json("replay --policy new.yaml --since 1h")["not_replayed"]["reasons"], json!({"not_stored": 1}));
}

#[test]
fn the_report_puts_loosened_first() {
    let site = recorded();
    site.write("new.yaml", "version: 1\ndefault: allow\nrules:\n  - {id: big, when: {args.n: {gt: 79}}, outcome: require_approval, approvers: [cfo]}\n  - {id: typo, when: {args.too: x}, outcome: block}\n  - {id: idle, match: {action: drp}, outcome: block}");
    let ran = site.run("replay --policy new.yaml --fail-on loosened", "");
    assert_eq!(ran.is(1, &["--fail-on loosened"]).out, include_str!("data/report.txt"));
    site.run("policy simulate -f new.yaml --action pay --fail-on loosened", "").is(0, &["0 loosened"]);
    let sweep = site.json("replay --policy new.yaml --sweep big.when.args.n.gt=0,200");
    assert_eq!([0, 1].map(|index| sweep["candidates"][index]["after"]["require_approval"].clone()), [11, 1]);
    site.write("bare.yaml", "version: 1");
    site.run("replay --policy bare.yaml", "").is(0, &["no `default`"]);
    site.run("replay --policy bare.yaml --policy current", "").is(0, &["under 2 candidates"]);
    assert_eq!(
        site.json("audit --count-by args.to --where {args.n:\t{lt:\t50}}")["values"],
        json!([{"value": "x", "count": 3}, {"value": "y0", "count": 2}, {"value": "y1", "count": 1}])
    );
}

#[test]
fn an_agents_text_stays_text() {
    let site = Site::new(On::Embedded);
    site.apply(None, "version: 1\ndefault: allow");
    site.decide(r#""id": "x", "agent": "=cmd|<script>", "action": "<img src=x>`[a](b)", "target": "\u001b[2J\u202e", "model_output": "\u001b[2J""#);
    site.write("new.yaml", "version: 1");
    for ending in ["html", "md", "csv", "parquet"] {
        site.run(&format!("replay --policy new.yaml --out out.{ending}"), "").is(0, &[]);
    }
    assert!(
        site.read("out.html").contains("&lt;img src=x&gt;")
            && !site.read("out.html").contains("<script")
            && !site.read("out.md").contains("<img")
    );
    assert!(site.read("out.csv").contains(",'=cmd"));
    assert!(!site.run("explain x", "").is(0, &["\\u{1b}[2J\\u{202e}"]).out.contains('\x1b'));
}

#[test]
fn versions_are_kept_compared_and_rolled_back() {
    let site = recorded();
    let first = site.json("policy version")["policy_hash"].as_str().unwrap().to_owned();
    site.write("more.yaml", "lists: {bad: [drop]}\nrules: [{id: extra, match: {action: {list: bad}}, outcome: warn}]");
    site.write("new.yaml", "version: 1\ndefault: allow\ninclude: [more.yaml]\nrules: [{id: big, when: {args.n: {gt: 50}}, outcome: require_approval, approvers: [finance]}]");
    site.run("policy diff current new.yaml", "")
        .is(0, &["- removed drop", "+ added extra", "~ changed big\n    when.args.n.gt: 100 → 50"]);
    site.run("policy test current cases.yaml", "").is(2, &["cannot open"]);
    site.run("policy test new.yaml cases.yaml --write", "")
        .is(1, &["expected block by drop, got require_approval by big", "4 passed, 1 failed"]);
    site.run("policy apply new.yaml --as author", "").is(0, &["loosens 1 decision"]);
    site.run(&format!("policy rollback {first:.8} --reason oops"), "").is(0, &[&first]);
    let versions = site.json("policy history")["versions"].clone();
    assert_eq!(
        (&versions[1]["actor"], &versions[2]["policy_hash"], &versions[2]["rollback"]),
        (&json!("author"), &json!(first), &json!(true))
    );
    assert_eq!(
        site.json(&format!("policy version --at {}", versions[1]["at"].as_str().unwrap()))["policy_hash"],
        versions[1]["policy_hash"]
    );
    site.run(&format!("policy show {}", versions[1]["policy_hash"].as_str().unwrap()), "").is(0, &["id: extra"]);
    site.run("tenant add acme", "").is(0, &[]);
    assert_eq!(
        site.json("tenant list")["tenants"][0],
        json!({"tenant": "acme", "events": 1, "policy_hash": first, "own_policy": false})
    );
}

#[test]
fn starters_and_the_demo_work_as_they_come() {
    let site = Site::new(On::Embedded);
    for starter in ["coding", "payments", "mail"] {
        site.run(&format!("init {starter} --force"), "").is(0, &[]);
        site.run("policy check policy.yaml --strict", "").is(0, &["is valid"]);
    }
    site.write("precedent.config.yaml", "json: true");
    let demo: Value = serde_json::from_str(&site.run("demo --sessions 150", "").is(0, &[]).out).unwrap();
    assert!(demo["recorded"]["changed_count"] == 0 && demo["replay"]["loosened"].as_u64() > Some(0));
    for next in demo["next"].as_array().unwrap() {
        site.run(&next.as_str().unwrap().replace('\'', "")["precedent ".len()..], "").is(0, &[]);
    }
    recorded().run("demo", "").is(2, &["must not add to"]);
}

#[test]
fn only_the_flag_itself_chooses_the_config_file() {
    let site = Site::new(On::Embedded);
    site.write("json.yaml", "json: true");
    site.run("--config json.yaml audit sessions", "").is(0, &[r#"{"sessions":[]}"#]);
    site.run("audit sessions --config=json.yaml", "").is(0, &[r#"{"sessions":[]}"#]);
    site.run("audit sessions --session=--config=json.yaml", "").is(0, &["SESSION"]);
    site.run("policy check -- --config=json.yaml", "").is(2, &["cannot open --config=json.yaml"]);

    // Values that happen to spell `mcp proxy` do not turn the default file off.
    site.write("precedent.config.yaml", "json: true");
    site.run("audit sessions --session mcp --agent proxy", "").is(0, &[r#"{"sessions":[]}"#]);
}

#[test]
fn on_kafka_properties_read_as_a_saved_file_and_are_never_echoed() {
    let site = Site::new(On::Kafka);
    let run =
        |properties: &str| site.command("tenant list").env("PRECEDENT_KAFKA_PROPERTY", properties).output().unwrap();
    assert!(run("\u{feff}linger.ms=2\r\n\r\n# a note\r\nclient.id=x\r\n").status.success());
    let refused = run("linger.ms=2\nsasl.password hunter2\n");
    let message = String::from_utf8_lossy(&refused.stderr);
    assert_eq!(refused.status.code(), Some(2));
    assert!(message.contains("line 2 of --kafka-property") && !message.contains("hunter2"), "{message}");
}
