//! The event log on Kafka, where the chainer is a service.

use super::kafka_lag::Gauges;
use crate::domain::{
    Result, Tenant,
    digest::RequestKey,
    event::Event,
    message::{Answer, Submission},
    stop::Stop,
};
use crate::jobs::pipeline::chainer;
use crate::storage::{
    Shutdown,
    archive::Archive,
    lock,
    log::{
        EventLog, Log, LogLimits, POLL_BYTES_MAX, POLL_EVENTS_MAX, SharedTokens, Subscription, Tail,
        kafka::{ArchiveOffset, FollowedTails, Kafka, Message, Reader, Topic},
    },
    metrics::Readings,
    threads,
};
use std::{
    mem,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::Duration,
};

/// A batch spends most of its time waiting for the chainer, so several can be under way.
const BATCHES_IN_FLIGHT: usize = 4;

pub(super) struct KafkaLog {
    kafka: Kafka,
    archive: Archive,
    /// Whether this process may run a chainer while no other process does.
    may_stand_in: bool,
    request_key: OnceLock<RequestKey>,
    chainer: Mutex<ChainerState>,
    gauges: Mutex<Gauges>,
    tails: FollowedTails,
    /// Whether the process is a service. One that is not does better to read many partitions with one client.
    is_long_running: AtomicBool,
}

/// Where the chainer runs.
enum ChainerState {
    /// Nothing has been written yet, so nobody has asked.
    Unknown,
    /// The chainer is left to another process.
    Elsewhere,
    /// No chainer was running, so this process runs one until the log is dropped.
    StandIn { shutdown: Shutdown, thread: JoinHandle<()> },
}

impl KafkaLog {
    pub fn new(kafka: Kafka, archive: Archive, may_stand_in: bool) -> Self {
        let chainer = Mutex::new(ChainerState::Unknown);
        let tails = FollowedTails::new(Arc::new(kafka.clone()), archive.clone());
        Self {
            kafka,
            archive,
            may_stand_in,
            request_key: OnceLock::new(),
            chainer,
            gauges: Mutex::default(),
            tails,
            is_long_running: AtomicBool::new(false),
        }
    }

    fn start_stand_in(&self) -> Result<ChainerState> {
        // If the topics are not set up, the caller gets the error here. The thread could only log it.
        self.request_key()?;
        tracing::info!("no chainer is running, so this command stands in for one");
        let shutdown = Shutdown::default();
        let kafka = self.kafka.clone();
        let archive = self.archive.clone();
        let chainers_shutdown = shutdown.clone();
        let thread = threads::spawn("chainer", move || {
            if let Err(error) = chainer::service::run(&kafka, &archive, &chainers_shutdown) {
                tracing::error!("{error}");
            }
        });
        Ok(ChainerState::StandIn { shutdown, thread })
    }
}

impl EventLog for KafkaLog {
    fn prepare(&self) -> Result<()> {
        let mut chainer = lock(&self.chainer);
        if matches!(*chainer, ChainerState::Unknown) {
            // The question fails while the group's coordinator moves. That is no reason to fail, nor to stand in.
            let is_needed = self.may_stand_in && self.kafka.is_running("chainer") == Ok(false);
            *chainer = if is_needed { self.start_stand_in()? } else { ChainerState::Elsewhere };
        }
        Ok(())
    }

    fn submit(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.prepare()?;
        // Reading the key shows that the topics are set up, and that their partition count is still the same.
        self.request_key()?;
        self.kafka.send_to_chainer(batch)
    }

    fn active_policy(&self, tenant: &Tenant) -> Result<Arc<str>> {
        self.kafka.policy(tenant)
    }

    fn active_baseline(&self) -> Result<Option<Arc<str>>> {
        self.kafka.config().baseline()
    }

    fn stops(&self, only: Option<&Tenant>) -> Result<Vec<Stop>> {
        self.kafka.refresh()?;
        self.kafka.config().stops(only)
    }

    fn shares_tokens(&self) -> bool {
        true
    }

    fn shared_tokens(&self) -> Result<Arc<SharedTokens>> {
        self.kafka.config().tokens()
    }

    fn refresh_policies(&self) -> Result<()> {
        self.kafka.refresh()
    }

    fn request_key(&self) -> Result<RequestKey> {
        if let Some(key) = self.request_key.get() {
            return Ok(*key);
        }
        let key = self.kafka.request_key()?;
        Ok(*self.request_key.get_or_init(|| key))
    }

    fn tail(&self, only: Option<&Tenant>) -> Result<Tail> {
        if only.is_some() || self.is_long_running.load(Ordering::Relaxed) {
            return self.tails.open(only);
        }
        self.kafka.tail(&self.archive, only)
    }

    fn subscribe(&self) -> Result<Box<dyn Subscription + '_>> {
        let mut readers = Vec::new();
        for partition in 0..self.kafka.partitions {
            let (_, end) = self.kafka.offsets(Topic::Audit, partition)?;
            readers.push(self.kafka.reader("reader", Topic::Audit, partition, end)?);
        }
        Ok(Box::new(AuditReaders { readers }))
    }

    fn start_monitoring(&self) {
        self.is_long_running.store(true, Ordering::Relaxed);
        self.kafka.watch();
    }

    fn check_ready(&self) -> Result<()> {
        self.kafka.check_up()
    }

    fn status(&self, may_read_events: bool) -> Readings {
        let mut readings = Readings { log_up: self.check_ready().is_ok(), ..Readings::default() };
        if readings.log_up {
            lock(&self.gauges).read(&self.kafka, may_read_events, &mut readings);
        }
        readings
    }

    fn writers_backlog(&self) -> Result<u64> {
        Ok(0)
    }

    fn limits(&self) -> LogLimits {
        // The clients hold several copies of each record that is under way.
        LogLimits {
            batches_in_flight: BATCHES_IN_FLIGHT,
            timeout: Some(self.kafka.address.timeout),
            // Several tenants keep several partitions busy. With thousands, each archiving would leave a small file for each.
            history_tenants: 64,
            history_batch: 4096,
        }
    }
}

impl Drop for KafkaLog {
    fn drop(&mut self) {
        let chainer = mem::replace(&mut *lock(&self.chainer), ChainerState::Unknown);
        if let ChainerState::StandIn { shutdown, thread } = chainer {
            shutdown.request();
            // The thread has logged its own failure, and `threads` has noted any panic.
            let _ = thread.join();
        }
    }
}

/// Follows the chains with one reader for each partition of the audit topic.
struct AuditReaders {
    readers: Vec<Reader>,
}

impl Subscription for AuditReaders {
    fn poll(&mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for reader in &mut self.readers {
            let mut bytes = 0;
            for _ in 0..POLL_EVENTS_MAX {
                if bytes >= POLL_BYTES_MAX {
                    break;
                }
                match reader.poll(Duration::ZERO, |message| ArchiveOffset::event_in(message.payload()))? {
                    Some(Ok(event)) => {
                        bytes += event.estimated_bytes();
                        events.push(event);
                    }
                    // The archiver reports a record that cannot be read.
                    Some(Err(_)) => {}
                    None => break,
                }
            }
        }
        Ok(events)
    }
}
