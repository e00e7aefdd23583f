//! A replay's report as Markdown, such as for a comment on a pull request.

use super::{
    notes::notes,
    summary::{self, CAVEAT},
};
use crate::cli::output::{Rows, row};
use crate::domain::text::{clip, counted, grouped};
use crate::jobs::replay::{Assessment, Change, Group};

/// The most groups that are shown for each kind of change.
const GROUPS_SHOWN: usize = 40;

pub fn document(names: &[String], reports: &[Assessment]) -> String {
    let mut out = String::new();
    if reports.len() > 1 {
        out += "## Candidates\n\n";
        out += &table_of_names(summary::comparison_rows("Policy", names, reports));
    }
    for (name, report) in names.iter().zip(reports) {
        out += &candidate(name, report);
    }
    format!("{out}_{CAVEAT}_\n")
}

fn candidate(name: &str, report: &Assessment) -> String {
    let mut out = format!("## Replay of {}\n\n", code(name));
    out += &format!("{}{}. **{}**\n\n", summary::scope(report), summary::against(report), summary::verdict(report));
    for &change in Change::ALL {
        if summary::count(report, change) > 0 {
            out += &changes(report, change);
        }
    }
    out += "### Before and after\n\n";
    out += &table(&summary::outcome_rows(report));
    if !report.approvals.is_empty() {
        out += &table_of_names(summary::approval_rows(report));
    }
    // The indent makes the notes a code block, since they too may quote an agent's text.
    let notes: String = notes(report).iter().map(|note| format!("    {note}\n")).collect();
    if !notes.is_empty() {
        out += &format!("### Notes\n\n{notes}\n");
    }
    out
}

fn changes(report: &Assessment, change: Change) -> String {
    let groups = summary::groups_of(report, change);
    let mut rows = vec![summary::group_header()];
    rows.extend(groups.iter().take(GROUPS_SHOWN).map(|group| group_row(group)));
    let mut out = format!("### {}\n\n{}", summary::change_heading(report, change), table(&rows));
    if groups.len() > GROUPS_SHOWN {
        let hidden = groups.len() - GROUPS_SHOWN;
        out += &format!("And {}.\n\n", counted(hidden as u64, "smaller group"));
    }
    out
}

fn group_row(group: &Group) -> Vec<String> {
    let example = match group.examples.first() {
        Some(example) => code(&format!("{}#{}", example.tenant, example.seq)),
        None => String::new(),
    };
    row![
        grouped(group.count),
        code(&summary::transition(group)),
        code(&group.action),
        code(&summary::cause(group)),
        code(&summary::top_agents(group)),
        example
    ]
}

/// Puts text that an agent chose in a code span, where it can be no link, mention or markup. The characters that
/// could end the span or the table's cell are replaced with ones that look like them.
fn code(text: &str) -> String {
    let harmless = clip(text, 200).replace('`', "ˋ").replace('\\', "⧵").replace('|', "¦").replace('<', "‹");
    format!("`{harmless}`")
}

/// The first row is the header.
fn table(rows: &Rows) -> String {
    let line = |row: &Vec<String>| format!("| {} |\n", row.join(" | "));
    let header = &rows[0];
    let separator = " --- |".repeat(header.len());
    let body: String = rows[1..].iter().map(line).collect();
    format!("{}|{separator}\n{body}\n", line(header))
}

/// A table whose first column holds names that a user chose, which go in code spans.
fn table_of_names(mut rows: Rows) -> String {
    for row in &mut rows[1..] {
        row[0] = code(&row[0]);
    }
    table(&rows)
}
