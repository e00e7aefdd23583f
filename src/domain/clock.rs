//! Checks a writer's clock against a second clock, so that a single wrong clock cannot shift a limit's time window.

use super::{
    Error, Result,
    event::LaterKind,
    message::{Intent, Submission},
    stop,
    time::{MINUTE, SECOND, Time},
};

/// How far apart two clocks may be, in milliseconds.
pub(crate) const SKEW_MAX: i64 = MINUTE;

/// The readings of two clocks at the moment when a submission was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clocks {
    /// The writer's clock, if it was read again after the event was drafted.
    pub writer: Option<Time>,
    /// The broker's clock on Kafka, or the machine's boot clock on the embedded log.
    pub reference: Time,
}

impl Clocks {
    /// Refuses a submission that would be dated wrongly. `tenant_clock` is the time of the tenant's last decision.
    pub(crate) fn check(&self, submission: &Submission, tenant_clock: Time) -> Result<()> {
        let drafted = submission.draft.recorded_at;
        if stop::is_change(&submission.draft) && submission.draft.expires_at.is_some() {
            return self.check_timed_stop(drafted);
        }
        // A token must be revocable whatever a clock says, and neither making nor revoking one affects a time window.
        if LaterKind::of(&submission.draft).is_some_and(LaterKind::is_about_token) {
            return Ok(());
        }
        let uses_windows = match submission.intent {
            // A policy change affects no time window, and an operator may need to make one while a clock is wrong.
            Intent::Activate | Intent::Inherit | Intent::SetDefault => return Ok(()),
            Intent::Decide | Intent::Review | Intent::Release => true,
            Intent::Ingest | Intent::Refuse | Intent::Record => false,
        };
        if drafted > self.reference.plus(SKEW_MAX) {
            return Err(self.skew_error(drafted, "ahead of"));
        }
        // An event is never dated before the tenant's last decision, so a slow clock does no harm to a busy tenant.
        let writer = self.writer.unwrap_or(drafted);
        let event_time = writer.max(tenant_clock);
        if uses_windows && event_time < self.reference.minus(SKEW_MAX) {
            return Err(self.skew_error(writer, "behind"));
        }
        Ok(())
    }

    /// A stop that was timed by a slow clock could have expired before it starts.
    fn check_timed_stop(&self, drafted: Time) -> Result<()> {
        if drafted > self.reference.plus(SKEW_MAX) {
            return Err(self.skew_error(drafted, "ahead of"));
        }
        if drafted < self.reference.minus(SKEW_MAX) {
            return Err(self.skew_error(drafted, "behind"));
        }
        Ok(())
    }

    fn skew_error(&self, writer: Time, direction: &str) -> Error {
        let seconds = writer.0.abs_diff(self.reference.0) / SECOND as u64;
        let allowed_seconds = SKEW_MAX / SECOND;
        Error::failed(format!(
            "the writer's clock says {writer}, which is {seconds} s {direction} the log's clock, and {allowed_seconds} s are allowed; nothing may go ahead until the wrong one is set. If the log is the embedded one and the time was corrected on purpose, delete the file `clock` in the data folder"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Tenant, event::Event, time::DAY};

    #[test]
    fn a_clock_is_refused_only_where_it_would_move_a_window() {
        let reference = Time(100 * DAY);
        // The writer's error, the age of the tenant's last decision, and whether the submission is taken.
        for (intent, error, idle, taken) in [
            (Intent::Decide, SKEW_MAX, 0, true),
            (Intent::Decide, SKEW_MAX + 1, 0, false),
            (Intent::Decide, 0, 30 * DAY, true),
            (Intent::Decide, -DAY, SKEW_MAX, true),
            (Intent::Decide, -DAY, SKEW_MAX + 1, false),
            (Intent::Release, -DAY, DAY, false),
            (Intent::Review, 2 * DAY, 0, false),
            (Intent::Ingest, 2 * DAY, 0, false),
            (Intent::Record, 2 * DAY, 0, false),
            (Intent::Record, -DAY, DAY, true),
            (Intent::Activate, 2 * DAY, 0, true),
        ] {
            let submission = Submission::new(intent, Event::draft(Tenant::default(), "", reference.plus(error)));
            let checked = Clocks { writer: None, reference }.check(&submission, reference.minus(idle));
            assert_eq!(checked.is_ok(), taken, "{intent} off by {error} ms after {idle} ms");
        }
    }
}
