//! Chooses whether people hear of a hold or an escalation at once, or in the next digest.

use crate::domain::named_enum;

/// No policy can send these categories to the digest.
const PROTECTED_CATEGORIES: [&str; 3] = ["security", "license", "cla"];

named_enum! {
    /// When the notifier reports a hold or an escalation.
    Route, "route" { Immediate = "email-immediate", Digest = "digest" }
}

/// The route, and a word that names the reason for it. `escalate_always` is the policy's `escalate.always`.
pub(crate) fn choose(escalate_always: &[String], category: Option<&str>, urgent: bool) -> (Route, &'static str) {
    let is_category = |listed: &str| category.is_some_and(|category| category.eq_ignore_ascii_case(listed));
    if PROTECTED_CATEGORIES.into_iter().any(is_category) {
        (Route::Immediate, "protected_category")
    } else if urgent {
        (Route::Immediate, "agent_requested")
    } else if escalate_always.iter().any(|listed| is_category(listed)) {
        (Route::Immediate, "always_escalate")
    } else {
        (Route::Digest, "routine")
    }
}
