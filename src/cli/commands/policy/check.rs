//! `policy check`: validates a policy file.

use crate::cli::{args::Global, exit::Exit, output};
use crate::domain::{Result, text::counted};
use crate::jobs::policies::{self, PolicyFile};
use std::path::Path;

pub fn run(global: &Global, path: &Path, strict: bool) -> Result<Exit> {
    let checked = PolicyFile::check(path)?;
    // The JSON describes an invalid policy too, so it is printed before the error is returned.
    if global.json {
        output::print_json(&policies::validation(&checked))?;
    }
    let file = checked?;
    let warnings = file.warnings();
    if !global.json {
        for warning in &warnings {
            output::warning(warning);
        }
        let mut counts = counted(file.policy.rules.len() as u64, "rule");
        if !warnings.is_empty() {
            counts += &format!(", {}", counted(warnings.len() as u64, "warning"));
        }
        output::print_line(format!("{} is valid: {counts}, version {}.", path.display(), file.policy.hash))?;
    }
    Ok(Exit::passed(!strict || warnings.is_empty()))
}
