//! A state that is too large for one commit or one transaction, on a cluster whose commits fail.

use crate::cluster::Cluster;
use fastrand::Rng;
use precedent::{
    domain::{
        Result, Tenant,
        decision::{MemoryCounterStore, Sum},
        digest::{Digest, Key},
        event::{Event, Kind},
        time::Time,
    },
    storage::log::{
        StateStore,
        kafka::{Topic, state::Partition},
        memory::MemoryStateStore,
    },
};
use std::sync::Arc;

/// One tenant's entries fill a commit's share of a snapshot, and all of them more than a transaction.
const LARGE_TENANTS: [&str; 4] = ["b", "d", "f", "h"];
const ENTRIES: i64 = 200_000;

/// Adds counters to a tenant, with the activation that makes the chainer save it.
fn activate(state_store: &mut MemoryStateStore, name: &str, entries: i64) {
    let tenant: Tenant = name.parse().unwrap();
    let tenant_store = state_store.tenant_store(&tenant).unwrap();
    tenant_store.head().tip.seq += 1;
    let seq = tenant_store.head().tip.seq;
    let mut counters = MemoryCounterStore::default();
    for entry in 0..entries {
        counters.insert(Key::default(), Key([entry as u8; 16]), Time(seq * ENTRIES + entry), Sum::default());
    }
    tenant_store.retrack(&[Key::default()], &counters).unwrap();
    state_store.append(Event { seq, ..Event::draft(tenant, Kind::PolicyActivated.name(), Time(0)) }).unwrap();
}

fn digest(state_store: &mut MemoryStateStore) -> Digest {
    Digest::of(state_store.snapshot().unwrap())
}

fn restart(cluster: &Cluster) -> Result<(Partition, Option<MemoryStateStore>)> {
    let mut partition = Partition::take_over_on(Arc::new(cluster.clone()), 0)?;
    let state_store = partition.restore(|_, _| Ok(false))?;
    Ok((partition, state_store))
}

fn bytes_written(cluster: &Cluster) -> usize {
    cluster.state().committed[&Topic::State].iter().map(Vec::len).sum()
}

fn with_large_state(cluster: &Cluster) -> (Partition, MemoryStateStore) {
    let (mut partition, _) = restart(cluster).unwrap();
    let mut state_store = MemoryStateStore::default();
    for name in LARGE_TENANTS {
        activate(&mut state_store, name, ENTRIES);
    }
    partition.commit(&mut state_store, &[], true).unwrap();
    (partition, state_store)
}

#[test]
fn a_new_tenant_costs_no_snapshot_of_the_others() {
    let cluster = Cluster::new(0, None);
    let (mut partition, mut state_store) = with_large_state(&cluster);
    let snapshot_bytes = bytes_written(&cluster);
    assert!(snapshot_bytes > 16 << 20);
    for number in 0..100 {
        activate(&mut state_store, &format!("new-{number}"), 1);
        partition.commit(&mut state_store, &[], false).unwrap();
    }
    assert!(bytes_written(&cluster) - snapshot_bytes < snapshot_bytes / 100);
    assert_eq!(digest(&mut restart(&cluster).unwrap().1.unwrap()), digest(&mut state_store));
}

#[test]
fn a_restart_finds_the_state_of_the_last_commit_that_landed() {
    let cluster = Cluster::new(1, None);
    let mut random = Rng::with_seed(1);
    let (mut partition, mut state_store) = with_large_state(&cluster);
    let mut restarts_within_a_snapshot = 0;
    for _ in 0..30 {
        let events_before = cluster.state().committed[&Topic::Audit].len();
        let mut expected = state_store.heads().map(|(tenant, head)| (tenant.clone(), head.tip.seq)).collect::<Vec<_>>();
        activate(&mut state_store, ["a", "b", "c", "d", "f", "g", "h", "i"][random.usize(..8)], 3);
        cluster.state().trouble = 0.12;
        let committed = partition.commit(&mut state_store, &[], false);
        cluster.state().trouble = 0.0;
        if committed.is_ok() {
            continue;
        }

        restarts_within_a_snapshot += usize::from(partition.wants_snapshot());
        cluster.state().compact((Topic::State, 0));
        let (next_partition, restored) = restart(&cluster).unwrap();
        let mut restored = restored.expect("the state need not be rebuilt");
        if cluster.state().committed[&Topic::Audit].len() > events_before {
            assert_eq!(digest(&mut restored), digest(&mut state_store));
        } else {
            expected.retain(|(tenant, seq)| restored.tenant_store(tenant).unwrap().head().tip.seq != *seq);
            assert_eq!(expected, []);
        }
        (partition, state_store) = (next_partition, restored);
    }
    assert!(restarts_within_a_snapshot > 0);
    assert_eq!(digest(&mut restart(&cluster).unwrap().1.unwrap()), digest(&mut state_store));
}
