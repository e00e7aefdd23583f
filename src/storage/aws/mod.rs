//! Credentials for Amazon's services, found as the AWS command line finds them.

#[cfg(feature = "kafka")]
mod msk;
#[cfg(feature = "cloud")]
mod profile;

#[cfg(feature = "kafka")]
pub(crate) use msk::{msk_token, region_of_broker};
#[cfg(feature = "cloud")]
pub(crate) use profile::Profile;
