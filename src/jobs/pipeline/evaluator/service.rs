//! The evaluator on Kafka: the requests topics to the decisions topic.

use super::throttle::Throttle;
use crate::domain::{
    Error, Result, Tenant,
    message::{Origin, SourceOffset, Submission},
    proposal::{self, ParseOptions, Proposal},
    submission::{prepare, refusal},
};
use crate::encoding::avro::{MAGIC, Record, request_as_json};
use crate::jobs::{Stores, decide::gate::Gate};
use crate::storage::{
    Shutdown,
    log::kafka::{BorrowedMessage, Kafka, Message, Topic, UnreadableBatch, Writer, group, header},
    now, threads,
};
use std::{
    borrow::Cow,
    collections::BTreeMap,
    time::{Duration, Instant},
};

const BATCH_RECORDS_MAX: usize = 2000;
/// A small batch can claim millions of records, so only its first ones get a refusal each.
const REFUSALS_PER_BATCH_MAX: usize = 1000;
const CORRELATION_BYTES_MAX: usize = 1024;
/// A topic that is made again gets a new id, and its offsets start over.
const TOPIC_ID_AGE_MAX: Duration = Duration::from_secs(30);

pub fn run(stores: &Stores, kafka: &Kafka, shutdown: &Shutdown) -> Result<()> {
    Gate::new(&stores).request_key()?;
    threads::keep_running("the evaluator", shutdown, || {
        let (member, writer, decisions) = (
            group::Member::of_requests(kafka)?,
            Writer::gapless(&kafka.address)?,
            kafka.address.topic(Topic::Decisions),
        );
        let mut evaluator = Evaluator { stores, gate: Gate::new(stores), kafka, sources: BTreeMap::new() };
        let mut throttle = Throttle::new(kafka);
        let send = |submission: &Submission| {
            let tenant = &submission.draft.tenant;
            writer.send(&decisions, Some(kafka.partition_of(tenant)), tenant.as_str(), Some(&submission.encode()?), &[])
        };
        while !shutdown.requested() {
            // Runs of records from one partition: its name and number, the next offset, and how many.
            let (mut runs, mut wait) = (Vec::<((String, i32), i64, usize)>::new(), Duration::from_millis(100));
            for _ in 0..BATCH_RECORDS_MAX {
                let Some(message) = member.poll(std::mem::take(&mut wait))? else { break };
                send(&evaluator.submission(&message)?)?;
                match runs
                    .last_mut()
                    .filter(|((topic, partition), ..)| *partition == message.partition() && topic == message.topic())
                {
                    Some((_, next, records)) => (*next, *records) = (message.offset() + 1, *records + 1),
                    None => runs.push(((message.topic().to_owned(), message.partition()), message.offset() + 1, 1)),
                }
            }
            writer.drain()?;
            runs.iter().for_each(|((topic, _), _, records)| throttle.took(topic, *records));
            member.done(&runs.into_iter().map(|(place, next, _)| (place, next)).collect());
            for batch in member.unreadable_batches()? {
                evaluator.refusals(&batch)?.iter().try_for_each(send)?;
                writer.drain()?;
                member.skip(&batch)?;
            }
            throttle.adjust(&member);
            if member.is_stranded() {
                return Err(Error::failed("its group has given it no partition"));
            }
        }
        Ok(())
    });
    Ok(())
}

struct Evaluator<'a> {
    stores: &'a Stores,
    gate: Gate,
    kafka: &'a Kafka,
    sources: BTreeMap<String, Source>,
}

/// What is known of a requests topic.
struct Source {
    id: String,
    checked: Instant,
    last_offsets: BTreeMap<i32, i64>,
}

