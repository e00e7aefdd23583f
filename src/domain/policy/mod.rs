//! The policy language: checks a document, compiles it, and tests actions against the result.
//!
//! docs/policy.md describes the language for its users. The code is arranged like this:
//!
//! | Job | Modules |
//! |---|---|
//! | Compile a document into a [`Policy`] | `node`, `compile`, `rule_compiler` |
//! | Hold the result | `compiled`, `rule`, `outcome`, `route` |
//! | Join it with the baseline | `baseline` |
//! | Find the rules that an action can reach | `action_index`, `prefilter`, `keywords` |
//! | Test `match`, `when` and `unless` | `condition`, `field`, `truth`, `glob`, `glob_set`, `regexes`, `encoded` |
//! | Read shell lines | `bash` and `gaps`, or `shell` for decisions of the first `engine` |
//! | Find addresses, and test where they came from | `addresses`, `origin` |
//! | Test `during`, `after` and `limit` | `during`, `tracker`, `period` |
//! | Compute the risk score | `risk`, `score` |
//! | Keep values out of the trail | `record`, `masking` |
//! | Examine and compare policies | `lint`, `diff`, `weakening`, `implication`, `cover_index`, `columns` |
//!
//! To add an operator, follow the steps at the top of [`condition`]. `domain::decision` runs a compiled policy, and
//! nothing here imports it.

mod action_index;
pub(crate) mod addresses;
pub(crate) mod baseline;
mod bash;
pub mod columns;
mod compile;
mod compiled;
pub mod condition;
mod cover_index;
pub mod diff;
pub mod during;
mod encoded;
pub(crate) mod engine;
pub mod field;
mod gaps;
pub mod glob;
mod glob_set;
mod implication;
mod keywords;
pub(crate) mod likeness;
pub mod lint;
mod masking;
pub mod node;
pub(crate) mod origin;
pub(super) mod outcome;
pub(crate) mod period;
mod prefilter;
pub mod record;
mod regexes;
pub mod risk;
pub(super) mod route;
pub(super) mod rule;
mod rule_compiler;
#[cfg(test)]
mod samples;
pub(super) mod score;
pub mod shell;
pub mod tracker;
pub(super) mod truth;
pub(crate) mod weakening;

pub use compile::TOP_KEYS;
pub use compiled::{EMPTY, Plan, Policy};
pub use condition::{
    compiler::{MATCH_KEYS, OPERATORS},
    filter::Filter,
};
pub use rule::{Limit, Rule, TeamDecision};
pub use rule_compiler::RULE_KEYS;
