//! Two archivers, one of which carries out an erasure, and a merge. Each in turn is stopped at every one of its requests
//! to the bucket, while the others do all their work.

use crate::{
    bucket::Bucket,
    check,
    cluster::{Cluster, PARTITIONS},
    fleet::KEY,
};
use precedent::{
    domain::{
        ErrorKind, Result, Tenant,
        event::{Event, Kind},
        message::{Intent, Submission},
        policy::Policy,
        proposal::{ParseOptions, Proposal},
        submission,
        time::{DAY, Time},
    },
    encoding::avro::Record,
    jobs::{
        PolicyCache,
        integrity::verify,
        pipeline::{
            archiver::{self, merge::merge},
            chainer::{self, Chainer},
        },
    },
    storage::{
        archive::{Archive, Store},
        lock,
        log::{kafka::Topic, memory::partition_of},
        trail::{
            Trail,
            parallel::{cores, in_order},
        },
    },
};
use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

/// The day of each decision. The first `ARCHIVED` events are archived two at a time before the race.
const DAYS: [i64; 15] = [0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3];
const ARCHIVED: usize = 8;
/// Some are in the archive, some in the first archiver's batch, and some in neither.
const ERASED: [(i64, i64); 3] = [(3, 3), (6, 10), (14, 15)];
const FIRST_ARCHIVERS_BATCH: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Writer {
    Archiver,
    ErasingArchiver,
    Merge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    /// It goes on after the others.
    Pause,
    Crash,
    /// It crashes with a request on the way, which lands after the others.
    LateRequest,
}

#[derive(Clone, Copy, Debug)]
struct Race {
    stopped: Writer,
    how: Stop,
    others: [Writer; 2],
}

fn tenant() -> Tenant {
    "north".parse().unwrap()
}

fn archive_on(bucket: Arc<Bucket>) -> Archive {
    Archive { store: Store::bucket("memory", bucket) }
}

