//! `precedent init`: writes a starter policy.

use crate::cli::{args::Global, exit::Exit, output};
use crate::domain::{Error, Result, named_enum};
use serde_json::json;
use std::path::PathBuf;

named_enum! {
    Starter, "starter" { Coding = "coding", Payments = "payments", Mail = "mail" }
}

impl Starter {
    pub(super) fn policy(self) -> &'static str {
        match self {
            Self::Coding => include_str!("../starters/coding.yaml"),
            Self::Payments => include_str!("../starters/payments.yaml"),
            Self::Mail => include_str!("../starters/mail.yaml"),
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// coding (a coding agent), payments, or mail (mail and data leaving the company)
    #[arg(default_value = "coding")]
    starter: Starter,
    /// Where to write it; - is standard output
    #[arg(long, default_value = "policy.yaml", value_name = "FILE")]
    out: PathBuf,
    /// Replace the file if it is there
    #[arg(long)]
    force: bool,
}

pub fn run(global: &Global, Args { starter, out, force }: Args) -> Result<Exit> {
    let name = out.display().to_string();
    if out.is_file() && !force {
        return Err(Error::input(format!("{name} is there already; give --out with another name, or --force")));
    }
    output::write_text(Some(&out), starter.policy())?;
    if name != "-" {
        let text = || {
            format!("Wrote {name}. Edit it, then:\n  precedent policy check {name}\n  precedent policy apply {name}")
        };
        output::print_result(global.json, &json!({"file": name, "starter": starter}), text)?;
    }
    Ok(Exit::Done)
}
