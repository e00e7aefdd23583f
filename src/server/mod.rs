//! The ways in over a network or the standard streams. This layer turns requests into calls on jobs, and holds no
//! policy logic.

pub mod client;
mod console;
mod http;
mod listen;
pub mod mcp;
pub(crate) mod oidc;
mod operations;
mod queries;
mod raw_json;

pub use http::ROUTES;
pub use listen::{Listener, Tls};
