//! `Kafka`, the handle that the rest of the program holds on a cluster.

use super::{
    Address, config::ConfigCache, connection::Connection, metadata, outage, reader::Reader, submit::Submitter, tail,
    topic::Topic,
};
use crate::domain::{
    Result, Tenant,
    digest::RequestKey,
    message::{Answer, Submission},
};
use crate::storage::{
    archive::Archive,
    lock,
    log::{Log, Sequencer, Tail, memory::partition_of},
    threads,
};
use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, Mutex, Once},
};

/// A connection to a cluster whose topics exist. Clones share it.
#[derive(Clone)]
pub struct Kafka(Arc<Shared>);

/// What the clones of a `Kafka` share.
pub struct Shared {
    pub address: Address,
    /// The number of partitions that the chains are spread over.
    pub partitions: i32,
    pub(super) connection: Arc<Connection>,
    config: Arc<ConfigCache>,
    /// The submitter is started on first use, and replaced after a fatal error.
    submitter: Mutex<Option<Arc<Submitter>>>,
    watching: Once,
}

impl Deref for Kafka {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Kafka {
    pub fn connect(address: &Address) -> Result<Self> {
        Connection::open(address).map(Self::on)
    }

    /// A connection that can read the audit topic after its partition count was changed, to archive it and move on.
    pub fn connect_to_drain(address: &Address) -> Result<Self> {
        Connection::open_by(address, Topic::Audit).map(Self::on)
    }

    fn on(connection: Connection) -> Self {
        let connection = Arc::new(connection);
        Self(Arc::new(Shared {
            address: connection.address.clone(),
            partitions: connection.partitions,
            config: Arc::new(ConfigCache::new(connection.clone())),
            connection,
            submitter: Mutex::new(None),
            watching: Once::new(),
        }))
    }

    /// Starts probing the cluster, for as long as this connection lives.
    pub fn watch(&self) {
        self.watching.call_once(|| {
            let connection = Arc::downgrade(&self.connection);
            threads::spawn("kafka-probe", move || outage::watch(connection));
        });
    }

    /// Fails while the probes of `watch` get no answer.
    pub fn check_up(&self) -> Result<()> {
        self.connection.check_up()
    }

    pub fn partition_of(&self, tenant: &Tenant) -> i32 {
        partition_of(tenant, self.partitions)
    }

    /// The first offset that is kept, and the one after the last that was written.
    pub fn offsets(&self, topic: Topic, partition: i32) -> Result<(i64, i64)> {
        self.connection.offsets(topic, partition)
    }

    /// A reader of one partition. It starts at `offset`, or at the first offset that is still kept if that is later.
    pub fn reader(&self, group: &str, topic: Topic, partition: i32, offset: i64) -> Result<Reader> {
        self.connection.reader(group, topic, partition, offset)
    }

    /// A topic's number of partitions, or `None` if there is no such topic.
    pub fn partitions_in(&self, topic: &str) -> Result<Option<i32>> {
        metadata::partition_count(&self.connection.probe, &self.address, topic)
    }

    /// The id that tells a topic from an earlier one of the same name.
    pub fn topic_id(&self, topic: &str) -> Result<String> {
        self.connection.topic_id(topic)
    }

    /// A topic's settings. The entry `replicas` is added, with the fewest replicas of any partition.
    pub fn describe(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let metadata = metadata::fetch(&self.connection.probe, &self.address, Some(topic))?;
        let partitions = metadata.topics().iter().flat_map(|found| found.partitions());
        let fewest_replicas = partitions.map(|partition| partition.replicas().len()).min();
        let mut settings = self.address.settings_of(&[topic])?.pop().unwrap_or_default();
        if let Some(count) = fewest_replicas {
            settings.insert("replicas".to_owned(), count.to_string());
        }
        Ok(settings)
    }

    /// Whether any process runs this stage. The answer is true if this account may not know.
    pub fn is_running(&self, stage: &str) -> Result<bool> {
        Ok(self.members(stage)? != Some(0))
    }

    /// How many processes run this stage, or `None` if this account may not know.
    pub fn members(&self, stage: &str) -> Result<Option<usize>> {
        self.connection.member_count(stage)
    }

    pub(crate) fn config(&self) -> &ConfigCache {
        &self.config
    }

    /// Every policy document now in force, with the baseline.
    pub fn documents(&self) -> Result<Vec<Arc<str>>> {
        self.config.documents()
    }

    /// Hands submissions to the chainer in order, and waits for their answers.
    pub(crate) fn send_to_chainer(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.check_up()?;
        self.submitter()?.submit(batch)
    }

    fn submitter(&self) -> Result<Arc<Submitter>> {
        let mut slot = lock(&self.submitter);
        if let Some(submitter) = &*slot
            && !submitter.has_fatal_error()
        {
            return Ok(submitter.clone());
        }
        let submitter = Arc::new(Submitter::start(&self.connection, &self.config)?);
        *slot = Some(submitter.clone());
        Ok(submitter)
    }
}

impl Log for Kafka {
    fn submit(&self, batch: Vec<Submission>, _: &Sequencer) -> Result<Vec<Answer>> {
        self.send_to_chainer(batch)
    }

    fn policy(&self, tenant: &Tenant) -> Result<Arc<str>> {
        self.config.policy(tenant)
    }

    fn refresh(&self) -> Result<()> {
        self.config.refresh()
    }

    fn request_key(&self) -> Result<RequestKey> {
        self.config.request_key()
    }

    fn tail(&self, archive: &Archive, only: Option<&Tenant>) -> Result<Tail> {
        tail::open(Arc::new(self.clone()), archive, only)
    }
}
