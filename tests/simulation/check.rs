//! The promises, checked against all that the cluster ever committed.

use crate::{
    cluster::Cluster,
    fleet::{Fleet, VERSIONS},
};
use precedent::{
    domain::{
        Error, Result, Tenant,
        event::{Column, Event, Kind, Row},
        json::Json,
        message::Decision,
    },
    encoding::{
        avro::Record,
        chain::{self, Tip},
    },
    jobs::{
        integrity::verify,
        query::{audit, selection::Selection},
        replay::{Candidate, Replay},
    },
    storage::{
        archive::Archive,
        log::kafka::Topic,
        trail::{Query, Trail},
    },
};
use std::collections::{BTreeMap, BTreeSet};

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

fn chains(cluster: &Cluster) -> BTreeMap<Tenant, Vec<Event>> {
    let mut chains = BTreeMap::<_, Vec<_>>::new();
    for event in
        cluster.state().committed.get(&Topic::Audit).into_iter().flatten().map(|bytes| Event::decode(bytes).unwrap())
    {
        chains.entry(event.tenant.clone()).or_default().push(event);
    }
    chains
}

/// At any moment, a reader that does not fail sees every committed event, wherever it lies.
pub fn readers(cluster: &Cluster, trail: &Trail) -> Result<()> {
    for (tenant, events) in chains(cluster) {
        if trail.pick(&tenant, &Query::of(&[Column::Hash]), |row| Some(Tip::of(row)))?
            != events.iter().map(Tip::of).collect::<Vec<_>>()
        {
            return Err(Error::damaged(format!("a reader sees another chain of {tenant} than the committed one")));
        }
        for event in events.iter().step_by(7) {
            if audit::locate(trail, Some(&tenant), &event.hash)? != [(tenant.clone(), event.seq)] {
                return Err(Error::damaged(format!("a look-up misses event #{} of {tenant}", event.seq)));
            }
        }
    }
    Ok(())
}

/// Gives the events.
pub fn promises(cluster: &Cluster, fleet: &Fleet, archive: &Archive) -> Result<Vec<Event>, String> {
    let (chains, trail) = (chains(cluster), Trail::of_archive(archive.clone()));
    let verified = verify::trail(&trail, None, &Default::default(), &()).map_err(|error| error.to_string())?;
    ensure!(verified.intact, "the archive, its manifests or its index do not verify: {:?}", verified.breaks);
    for (tenant, events) in &chains {
        let mut tip = Tip::default();
        for event in events {
            let linked = chain::check_place(event, tip).and(chain::check(event, tenant, &mut String::new()));
            ensure!(linked.is_ok(), "the chain of {tenant} breaks after #{}: {linked:?}", tip.seq);
            tip = Tip::of(event);
        }
        let archived = trail.pick(tenant, &Query::whole(), |row| Event::from_row(row).ok());
        ensure!(
            archived.as_ref() == Ok(events),
            "the archive of {tenant} is not the audit topic: {:?}",
            archived.map(|all| all.len())
        );
        budgets_and_approvals(events)?;
    }
    let events: Vec<_> = chains.into_values().flatten().collect();
    let mut places = BTreeSet::new();
    for answer in fleet.answers() {
        ensure!(
            places.insert((answer.request.topic_id, answer.request.offset)),
            "one record of {:?} is answered twice",
            answer.id
        );
        let recorded: Vec<_> =
            events.iter().filter(|event| event.request_id == answer.id).filter_map(Decision::of).collect();
        ensure!(recorded.len() == 1, "request {:?} is in the trail {} times", answer.id, recorded.len());
        ensure!(
            answer.decision.is_none_or(|given| given == recorded[0]),
            "request {:?} got an answer that is not recorded",
            answer.id
        );
    }
    let replay = Replay { trail: &trail, selection: &Selection::default(), every_line: false, progress: &() };
    let report = replay.run(&[Candidate::Recorded], None).map_err(|error| error.to_string())?.remove(0);
    ensure!(report.compared == fleet.proposals.len() as u64 && report.changed_count == 0, "replay differs: {report:?}");
    Ok(events)
}

/// Worked out from the events alone, with none of the gate's counters.
fn budgets_and_approvals(events: &[Event]) -> Result<(), String> {
    let (mut paid, mut granted, mut released) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for event in events {
        let goes_ahead = match Row::kind(event) {
            Some(Kind::Granted) => {
                granted.insert(&event.r#ref);
                false
            }
            Some(Kind::Released) => {
                ensure!(
                    granted.contains(&event.r#ref) && released.insert(&event.r#ref),
                    "{} is released twice, or with no grant",
                    event.id
                );
                true
            }
            _ => event.outcome.is_some_and(|outcome| outcome.goes_ahead(true)),
        };
        if goes_ahead && event.action.as_deref() == Some("pay") {
            paid.push((event.at, Json(event.args.as_ref().unwrap()).get("n").unwrap().integer().unwrap()));
            let version =
                VERSIONS.iter().find(|version| Some(&version.policy.hash) == event.policy_hash.as_ref()).unwrap();
            let spent: i64 =
                paid.iter().filter(|(at, _)| *at > event.at.minus(version.window)).map(|(_, amount)| amount).sum();
            ensure!(
                spent <= version.cap,
                "#{} of {} spends {spent} under a cap of {}",
                event.seq,
                event.tenant,
                version.cap
            );
        }
    }
    Ok(())
}
