//! The exit statuses of the command.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// The work is done, or the action may go ahead.
    Done = 0,
    /// A check failed, or the work could not be done.
    Failed = 1,
    BadInput = 2,
    /// The action is held for approval.
    Held = 3,
    Blocked = 4,
}

impl Exit {
    /// The status of a command that checks something.
    pub fn passed(passed: bool) -> Self {
        if passed { Self::Done } else { Self::Failed }
    }
}
