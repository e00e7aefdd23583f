//! The kinds of event that came after release 0.1. `Kind` is a released enum and cannot grow, so these have their own.

use super::{Column, Row};
use crate::domain::named_enum;

named_enum! {
    /// docs/event-format.md says what each kind records.
    LaterKind, "kind" {
        Prompt = "prompt.recorded",
        StopStarted = "stop.started",
        StopEnded = "stop.ended",
        BaselineActivated = "baseline.activated",
        TokenCreated = "token.created",
        TokenRevoked = "token.revoked",
    }
}

impl LaterKind {
    /// The event's kind, if it is one of these.
    pub(crate) fn of(event: &(impl Row + ?Sized)) -> Option<Self> {
        Self::named(event.text(Column::Kind)?)
    }

    pub(crate) fn is_about_stop(self) -> bool {
        matches!(self, Self::StopStarted | Self::StopEnded)
    }

    pub(crate) fn is_about_token(self) -> bool {
        matches!(self, Self::TokenCreated | Self::TokenRevoked)
    }
}
