//! Stands between an MCP client and an MCP server on the standard streams, and puts every `tools/call` through the
//! gate. It forwards only messages that it has parsed, in the form in which it parsed them.

mod jsonrpc;
mod process;
mod relay;

pub use process::Proxy;
