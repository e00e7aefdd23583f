//! Sends each of the chainer's answers to the topic where its caller waits.

use super::{
    broker::{Broker, Producer},
    correlation,
    topic::Topic,
};
use crate::domain::{
    Result, Tenant,
    message::{Answer, Origin, SourceOffset, Status},
    time::Time,
    trace,
};
use crate::encoding::avro::{FleetAnswer, Record, Rejected, Reply};
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

/// After an answers topic could not be made, the next try waits this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// An answer and whom it is for.
pub struct Outgoing {
    pub origin: Origin,
    pub tenant: Tenant,
    pub request_id: Option<String>,
    pub recorded_at: Time,
    pub answer: Answer,
}

impl Outgoing {
    /// The tenant to name in a record that agents read. The reserved tenant of the defaults is never named there.
    fn named_tenant(&self) -> Option<Tenant> {
        if self.tenant.is_defaults() { None } else { Some(self.tenant.clone()) }
    }
}

enum AnswersTopic {
    Available(String),
    Missing { since: Instant },
}

pub(super) struct AnswerRouter {
    broker: Arc<dyn Broker>,
    /// The answers topic that serves each requests topic.
    topics: BTreeMap<String, AnswersTopic>,
}

impl AnswerRouter {
    pub fn new(broker: Arc<dyn Broker>) -> Self {
        Self { broker, topics: BTreeMap::new() }
    }

    /// Finds or makes the topics that these answers need. It must come before the transaction that calls `send`.
    pub fn prepare(&mut self, answers: &[Outgoing]) -> Result<()> {
        for outgoing in answers {
            if let Some(request) = &outgoing.origin.place {
                self.prepare_topic(&request.topic)?;
            }
        }
        Ok(())
    }

    /// A write to a missing topic would fail the transaction for every tenant. So the topic is made, or else its
    /// answers are left out. The shared answers topic cannot stand in for a tenant's own, since other tenants read it.
    fn prepare_topic(&mut self, requests_topic: &str) -> Result<()> {
        match self.topics.get(requests_topic) {
            Some(AnswersTopic::Available(_)) => return Ok(()),
            Some(AnswersTopic::Missing { since }) if since.elapsed() < RETRY_AFTER => return Ok(()),
            _ => {}
        }
        let address = self.broker.address();
        let name = requests_topic.replacen(&address.topic(Topic::Requests), &address.topic(Topic::Answers), 1);
        let topic = match self.broker.provide_answers(&name)? {
            Ok(()) => AnswersTopic::Available(name),
            Err(error) => {
                tracing::error!("decisions on {requests_topic} are recorded but not answered: {error}");
                AnswersTopic::Missing { since: Instant::now() }
            }
        };
        self.topics.insert(requests_topic.to_owned(), topic);
        Ok(())
    }

    pub fn send(&self, writer: &dyn Producer, outgoing: &Outgoing, traceparent: Option<&str>) -> Result<()> {
        let Some(request) = &outgoing.origin.place else { return self.send_reply(writer, outgoing) };
        if outgoing.answer.status == Status::Refused {
            self.send_rejection(writer, outgoing, request)?;
        }
        self.send_answer(writer, outgoing, request, traceparent)
    }

    /// Answers a command or a server, which handed its submission in directly.
    fn send_reply(&self, writer: &dyn Producer, outgoing: &Outgoing) -> Result<()> {
        let reply = Reply { correlation: outgoing.origin.correlation.clone(), answer: outgoing.answer.clone() };
        let topic = self.broker.address().topic(Topic::Replies);
        let partition = correlation::reply_partition(&reply.correlation, self.broker.partition_count());
        let value = reply.encode()?;
        writer.send(&topic, Some(partition), "", Some(&value), &[])
    }

    /// Reports a refused request on the rejected topic.
    fn send_rejection(&self, writer: &dyn Producer, outgoing: &Outgoing, request: &SourceOffset) -> Result<()> {
        let rejected = Rejected {
            request: request.clone(),
            tenant: outgoing.named_tenant(),
            cause: outgoing.answer.error.clone().unwrap_or_default(),
            recorded_at: outgoing.recorded_at,
            record: outgoing.origin.record.clone(),
        };
        let topic = self.broker.address().topic(Topic::Rejected);
        let value = rejected.encode()?;
        let headers = [("cause", rejected.cause.as_bytes())];
        writer.send(&topic, None, outgoing.tenant.as_str(), Some(&value), &headers)
    }

    /// Answers an agent, which wrote its request to a requests topic.
    fn send_answer(
        &self,
        writer: &dyn Producer,
        outgoing: &Outgoing,
        request: &SourceOffset,
        traceparent: Option<&str>,
    ) -> Result<()> {
        let answer = FleetAnswer {
            request: request.clone(),
            id: outgoing.request_id.clone(),
            tenant: outgoing.named_tenant(),
            correlation: outgoing.origin.correlation.clone(),
            status: outgoing.answer.status,
            decision: outgoing.answer.decision.clone(),
            error: outgoing.answer.error.clone(),
        };
        let mut headers = vec![("status", answer.status.name().as_bytes())];
        if let Some(decision) = &answer.decision {
            headers.push(("outcome", decision.outcome.name().as_bytes()));
        }
        if !answer.correlation.is_empty() {
            headers.push(("correlation", &answer.correlation));
        }
        if let Some(traceparent) = traceparent {
            headers.push((trace::HEADER, traceparent.as_bytes()));
        }
        let value = answer.encode()?;
        match &self.topics[&request.topic] {
            AnswersTopic::Available(topic) => {
                writer.send(topic, None, outgoing.tenant.as_str(), Some(&value), &headers)
            }
            AnswersTopic::Missing { .. } => Ok(()),
        }
    }
}
