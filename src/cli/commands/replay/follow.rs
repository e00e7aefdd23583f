//! `replay --follow`: reports on the history, and then prints each live decision that the candidate would change.

use super::{args::Args, candidates};
use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar},
    services,
    signals::shutdown_on_signal,
    views,
};
use crate::domain::{Error, Result, text::clip};
use crate::jobs::{
    query::selection::Selection,
    replay::{Assessment, Candidate, Line, Shadow},
};
use std::sync::Arc;

pub fn run(global: &Global, args: &Args, selection: &Selection, mut named: Vec<(String, Candidate)>) -> Result<Exit> {
    if !args.has_candidate() || named.len() != 1 {
        return Err(Error::input("--follow tries one candidate; give --policy once, or --baseline"));
    }
    let (name, candidate) = named.remove(0);
    let stores = Arc::new(global.stores()?);
    let may_fail = false;
    let reference = candidates::reference(global, args, &stores.trail()?, may_fail)?;
    let bar = Bar::new("replaying", None);
    let (mut shadow, history) = Shadow::start(&stores, selection, candidate, &reference, &bar)?;
    bar.clear();

    let shutdown = shutdown_on_signal();
    services::with_metrics(args.metrics_listen.as_deref(), &stores, "shadow", &shutdown, || {
        print_report(global, &name, &history)?;
        while !shutdown.requested() {
            output::flush()?;
            shadow.advance(&mut |line| print_change(global, &line))?;
        }
        Ok(())
    })?;
    print_report(global, &name, &shadow.take_report())?;
    Ok(Exit::Done)
}

/// With `--json`, a report takes one line like everything else, so that the output is JSON Lines.
fn print_report(global: &Global, name: &str, report: &Assessment) -> Result<()> {
    output::print_line(if global.json {
        serde_json::json!(report).to_string()
    } else {
        views::replay::report(name, report)
    })
}

fn print_change(global: &Global, line: &Line) -> Result<()> {
    if global.json {
        return output::print_line(serde_json::json!(line).to_string());
    }
    let cell = |text: &Option<String>| clip(text.as_deref().unwrap_or("-"), 60);
    let change = line.change.map_or("not replayed", |change| change.name());
    output::print_line(format!(
        "{}  {}  {}  {}  {change}: {} → {}  {}",
        line.at,
        line.audit_event_id,
        line.tenant,
        cell(&line.action),
        cell(&line.original),
        cell(&line.replayed),
        clip(&line.detail, 200)
    ))
}
