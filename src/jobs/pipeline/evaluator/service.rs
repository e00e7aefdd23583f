//! The evaluator's loop: it reads the requests topics, and writes to the decisions topic.

use super::{
    batch::{Batch, Encoded},
    registry::SchemaRegistry,
    requests::Evaluator,
    throttle::Throttle,
};
use crate::domain::{Error, Result};
use crate::jobs::{Stores, decide::gate::Gate};
use crate::storage::{
    Shutdown,
    log::kafka::{Kafka, Topic, Writer, group::Member},
    threads,
};
use std::{mem, panic::resume_unwind, thread, time::Duration};

/// It is short, so that a batch leaves soon after the one before it is durable.
const WAIT_WHILE_WRITING: Duration = Duration::from_millis(1);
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
    let mut batch = Batch::default();
    while !shutdown.requested() {
        batch = write_and_evaluate_next(batch, &member, &mut evaluator, &decisions)?;
        for (topic, records) in batch.records_by_topic() {
            throttle.count(topic, records);
        }
        if member.has_met_unreadable() {
            write(mem::take(&mut batch), &member, &decisions)?;
            refuse_unreadable_batches(&member, &mut evaluator, &decisions)?;
        }
        throttle.adjust(&member);
        if member.is_stranded() {
            return Err(Error::failed("its group has given it no partition"));
        }
    }
    write(batch, &member, &decisions)
}

/// Requests are marked as done only once their submissions are durable. After a crash between the two they are
/// evaluated and sent again, and the chainer drops the repeats by their source offsets.
fn write(batch: Batch, member: &Member, decisions: &DecisionsWriter) -> Result<()> {
    decisions.write(&batch.submissions)?;
    member.done(&batch.next_offsets());
    Ok(())
}

/// As `write`, and it evaluates the next batch meanwhile. No record of that one is sent before this one is durable.
fn write_and_evaluate_next(
    batch: Batch,
    member: &Member,
    evaluator: &mut Evaluator,
    decisions: &DecisionsWriter,
) -> Result<Batch> {
    if batch.submissions.is_empty() {
        return evaluate_batch(member, evaluator, || false);
    }
    thread::scope(|scope| {
        let writing = threads::spawn_in(scope, "decisions", || decisions.write(&batch.submissions));
        let next = evaluate_batch(member, evaluator, || !writing.is_finished());
        writing.join().unwrap_or_else(|cause| resume_unwind(cause))?;
        member.done(&batch.next_offsets());
        next
    })
}

/// Evaluates the requests that wait, and those that come while the batch before is still being written.
fn evaluate_batch(member: &Member, evaluator: &mut Evaluator, is_writing: impl Fn() -> bool) -> Result<Batch> {
    let mut batch = Batch::default();
    while !batch.is_full() {
        let was_writing = is_writing();
        let wait = if was_writing {
            WAIT_WHILE_WRITING
        } else if batch.submissions.is_empty() {
            FIRST_RECORD_WAIT
        } else {
            Duration::ZERO
        };
        match member.poll(wait)? {
            Some(message) => batch.add(&message, &evaluator.evaluate(&message)?)?,
            None if was_writing => {}
            None => break,
        }
    }
    Ok(batch)
}

/// Gets past the record batches that the client cannot unpack, and refuses their requests.
fn refuse_unreadable_batches(member: &Member, evaluator: &mut Evaluator, decisions: &DecisionsWriter) -> Result<()> {
    for batch in member.unreadable_batches()? {
        let refusals: Vec<_> = evaluator.refuse_batch(&batch)?.iter().map(Encoded::of).collect::<Result<_>>()?;
        // The refusals are durable before the batch is skipped, so a crash between the two only repeats them.
        decisions.write(&refusals)?;
        member.skip(&batch)?;
    }
    Ok(())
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

    /// Returns once all of them are durable.
    fn write(&self, submissions: &[Encoded]) -> Result<()> {
        for Encoded { tenant, payload } in submissions {
            let partition = self.kafka.partition_of(tenant);
            self.writer.send(&self.topic, Some(partition), tenant.as_str(), Some(payload), &[])?;
        }
        self.writer.drain()
    }
}
