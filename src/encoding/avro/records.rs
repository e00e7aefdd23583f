//! The types of record that exist only on Kafka's topics. Each has its fields in the order of its schema.

use crate::domain::{
    Tenant,
    message::{Answer, Decision, SourceOffset, Status},
    time::Time,
};
use serde::{Deserialize, Serialize};

/// A proposal on a requests topic. `args` and `context` hold JSON as text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub id: Option<String>,
    pub tenant: Option<String>,
    pub agent: String,
    pub model: Option<String>,
    pub on_behalf_of: Option<String>,
    pub session: Option<String>,
    pub action: String,
    pub target: Option<String>,
    pub environment: Option<String>,
    pub project: Option<String>,
    pub args: Option<String>,
    pub context: Option<String>,
    pub model_output: Option<String>,
    pub time: Option<Time>,
}

/// What an agent reads on the answers topic.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename = "Answer")]
pub struct FleetAnswer {
    /// The position of the request that this answers.
    pub request: SourceOffset,
    /// The request's `id`.
    pub id: Option<String>,
    pub tenant: Option<Tenant>,
    /// The request's correlation header.
    #[serde(with = "serde_bytes")]
    pub correlation: Vec<u8>,
    pub status: Status,
    pub decision: Option<Decision>,
    /// Why there is no decision.
    pub error: Option<String>,
}

/// A refused request, on the rejected topic.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rejected {
    pub request: SourceOffset,
    pub tenant: Option<Tenant>,
    pub cause: String,
    pub recorded_at: Time,
    /// The request's bytes. They may be left out if a policy withholds inputs.
    #[serde(with = "serde_bytes")]
    pub record: Vec<u8>,
}

/// The answer to a submission that a command or a server sent straight to the chainer, on the replies topic.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    /// The submission's correlation, by which the sender recognizes its reply.
    #[serde(with = "serde_bytes")]
    pub correlation: Vec<u8>,
    pub answer: Answer,
}

/// A value on the config topic: a policy document, or the cluster's settings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setting {
    pub value: String,
}

/// A piece of the chainer's state, on the state topic.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    /// The number of the snapshot that the piece belongs to.
    pub generation: i64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}
