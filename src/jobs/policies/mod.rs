//! Policies: reading them from files, trying them on examples, changing the one in force, and finding past versions.
//! The baseline and stops are here too.

pub(crate) mod baseline;
pub mod cases;
mod change;
mod diagnostic;
mod documents;
mod file;
mod include;
pub(crate) mod sandbox;
pub(crate) mod stops;
pub mod sweep;
mod tenants;
mod versions;

pub use crate::compat::types::jobs_policies::*;
pub(crate) use change::Expected;
pub use change::Policies;
pub use diagnostic::Diagnostic;
pub(crate) use documents::source_within;
pub use documents::{resolve, source};
pub use file::{PolicyFile, filter, validation};
pub(crate) use tenants::Tenants;
pub use tenants::{TenantState, tenants};
pub(crate) use versions::readable_changes;
pub use versions::{Version, changes, current, history, in_force};
