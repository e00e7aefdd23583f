//! Tests that a change of policy counts its new limits itself, and that an interrupted count goes on.

use crate::domain::{Error, Result, Tenant, approval::Person, decision::Outcome, policy::Policy, proposal::Proposal};
use crate::jobs::{Progress, Stores, decide::gate::Gate, pipeline::archiver::Archiver, policies::Policies};
use crate::storage::lock;
use rusqlite::Connection;
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

const CALLS: u64 = 2400;
const AGENTS: u64 = 3;
/// Each call adds to two trackers, so the chain is counted in three pieces.
const LIMITS: &str = "{version: 1, default: allow, rules: [
    {id: budget, limit: {sum: args.n, max: 10000, per: [agent], window: 24h}, outcome: block},
    {id: calls, limit: {max: 100000, window: 24h}, outcome: block}]}";

/// Notes how many events each piece covers, and may cancel the count after its first piece.
#[derive(Clone, Default)]
struct Watcher {
    pieces: Arc<Mutex<Vec<u64>>>,
    cancels: bool,
}

impl Progress for Watcher {
    fn advance(&self, steps: u64) -> Result<()> {
        lock(&self.pieces).push(steps);
        if self.cancels { Err(Error::failed("cut short")) } else { Ok(()) }
    }
}

/// A folder with one long chain, half of it archived.
struct Site {
    stores: Stores,
    folder: TempDir,
    spent: [u64; AGENTS as usize],
}

fn call(agent: u64, amount: u64) -> Proposal {
    Proposal::from_json(&format!(r#"{{"agent": "a{agent}", "action": "pay", "args": {{"n": {amount}}}}}"#)).unwrap()
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let stores = Stores::embedded(folder.path()).unwrap();
        let gate = Gate::new(&stores);
        gate.apply(&Policy::from_yaml("{version: 1, default: allow}").unwrap(), &Person::named("owner")).unwrap();
        let mut random = fastrand::Rng::with_seed(13);
        let mut spent = [0; AGENTS as usize];
        let mut calls = Vec::new();
        for _ in 0..CALLS {
            let agent = random.u64(..AGENTS);
            let amount = random.u64(1..10);
            spent[agent as usize] += amount;
            calls.push(call(agent, amount));
        }
        let (older, newer) = calls.split_at(calls.len() / 2);
        gate.decide_all(older).unwrap();
        Archiver::new(&stores).archive_all(&()).unwrap();
        gate.decide_all(newer).unwrap();
        Self { stores, folder, spent }
    }

    /// Applies the limits, and gives how many events that counted. A cancelled count may make it fail.
    fn apply(&self, tenant: Option<&Tenant>, cancels: bool) -> u64 {
        let watcher = Watcher { cancels, ..Watcher::default() };
        let policies = Policies::new(&self.stores).reporting_to(watcher.clone());
        let applied = policies.activate(tenant, &Policy::from_yaml(LIMITS).unwrap(), &Person::named("owner"), |_| {});
        assert!(cancels || applied.is_ok(), "{applied:?}");
        lock(&watcher.pieces).iter().sum()
    }

    /// Each agent can spend exactly what is left of its budget.
    fn assert_counts_are_exact(&self) {
        let gate = Gate::new(&self.stores);
        for (agent, spent) in (0..).zip(self.spent) {
            let left = 10_000 - spent;
            assert_eq!(gate.check(&call(agent, left + 1)).unwrap().outcome, Outcome::Block);
            assert_eq!(gate.check(&call(agent, left)).unwrap().outcome, Outcome::Allow);
        }
    }
}

#[test]
fn a_new_default_is_counted_before_any_tenant_calls() {
    let site = Site::new();
    assert_eq!(site.apply(None, false), CALLS + 1);
    // The first call can no longer read the older events, and has no need to.
    std::fs::remove_dir_all(site.folder.path().join("archive/events")).unwrap();
    site.assert_counts_are_exact();
}

#[test]
fn a_count_that_is_cut_short_goes_on_where_it_stopped() {
    let mut site = Site::new();
    let tenant = call(0, 0).tenant().clone();
    let first = site.apply(Some(&tenant), true);
    assert!(first > 0 && first < CALLS);
    // The old policy still governs, and what it allows is counted too. The rest of the count must read the archive.
    Gate::new(&site.stores).check(&call(0, 7)).unwrap();
    site.spent[0] += 7;
    Archiver::new(&site.stores).archive_all(&()).unwrap();
    assert_eq!(first + site.apply(Some(&tenant), false), CALLS + 2);
    site.assert_counts_are_exact();
}

#[test]
fn an_activation_by_an_older_release_voids_the_stored_count() {
    let site = Site::new();
    site.apply(None, false);
    // This is what such a release does to a tracker that it does not know.
    let database = Connection::open(site.folder.path().join("log.db")).unwrap();
    database.execute("DELETE FROM counters WHERE tracker = zeroblob(16)", []).unwrap();
    let rows: i64 = database.query_row("SELECT count(*) FROM counters", [], |row| row.get(0)).unwrap();
    assert_eq!(rows, 0);
    site.assert_counts_are_exact();
}
