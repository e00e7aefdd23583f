//! The four answers that the gate can give.

use crate::domain::named_enum;

named_enum! {
    /// The gate's answer to a proposal. Outcomes are ordered from the loosest to the strictest.
    Outcome, "outcome" {
        /// The action may run.
        Allow = "allow",
        /// The action may run, and the decision carries a warning.
        Warn = "warn",
        /// The action is held until people grant or deny it.
        RequireApproval = "require_approval",
        /// The action must not run.
        Block = "block",
    }
}

impl Outcome {
    /// Whether an action with this outcome may run now. `enforced` is false under a policy with `mode: observe`,
    /// which lets every action run.
    pub fn goes_ahead(self, enforced: bool) -> bool {
        self <= Self::Warn || !enforced
    }
}
