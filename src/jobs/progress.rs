//! How long work reports its progress.

use crate::domain::Result;

/// Hears how long work is going. It can end the work by failing.
pub trait Progress: Sync {
    /// A stage begins, of `total` steps if that is known.
    fn begin(&self, _stage: &str, _total: Option<u64>) {}

    fn advance(&self, _steps: u64) -> Result<()> {
        Ok(())
    }
}

/// The unit value ignores all progress.
impl Progress for () {}
