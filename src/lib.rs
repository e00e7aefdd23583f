pub mod domain;
pub mod encoding;
