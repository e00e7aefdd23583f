//! Fixed vectors. A change to any of them is a new format version.

use crate::support::{policy, proposal};
use precedent::{
    domain::{
        decision::{MemoryCounterStore, evaluate, settle},
        digest::{Digest, RequestKey},
        event::Event,
        submission,
        time::Time,
    },
    encoding::{
        avro::Record,
        batch::Batch,
        chain::{self, Tip},
        event_json,
    },
};

const POLICY: &str = "# a comment\nversion: 1\nrules: [{id: big, when: {args.amount: {gt: 1000.0}}, outcome: require_approval, approvers: [finance]}]\nrecord: {mask: [args.pin]}";

fn sample(members: &str) -> Event {
    let (policy, proposal) = (policy(POLICY), proposal(members));
    let finding = evaluate(&policy, &proposal.0);
    let mut event = submission::prepare(&policy, proposal, &RequestKey(Digest([7; 32])), Time(1_797_239_643_000)).draft;
    settle(&policy, &finding, event.at, &mut MemoryCounterStore::default()).unwrap().record(
        &policy,
        finding.score,
        &mut event,
    );
    chain::link(&mut event, Tip::default());
    event
}

const MEMBERS: &str =
    r#""id": "c1", "args": {"to": "Zo\u00eb", "amount": 2500.00, "pin": 4711}, "model_output": "PIN 4711\n""#;

#[test]
fn a_policy_hashes_by_its_meaning() {
    let document = r#"{"record":{"mask":["args.pin"]},"rules":[{"approvers":["finance"],"id":"big","outcome":"require_approval","when":{"args.amount":{"gt":1000}}}],"version":1}"#;
    assert_eq!(
        (&*policy(POLICY).document, &*policy(POLICY).hash),
        (document, "eb45857daa6ef02e828734f0afd10283a612faf0ebcb3c0b1d14e01beb1e428b")
    );
    assert_eq!(policy(document).hash, policy(POLICY).hash);
}

#[test]
fn an_event_has_these_bytes() {
    assert_eq!(event_json::line(&sample(MEMBERS)), include_str!("data/event.json").trim_end());
}

#[test]
fn a_request_hashes_by_its_content() {
    let hash = |members| sample(members).request_hash.unwrap();
    assert_eq!(
        hash(r#""args": {"b": 1.0, "a": 2}"#),
        "b9e3ead51e44aff6f5003f4ad5507b17e265e216ff3b3810d0982274f71932bd"
    );
    assert_eq!(
        hash(r#""id": "x", "time": 1797239643, "args": {"a": 2, "b": 1.0}"#),
        hash(r#""args": {"b": 1.0, "a": 2}"#)
    );
    assert_ne!(hash(r#""args": {"pin": 1}"#), hash(r#""args": {"pin": 2}"#));
}

#[test]
fn every_encoding_gives_the_event_back() {
    let mut unknown = Event { kind: "later.kind".to_owned(), r#ref: Some("evt_1".to_owned()), ..sample("") };
    unknown.put_detail("later", serde_json::json!({"b": [1, "é"], "a": true}));
    for event in [sample(MEMBERS), unknown] {
        assert_eq!(event_json::parse(&event_json::line(&event)).unwrap(), event);
        assert_eq!(Event::decode(&event.encode().unwrap()).unwrap(), event);
        assert_eq!(Event::from_row(&Batch::of_events(std::slice::from_ref(&event)).unwrap().row(0)).unwrap(), event);
    }
}

#[test]
fn an_event_has_the_fingerprint_that_other_avro_libraries_compute() {
    assert_eq!(sample("").encode().unwrap()[..10], [0xc3, 0x01, 0xf6, 0x60, 0x77, 0x13, 0x9b, 0x26, 0x3b, 0xa2]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let error = event_json::parse(r#"{"format": 2, "anything": 1}"#).unwrap_err();
    assert!(error.to_string().contains("format 2"), "{error}");
}
