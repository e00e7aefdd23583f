//! The evaluator's loop: it reads the requests topics, and writes to the decisions topic.

use super::{registry::SchemaRegistry, requests::Evaluator, throttle::Throttle};
use crate::domain::{Error, Result, message::Submission};
use crate::encoding::avro::Record;
use crate::jobs::{Stores, decide::gate::Gate};
use crate::storage::{
    Shutdown,
    log::kafka::{BorrowedMessage, Kafka, Message, Topic, Writer, group::Member},
    threads,
};
use std::{collections::BTreeMap, time::Duration};

const BATCH_RECORDS_MAX: usize = 2000;
/// How long a batch waits for its first record. It does not wait for later ones.
const FIRST_RECORD_WAIT: Duration = Duration::from_millis(100);

/// Runs until `shutdown` is requested. After a failure it joins its consumer group anew.
pub fn run(stores: &Stores, kafka: &Kafka, shutdown: &Shutdown) -> Result<()> {
    run_with_registry(stores, kafka, None, shutdown)
}

/// As `run`, with the URL of a schema registry for requests in its framing.
pub(crate) fn run_with_registry(
    stores: &Stores,
    kafka: &Kafka,
    registry_url: Option<&str>,
    shutdown: &Shutdown,
) -> Result<()> {
    let registry = || registry_url.map(SchemaRegistry::new).transpose();
    registry()?;
    let gate = Gate::new(stores);
    // A cluster that is not set up has no key. That ends the service at once, where later failures only restart it.
    gate.request_key()?;
    threads::keep_running("the evaluator", shutdown, || run_until_failure(stores, &gate, kafka, registry()?, shutdown));
    Ok(())
}

fn run_until_failure(
    stores: &Stores,
    gate: &Gate,
    kafka: &Kafka,
    registry: Option<SchemaRegistry>,
    shutdown: &Shutdown,
) -> Result<()> {
    let member = Member::of_requests(kafka)?;
    let decisions = DecisionsWriter::new(kafka)?;
    let mut evaluator = Evaluator::new(stores, gate, kafka, registry);
    let mut throttle = Throttle::new(kafka);
    while !shutdown.requested() {
        let runs = evaluate_batch(&member, &mut evaluator, &decisions)?;
        // Requests are marked as done only once their submissions are durable. After a crash between the two they are
        // evaluated and sent again, and the chainer drops the repeats by their source offsets.
        decisions.drain()?;
        for run in &runs {
            throttle.count(&run.topic, run.records);
        }
        member.done(&next_offsets(runs));

        refuse_unreadable_batches(&member, &mut evaluator, &decisions)?;
        throttle.adjust(&member);
        if member.is_stranded() {
            return Err(Error::failed("its group has given it no partition"));
        }
    }
    Ok(())
}

/// Evaluates the requests that wait, and queues their submissions. Gives what it has read.
fn evaluate_batch(member: &Member, evaluator: &mut Evaluator, decisions: &DecisionsWriter) -> Result<Vec<RecordRun>> {
    let mut runs: Vec<RecordRun> = Vec::new();
    let mut wait = FIRST_RECORD_WAIT;
    for _ in 0..BATCH_RECORDS_MAX {
        let Some(message) = member.poll(wait)? else {
            break;
        };
        wait = Duration::ZERO;
        let submission = evaluator.evaluate(&message)?;
        decisions.send(&submission)?;
        match runs.last_mut() {
            Some(run) if run.is_of_same_partition(&message) => run.add(&message),
            _ => runs.push(RecordRun::starting_with(&message)),
        }
    }
    Ok(runs)
}

/// Gets past the record batches that the client cannot unpack, and refuses their requests.
fn refuse_unreadable_batches(member: &Member, evaluator: &mut Evaluator, decisions: &DecisionsWriter) -> Result<()> {
    for batch in member.unreadable_batches()? {
        for refusal in evaluator.refuse_batch(&batch)? {
            decisions.send(&refusal)?;
        }
        // The refusals are durable before the batch is skipped, so a crash between the two only repeats them.
        decisions.drain()?;
        member.skip(&batch)?;
    }
    Ok(())
}

/// Records that were read one after another from one partition.
struct RecordRun {
    topic: String,
    partition: i32,
    next_offset: i64,
    records: usize,
}

impl RecordRun {
    fn starting_with(message: &BorrowedMessage) -> Self {
        Self {
            topic: message.topic().to_owned(),
            partition: message.partition(),
            next_offset: message.offset() + 1,
            records: 1,
        }
    }

    fn is_of_same_partition(&self, message: &BorrowedMessage) -> bool {
        self.partition == message.partition() && self.topic == message.topic()
    }

    fn add(&mut self, message: &BorrowedMessage) {
        self.next_offset = message.offset() + 1;
        self.records += 1;
    }
}

/// The next offset to read, by topic and partition. Of a partition's runs, the last one counts.
fn next_offsets(runs: Vec<RecordRun>) -> BTreeMap<(String, i32), i64> {
    runs.into_iter().map(|run| ((run.topic, run.partition), run.next_offset)).collect()
}

/// Writes each submission to its tenant's partition of the decisions topic.
struct DecisionsWriter<'a> {
    kafka: &'a Kafka,
    writer: Writer,
    topic: String,
}

impl<'a> DecisionsWriter<'a> {
    fn new(kafka: &'a Kafka) -> Result<Self> {
        let writer = Writer::gapless(&kafka.address)?;
        Ok(Self { kafka, writer, topic: kafka.address.topic(Topic::Decisions) })
    }

    /// Queues a submission. It is durable only after `drain`.
    fn send(&self, submission: &Submission) -> Result<()> {
        let tenant = &submission.draft.tenant;
        let partition = self.kafka.partition_of(tenant);
        let payload = submission.encode()?;
        self.writer.send(&self.topic, Some(partition), tenant.as_str(), Some(&payload), &[])
    }

    fn drain(&self) -> Result<()> {
        self.writer.drain()
    }
}
