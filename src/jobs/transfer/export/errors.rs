//! The errors that several kinds of export share.

use crate::domain::Error;
use crate::storage::archive::Store;

pub(super) const UNWRITABLE: &str = "cannot write the export";

/// The error for an export that lost a race with another export to the same folder.
pub(super) fn contended(store: &Store) -> Error {
    Error::failed(format!("another export is writing to {}; when it has ended, run this one again", store.url))
}
