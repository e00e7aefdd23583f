//! The policy language, as tables of cases.

use crate::support::{policy, text};
use precedent::{
    domain::{
        proposal::{ParseOptions, Proposal},
        time::Time,
    },
    jobs::policies::{PolicyFile, cases::Sandbox},
};
use std::{fs, process::Command};

#[derive(serde::Deserialize)]
struct Case {
    name: String,
    policy: String,
    invalid: Option<String>,
    #[serde(default)]
    calls: Vec<(String, String)>,
}

fn check(cases: &str) {
    let mut wrong = Vec::new();
    for case in serde_saphyr::from_str::<Vec<Case>>(cases).unwrap() {
        if let Some(word) = case.invalid {
            let said = PolicyFile::parse("p", &case.policy).err().map(|error| (error.line > 0, error.message));
            wrong.extend(
                (!said.as_ref().is_some_and(|(placed, message)| *placed && message.contains(&word)))
                    .then(|| format!("{}: {said:?}", case.name)),
            );
            continue;
        }
        // What is stored must decide as the file did.
        for policy in [
            policy(&case.policy),
            precedent::domain::policy::Policy::from_document(&policy(&case.policy).document).unwrap().into(),
        ] {
            let mut sandbox = Sandbox::new(&policy, Time(0));
            for (want, members) in &case.calls {
                let decided = Proposal::parse(text(members).as_bytes(), &ParseOptions::default())
                    .and_then(|proposal| sandbox.decide(proposal));
                let got = decided.map_or("refused", |event| event.outcome.unwrap().name());
                wrong.extend((got != want).then(|| format!("{}: {members} gave {got}", case.name)));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn kinds_that_have_broken_other_gates() {
    check(include_str!("data/cases.yaml"));
}

#[test]
fn the_other_members_of_each_kind() {
    check(include_str!("data/more-cases.yaml"));
}

/// These cases have messages too, so they go through `policy eval`, as a user's would.
fn check_with_messages(cases: &str) {
    let folder = tempfile::tempdir().unwrap();
    let mut wrong = Vec::new();
    for case in serde_saphyr::from_str::<Vec<Case>>(cases).unwrap() {
        let lines: Vec<_> = case.calls.iter().map(|(_, members)| record(members)).collect();
        fs::write(folder.path().join("policy.yaml"), &case.policy).unwrap();
        fs::write(folder.path().join("calls.jsonl"), lines.join("\n")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_precedent"));
        let done = command
            .current_dir(&folder)
            .args(["--json", "policy", "eval", "policy.yaml", "calls.jsonl"])
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&done.stderr);
        if case.invalid.as_ref().map_or(!said.is_empty(), |word| done.status.success() || !said.contains(word)) {
            wrong.push(format!("{}: {said}", case.name));
        }
        let answers: Vec<_> = str::from_utf8(&done.stdout).unwrap().lines().collect();
        assert_eq!(answers.len(), case.calls.len(), "{}: {said}", case.name);
        for ((want, members), answer) in case.calls.iter().zip(answers) {
            let answer: serde_json::Value = serde_json::from_str(answer).unwrap();
            let kind = answer["kind"].as_str().and_then(|kind| kind.split('.').next());
            if answer["outcome"].as_str().or(kind) != Some(want) {
                wrong.push(format!("{}: {members} gave {} ({})", case.name, answer["outcome"], answer["reason"]));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// A proposal or a message, with the fields that its case leaves out.
fn record(members: &str) -> String {
    if members.starts_with(r#""kind": "receipt""#) {
        return format!("{{{members}}}");
    }
    let whole = text(members);
    if members.starts_with(r#""kind""#) { whole.replacen(r#""action": "t", "#, "", 1) } else { whole }
}

#[test]
fn the_kinds_of_engine_2() {
    check_with_messages(include_str!("data/engine-2-cases.yaml"));
}

#[test]
fn the_other_members_of_those_kinds() {
    check_with_messages(include_str!("data/more-engine-2-cases.yaml"));
}

#[test]
fn policies_past_a_limit_are_refused() {
    let bomb: String =
        (1..30).map(|level| format!("  l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1)).collect();
    for (yaml, limit) in [
        (format!("version: 1\n# {}", "x".repeat(1 << 20)), "1 MiB"),
        (format!("version: 1\nlists: {}", "[".repeat(100_000)), "32 levels"),
        (format!("version: 1\nlists:\n  l0: &l0 [a]\n{bomb}"), "aliases"),
        (
            format!("version: 1\nrules: [{{id: r, outcome: warn, when: {{args.a: {{regex: {}}}}}}}]", "a".repeat(1025)),
            "1,024",
        ),
    ] {
        let message = PolicyFile::parse("p", &yaml).err().unwrap().message;
        assert!(message.contains(limit), "{message}");
    }
}

#[test]
fn an_error_shows_its_line_with_a_caret() {
    let error =
        PolicyFile::parse("p.yaml", "version: 1\r\nrules:\r\n  - id: r\r\n    outcom: block\r\n").err().unwrap();
    assert_eq!(
        error.to_string(),
        "p.yaml:4:5: unknown key `outcom` in a rule; did you mean `outcome`?\n 4 |     outcom: block\n   |     ^"
    );
}

#[test]
fn rules_that_cannot_work_are_warned_of() {
    for (rules, want) in [
        ("{id: r, when: {args.n: {gt: 5, lte: 5}}, outcome: block}", Some("never fire")),
        ("{id: r, when: {args.n: 1}, unless: {args.n: 1}, outcome: block}", Some("never fire")),
        ("{id: r, match: {action: escalate}, outcome: block}", Some("never fire")),
        (
            "{id: wide, match: {action: 'mail.*'}, outcome: block}, {id: r, match: {action: mail.send}, when: {args.n: 1}, outcome: allow}",
            Some("never decide"),
        ),
        ("{id: r, limit: {max: 1, window: 1h}, outcome: warn}", Some("loosens the default")),
        ("{id: all, outcome: allow}, {id: r, limit: {max: 1, window: 1h}, outcome: warn}", None),
        (
            "{id: r, when: {args.n: {gte: 5, lte: 5}}, outcome: allow}, {id: other, when: {args.m: 1}, outcome: block}",
            None,
        ),
    ] {
        let warnings = PolicyFile::parse("p", &format!("version: 1\nrules: [{rules}]")).unwrap().warnings();
        assert_eq!(warnings.len(), usize::from(want.is_some()), "{rules}: {warnings:?}");
        assert!(
            warnings.iter().all(|warning| warning.message.contains(want.unwrap()) && warning.message.contains("`r`")),
            "{warnings:?}"
        );
    }
}
