//! Replay is exact, for generated policies and traffic. A failure prints its seed.

use crate::support::{On, Site, person, policy, proposal};
use fastrand::Rng;
use precedent::{
    domain::{
        Tenant,
        decision::Outcome,
        event::{Event, Kind, Row},
        message::{Intent, Submission},
        submission,
        time::{MINUTE, Time},
    },
    jobs::{
        decide::gate::Gate,
        pipeline::archiver::Archiver,
        policies::cases::Sandbox,
        query::selection::Selection,
        replay::{Candidate, Replay},
    },
};
use std::collections::BTreeSet;

pub fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

pub fn some_policy(random: &mut Rng) -> String {
    let scope = |random: &mut Rng| {
        let test = pick(
            random,
            &[
                "",
                "",
                "when: {args.n: {gt: 20}},",
                "unless: {args.to: [x]},",
                "when: {context.tier: gold},",
                "when: {risk.score: {gte: 40}},",
            ],
        );
        format!(
            "{} {test}",
            pick(random, &["", "match: {action: pay},", "match: {action: [read, 'm*']},", "match: {agent: a},"])
        )
    };
    let rule = |id: usize, random: &mut Rng| {
        let outcomes = pick(random, &["", "", "", "outcomes: [block, require_approval],"]);
        let state = match random.u8(..5) {
            0 | 1 => format!(
                "limit: {{{outcomes} {}, per: [{}], window: {}}},",
                pick(random, &["max: 3", "max: 150, sum: args.n"]),
                pick(random, &["", "agent", "session", "args.to"]),
                pick(random, &["5m", "20m", "1h"])
            ),
            2 => format!("after: {{{outcomes} {} within: {}}},", scope(random), pick(random, &["3m", "30m"])),
            _ => pick(random, &["", "during: {hours: '01:00-02:00'},", "mode: observe,"]).to_owned(),
        };
        let outcome = pick(
            random,
            &[
                "allow",
                "warn",
                "block",
                "require_approval",
                "require_approval, quorum: 2",
                "require_approval, expires: 4m, category: security",
            ],
        );
        format!("  - {{id: r{id}, {} {state} outcome: {outcome}}}\n", scope(random))
    };
    let rules: String = (0..random.usize(1..6)).map(|id| rule(id, random)).collect();
    let setting = pick(random, &["", "", "", "mode: observe", "combine: first-match", "escalate: {always: [tone]}"]);
    format!(
        "version: 1\ndefault: {}\n{setting}\nrisk: {{keywords: {{pay: 40, y: {}}}}}\nrules:\n{rules}",
        pick(random, &["allow", "allow", "warn", "block"]),
        random.u8(..2) * 40
    )
}

