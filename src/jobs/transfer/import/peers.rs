//! What the importers of other gates' decisions and policies share.

use crate::domain::{Error, decision::Outcome};

/// The outcome that another gate means by this word. Our own names are understood too.
pub(super) fn outcome(word: &str) -> Option<Outcome> {
    match word {
        "redact" => Some(Outcome::Warn),
        "escalate" | "ask" => Some(Outcome::RequireApproval),
        "withhold" | "deny" => Some(Outcome::Block),
        ours => Outcome::named(ours),
    }
}

/// The error for a break in the hash chain of another gate's log.
pub(super) fn broken_chain(source: &str, cause: &str) -> Error {
    Error::input(format!("{source}'s own chain breaks here ({cause}); get an untouched copy of its log"))
}
