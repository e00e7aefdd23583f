pub mod domain;
pub mod encoding;
pub mod jobs;
pub mod storage;
