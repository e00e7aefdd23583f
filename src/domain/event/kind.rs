//! The kinds of event.

use crate::domain::named_enum;

named_enum! {
    /// The kinds that this version knows. An event stores its kind as text, so that unknown kinds pass through.
    /// docs/event-format.md says what each kind records.
    Kind, "kind" {
        Decided = "action.decided",
        Escalation = "escalation.fired",
        Refused = "request.refused",
        PolicyActivated = "policy.activated",
        Granted = "approval.granted",
        Denied = "approval.denied",
        Expired = "approval.expired",
        Released = "action.released",
        Receipt = "receipt.recorded",
        Erased = "payload.erased",
        SessionEnded = "session.ended",
        SessionEscalated = "session.escalated",
    }
}

impl Kind {
    /// Whether an event of this kind answers a proposal.
    pub fn is_decision(self) -> bool {
        matches!(self, Self::Decided | Self::Escalation)
    }

    /// Whether an event of this kind moves the tenant's clock, which is the latest `at` of such events.
    pub fn keeps_time(self) -> bool {
        matches!(self, Self::Decided | Self::Escalation | Self::Granted | Self::Denied | Self::Released)
    }
}
