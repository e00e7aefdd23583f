//! Sends a replay's results where the flags ask: to `--out`, to standard output and to the exit status.

use super::{args::Args, fail_on};
use crate::cli::{
    args::Global,
    exit::Exit,
    output,
    views::{self, replay::FileWriter},
};
use crate::domain::{Error, Result, text::quote};
use crate::jobs::{
    query::selection::Selection,
    replay::{Assessment, Line, Sink, check_lines},
};
use crate::storage::trail::Trail;
use serde_json::json;

pub struct Presenter<'a> {
    pub global: &'a Global,
    pub args: &'a Args,
    /// The name of each candidate, in the order of the reports.
    pub names: &'a [String],
    pub selection: &'a Selection,
    /// The trail, if one session of it is to be shown event by event.
    pub timeline_of: Option<&'a Trail>,
}

impl Presenter<'_> {
    /// Runs `replay`, which returns a report for each candidate. It gets a sink only if single lines are wanted.
    pub fn run(&self, replay: impl FnOnce(Option<Sink>) -> Result<Vec<Assessment>>) -> Result<Exit> {
        let mut timeline = Vec::new();
        let reports = self.collect(replay, &mut timeline)?;
        let found_nothing = timeline.is_empty() && reports[0].total == 0 && reports[0].unsupported_kinds.is_empty();
        if found_nothing && let Some(session) = &self.selection.session {
            return Err(Error::not_found(format!(
                "{} is no file, and no session with events in this range; `precedent audit sessions` lists them",
                quote(session)
            )));
        }
        if let Some(trail) = self.timeline_of {
            check_lines(trail, &timeline)?;
        }
        match &reports[..] {
            [report] if self.args.sweep.is_none() => self.print_one(report, &timeline)?,
            _ => self.print_side_by_side(&reports)?,
        }
        fail_on::check(&self.args.fail_on, &reports)
    }

    fn is_timeline(&self) -> bool {
        self.timeline_of.is_some()
    }

    /// Runs the replay, writes `--out` if it is given, and fills `timeline` if one is shown.
    fn collect(
        &self,
        replay: impl FnOnce(Option<Sink>) -> Result<Vec<Assessment>>,
        timeline: &mut Vec<Line>,
    ) -> Result<Vec<Assessment>> {
        let Some(path) = &self.args.out else {
            if !self.is_timeline() {
                return replay(None);
            }
            return replay(Some(&mut |_candidate, line| {
                timeline.push(line);
                Ok(())
            }));
        };
        output::write_to(Some(path), |out| {
            let mut writer = FileWriter::new(path, self.names, out)?;
            let reports = replay(Some(&mut |candidate, line| {
                if self.is_timeline() {
                    timeline.push(line.clone());
                }
                if line.changed || line.not_replayed.is_some() {
                    writer.add(candidate, line)?;
                }
                Ok(())
            }))?;
            writer.finish(&reports)?;
            Ok(reports)
        })
    }

    fn print_one(&self, report: &Assessment, timeline: &[Line]) -> Result<()> {
        let name = &self.names[0];
        let mut value = json!(report);
        if !self.is_timeline() {
            return output::print_result(self.global.json, &value, || views::replay::report(name, report));
        }
        value["session_id"] = json!(self.selection.session);
        value["decisions"] = json!(timeline);
        output::print_result(self.global.json, &value, || views::replay::timeline(name, report, timeline))
    }

    fn print_side_by_side(&self, reports: &[Assessment]) -> Result<()> {
        let mut candidates = Vec::new();
        for (name, report) in self.names.iter().zip(reports) {
            let mut value = json!(report);
            value["name"] = json!(name);
            candidates.push(value);
        }
        let swept_setting = self.args.sweep.as_deref().and_then(|spec| spec.split('=').next());
        let title = swept_setting.unwrap_or("policy");
        let text = || views::replay::side_by_side(title, self.names, reports);
        output::print_result(self.global.json, &json!({"candidates": candidates}), text)
    }
}
