//! Results as people read them.

pub mod events;
pub mod explain;
mod html;
pub mod period;
pub mod replay;

use super::output::{Style, paint, row};
use crate::domain::text::{clip, counted, visible};
use crate::jobs::{
    integrity::verify::{BundleRange, Findings, Verification},
    policies::Version,
};

pub fn verification(verification: &Verification) -> String {
    let broken = verification.breaks.iter().map(|fault| {
        let hash = fault
            .hash
            .as_deref()
            .map_or("missing".to_owned(), |hash| format!("{}…", visible(&hash.chars().take(4).collect::<String>())));
        let headline =
            paint(format!("Audit chain BROKEN at event #{} ({hash}): {}", fault.seq, fault.cause), Style::Bad);
        format!("{headline}\n  In the chain of {}: {}.\n", fault.tenant, visible(&fault.detail))
    });
    if !verification.intact {
        return broken.collect();
    }
    let mut lines = vec![paint(format!("Audit chain intact — {} events verified.", verification.events), Style::Good)];
    lines.extend((verification.erased > 0).then(|| {
        format!("The inputs of {} are erased, each with a record of that.", counted(verification.erased, "event"))
    }));
    let unproven: u64 = verification.chains.iter().map(|chain| chain.seq as u64 - chain.proven).sum();
    lines.push(match verification.chains.iter().any(|chain| chain.proven > 0) {
        false => "The end is unproven: with no checkpoint to hand, a cut or rewritten tail would not show. Keep one from `precedent audit checkpoint`, and give it to `precedent audit verify --checkpoint`.".to_owned(),
        true if unproven > 0 => format!("The signed checkpoints hold. {} came after them, so that end is unproven.", counted(unproven, "event")),
        true => "The signed checkpoints hold, and cover every event.".to_owned(),
    });
    lines.extend(verification.self_signed_by.iter().map(|key| format!("They were checked against the bundle's own key, {}; to rule out a forgery, give the key that you trust as --key.", visible(key))));
    lines.join("\n")
}

pub fn findings(findings: &Findings) -> String {
    let mut lines = vec![verification(&findings.chains).trim_end().to_owned()];
    if let Some(range) = findings.range.as_ref().filter(|_| findings.chains.intact) {
        lines.push(bundle_range(range));
    }
    if let Some(tenant) = findings.untrusted_checkpoints.first() {
        lines.push(format!(
            "No trusted key signed the archive's newest checkpoint of {}, such as {tenant}, so it was not used; give its public key as --key.",
            counted(findings.untrusted_checkpoints.len() as u64, "chain")
        ));
    }
    lines.join("\n")
}

fn bundle_range(range: &BundleRange) -> String {
    let Some(made_at) = range.made_at else {
        return "This bundle's range is not signed, so it may be wider than its events; make the bundle again to prove it.".to_owned();
    };
    let whose = range.tenant.as_ref().map_or("every tenant".to_owned(), ToString::to_string);
    let since = range.since.map_or("the first event".to_owned(), |since| since.to_string());
    let until = range.until.map_or(made_at, |until| until.min(made_at));
    let proof = if range.complete {
        "The events on each side show that no decision in it is left out."
    } else {
        "Only that signature says that no decision in it is left out."
    };
    format!("The bundle's range is signed: {whose}, from {since} until {until}. {proof}")
}

pub fn version_rows(versions: &[Version]) -> Vec<Vec<String>> {
    let line = |version: &Version| {
        let kind = if version.rollback {
            "rollback"
        } else if version.inherited {
            "follows the default"
        } else {
            "applied"
        };
        let whom = if version.tenant.is_defaults() { "(default)" } else { version.tenant.as_str() };
        row![
            clip(&version.policy_hash, 64).chars().take(12).collect::<String>(),
            version.at,
            whom,
            clip(version.actor.as_deref().unwrap_or("-"), 40),
            kind,
            clip(version.reason.as_deref().unwrap_or_default(), 80)
        ]
    };
    [row!["Version", "Since", "Tenant", "By", "How", "Reason"]].into_iter().chain(versions.iter().map(line)).collect()
}
