//! `replay --out`: rows as JSON Lines, CSV or Parquet, or the report as Markdown or HTML.

use super::page;
use crate::cli::output::row;
use crate::cli::views::replay as shared;
use crate::domain::{
    Context, Error, Result,
    text::{clip, counted, grouped},
};
use crate::encoding::{csv, parquet};
use crate::jobs::replay::{Assessment, Change, Line};
use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use serde_json::{Value, json};
use std::{io::Write, path::Path, sync::Arc};

const COLUMNS: [&str; 21] = [
    "candidate",
    "audit_event_id",
    "request_id",
    "tenant",
    "seq",
    "at",
    "kind",
    "agent",
    "session",
    "action",
    "target",
    "category",
    "original",
    "replayed",
    "changed",
    "change",
    "original_rule",
    "rule",
    "not_replayed",
    "field",
    "detail",
];

/// A page lists this many of each kind of change. The row formats have no limit.
pub(super) const PAGE_LINES_MAX: usize = 5000;
const UNWRITABLE: &str = "cannot write --out";

type Stream<'a> = &'a mut (dyn Write + Send);

pub struct Rows<'a> {
    names: &'a [String],
    form: Form<'a>,
}

enum Form<'a> {
    Lines(Stream<'a>),
    Csv(Stream<'a>),
    Parquet(Box<::parquet::arrow::ArrowWriter<Stream<'a>>>, Vec<(Line, Value)>),
    Markdown(Stream<'a>),
    /// For each candidate: its loosened, tightened, rerouted and not replayed lines.
    Page(Stream<'a>, Vec<[Vec<Line>; 4]>),
}

impl<'a> Rows<'a> {
    pub fn check(path: &Path) -> Result<String> {
        let ending = path.extension().map(|ending| ending.to_string_lossy().to_lowercase());
        ending
            .filter(|ending| ["jsonl", "ndjson", "csv", "parquet", "md", "html", "htm"].contains(&&**ending))
            .ok_or_else(|| {
                Error::input(format!(
                    "cannot tell what to write to {}; end its name with .jsonl, .csv, .parquet, .md or .html",
                    path.display()
                ))
            })
    }

    pub fn new(path: &Path, names: &'a [String], out: Stream<'a>) -> Result<Self> {
        let form = match &*Self::check(path)? {
            "csv" => out.write_all(csv::row(COLUMNS).as_bytes()).or_failed(UNWRITABLE).map(|()| Form::Csv(out))?,
            "parquet" => Form::Parquet(Box::new(parquet::writer(out, &table(&[])?)?), Vec::new()),
            "md" => Form::Markdown(out),
            "html" | "htm" => Form::Page(out, vec![Default::default(); names.len()]),
            _ => Form::Lines(out),
        };
        Ok(Self { names, form })
    }

    pub fn add(&mut self, candidate: usize, line: Line) -> Result<()> {
        let value = || {
            let mut value = json!(line);
            value["candidate"] = json!(self.names[candidate]);
            value
        };
        match &mut self.form {
            Form::Lines(out) => writeln!(out, "{}", value()).or_failed(UNWRITABLE),
            Form::Csv(out) => {
                let value = value();
                let cell = |name: &str| {
                    value[name].as_str().map_or_else(
                        || if value[name].is_null() { String::new() } else { value[name].to_string() },
                        str::to_owned,
                    )
                };
                out.write_all(csv::row(COLUMNS.map(cell)).as_bytes()).or_failed(UNWRITABLE)
            }
            Form::Parquet(writer, waiting) => {
                waiting.push((line.clone(), value()));
                if waiting.len() == 1024 {
                    writer.write(&table(&std::mem::take(waiting))?).or_failed(UNWRITABLE)
                } else {
                    Ok(())
                }
            }
            Form::Markdown(_) => Ok(()),
            Form::Page(_, kept) => {
                let kept = &mut kept[candidate][line.change.map_or(3, |change| change as usize)];
                kept.extend((kept.len() < PAGE_LINES_MAX).then_some(line));
                Ok(())
            }
        }
    }

    pub fn finish(self, reports: &[Assessment]) -> Result<()> {
        match self.form {
            Form::Lines(_) | Form::Csv(_) => Ok(()),
            Form::Parquet(mut writer, waiting) => {
                writer.write(&table(&waiting)?).and_then(|()| writer.close()).map(drop).or_failed(UNWRITABLE)
            }
            Form::Markdown(out) => out.write_all(markdown(self.names, reports).as_bytes()).or_failed(UNWRITABLE),
            Form::Page(out, kept) => {
                out.write_all(page::page(self.names, reports, &kept).as_bytes()).or_failed(UNWRITABLE)
            }
        }
    }
}

fn table(rows: &[(Line, Value)]) -> Result<RecordBatch> {
    let column = |name: &str| -> ArrayRef {
        match name {
            "seq" => Arc::new(Int64Array::from_iter_values(rows.iter().map(|(line, _)| line.seq))),
            "at" => Arc::new(
                TimestampMillisecondArray::from_iter_values(rows.iter().map(|(line, _)| line.at.0))
                    .with_timezone("UTC"),
            ),
            "changed" => Arc::new(rows.iter().map(|(line, _)| Some(line.changed)).collect::<BooleanArray>()),
            _ => Arc::new(rows.iter().map(|(_, value)| value[name].as_str()).collect::<StringArray>()),
        }
    };
    RecordBatch::try_from_iter_with_nullable(COLUMNS.map(|name| (name, column(name), true))).or_failed(UNWRITABLE)
}

/// Text that an agent chose goes in a code span, where it can be no link, mention or markup.
fn code(text: &str) -> String {
    format!("`{}`", clip(text, 200).replace('`', "ˋ").replace('\\', "⧵").replace('|', "¦").replace('<', "‹"))
}

fn markdown_table(rows: &[Vec<String>]) -> String {
    let line = |row: &Vec<String>| format!("| {} |\n", row.join(" | "));
    format!(
        "{}|{}\n{}\n",
        line(&rows[0]),
        " --- |".repeat(rows[0].len()),
        rows[1..].iter().map(line).collect::<String>()
    )
}

fn markdown(names: &[String], reports: &[Assessment]) -> String {
    let coded = |mut rows: Vec<Vec<String>>| {
        rows[1..].iter_mut().for_each(|row| row[0] = code(&row[0]));
        markdown_table(&rows)
    };
    let mut out = if reports.len() > 1 {
        format!("## Candidates\n\n{}", coded(shared::comparison_rows("Policy", names, reports)))
    } else {
        String::new()
    };
    for (name, report) in names.iter().zip(reports) {
        out += &format!(
            "## Replay of {}\n\n{}{}. **{}**\n\n",
            code(name),
            shared::scope(report),
            shared::against(report),
            shared::verdict(report)
        );
        for change in Change::ALL.iter().copied().filter(|change| shared::count(report, *change) > 0) {
            let groups: Vec<_> = report.groups.iter().filter(|group| group.change == change).collect();
            let line = |group: &&crate::jobs::replay::Group| {
                let example = group
                    .examples
                    .first()
                    .map(|example| code(&format!("{}#{}", example.tenant, example.seq)))
                    .unwrap_or_default();
                row![
                    grouped(group.count),
                    code(&shared::movement(group)),
                    code(&group.action),
                    code(&shared::cause(group)),
                    code(&shared::agents(group)),
                    example
                ]
            };
            let rows: Vec<_> = [row!["Count", "Change", "Action", "By", "Agents", "Example"]]
                .into_iter()
                .chain(groups.iter().take(40).map(line))
                .collect();
            out += &format!(
                "### {}: {}\n\n{}",
                shared::title(change),
                counted(shared::count(report, change), "decision"),
                markdown_table(&rows)
            );
            out.extend(
                (groups.len() > 40).then(|| format!("And {}.\n\n", counted(groups.len() as u64 - 40, "smaller group"))),
            );
        }
        out += &format!("### Before and after\n\n{}", markdown_table(&shared::outcome_rows(report)));
        out.extend((!report.approvals.is_empty()).then(|| coded(shared::approval_rows(report))));
        let notes: String = shared::notes(report).iter().map(|note| format!("    {note}\n")).collect();
        out.extend((!notes.is_empty()).then(|| format!("### Notes\n\n{notes}\n")));
    }
    format!("{out}_{}_\n", shared::LIMITS)
}
