//! Stands in for `cloud.rs` in a build without the `cloud` feature.

use object_store::ObjectStore;

pub(super) fn connect(_: &str, _: &str, _: &[(String, String)]) -> Result<Box<dyn ObjectStore>, String> {
    Err("this build keeps an archive only in a folder; turn on the `cloud` feature of precedent".to_owned())
}
