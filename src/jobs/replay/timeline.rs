//! Replays one session as a timeline, with a line for each of its events.

use super::{candidate::Candidate, line::Line, report::Report, run::Replay};
use crate::domain::Result;
use crate::jobs::query::{audit, selection::Selection};
use crate::storage::trail::Trail;

/// Replays one session and gives every line of it. `None` if there is no such session.
pub fn session(trail: &Trail, selection: &Selection, candidate: Candidate) -> Result<Option<(Report, Vec<Line>)>> {
    let mut lines = Vec::new();
    let mut keep_line = |_, line| {
        lines.push(line);
        Ok(())
    };
    let replay = Replay { trail, selection, every_line: true, progress: &() };
    let mut reports = replay.run(&[candidate], Some(&mut keep_line))?;
    let report = reports.remove(0);
    check_lines(trail, &lines)?;
    if lines.is_empty() && report.unsupported_kinds.is_empty() {
        return Ok(None);
    }
    Ok(Some((report, lines)))
}

/// Checks the hashes of the event behind each line, because a timeline shows those events as evidence.
pub(crate) fn check_lines(trail: &Trail, lines: &[Line]) -> Result<()> {
    // Fetching an event checks its hashes.
    audit::fetch(trail, lines.iter().map(|line| (line.tenant.clone(), line.seq)))?;
    Ok(())
}
