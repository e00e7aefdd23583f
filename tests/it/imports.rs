//! Other tools' history and policies, on small samples of their shapes.

use crate::support::{On, Site, text};
use serde_json::{Value, json};

#[test]
fn each_format_is_detected_and_read_once() {
    let call = r#"{"id":"c","function":{"name":"pay","arguments":"{\"n\": 1.50}"}}"#;
    let span = |args: &str| {
        format!(
            r#"{{"trace_id":"t","span_id":"{}","start_time":1700000000000000000,"attributes":{{"gen_ai.operation.name":"execute_tool","gen_ai.tool.name":"pay"{args}}}}}"#,
            args.len()
        )
    };
    for (source, file, want) in [
        ("openai", format!(r#"[{{"role":"user","content":"hi"}},{{"role":"assistant","tool_calls":[{call},{call}]}}]"#), vec![Some(r#"{"n":1.50}"#); 2]),
        ("claude-code", r#"{"sessionId":"s","type":"assistant","timestamp":"2026-01-01T00:00:00Z","message":{"content":[{"type":"tool_use","id":"u","name":"pay","input":{"n":2}}]}}"#.to_owned(), vec![Some(r#"{"n":2}"#)]),
        ("otel", format!("[{},{}]", span(r#","gen_ai.tool.call.arguments":"{}""#), span("")), vec![Some("{}"), None]),
        ("opa", r#"{"decision_id":"d","timestamp":"2026-01-01T00:00:00Z","path":"a/allow","result":false,"input":{"action":"pay","args":{"n":3}}}"#.to_owned(), vec![Some(r#"{"n":3}"#)]),
        ("shadowaudit", r#"{"call_id":"1","tool_name":"pay","payload":{"n":4}}"#.to_owned(), vec![Some(r#"{"n":4}"#)]),
    ] {
        let site = Site::new(On::Embedded);
        site.write("history.json", file);
        assert_eq!([(); 2].map(|()| site.json("ingest history.json")["ingested"].clone()), [want.len(), 0], "{source}");
        let events: Vec<_> = site.events().into_iter().filter(|event| event.outcome.is_some()).collect();
        assert_eq!(events.iter().map(|event| event.args.as_deref()).collect::<Vec<_>>(), want);
        assert!(events.iter().all(|event| event.imported_from.as_deref() == Some(source) && event.action.as_deref() == Some("pay") && event.args.is_some() == event.withheld.is_none()));
        assert_eq!(site.json("replay")["not_replayed"]["reasons"], if source == "opa" { json!({"imported": 1}) } else { json!({}) });
        site.write("p.yaml", "version: 1\ndefault: warn");
        assert_eq!(site.json("replay history.json --policy p.yaml --data unused")["after"]["warn"], want.len());
        assert!(!site.folder.path().join("unused").exists());
    }
}

#[test]
fn a_translated_policy_decides_as_its_source_and_names_what_differs() {
    let shadow = "deny: [{capability: pay, amount_gt: 100}]\nallow: [{capability: pay}, {capability: 'files.*', path_prefix: /data}]";
    let memnox = "version: 1\npolicies:\n  - {name: mask, match: {actions: ['mcp.*']}, decision: {effect: redact}}\n  - {name: slow, match: {actions: [pay]}, decision: {effect: allow, rateLimit: {max: 1, windowSeconds: 60}}}";
    let pay = r#""action": "pay""#;
    for (peer, source, warning, calls) in [
        (
            "shadowaudit",
            shadow,
            "rule `allow-2`",
            vec![
                (r#""action": "pay", "args": {"total": 101}"#, "block"),
                (pay, "allow"),
                (r#""action": "files.read", "args": {"path": "/data/../x"}"#, "block"),
                (r#""action": "pay.card""#, "block"),
            ],
        ),
        (
            "capfence",
            shadow,
            "rule `deny-1`",
            vec![(r#""action": "pay.card""#, "allow"), (r#""action": "payroll""#, "block")],
        ),
        ("memnox", memnox, "rule `mask`", vec![(r#""action": " MCP.call""#, "warn"), (pay, "allow"), (pay, "block")]),
    ] {
        let site = Site::new(On::Embedded);
        site.write("theirs.yaml", source);
        site.write(
            "ours.yaml",
            &site.run(&format!("policy import --from {peer} theirs.yaml"), "").is(0, &[warning]).out,
        );
        let decided = site
            .run(
                "policy eval ours.yaml --json",
                &calls.iter().map(|(members, _)| text(members) + "\n").collect::<String>(),
            )
            .out;
        let outcomes: Vec<_> =
            decided.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["outcome"].clone()).collect();
        assert_eq!(outcomes, calls.iter().map(|(_, outcome)| *outcome).collect::<Vec<_>>(), "{peer}");
    }
}
