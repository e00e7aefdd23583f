//! Tenant names.

use super::{Error, Result, serde_as_text, text};
use std::{fmt, str::FromStr, sync::Arc};

/// The name of a team or customer that has its own history and limits, and may have its own policy.
///
/// Make one with `"name".parse()`, or take `Tenant::default()`, whose name is `default`. Every name is checked, so a
/// tenant is safe to use in a file path and in a topic name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant(Arc<str>);

/// The name of the reserved chain.
const DEFAULTS: &str = "_default";
const NAME_BYTES_MAX: usize = 64;

impl Tenant {
    /// The reserved chain `_default`, which records the changes of the default policy. No proposal can name it.
    pub fn defaults() -> Self {
        Self(DEFAULTS.into())
    }

    /// Whether this is the reserved chain of [`Tenant::defaults`].
    pub fn is_defaults(&self) -> bool {
        &*self.0 == DEFAULTS
    }

    /// Reads the name of a tenant that may send proposals, which is any tenant but the reserved chain.
    ///
    /// A name is an ASCII letter or digit, followed by up to 63 letters, digits, `.`, `_` or `-`.
    pub fn parse_unreserved(name: &str) -> Result<Self> {
        let is_valid = name.len() <= NAME_BYTES_MAX
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if is_valid {
            return Ok(Self(name.into()));
        }
        Err(Error::input(format!(
            "the tenant {} is not a valid name; use a letter or digit followed by up to 63 letters, digits, `.`, `_` or `-`",
            text::quote(name)
        )))
    }

    /// The tenant's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Tenant {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for Tenant {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name == DEFAULTS { Ok(Self::defaults()) } else { Self::parse_unreserved(name) }
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.0)
    }
}

serde_as_text!(Tenant);