/// A cluster that has recorded the decisions, and then the erasure.
fn recorded() -> Cluster {
    let cluster = Cluster::new(0, None);
    let partition = partition_of(&tenant(), PARTITIONS);
    let send =
        |submission: Submission| cluster.state().produce((Topic::Decisions, partition), submission.encode().unwrap());
    let compiled = PolicyCache::default();
    let policy: Arc<Policy> = compiled.of(precedent::domain::policy::EMPTY).unwrap();
    let time = |day: i64| Time((19_000 + day) * DAY);
    for (number, day) in DAYS.into_iter().enumerate() {
        let text = format!(r#"{{"tenant": "north", "agent": "a", "action": "pay", "args": {{"n": {number}}}}}"#);
        let proposal = Proposal::parse(text.as_bytes(), &ParseOptions::default()).unwrap();
        send(submission::prepare(&policy, proposal, &KEY, time(day)));
    }
    let mut erasure = Event::draft(tenant(), Kind::Erased.name(), time(3));
    erasure.put_detail("seqs", ERASED);
    send(Submission::new(Intent::Record, erasure));

    let chainer = Chainer { compiled: &compiled, key: KEY };
    let archive = archive_on(Arc::default());
    let mut worker = chainer::service::Worker::start(&chainer, Arc::new(cluster.clone()), &archive, partition).unwrap();
    worker.round(usize::MAX).unwrap();
    cluster
}

fn archive_events(cluster: &Cluster, archive: &Archive, most: usize) -> Result<()> {
    let mut worker = archiver::worker::Worker::start(cluster, archive, partition_of(&tenant(), PARTITIONS))?;
    for _ in 0..most {
        worker.take(Duration::ZERO)?;
    }
    worker.flush(|_| Ok(()))?;
    worker.halted().values().next().cloned().map_or(Ok(()), Err)
}

fn write(writer: Writer, cluster: &Cluster, archive: &Archive) -> Result<()> {
    match writer {
        Writer::Archiver => archive_events(cluster, archive, FIRST_ARCHIVERS_BATCH),
        Writer::ErasingArchiver => archive_events(cluster, archive, 2 * DAYS.len()),
        Writer::Merge => merge(archive, &tenant(), 0, 2).map(drop),
    }
}

/// Gives whether the stopped writer came as far as this request.
fn run(race: Race, request: usize) -> Result<bool, String> {
    let cluster = recorded();
    let bucket = Arc::new(Bucket::default());
    let archive = archive_on(bucket.clone());
    for _ in 0..ARCHIVED / 2 {
        archive_events(&cluster, &archive, 2).unwrap();
    }

    let others_result = Arc::new(Mutex::new(None));
    let before_call = {
        let (cluster, archive, result) = (cluster.clone(), archive.clone(), others_result.clone());
        let calls = AtomicUsize::new(0);
        move || {
            let call = calls.fetch_add(1, Ordering::SeqCst);
            if call == request {
                // This runs inside the client's runtime, where the others could not wait for their own requests.
                let others = || race.others.iter().try_for_each(|other| write(*other, &cluster, &archive));
                *lock(&result) = Some(thread::scope(|scope| scope.spawn(others).join().unwrap()));
            }
            match race.how {
                Stop::Pause => true,
                Stop::Crash => call < request,
                Stop::LateRequest => call <= request,
            }
        }
    };
    let stopped_result = write(race.stopped, &cluster, &archive_on(Arc::new(bucket.client(Box::new(before_call)))));
    let Some(others_result) = lock(&others_result).take() else { return Ok(false) };
    others_result.map_err(|error| format!("another writer failed: {error}"))?;
    match stopped_result {
        Err(error) if race.how == Stop::Pause || error.kind() != ErrorKind::Failed => {
            return Err(format!("the stopped writer failed: {error}"));
        }
        _ => {}
    }

    // After a crash the next archiver comes, and so does its upkeep. After a pause nothing may be left to mend.
    if race.how != Stop::Pause {
        for writer in [Writer::ErasingArchiver, Writer::Merge] {
            write(writer, &cluster, &archive).map_err(|error| format!("the next writer failed: {error}"))?;
        }
    }
    check_archive(&cluster, &archive).map_err(|error| error.to_string())?.map_or(Ok(true), Err)
}

/// Gives what is wrong with the archive, if anything is.
fn check_archive(cluster: &Cluster, archive: &Archive) -> Result<Option<String>> {
    let trail = Trail::of_archive(archive.clone());
    check::readers(cluster, &trail)?;
    let verified = verify::trail(&trail, None, &Default::default(), &())?;
    if !verified.intact {
        return Ok(Some(format!("it does not verify: {:?}", verified.breaks)));
    }
    for file in archive.files(&tenant())? {
        for event in archive.open(&file)?.events()? {
            let is_erased = ERASED.iter().any(|(first, last)| (*first..=*last).contains(&event.seq));
            if event.action.is_some() && event.args.is_none() != is_erased {
                return Ok(Some(format!("#{} has the inputs {:?} in {}", event.seq, event.args, file.object.name)));
            }
        }
    }
    let is_indexed = archive.store.list("manifests")?.iter().any(|object| object.name.ends_with(".keys"));
    Ok(if is_indexed { None } else { Some("it has no index".to_owned()) })
}

#[test]
fn a_writer_may_stop_at_any_request() {
    use Writer::{Archiver, ErasingArchiver, Merge};
    let mut races = Vec::new();
    for (stopped, [a, b]) in [
        (Archiver, [ErasingArchiver, Merge]),
        (ErasingArchiver, [Archiver, Merge]),
        (Merge, [Archiver, ErasingArchiver]),
    ] {
        for how in [Stop::Pause, Stop::Crash, Stop::LateRequest] {
            races.extend([[a, b], [b, a]].map(|others| Race { stopped, how, others }));
        }
    }
    let run_at_every_request = |race: &Race| {
        for request in 0.. {
            if !run(*race, request).map_err(|why| format!("{race:?}, at request {request}: {why}"))? {
                return Ok::<_, String>(request);
            }
        }
        unreachable!()
    };
    in_order(&races, cores(), run_at_every_request, |race, requests| {
        let requests = requests.unwrap_or_else(|why| panic!("{why}"));
        println!("{race:?}: {requests} requests");
        assert!(requests > 10, "{race:?} had next to nothing to do");
        Ok(true)
    })
    .unwrap();
}