pub fn some_members(random: &mut Rng) -> String {
    let (action, amount) = (
        pick(random, &["pay", "pay", "read", "mail", "escalate"]),
        pick(random, &["5", "30", "80.5", "\"60\"", "-1", "null", "\"lots\""]),
    );
    let (agent, to, context) = (
        pick(random, &["a", "b"]),
        pick(random, &["x", "y"]),
        pick(random, &["", "", r#", "context": {"tier": "gold"}"#, r#", "context": {"tier": "tin"}"#]),
    );
    format!(
        r#""agent": "{agent}", "session": "s{}", "action": "{action}", "args": {{"n": {amount}, "to": "{to}", "category": "tone"}}{context}"#,
        random.u8(..3)
    )
}

pub const START: Time = Time(1_797_206_400_000);

/// Lives through a few hours: decisions, policy changes and rollbacks, votes, releases, expiries and standing grants.
pub fn live(site: &Site, tenant: &Tenant, random: &mut Rng, steps: usize) {
    let (stores, mut now, mut held) = (&site.stores, START, Vec::<(Event, String)>::new());
    let mut versions = vec![some_policy(random)];
    site.apply(Some(tenant.as_str()), &versions[0]);
    for _ in 0..steps {
        // Now and then the clock steps back.
        now = now.plus(random.i64(-1..4) * MINUTE / 2);
        let prepare = |members: &str| {
            submission::prepare(
                &Gate::new(stores).policy(tenant).unwrap(),
                proposal(members),
                &Gate::new(stores).request_key().unwrap(),
                now,
            )
        };
        let signed = |mut draft: Event, random: &mut Rng| {
            person(pick(random, &["p", "q"]), &[]).sign(&mut draft);
            Submission::new(Intent::Review, draft)
        };
        let (roll, recent) = (random.u8(..100), random.choice(&held[held.len().saturating_sub(3)..]).cloned());
        let submission = match (roll, recent) {
            (0..4, _) => {
                versions.push(if roll == 0 {
                    versions[random.usize(..versions.len())].clone()
                } else {
                    some_policy(random)
                });
                site.apply(Some(tenant.as_str()), versions.last().unwrap());
                continue;
            }
            (4, _) => {
                Archiver::new(stores).archive_all(&()).unwrap();
                continue;
            }
            (5, _) => {
                let mut draft = Event {
                    expires_at: Some(now.plus(10 * MINUTE)),
                    ..Event::draft(tenant.clone(), Kind::Granted.name(), now)
                };
                draft.put_detail("scope", serde_json::json!({"action": "*"}));
                signed(draft, random)
            }
            (6..26, Some((decision, _))) => signed(
                Event::about(
                    &decision,
                    [Kind::Granted, Kind::Granted, Kind::Granted, Kind::Denied, Kind::Expired][random.usize(..5)],
                    now,
                ),
                random,
            ),
            (26..42, Some((decision, members))) => {
                let mut release = Submission { intent: Intent::Release, ..prepare(&members) };
                (release.draft.kind, release.draft.r#ref) = (Kind::Released.to_string(), Some(decision.id));
                release.draft.put_detail("seq", decision.seq);
                release
            }
            _ => {
                let members = format!(r#""tenant": "{tenant}", {}"#, some_members(random));
                let event = Gate::new(stores).submit_one(prepare(&members)).unwrap().into_event().unwrap();
                held.extend((event.outcome == Some(Outcome::RequireApproval)).then_some((event, members)));
                continue;
            }
        };
        Gate::new(stores).submit_one(submission).unwrap();
    }
}

fn history_replays_unchanged(on: On, seeds: std::ops::Range<u64>) -> BTreeSet<String> {
    let site = Site::new(on);
    for seed in seeds {
        let (mut random, tenant) = (Rng::with_seed(seed), format!("seed{seed}").parse::<Tenant>().unwrap());
        live(&site, &tenant, &mut random, 200);
        for since in [0, random.i64(..).rem_euclid(50), 50 + random.i64(..).rem_euclid(30)]
            .map(|minutes| START.plus(minutes * MINUTE))
        {
            for session in [None, Some("s1".to_owned())] {
                let report = site.replay(
                    &Selection { tenant: Some(tenant.clone()), since: Some(since), session, ..Selection::default() },
                    None,
                );
                assert!(
                    (report.compared > 0 || since > START)
                        && report.compared == report.total
                        && report.changed_count == 0,
                    "seed {seed} since {since}: {:?}",
                    report.groups
                );
            }
        }
    }
    site.events()
        .iter()
        .map(|event| {
            format!("{}{}", event.kind, if Row::detail(event).get("grants").is_some() { " by grant" } else { "" })
        })
        .collect()
}

#[test]
fn on_the_embedded_log() {
    let seen = history_replays_unchanged(On::Embedded, 0..24);
    for kind in [
        "approval.granted",
        "approval.denied",
        "approval.expired",
        "action.released",
        "action.released by grant",
        "escalation.fired",
    ] {
        assert!(seen.contains(kind), "the generator never reached {kind}");
    }
}

#[test]
fn on_kafka() {
    assert!(history_replays_unchanged(On::Kafka, 0..2).contains("action.released"));
}

/// The columnar path and the live one are one evaluator: a candidate replays to what it would have decided live.
#[test]
fn a_candidate_replays_to_what_it_would_have_decided() {
    let (site, mut random) = (Site::new(On::Embedded), Rng::with_seed(1));
    let calls: Vec<_> = (0..300)
        .map(|step| {
            format!(
                r#""time": "{}", {}"#,
                START.plus(step * MINUTE / 2),
                some_members(&mut random)
                    .replace(r#""tone"}"#, r#""tone"}, "context": {"tier": "tin"}"#)
                    .replace(r#"}, "context": {"tier": "tin"}, "#, "}, ")
            )
        })
        .collect();
    site.apply(None, &some_policy(&mut random));
    site.run("ingest -", &calls.iter().map(|members| crate::support::text(members) + "\n").collect::<String>())
        .is(0, &[]);
    for seed in 0..60 {
        let candidate = policy(&some_policy(&mut Rng::with_seed(seed)));
        let mut sandbox = Sandbox::new(&candidate, START);
        let live: Vec<_> = calls
            .iter()
            .map(|members| sandbox.decide(proposal(members)).unwrap())
            .map(|event| {
                event.route.filter(|_| event.expires_at.is_none()).unwrap_or(event.outcome.unwrap().to_string())
            })
            .collect();
        let (trail, mut replayed) = (site.stores.trail().unwrap(), Vec::new());
        let mut keep = |_, line: precedent::jobs::replay::Line| {
            replayed.extend(line.replayed.filter(|_| line.action.is_some()));
            Ok(())
        };
        Replay { trail: &trail, selection: &Selection::default(), every_line: true, progress: &() }
            .run(&[Candidate::Policy(candidate.clone())], Some(&mut keep))
            .unwrap();
        assert_eq!(replayed, live, "seed {seed}");
        let report = Replay { trail: &trail, selection: &Selection::default(), every_line: false, progress: &() }
            .run(&[Candidate::Policy(candidate.clone())], None)
            .unwrap()
            .remove(0);
        assert_eq!(
            report.after[&Outcome::Block],
            live.iter().filter(|outcome| *outcome == "block").count() as u64,
            "seed {seed}"
        );
    }
}
