//! Creates topics and reads their settings, through Kafka's admin API.

use super::{
    Address,
    client::{self, Context},
    metadata,
    oauth::SignedIn,
    topic::{NOTICES, Topic},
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

/// The settings that a managed cluster may keep to itself, with those that matter least first. No topic is ever made
/// without its clean-up policy or its record size, since records would be lost or a stage would stop.
const OPTIONAL_SETTINGS: [&str; 5] =
    ["segment.bytes", "segment.ms", "unclean.leader.election.enable", "min.insync.replicas", "message.timestamp.type"];
/// How many of those each try leaves out.
const OPTIONAL_SETTING_COUNTS: [usize; 5] = [0, 2, 3, 4, 5];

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
        let mut outcomes = BTreeMap::new();
        let mut refusal = None;
        for left_out in OPTIONAL_SETTING_COUNTS.map(|count| &OPTIONAL_SETTINGS[..count]) {
            let missing = wanted.iter().filter(|(name, _)| !outcomes.contains_key(name));
            let topics: Vec<_> =
                missing.map(|(name, kind)| new_topic(name, *kind, partitions, replicas, left_out)).collect();
            let results = runtime().block_on(admin.create_topics(&topics, &options));
            refusal = None;
            for result in results.map_err(|error| admin.inner().context().explain(self, error))? {
                match result {
                    Ok(name) => {
                        if !left_out.is_empty() {
                            tracing::warn!(
                                "the cluster refused some settings, so {name} was made without {}; `precedent doctor` checks the cluster's own values",
                                left_out.join(", ")
                            );
                        }
                        outcomes.insert(name, true);
                    }
                    Err((name, RDKafkaErrorCode::TopicAlreadyExists)) => drop(outcomes.insert(name, false)),
                    Err((name, code @ (RDKafkaErrorCode::InvalidConfig | RDKafkaErrorCode::PolicyViolation))) => {
                        refusal = Some(cannot_create(&name, code))
                    }
                    Err((name, code)) => return Err(cannot_create(&name, code)),
                }
            }
            if refusal.is_none() {
                break;
            }
        }
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        Ok(wanted.iter().map(|(name, _)| (name.clone(), outcomes.get(name) == Some(&true))).collect())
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
        if rest.split('.').next() == Some(NOTICES) {
            return Some(Topic::Answers);
        }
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

    fn admin_client(&self) -> Result<SignedIn<AdminClient<Context>>> {
        let admin = client::base_config(self)
            .create_with_context(Context::default())
            .or_input("the Kafka settings are invalid")?;
        SignedIn::new(admin, AdminClient::inner, self)
    }
}

fn cannot_create(topic: &str, code: RDKafkaErrorCode) -> Error {
    Error::failed(format!("cannot create the topic {topic}: {code}"))
        .with_hint("check --replicas and this account's rights")
}

fn new_topic<'a>(name: &'a str, kind: Topic, partitions: i32, replicas: i32, left_out: &[&str]) -> NewTopic<'a> {
    let partitions = if kind == Topic::Config { 1 } else { partitions };
    let mut settings = vec![("unclean.leader.election.enable", "false")];
    if replicas > 0 {
        settings.push(("min.insync.replicas", if replicas >= 3 { "2" } else { "1" }));
    }
    settings.extend(kind.settings());
    settings.retain(|(setting, _)| !left_out.contains(setting));
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
    settings.into_iter().fold(topic, |topic, (setting, value)| topic.set(setting, value))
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
