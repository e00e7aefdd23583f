//! The log on Kafka. docs/kafka.md lists the topics and says how the stages keep their promises.

pub mod broker;
mod client;
mod config;
pub mod group;
pub mod lag;
mod native;
mod older_ids;
mod outage;
mod oversized;
pub mod state;
mod submit;
mod tail;
mod topics;

pub use super::Address;
pub use crate::compat::types::storage_log_kafka::*;
pub use client::{Reader, Writer};
pub use native::{flush, header};
pub(crate) use oversized::UnreadableBatch;
pub use rdkafka::{Message, message::BorrowedMessage};
pub use submit::batch_of;
pub use tail::{ArchiveOffset, trail_on};
pub use topics::{Topic, TopicPlan, TopicState};

use super::{Log, Sequencer, Tail};
use crate::domain::{
    Error, Result, Tenant,
    digest::RequestKey,
    message::{Answer, Submission},
};
use crate::storage::{archive::Archive, lock};
use rdkafka::{
    ClientConfig,
    consumer::{BaseConsumer, Consumer},
};
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

impl Address {
    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("client.id", "precedent")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "1000");
        config.extend(self.properties.iter().cloned());
        config.set("bootstrap.servers", &self.brokers).set("allow.auto.create.topics", "false");
        config
    }

    #[doc(hidden)]
    pub fn topic(&self, topic: Topic) -> String {
        self.name(topic.name())
    }
}

/// A connection to a cluster whose topics exist.
#[derive(Clone)]
pub struct Kafka(Arc<Shared>);

pub struct Shared {
    pub address: Address,
    pub partitions: i32,
    /// It sees past open transactions, so its high watermarks are the true ones.
    probe: BaseConsumer<client::Context>,
    config: Mutex<Option<config::Config>>,
    submitter: Mutex<Option<Arc<submit::Submitter>>>,
    outage: outage::Outage,
}

impl std::ops::Deref for Kafka {
    type Target = Shared;
    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Kafka {
    pub fn connect(address: &Address) -> Result<Self> {
        Self::connect_by(address, Topic::Decisions, &[Topic::Audit, Topic::State])
    }

    /// A connection that can read the audit topic after its partition count was changed, to archive it and move on.
    pub fn connect_to_drain(address: &Address) -> Result<Self> {
        Self::connect_by(address, Topic::Audit, &[])
    }

    fn connect_by(address: &Address, counted: Topic, alike: &[Topic]) -> Result<Self> {
        let probe = client::probe(address)?;
        let count = |topic| topics::partitions(&probe, address, &address.topic(topic));
        let missing = |topic| {
            Error::failed(format!("the topic {} does not exist on {}", address.topic(topic), address.brokers))
                .with_hint("run `precedent topics create`")
        };
        let partitions = count(counted)?.ok_or_else(|| missing(counted))?;
        for &topic in alike {
            let found = count(topic)?.ok_or_else(|| missing(topic))?;
            if found != partitions {
                return Err(topics::recounted(&address.topic(topic), found, partitions));
            }
        }
        Ok(Self(Arc::new(Shared {
            address: address.clone(),
            partitions,
            probe,
            config: Mutex::new(None),
            submitter: Mutex::new(None),
            outage: outage::Outage::default(),
        })))
    }

    pub fn partition_of(&self, tenant: &Tenant) -> i32 {
        super::memory::partition_of(tenant, self.partitions)
    }

    /// The first offset that is kept, and the one after the last that was written.
    pub fn offsets(&self, topic: Topic, partition: i32) -> Result<(i64, i64)> {
        let (topic, end) = (self.address.topic(topic), Instant::now() + self.address.timeout);
        loop {
            self.check_up()?;
            // A partition that is new, or whose leader is moving, has none for a moment.
            match self.probe.fetch_watermarks(&topic, partition, end.saturating_duration_since(Instant::now())) {
                Err(error) if Instant::now() < end && !client::is_lasting(&error) => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                fetched => return fetched.map_err(|error| self.probe.context().explain(&self.address, error)),
            }
        }
    }

    /// `None` if there is no such topic.
    pub fn partitions_in(&self, topic: &str) -> Result<Option<i32>> {
        topics::partitions(&self.probe, &self.address, topic)
    }

    /// Tells a topic from an earlier one of the same name.
    pub fn topic_id(&self, topic: &str) -> Result<String> {
        self.persist(|patience| native::topic_id(self.probe.client(), topic, patience))
    }

    /// Whether any process runs this stage. An account that may not know is told that one does.
    pub fn is_running(&self, stage: &str) -> Result<bool> {
        Ok(self.members(stage)? != Some(0))
    }

    /// How many processes run this stage; `None` if this account may not know.
    pub fn members(&self, stage: &str) -> Result<Option<usize>> {
        self.persist(|patience| group::members(&self.address, &self.address.name(stage), patience))
    }

    /// Asks again until the time-out, since a request may have gone to the one broker that has just died.
    fn persist<T>(&self, ask: impl Fn(Duration) -> Result<T>) -> Result<T> {
        let end = Instant::now() + self.address.timeout;
        loop {
            self.check_up()?;
            match ask(self.address.timeout.min(Duration::from_secs(5))) {
                Err(_) if Instant::now() < end => std::thread::sleep(Duration::from_millis(100)),
                answered => return answered,
            }
        }
    }

    fn config<T>(&self, read: impl FnOnce(&mut config::Config) -> Result<T>) -> Result<T> {
        match &mut *lock(&self.config) {
            Some(config) => read(config),
            empty => read(empty.insert(config::Config::load(self)?)),
        }
    }

    /// Hands submissions to the chainer in order, and waits for their answers.
    pub(crate) fn send_to_chainer(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.check_up()?;
        let submitter = match &mut *lock(&self.submitter) {
            Some(submitter) if !submitter.is_spent() => submitter.clone(),
            other => other.insert(Arc::new(submit::Submitter::start(self)?)).clone(),
        };
        submitter.submit(self, batch)
    }

    /// Every policy document now in force.
    pub fn documents(&self) -> Result<Vec<Arc<str>>> {
        self.config(|config| Ok(config.documents()))
    }
}

impl Log for Kafka {
    fn submit(&self, batch: Vec<Submission>, _: &Sequencer) -> Result<Vec<Answer>> {
        self.send_to_chainer(batch)
    }

    fn policy(&self, tenant: &Tenant) -> Result<Arc<str>> {
        self.config(|config| config.policy(tenant))
    }

    fn refresh(&self) -> Result<()> {
        self.config(|config| config.catch_up(self))
    }

    fn request_key(&self) -> Result<RequestKey> {
        self.config(|config| Ok(config.request_key()))
    }

    fn tail(&self, archive: &Archive, only: Option<&Tenant>) -> Result<Tail> {
        tail::open(Arc::new(self.clone()), archive, only)
    }
}
