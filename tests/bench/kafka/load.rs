//! Sends lines of the scaled traffic as requests, and times each until it is committed on the audit topic.

use crate::clients::{Cluster, PATIENCE, take_batch};
use crate::{Result, or_exit};
use rdkafka::{
    Message,
    consumer::{BaseConsumer, Consumer},
    producer::BaseRecord,
};
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    path::PathBuf,
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

#[derive(clap::Args)]
pub struct Plan {
    /// Proposals, one a line, as traffic.py writes them
    file: PathBuf,
    /// Lines to pass over
    #[arg(long, default_value_t = 0)]
    skip: usize,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Requests a second. Latency then counts from when a request was due, however late it left [default: no pause]
    #[arg(long)]
    rate: Option<f64>,
    /// The most requests under way [default: no limit]
    #[arg(long)]
    window: Option<usize>,
}

/// The hex digits that follow `call_` in a request's id.
type Id = [u8; 20];
/// When each request that is under way was due.
type Pending = Mutex<HashMap<Id, Instant>>;

pub fn run(cluster: &Cluster, plan: &Plan) -> Result<Value> {
    let consumer = cluster.consumer("load", &[])?;
    consumer.assign(&cluster.ends(&cluster.name("audit"))?)?;
    let pending = Pending::default();
    let (sent, mut seen) = std::thread::scope(|scope| {
        let sender = scope.spawn(|| or_exit(send(cluster, plan, &pending)));
        let seen = or_exit(watch(&consumer, plan.count as usize, &pending));
        (sender.join().expect("the sender does not panic"), seen)
    });
    seen.latencies.sort_unstable_by(f32::total_cmp);
    let quantile = |share: f64| seen.latencies[(share * f64::from(plan.count)).ceil() as usize - 1];
    let unix = |time: SystemTime| time.duration_since(UNIX_EPOCH).map(|since| since.as_secs_f64());
    Ok(json!({
        "started": unix(sent.started)?, "first_seen": unix(seen.first)?, "last_seen": unix(seen.last)?,
        "p50": quantile(0.5), "p99": quantile(0.99), "bytes_sent": sent.bytes, "bytes_seen": seen.bytes,
    }))
}

struct Sent {
    started: SystemTime,
    bytes: usize,
}

fn send(cluster: &Cluster, plan: &Plan, pending: &Pending) -> Result<Sent> {
    let (writer, requests) = (cluster.writer(&[])?, cluster.name("requests"));
    let (mut file, mut line) = (BufReader::with_capacity(1 << 20, File::open(&plan.file)?), Vec::new());
    for _ in 0..plan.skip {
        file.skip_until(b'\n')?;
    }
    writer.connect(&requests)?;
    let (mut sent, start) = (Sent { started: SystemTime::now(), bytes: 0 }, Instant::now());
    for number in 0..plan.count {
        line.clear();
        file.read_until(b'\n', &mut line)?;
        let request = line.trim_ascii_end();
        let id = id_in(request).ok_or("the file has too few proposals, or one with no id")?;
        let due = plan.rate.map_or_else(Instant::now, |rate| start + Duration::from_secs_f64(f64::from(number) / rate));
        sleep(due.saturating_duration_since(Instant::now()));
        while plan.window.is_some_and(|most| pending.lock().unwrap().len() >= most) {
            sleep(Duration::from_millis(1));
        }
        pending.lock().unwrap().insert(id, due);
        let key = [text_after(request, b"\"tenant\":\""), text_after(request, b"\"session\":\"")].join(&b'/');
        writer.send(BaseRecord::to(&requests).key(&key[..]).payload(request))?;
        sent.bytes += request.len();
    }
    writer.drain();
    Ok(sent)
}

struct Seen {
    first: SystemTime,
    last: SystemTime,
    /// In milliseconds.
    latencies: Vec<f32>,
    bytes: usize,
}

/// Fails unless `count` requests arrive, each once.
fn watch(consumer: &BaseConsumer, count: usize, pending: &Pending) -> Result<Seen> {
    let (mut first, mut latencies, mut bytes, mut heard) = (None, Vec::with_capacity(count), 0, Instant::now());
    while latencies.len() < count {
        take_batch(consumer, count - latencies.len(), |message| {
            let record = message.payload().unwrap_or_default();
            // The copy's records are JSON. The gate's are Avro, with the kind of event near the start.
            if record.starts_with(b"{") || after(&record[..record.len().min(160)], b"action.decided").is_some() {
                let due = id_in(record).and_then(|id| pending.lock().unwrap().remove(&id));
                // The soak sends these calls of its own through a server.
                if due.is_none() && after(record, b"bench.held").is_some() {
                    return Ok(());
                }
                heard = Instant::now();
                latencies.push((heard - due.ok_or("a record came twice, or was never sent")?).as_secs_f32() * 1000.0);
                bytes += record.len();
                first.get_or_insert_with(SystemTime::now);
            }
            Ok(())
        })?;
        if heard.elapsed() > 2 * PATIENCE {
            return Err(format!("{} of {count} requests never reached the audit topic", count - latencies.len()).into());
        }
    }
    Ok(Seen { first: first.ok_or("nothing was sent")?, last: SystemTime::now(), latencies, bytes })
}

fn after<'a>(bytes: &'a [u8], mark: &[u8]) -> Option<&'a [u8]> {
    bytes.windows(mark.len()).position(|window| window == mark).map(|at| &bytes[at + mark.len()..])
}

fn id_in(record: &[u8]) -> Option<Id> {
    after(record, b"call_")?.first_chunk().copied()
}

fn text_after<'a>(request: &'a [u8], mark: &[u8]) -> &'a [u8] {
    after(request, mark).and_then(|rest| rest.split(|byte| *byte == b'"').next()).unwrap_or_default()
}
