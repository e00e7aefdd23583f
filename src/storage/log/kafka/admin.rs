//! Creates topics and reads their settings, through Kafka's admin API.

use super::{
    Address,
    client::{self, Context},
    metadata,
    topic::Topic,
};
use crate::domain::{Context as _, Error, Result};
use crate::storage::runtime;
use rdkafka::{
    admin::{AdminClient, AdminOptions, ConfigResourceResult, NewTopic, ResourceSpecifier, TopicReplication},
    error::RDKafkaErrorCode,
    metadata::MetadataPartition,
};
use std::collections::BTreeMap;

/// The number of replicas that stands for the cluster's default.
pub(super) const DEFAULT_REPLICAS: i32 = -1;

/// A topic as the cluster has it.
pub struct TopicState {
    pub kind: Topic,
    pub partitions: i32,
    /// The fewest replicas of any partition.
    pub replicas: usize,
    /// The fewest in-sync replicas of any partition.
    pub in_sync: usize,
    pub settings: BTreeMap<String, String>,
}

impl Address {
    /// Creates the wanted topics that are missing. Gives each name, and whether the topic is new. A `replicas` of -1
    /// takes the cluster's default.
    #[doc(hidden)]
    pub fn create(&self, wanted: &[(String, Topic)], partitions: i32, replicas: i32) -> Result<Vec<(String, bool)>> {
        let admin = self.admin_client()?;
        let options = AdminOptions::new().request_timeout(Some(self.timeout)).operation_timeout(Some(self.timeout));
        let topics: Vec<_> = wanted.iter().map(|(name, kind)| new_topic(name, *kind, partitions, replicas)).collect();
        let results = runtime().block_on(admin.create_topics(&topics, &options));
        let results = results.map_err(|error| admin.inner().context().explain(self, error))?;
        let mut created = Vec::new();
        for result in results {
            match result {
                Ok(name) => created.push((name, true)),
                Err((name, RDKafkaErrorCode::TopicAlreadyExists)) => created.push((name, false)),
                Err((name, code)) => {
                    return Err(Error::failed(format!("cannot create the topic {name}: {code}"))
                        .with_hint("check --replicas and this account's rights"));
                }
            }
        }
        Ok(created)
    }

    /// Every topic under the prefix that this account can see, by name, whether or not the topics fit together.
    #[doc(hidden)]
    pub fn inspect(&self) -> Result<BTreeMap<String, TopicState>> {
        let probe = client::probe(self)?;
        let metadata = metadata::fetch(&probe, self, None)?;
        let mut states = BTreeMap::new();
        for topic in metadata.topics() {
            if let Some(kind) = self.kind_of(topic.name()) {
                states.insert(topic.name().to_owned(), state_without_settings(kind, topic.partitions()));
            }
        }
        let names: Vec<&str> = states.keys().map(String::as_str).collect();
        let all_settings = self.settings_of(&names)?;
        for (state, settings) in states.values_mut().zip(all_settings) {
            state.settings = settings;
        }
        Ok(states)
    }

    /// The kind of a topic named `<prefix>.<kind>`, or `<prefix>.<kind>.<tenant>` if it is a tenant's own.
    fn kind_of(&self, topic: &str) -> Option<Topic> {
        let rest = topic.strip_prefix(&self.name(""))?;
        match rest.split_once('.') {
            Some((kind, _tenant)) => Topic::named(kind).filter(|kind| kind.is_agent_facing()),
            None => Topic::named(rest),
        }
    }

    /// The settings of each topic. They are empty for a topic whose settings this account may not see.
    pub(super) fn settings_of(&self, topics: &[&str]) -> Result<Vec<BTreeMap<String, String>>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let admin = self.admin_client()?;
        let options = AdminOptions::new().request_timeout(Some(self.timeout));
        let specifiers: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let resources = runtime().block_on(admin.describe_configs(&specifiers, &options));
        let resources = resources.map_err(|error| admin.inner().context().explain(self, error))?;
        Ok(resources.into_iter().map(settings_in).collect())
    }

    fn admin_client(&self) -> Result<AdminClient<Context>> {
        client::base_config(self).create_with_context(Context::default()).or_input("the Kafka settings are invalid")
    }
}

fn new_topic(name: &str, kind: Topic, partitions: i32, replicas: i32) -> NewTopic<'_> {
    let partitions = if kind == Topic::Config { 1 } else { partitions };
    let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
    topic = topic.set("unclean.leader.election.enable", "false");
    if replicas > 0 {
        let in_sync = if replicas >= 3 { "2" } else { "1" };
        topic = topic.set("min.insync.replicas", in_sync);
    }
    for (setting, value) in kind.settings() {
        topic = topic.set(setting, value);
    }
    topic
}

fn state_without_settings(kind: Topic, partitions: &[MetadataPartition]) -> TopicState {
    TopicState {
        kind,
        partitions: partitions.len() as i32,
        replicas: partitions.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0),
        in_sync: partitions.iter().map(|partition| partition.isr().len()).min().unwrap_or(0),
        settings: BTreeMap::new(),
    }
}

fn settings_in(resource: ConfigResourceResult) -> BTreeMap<String, String> {
    let Ok(resource) = resource else { return BTreeMap::new() };
    resource.entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()
}
