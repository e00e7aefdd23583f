pub mod domain;
pub mod encoding;
pub mod storage;