impl Evaluator<'_> {
    fn place(&mut self, topic: &str, partition: i32, offset: i64) -> Result<SourceOffset> {
        let is_fresh = |source: &Source| {
            source.checked.elapsed() < TOPIC_ID_AGE_MAX
                && source.last_offsets.get(&partition).is_some_and(|last| *last < offset)
        };
        if !self.sources.get(topic).is_some_and(is_fresh) {
            let id = self.kafka.topic_id(topic)?;
            // The chainer tells a repeat by topic id and offset, so it would drop another topic's requests.
            if id.bytes().all(|digit| digit == b'0') {
                return Err(Error::failed(format!(
                    "the cluster gives {topic} no id; use brokers that have topic ids, such as Kafka 2.8 or later"
                )));
            }
            let last_offsets = self.sources.remove(topic).map(|source| source.last_offsets).unwrap_or_default();
            self.sources.insert(topic.to_owned(), Source { id, checked: Instant::now(), last_offsets });
        }
        let source = self.sources.get_mut(topic).expect("it was just put there");
        source.last_offsets.insert(partition, offset);
        Ok(SourceOffset { topic: topic.to_owned(), topic_id: source.id.clone(), partition, offset })
    }

    /// The tenant that a requests topic is for, unless it is the shared one.
    fn tenant_of(&self, topic: &str) -> Result<Option<Tenant>> {
        let rest = topic.strip_prefix(&self.kafka.address.topic(Topic::Requests));
        rest.and_then(|rest| rest.strip_prefix('.')).map(Tenant::parse_unreserved).transpose()
    }

    /// Refuses the records of a batch that cannot be unpacked. Their answers carry nothing but their places.
    fn refusals(&mut self, batch: &UnreadableBatch) -> Result<Vec<Submission>> {
        let UnreadableBatch { topic, partition, offsets } = batch;
        let cause = Error::input(format!(
            "the batch at offsets {} to {} of {topic} partition {partition} is corrupt, or too large once it is decompressed; send its requests again in smaller batches",
            offsets.start,
            offsets.end - 1
        ));
        tracing::error!("{cause}");
        let tenant = self.tenant_of(topic).ok().flatten();
        let mut refusals = Vec::new();
        for offset in offsets.clone().take(REFUSALS_PER_BATCH_MAX) {
            let origin = Origin { place: Some(self.place(topic, *partition, offset)?), ..Origin::default() };
            refusals.push(self.addressed(refusal(&[], tenant.as_ref(), &cause, now()), origin));
        }
        Ok(refusals)
    }

    fn addressed(&self, submission: Submission, origin: Origin) -> Submission {
        Submission {
            origin: Some(origin),
            wants_event: false,
            known_tenant_only: self.stores.settings.refuse_unknown_tenants,
            ..submission
        }
    }

    fn submission(&mut self, message: &BorrowedMessage) -> Result<Submission> {
        let correlation = [c"correlation", c"correlation-id", c"correlation_id"]
            .iter()
            .find_map(|name| header(message, name))
            .unwrap_or_default();
        let mut origin = Origin {
            place: Some(self.place(message.topic(), message.partition(), message.offset())?),
            correlation: correlation[..correlation.len().min(CORRELATION_BYTES_MAX)].to_vec(),
            record: Vec::new(),
        };
        let payload = message.payload().unwrap_or_default();
        let bound = self.tenant_of(message.topic());
        let text = as_json(payload);
        let parsed = bound.clone().and_then(|tenant| {
            Proposal::parse(text.as_ref().map_err(Error::clone)?, &ParseOptions { tenant, zone: None })
        });
        let submission = match parsed {
            Ok(proposal) => {
                prepare(&*self.gate.policy(&proposal.0.tenant)?, proposal, &self.gate.request_key()?, now())
            }
            Err(cause) => {
                // Nothing can be masked in a record that cannot be read, so it is kept only if nothing has to be.
                self.gate.policy(&Tenant::defaults())?;
                let policies = self
                    .kafka
                    .documents()?
                    .iter()
                    .map(|document| self.stores.compiled.of(document))
                    .collect::<Result<Vec<_>>>()?;
                if !policies.iter().any(|policy| policy.record.withholds()) {
                    origin.record = payload[..payload.len().min(proposal::BYTES_MAX)].to_vec();
                }
                refusal(
                    text.as_deref().unwrap_or_default(),
                    bound.unwrap_or_else(|_| Some(Tenant::defaults())).as_ref(),
                    &cause,
                    now(),
                )
            }
        };
        Ok(self.addressed(submission, origin))
    }
}

fn as_json(payload: &[u8]) -> Result<Cow<'_, [u8]>> {
    match payload {
        [] => Err(Error::input("the record is empty; send a proposal as JSON or Avro")),
        [0, _, _, _, _, ..] => Err(Error::input(
            "the record has a schema registry's frame; send JSON, or Avro in the single-object encoding",
        )),
        _ if payload.starts_with(&MAGIC) => Ok(request_as_json(payload)?.into_bytes().into()),
        _ => Ok(payload.into()),
    }
}
