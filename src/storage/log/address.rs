//! The address of a Kafka cluster. It is outside the `kafka` module because settings hold it in every build.

use std::time::Duration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

/// How to reach a Kafka cluster.
#[derive(Clone, Debug)]
pub struct Address {
    /// The bootstrap servers, as `host:port` separated by commas.
    pub brokers: String,
    /// The first part of every topic, group and transaction name.
    pub prefix: String,
    /// librdkafka properties, such as those for TLS and SASL.
    pub properties: Vec<(String, String)>,
    /// How long to wait for the cluster, and for an answer.
    pub timeout: Duration,
}

impl Address {
    /// An address with the prefix `precedent`, no properties and a time-out of 30 seconds.
    pub fn new(brokers: &str) -> Self {
        Self {
            brokers: brokers.to_owned(),
            prefix: "precedent".to_owned(),
            properties: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// The full name of a topic, a group or a transaction.
    #[doc(hidden)]
    pub fn name(&self, part: &str) -> String {
        format!("{}.{part}", self.prefix)
    }
}
