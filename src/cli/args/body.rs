//! The arguments that give the result of a tool or of a session.

use crate::domain::{Result, digest::Digest};
use crate::jobs::decide::receipts::Body;
use crate::storage::input::Input;
use std::path::PathBuf;

const FILE_BYTES_MAX: usize = 64 << 20;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct BodyArgs {
    /// A file with the result, as JSON or text; - is standard input
    file: Option<PathBuf>,
    /// The result itself
    #[arg(long, value_name = "TEXT")]
    result: Option<String>,
    /// Keep only this SHA-256 of the result
    #[arg(long, value_name = "HEX", value_parser = parse_digest)]
    digest: Option<Digest>,
}

impl BodyArgs {
    /// Clap lets at most one of the three arguments through.
    pub fn read(self) -> Result<Body> {
        if let Some(digest) = self.digest {
            return Ok(Body::Digest(digest));
        }
        if let Some(path) = self.file {
            let text = Input::open(&path)?.text(FILE_BYTES_MAX)?;
            return Ok(Body::Text(text));
        }
        Ok(self.result.map_or(Body::None, Body::Text))
    }
}

fn parse_digest(text: &str) -> Result<Digest> {
    text.trim_start_matches("sha256:").to_lowercase().parse()
}
