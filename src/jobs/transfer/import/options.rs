//! The formats that history can be imported from, and the settings of an import.

use crate::domain::{Tenant, named_enum};
use jiff::tz::TimeZone;
use std::path::PathBuf;

named_enum! {
    Format, "format" {
        Proposals = "proposals",
        ClaudeCode = "claude-code",
        OpenAi = "openai",
        Otel = "otel",
        Opa = "opa",
        ShadowAudit = "shadowaudit",
        Memnox = "memnox",
    }
}

named_enum! {
    OpaSense, "sense" {
        /// A result that is true, or not empty, allows.
        Allow = "allow",
        Deny = "deny",
    }
}

/// The size limit of another tool's record, which can be a whole conversation or trace.
pub(super) const RECORD_BYTES_MAX: usize = 128 << 20;

#[derive(Clone, Default)]
pub struct Options {
    /// The format of the files. If it is left out, it is detected for each file.
    pub format: Option<Format>,
    /// The tenant of every record.
    pub tenant: Option<Tenant>,
    /// The agent, where the source names none.
    pub agent: Option<String>,
    /// The zone of times that name none.
    pub zone: Option<TimeZone>,
    /// ShadowAudit traces or approvals that hold the arguments of its audit rows.
    pub payloads: Vec<PathBuf>,
}
