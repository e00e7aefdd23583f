//! Picks the translator for a tool, and writes its result as a checked YAML policy.

use super::{memnox, shadowaudit, shadowaudit_rule::Dialect, source, warnings::Warnings};
use crate::domain::{Result, json::Json, named_enum, policy::node::Node, text::visible};
use crate::encoding::yaml;
use crate::jobs::policies::PolicyFile;
use serde::Serialize;
use std::path::Path;

named_enum! {
    /// A tool whose policies can be translated.
    Peer, "tool" { ShadowAudit = "shadowaudit", CapFence = "capfence", Memnox = "memnox" }
}

#[derive(Serialize)]
pub struct Translation {
    /// The policy in YAML, with the warnings as comments at its top.
    pub policy: String,
    pub warnings: Vec<String>,
}

/// Translates the policy file at `path`. `taxonomy` names the file with ShadowAudit's risk keywords.
pub fn translate(peer: Peer, path: &Path, taxonomy: Option<&Path>) -> Result<Translation> {
    let mut warnings = Warnings::default();
    let document = match peer {
        Peer::Memnox => source::read(path, |root| memnox::translate(root, &mut warnings))?,
        Peer::ShadowAudit => shadowaudit::translate(path, Dialect::ShadowAudit, taxonomy, &mut warnings)?,
        Peer::CapFence => shadowaudit::translate(path, Dialect::CapFence, taxonomy, &mut warnings)?,
    };
    let warnings = warnings.into_messages();

    let mut policy = format!("# Translated from {peer}.\n");
    for warning in &warnings {
        policy.push_str(&format!("# Note: {}\n", visible(warning)));
    }
    let root = Node::from_json(Json(&document.to_string()));
    policy.push_str(&yaml::write(&root));
    // Compiling the result keeps a policy that `policy apply` would refuse from being handed out.
    PolicyFile::parse("the translation", &policy)?;
    Ok(Translation { policy, warnings })
}
