//! The chainer, the archiver and the readers over a faulty log and store in memory. One seed decides everything.
//!
//! `PRECEDENT_SEEDS=17` runs that seed again, and `PRECEDENT_SEEDS=0..5000` a range. docs/faults.md has the rest.

mod bucket;
mod check;
mod cluster;
mod fleet;
mod races;
mod snapshots;
mod world;

use cluster::Flaw;
use precedent::{
    jobs::PolicyCache,
    storage::trail::parallel::{cores, in_order},
};
use std::{collections::BTreeMap, time::Instant};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn seeds() -> Vec<u64> {
    let named = std::env::var("PRECEDENT_SEEDS").unwrap_or_else(|_| "0..120".to_owned());
    let number = |text: &str| text.parse::<u64>().expect("PRECEDENT_SEEDS is a number, or FIRST..END");
    named.split_once("..").map_or_else(|| vec![number(&named)], |(first, end)| (number(first)..number(end)).collect())
}

#[test]
fn no_seed_breaks_a_promise() {
    let (seeds, compiled, started, mut counts) = (seeds(), PolicyCache::default(), Instant::now(), BTreeMap::new());
    let run = |seed: &u64| std::panic::catch_unwind(|| world::run(*seed, None, &compiled));
    in_order(&seeds, cores(), run, |seed, ended| {
        let ended = ended.unwrap_or_else(|_| Err("a panic".to_owned()));
        let story = ended.unwrap_or_else(|why| panic!("{why}\nRun it again with PRECEDENT_SEEDS={seed}"));
        story.counts.into_iter().for_each(|(what, count)| *counts.entry(what).or_insert(0) += count);
        Ok(true)
    })
    .unwrap();
    println!("{} seeds in {:.1?}: {counts:#?}", seeds.len(), started.elapsed());
    for what in [
        "fenced",
        "commit lost",
        "commit failed behind later answers",
        "commit unacknowledged",
        "put unacknowledged",
        "seeding",
        "action.released",
        "cluster lost",
        "indexed",
    ] {
        assert!(seeds.len() < 100 || counts.contains_key(what), "no seed reached: {what}");
    }
}

#[test]
fn a_seed_tells_the_same_story_again() {
    let compiled = PolicyCache::default();
    let stories: Vec<_> = (0..8).map(|seed| world::run(seed, None, &compiled).unwrap()).collect();
    for (seed, story) in (0..).zip(&stories) {
        assert_eq!(&world::run(seed, None, &PolicyCache::default()).unwrap(), story);
    }
    assert_ne!(stories[0], stories[1]);
}

#[test]
fn a_log_that_breaks_its_word_is_found_out() {
    let compiled = PolicyCache::default();
    for flaw in [Flaw::NeverFences, Flaw::ShowsAborted, Flaw::ForgetsCommits] {
        let seed = (0..200).find(|seed| world::run(*seed, Some(flaw), &compiled).is_err());
        let seed = seed.unwrap_or_else(|| panic!("no seed notices {flaw:?}"));
        assert_eq!(world::run(seed, Some(flaw), &compiled), world::run(seed, Some(flaw), &compiled));
    }
}
