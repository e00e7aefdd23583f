//! OpenID Connect: takes a provider's access tokens, and signs people in to the console. docs/identity.md describes it.

mod claims;
mod code_flow;
mod provider;

pub(crate) use claims::ClaimNames;
pub(crate) use code_flow::Proof;
pub(crate) use provider::{Provider, ProviderSettings};
