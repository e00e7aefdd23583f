//! A replay in shards equals the replay in one process, however it is cut.

use crate::{
    exact::{START, live, some_policy},
    support::{On, Site, policy, text},
};
use fastrand::Rng;
use precedent::{
    domain::time::MINUTE,
    jobs::{
        query::selection::Selection,
        replay::{Candidate, Line, Replay, Report, Sink, shards::Plan},
    },
    storage::archive::Store,
};
use serde_json::{Value, json};
use std::sync::Arc;

/// The reports, and each candidate's lines.
fn told(candidates: usize, job: impl FnOnce(Sink) -> Vec<Report>) -> Value {
    let mut lines = vec![Vec::<Line>::new(); candidates];
    let reports = job(&mut |candidate, line| {
        lines[candidate].push(line);
        Ok(())
    });
    json!({"reports": reports, "lines": lines})
}

#[test]
fn any_cut_gives_the_same_reports_and_lines() {
    let (site, mut random, mut changed) = (Site::new(On::Embedded), Rng::with_seed(5), 0);
    for (tenant, steps) in [("large", 400), ("small", 40), ("third", 100)] {
        live(&site, &tenant.parse().unwrap(), &mut random, steps);
    }
    let trail = site.stores.trail().unwrap();
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let selection = Selection {
            since: random.bool().then(|| START.plus(random.i64(0..60) * MINUTE)),
            until: random.bool().then(|| START.plus(random.i64(60..200) * MINUTE)),
            session: (random.u8(..5) == 0).then(|| "s1".to_owned()),
            ..Selection::default()
        };
        let candidates = [
            Candidate::Policy(policy(&some_policy(&mut random))),
            [Candidate::Recorded, Candidate::Current][random.usize(..2)].clone(),
        ];
        let named = candidates.clone().map(|candidate| (String::new(), candidate));
        let replay = Replay { trail: &trail, selection: &selection, every_line: false, progress: &() };
        let whole = told(2, |sink| replay.run(&candidates, Some(sink)).unwrap());
        assert_eq!(whole["reports"], json!(replay.run(&candidates, None).unwrap()), "seed {seed}");
        changed += whole["lines"][0].as_array().unwrap().len();

        let (place, keeps_lines) =
            (Store::bucket("memory", Arc::new(object_store::memory::InMemory::new())), random.bool());
        Plan::new(&replay, &named, random.usize(1..12), keeps_lines, Value::Null).unwrap().store(&place).unwrap();
        let plan = Plan::load(&place).unwrap();
        let mut order: Vec<_> = (0..plan.shard_count()).chain([0]).collect();
        random.shuffle(&mut order);
        let stored = order.into_iter().filter(|shard| plan.run(&replay, &place, *shard).unwrap()).count();
        assert_eq!(stored, plan.shard_count(), "seed {seed}");
        match keeps_lines {
            true => assert_eq!(told(2, |sink| plan.merge(&place, &(), Some(sink)).unwrap()), whole, "seed {seed}"),
            false => assert_eq!(json!(plan.merge(&place, &(), None).unwrap()), whole["reports"], "seed {seed}"),
        }
    }
    assert!(changed > 1000, "the candidates change too little to show anything");
}

#[test]
fn reports_past_their_limits_do_not_hang_on_the_cut() {
    let (site, mut random) = (Site::new(On::Embedded), Rng::with_seed(1));
    site.apply(None, "version: 1\ndefault: allow");
    let call = |step: i64| {
        let action = if step % 8 == 0 { "common".to_owned() } else { format!("rare{}", random.u32(..)) };
        text(&format!(r#""time": "{}", "agent": "a{}", "action": "{action}""#, START.plus(step), random.u16(..500)))
            + "\n"
    };
    site.run("ingest -", &(0..6400).map(call).collect::<String>()).is(0, &[]);
    site.write("strict.yaml", "version: 1\ndefault: block");
    let whole = site.json("replay -f strict.yaml");
    let groups = whole["groups"].as_array().unwrap();
    assert_eq!((groups.len(), &whole["tightened"]), (5001, &json!(6400)));
    for group in &groups[..2] {
        let agents = group["agents"].as_object().unwrap();
        assert_eq!(
            (agents.len(), json!(agents.values().filter_map(Value::as_u64).sum::<u64>())),
            (201, group["count"].clone())
        );
    }
    site.json("replay --shards cut --plan 3 -f strict.yaml");
    (0..3).for_each(|shard| drop(site.json(&format!("replay --shards cut --run {shard}"))));
    assert_eq!(site.json("replay --shards cut --merge"), whole);
}

#[test]
fn what_is_missing_or_foreign_is_an_error() {
    let (site, other) = (Site::new(On::Embedded), Site::new(On::Embedded));
    for site in [&site, &other] {
        site.apply(None, "version: 1\ndefault: allow");
        (0..6).for_each(|_| drop(site.decide("")));
    }
    site.write("strict.yaml", "version: 1\ndefault: block");
    site.run("replay --shards p --merge", "").is(2, &["holds no plan"]);
    site.run("replay --shards p", "").is(2, &["--plan"]);
    let plan = site.json("replay --shards p --plan 3 -f strict.yaml");
    assert_eq!(site.json("replay --shards p --plan 3 -f strict.yaml"), plan);
    site.run("replay --shards p --plan 2 -f strict.yaml", "").is(2, &["holds another plan"]);
    // The trail goes on, and the plan does not.
    site.decide("");
    site.run("replay --shards p --run 3", "").is(2, &["no shard 3"]);
    site.run("replay --shards p --run 0 --since 1d", "").is(2, &["the plan fixes"]);
    let place = site.folder.path().join("p");
    other.run(&format!("replay --shards {} --run 0", place.display()), "").is(1, &["as it was planned"]);
    site.run("replay --shards p --run 0", "").is(0, &["is done"]);
    site.run("replay --shards p --run 0", "").is(0, &["done already"]);
    site.run("replay --shards p --merge", "").is(1, &["2 of 3 shards", "(1, 2)"]);
    (1..3).for_each(|shard| drop(site.json(&format!("replay --shards p --run {shard}"))));
    assert_eq!(site.json("replay --shards p --merge")["tightened"], 6);
    site.run("replay --shards p --merge --fail-on changed", "").is(1, &["--fail-on changed"]);
    site.run("replay --shards p --merge --out rows.csv", "").is(2, &["--lines"]);

    let result = |shard: u8| place.join(format!("results/{:.16}/00000{shard}.shard", plan["plan"].as_str().unwrap()));
    let sound = std::fs::read(result(1)).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for damaged in [flipped, sound[..sound.len() - 1].to_vec(), Vec::new(), std::fs::read(result(0)).unwrap()] {
        std::fs::write(result(1), damaged).unwrap();
        site.run("replay --shards p --merge", "").is(1, &["000001.shard is unreadable", "run that shard again"]);
    }
}
