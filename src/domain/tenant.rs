//! Tenant names.

use super::{Error, Result, serde_as_text, text};
use std::{fmt, str::FromStr, sync::Arc};

/// The name of a chain. Only parsing builds one, so it is safe in a path and in a topic name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant(Arc<str>);

const DEFAULTS: &str = "_default";

impl Tenant {
    /// The reserved chain that holds the default policy. No proposal can name it.
    pub fn defaults() -> Self {
        Self(DEFAULTS.into())
    }

    pub fn is_defaults(&self) -> bool {
        &*self.0 == DEFAULTS
    }

    /// A tenant that may send proposals: any chain but the reserved one.
    pub fn parse_unreserved(name: &str) -> Result<Self> {
        let rest = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.bytes().all(rest) {
            return Ok(Self(name.into()));
        }
        Err(Error::input(format!(
            "the tenant {} is not a valid name; use a letter or digit followed by up to 63 letters, digits, `.`, `_` or `-`",
            text::quote(name)
        )))
    }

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
