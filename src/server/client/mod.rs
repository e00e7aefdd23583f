//! How the hook and the MCP proxy ask the gate, in this process or over REST. Any failure stops the tool call.

mod gate;
mod local;
mod message;
mod rest;
mod transport;

pub use crate::compat::types::server_client::*;
pub use gate::{Clearance, Client};
pub use message::{read_message, read_result};
