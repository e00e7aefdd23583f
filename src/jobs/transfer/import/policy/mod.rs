//! Translates other tools' policies into ours. What does not carry over exactly gives a warning that names its rule.

mod build;
mod memnox;
mod shadowaudit;
mod shadowaudit_rule;
mod source;
mod translation;
mod warnings;

pub use translation::{Peer, Translation, translate};
