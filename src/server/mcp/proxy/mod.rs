//! Stands between MCP clients and an MCP server, and puts every `tools/call` through the gate. It forwards only
//! messages that it has parsed, in the form in which it parsed them.
//!
//! `tool_calls` decides calls and records their results, whatever carries them. One client on the standard streams is
//! served by `relay`, whose server is a child `process`, or a remote `upstream` behind the `bridge`. Many clients over
//! HTTP are `served`.

mod bridge;
mod headers;
mod jsonrpc;
mod process;
mod relay;
mod served;
mod tool_calls;
mod upstream;

pub use process::Proxy;
pub(crate) use upstream::Upstream;
