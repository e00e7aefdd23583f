//! The trait through which a long job reports its progress.

use crate::domain::Result;

/// Is told how far a long job has come, and can cancel the job.
pub trait Progress: Sync {
    /// A stage begins, of `total` steps if that is known.
    fn begin(&self, _stage: &str, _total: Option<u64>) {}

    /// Some more steps are done. An error cancels the job.
    fn advance(&self, _steps: u64) -> Result<()> {
        Ok(())
    }
}

/// The unit value ignores all progress.
impl Progress for () {}
