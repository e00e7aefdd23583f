//! The fast paths change nothing: each is held to the plain way of doing the same.

use crate::{
    exact::{pick, some_members, some_policy},
    support::{policy, proposal},
};
use fastrand::Rng;
use precedent::{
    domain::{
        decision::{MemoryCounterStore, Tri, evaluate, settle},
        digest::{Digest, RequestKey},
        event::Event,
        json::quoted,
        message::{Answer, Decision, Origin, SourceOffset, Status, Submission},
        submission,
        text::fold,
        time::Time,
    },
    encoding::{
        avro::{FleetAnswer, Record, Reply},
        chain::{self, Tip},
        parquet,
    },
    storage::{
        archive::{Archive, Store},
        trail::{Query, Trail},
    },
};
use std::sync::Arc;

const PIECES: &[&str] = &[
    "rm",
    "RM",
    " ",
    "-rf",
    "\n",
    "n",
    "\"",
    "\\",
    "\u{212a}",
    "k",
    "ſ",
    "s",
    "É",
    "é",
    "v",
    "7",
    ":",
    "a long run of other words",
];

fn some_text(random: &mut Rng, most: usize) -> String {
    (0..random.usize(1..=most)).map(|_| pick(random, PIECES)).collect()
}

fn some_value(random: &mut Rng, depth: u8) -> String {
    match random.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => pick(
            random,
            &["null", "true", "7", "0", "70", "-7", "7.0", "1e1", "\"07\"", "\"+7\"", "18446744073709551616"],
        )
        .to_owned(),
        1..6 => quoted(&some_text(random, 12)),
        6 => format!("[{},{}]", some_value(random, depth - 1), some_value(random, depth - 1)),
        _ => some_object(random, depth - 1),
    }
}

fn some_object(random: &mut Rng, depth: u8) -> String {
    let mut keys = ["v", "w", "rm", "0"];
    random.shuffle(&mut keys);
    let count = random.usize(..4);
    format!(
        "{{{}}}",
        keys[..count]
            .iter()
            .map(|key| format!("\"{key}\":{}", some_value(random, depth)))
            .collect::<Vec<_>>()
            .join(",")
    )
}

fn some_events(random: &mut Rng) -> Vec<Event> {
    let (mut tip, mut events) = (Tip::default(), Vec::new());
    for _ in 0..300 {
        let recording = policy(&format!(
            "version: 1\n{}",
            pick(random, &["", "", "", "record: {mask: [args.w]}", "record: {payload: hash}"])
        ));
        let members =
            format!(r#""model": {}, "args": {}"#, pick(random, &["null", r#""m\"1""#]), some_object(random, 2));
        let mut event =
            submission::prepare(&recording, proposal(&members), &RequestKey(Digest([1; 32])), Time(1_797_239_643_000))
                .draft;
        chain::link(&mut event, tip);
        tip = Tip::of(&event);
        events.push(event);
    }
    events
}

#[test]
fn parquet_rows_and_events_give_the_same_findings_and_hashes() {
    let events = some_events(&mut Rng::with_seed(1));
    let (archive, tenant) = (
        Archive { store: Store::bucket("memory", Arc::new(object_store::memory::InMemory::new())) },
        &events[0].tenant,
    );
    archive.store.put(&Archive::file_name(&events[0]), parquet::archive_file(&events).unwrap()).unwrap();
    let (trail, mut fired) = (Trail::of_archive(archive), [0; 2]);
    let hashes = |batch: &_| chain::check_batch(batch, tenant).collect::<Vec<_>>();
    let compare =
        |_: &_, hashes: Vec<_>| Ok(hashes == events.iter().map(|event| Ok(Tip::of(event).hash)).collect::<Vec<_>>());
    assert_eq!(trail.scan(tenant, &Query::whole(), hashes, compare), Ok(true));
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let words: Vec<_> = (0..random.usize(1..4)).map(|_| quoted(&some_text(&mut random, 2))).collect();
        let test = format!(
            "{{{}: {{contains: [{}]}}}}",
            pick(&mut random, &["args.v", "args.v", "args.v.w", "args.w.0", "args"]),
            words.join(", ")
        );
        // `b` and `e` say what `a` and `d` do, in a form that takes no shortcut.
        let candidate = policy(&format!(
            "version: 1\nrisk: {{keywords: {{{}: 30}}}}\nrules:
  - {{id: a, when: {test}, outcome: block}}
  - {{id: b, when: {{not: {{not: {test}}}}}, outcome: block}}
  - {{id: c, when: {{args.v: {{gte: 7}}}}, limit: {{sum: args.w, max: 9, per: [args.rm], window: 1h}}, outcome: block}}
  - {{id: d, when: {{risk.score: {{gte: 30}}}}, outcome: block}}
  - {{id: e, when: {{not: {{not: {{risk.score: {{gte: 30}}}}}}}}, outcome: block}}",
            words[0]
        ));
        let live: Vec<_> = events.iter().map(|event| evaluate(&candidate, event)).collect();
        assert_eq!(
            trail.pick(tenant, &Query::whole(), |row| Some(evaluate(&candidate, row))).unwrap(),
            live,
            "seed {seed}"
        );
        for (finding, event) in live.iter().zip(&events) {
            let [quick, plain, quick_score, plain_score] =
                [0, 1, 3, 4].map(|rule| finding.hits.iter().find(|hit| hit.rule == rule).map(|hit| hit.truth));
            assert_eq!((quick, quick_score), (plain, plain_score), "seed {seed}: {test} on {:?}", event.args);
            quick.inspect(|truth| fired[usize::from(truth.live() == Tri::True)] += 1);
        }
    }
    assert!(fired.iter().all(|count| *count > 100), "too few rules were undetermined or fired: {fired:?}");
}

