//! `policy test`: runs example cases against a policy, and can first write them from recorded decisions.

use crate::cli::{
    args::{Filters, Global},
    exit::Exit,
    output::{self, Style, paint},
};
use crate::domain::{
    Error, Result,
    event::{Kind, Row},
    text::{clip, counted, visible},
};
use crate::encoding::yaml;
use crate::jobs::{
    PolicyCache,
    policies::{
        PolicyFile,
        cases::{self, Checkmark},
    },
    query::audit,
};
use crate::storage::{input::Input, now};
use serde_json::json;
use std::{collections::BTreeMap, path::PathBuf};

/// Only a decision smaller than this is written as a case.
const EVENT_BYTES_MAX: usize = 8192;
/// Writing stops at this size. The margin is for the last case, so that the file can still be read back.
const FILE_BYTES_MAX: usize = yaml::BYTES_MAX - 65_536;

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// A YAML list of cases
    cases: PathBuf,
    /// Write CASES from recorded decisions: a few for each action, rule and outcome
    #[arg(long)]
    write: bool,
    /// How many of each to write
    #[arg(long, default_value_t = 2, requires = "write", value_name = "COUNT")]
    each: usize,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let file = PolicyFile::load(&args.file)?;
    if args.write {
        write_cases(global, &args)?;
    }
    let name = args.cases.display().to_string();
    let cases_text = Input::open(&args.cases)?.text(yaml::BYTES_MAX)?;
    let results = cases::run(&file.policy, &name, &cases_text, now())?;
    let failures: Vec<_> = results.iter().filter(|result| !result.passed).collect();
    let failed = failures.len();
    let passed = results.len() - failed;
    let value = json!({"passed": passed, "failed": failed, "cases": results});
    output::print_result(global.json, &value, || {
        let failure_lines: String = failures.iter().map(|failure| failure_line(&name, failure)).collect();
        format!("{failure_lines}{passed} passed, {failed} failed")
    })?;
    Ok(Exit::passed(failed == 0))
}

fn failure_line(file_name: &str, failure: &Checkmark) -> String {
    format!(
        "{} {file_name}:{}: {}: expected {}, got {}\n",
        paint("FAIL", Style::Bad),
        failure.line,
        clip(&failure.name, 100),
        visible(&failure.expected),
        visible(&failure.got)
    )
}

fn write_cases(global: &Global, args: &Args) -> Result<()> {
    let name = args.cases.display();
    if args.cases.exists() {
        return Err(Error::input(format!("{name} is there already; name a new file to write")));
    }
    let RecordedCases { text, count } = recorded_cases(global, args)?;
    if count == 0 {
        return Err(Error::not_found("no recorded decision can stand as a case; widen the filters"));
    }
    output::write_text(Some(&args.cases), &text)?;
    output::note(format!("wrote {} to {name}; they hold real arguments", counted(count as u64, "case")));
    Ok(())
}

struct RecordedCases {
    /// The cases as YAML.
    text: String,
    count: usize,
}

/// Makes up to `--each` cases for each combination of action, rule and outcome in the trail.
fn recorded_cases(global: &Global, args: &Args) -> Result<RecordedCases> {
    let trail = global.trail()?;
    let selection = args.filters.selection()?;
    let compiled = PolicyCache::default();
    let mut policies_by_hash = BTreeMap::new();
    let mut counts = BTreeMap::new();
    let mut text = "# Recorded decisions, pinned. Each case starts from empty state.\n".to_owned();
    // The closure returns whether the scan should go on.
    audit::each(&trail, &selection, &BTreeMap::new(), |event| {
        if Row::kind(&event) != Some(Kind::Decided) {
            return Ok(true);
        }
        let Some(hash) = &event.policy_hash else { return Ok(true) };
        let combination = (event.action.clone(), event.rule.clone(), event.outcome);
        let count: &mut usize = counts.entry(combination).or_default();
        if *count < args.each && event.estimated_bytes() < EVENT_BYTES_MAX {
            if !policies_by_hash.contains_key(hash) {
                let document = trail.policy(hash)?;
                policies_by_hash.insert(hash.clone(), compiled.of(&document)?);
            }
            if let Some(case) = cases::write(&policies_by_hash[hash], &event)? {
                *count += 1;
                text += &case;
            }
        }
        Ok(text.len() < FILE_BYTES_MAX)
    })?;
    Ok(RecordedCases { text, count: counts.values().sum() })
}
