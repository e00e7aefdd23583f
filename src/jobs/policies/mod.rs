//! Policies: reading them, keeping them compiled, and their versions in the trail.

pub mod cases;
mod change;
mod file;
pub mod sweep;
mod versions;

pub use crate::compat::types::jobs_policies::*;
pub(crate) use change::Expected;
pub use change::Policies;
pub use file::{Diagnostic, PolicyFile, filter, validation};
pub use versions::{TenantState, Version, changes, current, history, in_force, resolve, source, tenants};
pub(crate) use versions::{Tenants, readable_changes};
