//! The records on Kafka's topics, in Avro's single-object encoding. Their schemas are in schemas/.

mod codec;
mod direct;
#[cfg(feature = "kafka")]
pub(crate) mod framed;
mod records;
mod request;
mod schemas;

pub use codec::{Codec, MAGIC, Record};
pub use records::{FleetAnswer, Rejected, Reply, Request, Setting, State};
pub(crate) use request::request_as_json;
