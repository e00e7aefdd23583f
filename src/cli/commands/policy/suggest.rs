//! `policy suggest`: prints a policy drawn from history.

use crate::cli::{
    args::{Filters, Global},
    output::{self, Bar},
};
use crate::domain::Result;
use crate::jobs::suggest::suggest;

pub fn run(global: &Global, filters: &Filters) -> Result<()> {
    let bar = Bar::new("reading the history", None);
    let suggestion = suggest(&global.trail()?, &filters.selection()?, &bar)?;
    bar.clear();
    output::print_result(global.json, &suggestion, || suggestion.yaml.trim_end().to_owned())?;
    output::flush()?;
    match &suggestion.trial {
        Some(trial) => output::note(trial),
        None => output::note("This history is too short to try a draft on its last fifth."),
    }
    Ok(())
}
