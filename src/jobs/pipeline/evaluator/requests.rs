//! Turns one record of a requests topic into a submission: an evaluated proposal, another message, or a refusal.

use super::{registry::SchemaRegistry, sources::Sources};
use crate::domain::{
    Error, Result, Tenant,
    event::STORED_BYTES_MAX,
    message::{Origin, Submission},
    proposal::{ParseOptions, Proposal},
    submission::{prepare, refusal},
    trace,
};
use crate::encoding::avro::{MAGIC, framed::split_frame, request_as_json};
use crate::jobs::{Stores, decide::gate::Gate};
use crate::storage::{
    log::kafka::{BorrowedMessage, Kafka, Message, Topic, UnreadableBatch, header},
    now,
};
use std::{borrow::Cow, ffi::CStr};

/// A small batch can claim millions of records, so only its first ones get a refusal each.
const REFUSALS_PER_BATCH_MAX: usize = 1000;
/// The headers in which a request may carry a value for its answer to repeat. The first that is present counts.
const CORRELATION_HEADERS: [&CStr; 3] = [c"correlation", c"correlation-id", c"correlation_id"];
const CORRELATION_BYTES_MAX: usize = 1024;

pub(super) struct Evaluator<'a> {
    stores: &'a Stores,
    gate: &'a Gate,
    kafka: &'a Kafka,
    sources: Sources<'a>,
    registry: Option<SchemaRegistry>,
}

impl<'a> Evaluator<'a> {
    pub fn new(stores: &'a Stores, gate: &'a Gate, kafka: &'a Kafka, registry: Option<SchemaRegistry>) -> Self {
        Self { stores, gate, kafka, sources: Sources::new(kafka), registry }
    }

    /// The submission for a request. An invalid request gives a refusal; an error is a failure of the cluster.
    pub fn evaluate(&mut self, message: &BorrowedMessage) -> Result<Submission> {
        let source = self.sources.source_offset(message.topic(), message.partition(), message.offset())?;
        let mut origin = Origin { place: Some(source), correlation: correlation_of(message), record: Vec::new() };
        let payload = message.payload().unwrap_or_default();
        let topic_tenant = self.tenant_of_topic(message.topic());
        let json = as_json(payload, self.registry.as_mut());
        let mut submission = match parse(&topic_tenant, &json) {
            Ok(proposal) => {
                let policy = self.gate.joined_policy(&proposal.0.tenant)?;
                let key = self.gate.request_key()?;
                prepare(&policy, proposal, &key, now())
            }
            Err(cause) => {
                // Nothing can be masked in a record that cannot be read, so it is kept only if nothing has to be.
                if !self.may_any_policy_withhold()? {
                    origin.record = first_bytes(payload, STORED_BYTES_MAX);
                }
                // If the topic's name holds no valid tenant, the refusal must not go to one that the record names.
                let tenant = topic_tenant.unwrap_or_else(|_| Some(Tenant::defaults()));
                refusal(json.as_deref().unwrap_or_default(), tenant.as_ref(), &cause, now())
            }
        };
        if let Some(traceparent) = header(message, c"traceparent") {
            trace::note(&mut submission.draft, traceparent);
        }
        Ok(self.with_origin(submission, origin))
    }

    /// Refuses the records of a batch that cannot be unpacked. Their answers can name them only by their offsets.
    pub fn refuse_batch(&mut self, batch: &UnreadableBatch) -> Result<Vec<Submission>> {
        let UnreadableBatch { topic, partition, offsets } = batch;
        let cause = Error::input(format!(
            "the batch at offsets {} to {} of {topic} partition {partition} is corrupt, or too large once it is decompressed; send its requests again in smaller batches",
            offsets.start,
            offsets.end - 1
        ));
        tracing::error!("{cause}");
        let tenant = self.tenant_of_topic(topic).ok().flatten();
        let mut refusals = Vec::new();
        for offset in offsets.clone().take(REFUSALS_PER_BATCH_MAX) {
            let source = self.sources.source_offset(topic, *partition, offset)?;
            let origin = Origin { place: Some(source), ..Origin::default() };
            let submission = refusal(&[], tenant.as_ref(), &cause, now());
            refusals.push(self.with_origin(submission, origin));
        }
        Ok(refusals)
    }

    /// The tenant that a requests topic is for. The shared topic has none.
    fn tenant_of_topic(&self, topic: &str) -> Result<Option<Tenant>> {
        let shared_topic = self.kafka.address.topic(Topic::Requests);
        let name = topic.strip_prefix(&shared_topic).and_then(|rest| rest.strip_prefix('.'));
        name.map(Tenant::parse_unreserved).transpose()
    }

    /// Whether any tenant's policy masks or leaves out an input.
    fn may_any_policy_withhold(&self) -> Result<bool> {
        // Asking for a policy brings this process's copy of the policies up to date.
        self.gate.policy(&Tenant::defaults())?;
        let mut withholds = false;
        for document in &self.kafka.documents()? {
            let policy = self.stores.compiled.of(document)?;
            withholds |= policy.record.withholds();
        }
        Ok(withholds)
    }

    /// Adds what the chainer needs to answer a request from a topic.
    fn with_origin(&self, submission: Submission, origin: Origin) -> Submission {
        Submission {
            origin: Some(origin),
            wants_event: false,
            known_tenant_only: self.stores.settings.refuse_unknown_tenants,
            ..submission
        }
    }
}

/// The proposal, or the first of three faults: in the topic's name, in the record's encoding, or in its content.
fn parse(topic_tenant: &Result<Option<Tenant>>, json: &Result<Cow<[u8]>>) -> Result<Proposal> {
    let tenant = topic_tenant.clone()?;
    let json = json.as_ref().map_err(Error::clone)?;
    Proposal::parse_message(json, &ParseOptions { tenant, zone: None })
}

fn as_json<'a>(payload: &'a [u8], registry: Option<&mut SchemaRegistry>) -> Result<Cow<'a, [u8]>> {
    if let Some((schema_id, datum)) = split_frame(payload) {
        let Some(registry) = registry else {
            return Err(Error::input(
                "the record has a schema registry's frame, and the evaluator has no --schema-registry; send JSON, or Avro in the single-object encoding",
            ));
        };
        return Ok(Cow::Owned(registry.decode(schema_id, datum)?.into_bytes()));
    }
    match payload {
        [] => Err(Error::input("the record is empty; send a proposal as JSON or Avro")),
        _ if payload.starts_with(&MAGIC) => Ok(Cow::Owned(request_as_json(payload)?.into_bytes())),
        _ => Ok(Cow::Borrowed(payload)),
    }
}

fn correlation_of(message: &BorrowedMessage) -> Vec<u8> {
    let value = CORRELATION_HEADERS.iter().find_map(|name| header(message, name));
    first_bytes(value.unwrap_or_default(), CORRELATION_BYTES_MAX)
}

fn first_bytes(bytes: &[u8], most: usize) -> Vec<u8> {
    bytes[..bytes.len().min(most)].to_vec()
}
