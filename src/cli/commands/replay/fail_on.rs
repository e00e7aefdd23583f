//! `replay --fail-on`: turns a replay's reports into an exit status.

use crate::cli::{exit::Exit, output};
use crate::domain::{Error, Result, named_enum};
use crate::jobs::replay::Assessment;

named_enum! {
    FailOn, "--fail-on value" { Loosened = "loosened", Changed = "changed", NotReplayed = "not-replayed", Weakened = "weakened" }
}

impl FailOn {
    fn is_met_by(self, report: &Assessment) -> bool {
        match self {
            Self::Loosened => report.loosened > 0,
            Self::Changed => report.changed_count > 0,
            Self::NotReplayed => report.not_replayed.count > 0,
            Self::Weakened => !report.weakened().is_empty(),
        }
    }
}

/// Fails for the first of `conditions` that any report meets, and says why.
pub fn check(conditions: &[FailOn], reports: &[Assessment]) -> Result<Exit> {
    if !conditions.is_empty() && reports[0].total == 0 {
        return Err(Error::not_found(
            "there was no decision to replay, so --fail-on proves nothing; check the file, --data, --archive and the range",
        ));
    }
    if conditions.contains(&FailOn::Weakened) && reports[0].weakened_rules.is_none() {
        return Err(Error::not_found(
            "there was no policy to compare with, so --fail-on weakened proves nothing; give --against",
        ));
    }
    // The report must come out before the reason on standard error.
    output::flush()?;
    for &condition in conditions {
        let mut comparisons = reports.iter().flat_map(Assessment::comparisons);
        if let Some(report) = comparisons.find(|report| condition.is_met_by(report)) {
            output::print_diagnostic("failed", reason(condition, report));
            return Ok(Exit::Failed);
        }
    }
    Ok(Exit::Done)
}

fn reason(condition: FailOn, report: &Assessment) -> String {
    let subject = if condition == FailOn::Weakened { "rules" } else { "decisions" };
    let against = match &report.against {
        Some(version) => format!(" against {version:.12}"),
        None => String::new(),
    };
    format!("some {subject} are {condition}{against}, and --fail-on {condition} is set")
}