#[test]
fn text_folds_as_its_characters_do() {
    let mut random = Rng::with_seed(1);
    for text in (0..500).map(|_| some_text(&mut random, 30)) {
        assert_eq!(fold(&text), text.chars().map(|c| fold(&c.to_string()).into_owned()).collect::<String>());
    }
    assert_eq!(fold("RM \u{212a}ſÉ-ς"), "rm ksé-σ");
}

fn agrees_with_the_library<T: Record + std::fmt::Debug>(record: T, random: &mut Rng) {
    let (mut bytes, shown) = (record.encode().unwrap(), |read: precedent::domain::Result<T>| format!("{read:?}"));
    assert_eq!(bytes, T::codec().encode(&record).unwrap(), "{record:?}");
    assert_eq!(shown(T::decode(&bytes)), shown(Ok(record)));
    assert!(T::decode(&bytes[..random.usize(..bytes.len())]).is_err());
    let place = random.usize(10..bytes.len());
    bytes[place] = random.u8(..);
    if let (Ok(direct), Ok(library)) = (T::decode(&bytes), T::codec().decode(&bytes)) {
        assert_eq!(shown(Ok(direct)), shown(Ok(library)));
    }
}

#[test]
fn records_written_directly_are_those_of_the_avro_library() {
    let mut random = Rng::with_seed(2);
    for mut event in some_events(&mut random) {
        let policy = policy(&some_policy(&mut random));
        let live = submission::prepare(
            &policy,
            proposal(&some_members(&mut random)),
            &RequestKey(Digest([1; 32])),
            Time(random.i64(0..1 << 45)),
        );
        let (finding, mut counters) = (live.finding.clone().unwrap(), MemoryCounterStore::default());
        settle(&policy, &finding, event.at, &mut counters).unwrap().record(&policy, finding.score, &mut event);
        let request = SourceOffset {
            topic: some_text(&mut random, 3),
            topic_id: "1".to_owned(),
            partition: random.i32(..),
            offset: random.i64(..),
        };
        let (correlation, decision, status) =
            (vec![random.u8(..); random.usize(..3)], Decision::of(&event), *random.choice(Status::ALL).unwrap());
        let origin = Origin {
            place: random.bool().then(|| request.clone()),
            correlation: correlation.clone(),
            record: vec![0xff],
        };
        let answer = Answer {
            status,
            decision: decision.clone(),
            error: event.model.clone(),
            event: random.bool().then(|| event.clone()),
        };
        let (id, tenant, error) =
            (event.model.clone(), random.bool().then(|| event.tenant.clone()), event.reason.clone());
        agrees_with_the_library(
            Submission { finding: Some(evaluate(&policy, &event)), wants_event: random.bool(), ..live.clone() },
            &mut random,
        );
        agrees_with_the_library(Submission { origin: Some(origin), ..live }, &mut random);
        agrees_with_the_library(Reply { correlation: correlation.clone(), answer }, &mut random);
        agrees_with_the_library(FleetAnswer { request, id, tenant, correlation, status, decision, error }, &mut random);
        agrees_with_the_library(event, &mut random);
    }
}
