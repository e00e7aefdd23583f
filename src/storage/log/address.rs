//! Where a Kafka cluster is. Settings can name one even in a build that cannot connect to it.

use std::time::Duration;

/// How to reach a cluster.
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
    /// An address with the prefix `precedent`, no properties and the command's default time-out.
    pub fn new(brokers: &str) -> Self {
        Self {
            brokers: brokers.to_owned(),
            prefix: "precedent".to_owned(),
            properties: Vec::new(),
            timeout: Duration::from_secs(20),
        }
    }

    /// The full name of a topic, a group or a transaction.
    #[doc(hidden)]
    pub fn name(&self, part: &str) -> String {
        format!("{}.{part}", self.prefix)
    }
}
