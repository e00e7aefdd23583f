//! The step that records a prompt, a receipt or the end of a session, and what it shares with a release.

use super::{
    decide::Traffic,
    step::{EarlyExit, Step, StepResult},
};
use crate::domain::{
    event::Event,
    message::Answer,
    proposal::message::{MessageKind, unresolved_name},
    text::quote,
};

impl Step<'_> {
    /// Appends a message, unless it is a retry.
    pub fn record_message(&mut self, draft: Event, traffic: Traffic) -> StepResult<Answer> {
        self.exit_if_duplicate(&draft)?;
        exit_if_unresolved(&draft)?;
        // A receipt has its place by its decision, however late it is loaded.
        if traffic == Traffic::History && MessageKind::of(&draft) != Some(MessageKind::Receipt) {
            self.check_history_order(&draft)?;
        }
        self.exit_if_out_of_room(&draft)?;
        Ok(self.record_masked(draft)?)
    }
}

/// Refuses a message whose decision was looked for and not found.
pub(super) fn exit_if_unresolved(draft: &Event) -> StepResult<()> {
    let Some(name) = unresolved_name(draft) else { return Ok(()) };
    let whose = if draft.agent.is_some() || draft.session.is_some() { " of this agent and session" } else { "" };
    Err(EarlyExit::refused(format!(
        "the tenant `{}` has no decision {}{whose}; give the proposal's `id` or its event's, once the proposal is answered",
        draft.tenant,
        quote(name)
    )))
}
