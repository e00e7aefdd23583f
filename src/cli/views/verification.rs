//! The result of `audit verify` as text.

use crate::cli::output::{Style, paint};
use crate::domain::text::{counted, visible};
use crate::jobs::integrity::verify::{Break, BundleRange, Findings, Verification};

/// How many characters of a broken event's hash are shown.
const HASH_CHARS: usize = 4;

/// The state of the chains, followed by what is known of a bundle's range and of untrusted checkpoints.
pub fn findings(findings: &Findings) -> String {
    let mut lines = vec![chains(&findings.chains).trim_end().to_owned()];
    if findings.chains.intact
        && let Some(range) = &findings.range
    {
        lines.push(bundle_range(range));
    }
    if !findings.not_read.is_empty() {
        lines.push(format!(
            "Not read again: the first {} of {}, which the checkpoints cover, nor their policies, nor the parts of the index that reach back to them. A file among those that has since been damaged shows only without --incremental.",
            counted(findings.not_read.values().sum::<i64>() as u64, "event"),
            counted(findings.not_read.len() as u64, "chain")
        ));
    }
    if let Some(tenant) = findings.untrusted_checkpoints.first() {
        lines.push(format!(
            "No trusted key signed the archive's newest checkpoint of {}, such as {tenant}, so it was not used; give its public key as --key.",
            counted(findings.untrusted_checkpoints.len() as u64, "chain")
        ));
    }
    lines.join("\n")
}

/// Says where each chain is broken, or that all are intact. The first line is the headline.
pub fn chains(verification: &Verification) -> String {
    if !verification.intact {
        return verification.breaks.iter().map(broken_chain).collect();
    }
    let mut lines = vec![paint(format!("Audit chain intact — {} events verified.", verification.events), Style::Good)];
    if verification.erased > 0 {
        let erased = counted(verification.erased, "event");
        lines.push(format!("The inputs of {erased} are erased, each with a record of that."));
    }
    lines.push(checkpoint_coverage(verification));
    if let Some(key) = &verification.self_signed_by {
        lines.push(format!(
            "They were checked against the bundle's own key, {}; to rule out a forgery, give the key that you trust as --key.",
            visible(key)
        ));
    }
    lines.join("\n")
}

fn broken_chain(fault: &Break) -> String {
    let hash = match &fault.hash {
        Some(hash) => format!("{}…", visible(&format!("{hash:.HASH_CHARS$}"))),
        None => "missing".to_owned(),
    };
    let headline = paint(format!("Audit chain BROKEN at event #{} ({hash}): {}", fault.seq, fault.cause), Style::Bad);
    format!("{headline}\n  In the chain of {}: {}.\n", fault.tenant, visible(&fault.detail))
}

fn checkpoint_coverage(verification: &Verification) -> String {
    let unproven: u64 = verification.chains.iter().map(|chain| chain.seq as u64 - chain.proven).sum();
    let has_checkpoint = verification.chains.iter().any(|chain| chain.proven > 0);
    if !has_checkpoint {
        "The end is unproven: with no checkpoint to hand, a cut or rewritten tail would not show. \
         Keep one from `precedent audit checkpoint`, and give it to `precedent audit verify --checkpoint`."
            .to_owned()
    } else if unproven > 0 {
        format!("The signed checkpoints hold. {} came after them, so that end is unproven.", counted(unproven, "event"))
    } else {
        "The signed checkpoints hold, and cover every event.".to_owned()
    }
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
