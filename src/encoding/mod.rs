//! Domain values to bytes and back. Nothing here opens a file or a socket.

pub mod avro;
pub mod batch;
pub mod bundle;
pub mod chain;
pub mod checkpoint;
pub mod csv;
pub mod event_json;
pub(crate) mod key_file;
pub(crate) mod manifest;
pub mod ocsf;
pub mod parquet;
pub(crate) mod raw_json;
pub(crate) mod tallies;
pub mod yaml;
