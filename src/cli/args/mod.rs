//! The flags and arguments that several commands share.
//!
//! Throughout `cli`, the doc comment on a flag or a subcommand is its help text, and the order of the fields is the
//! order of the help.

mod body;
mod filters;
mod gate;
mod global;
mod oidc;
mod person;
mod policy;
mod proposal;
mod tls;
mod values;

pub use body::BodyArgs;
pub use filters::{Filters, Range};
pub use gate::GateArgs;
pub use global::Global;
pub use oidc::OidcArgs;
pub use person::PersonArgs;
pub use policy::resolve_policy;
pub use proposal::read_proposal;
pub use tls::ListenTls;
pub use values::{duration, key_value, time_bound};
