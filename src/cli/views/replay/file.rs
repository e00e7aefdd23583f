//! Writes `replay --out`: rows as JSON Lines, CSV or Parquet, or the report as Markdown or HTML.

use super::{
    markdown,
    page::{self, ListedLines},
};
use crate::domain::{Context, Error, Result};
use crate::encoding::{csv, parquet};
use crate::jobs::replay::{Assessment, Line};
use ::parquet::arrow::ArrowWriter;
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

const PARQUET_BATCH_ROWS: usize = 1024;
const UNWRITABLE: &str = "cannot write --out";

type Stream<'a> = &'a mut (dyn Write + Send);

pub enum FileFormat {
    JsonLines,
    Csv,
    Parquet,
    Markdown,
    Html,
}

impl FileFormat {
    /// The format that the file's extension names.
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match extension.as_str() {
            "jsonl" | "ndjson" => Ok(Self::JsonLines),
            "csv" => Ok(Self::Csv),
            "parquet" => Ok(Self::Parquet),
            "md" => Ok(Self::Markdown),
            "html" | "htm" => Ok(Self::Html),
            _ => Err(Error::input(format!(
                "cannot tell what to write to {}; end its name with .jsonl, .csv, .parquet, .md or .html",
                path.display()
            ))),
        }
    }
}

/// Takes a replay's lines as they come, and its reports at the end.
pub struct FileWriter<'a> {
    /// The name of each candidate.
    names: &'a [String],
    encoder: Encoder<'a>,
}

enum Encoder<'a> {
    JsonLines(Stream<'a>),
    Csv(Stream<'a>),
    Parquet { writer: Box<ArrowWriter<Stream<'a>>>, pending: Vec<ParquetRow> },
    Markdown(Stream<'a>),
    Html { out: Stream<'a>, lines_by_candidate: Vec<ListedLines> },
}

/// The typed columns are read from `line`, and the text columns from `json`.
struct ParquetRow {
    line: Line,
    json: Value,
}

impl<'a> FileWriter<'a> {
    /// `path` only chooses the format; the bytes go to `out`.
    pub fn new(path: &Path, names: &'a [String], out: Stream<'a>) -> Result<Self> {
        let encoder = match FileFormat::of(path)? {
            FileFormat::JsonLines => Encoder::JsonLines(out),
            FileFormat::Csv => {
                write_text(out, &csv::row(COLUMNS))?;
                Encoder::Csv(out)
            }
            FileFormat::Parquet => {
                let writer = parquet::writer(out, &record_batch(&[])?)?;
                Encoder::Parquet { writer: Box::new(writer), pending: Vec::new() }
            }
            FileFormat::Markdown => Encoder::Markdown(out),
            FileFormat::Html => Encoder::Html { out, lines_by_candidate: vec![ListedLines::default(); names.len()] },
        };
        Ok(Self { names, encoder })
    }

    /// Adds a line of the candidate that has this index.
    pub fn add(&mut self, candidate: usize, line: Line) -> Result<()> {
        let name = &self.names[candidate];
        match &mut self.encoder {
            Encoder::JsonLines(out) => writeln!(out, "{}", row_json(name, &line)).or_failed(UNWRITABLE)?,
            Encoder::Csv(out) => {
                let json = row_json(name, &line);
                let cells = COLUMNS.map(|column| csv_cell(&json[column]));
                write_text(*out, &csv::row(cells))?;
            }
            Encoder::Parquet { writer, pending } => {
                let json = row_json(name, &line);
                pending.push(ParquetRow { line, json });
                if pending.len() == PARQUET_BATCH_ROWS {
                    writer.write(&record_batch(pending)?).or_failed(UNWRITABLE)?;
                    pending.clear();
                }
            }
            Encoder::Markdown(_) => {}
            Encoder::Html { lines_by_candidate, .. } => lines_by_candidate[candidate].add(line),
        }
        Ok(())
    }

    pub fn finish(self, reports: &[Assessment]) -> Result<()> {
        match self.encoder {
            Encoder::JsonLines(_) | Encoder::Csv(_) => Ok(()),
            Encoder::Parquet { mut writer, pending } => {
                writer.write(&record_batch(&pending)?).or_failed(UNWRITABLE)?;
                writer.close().or_failed(UNWRITABLE)?;
                Ok(())
            }
            Encoder::Markdown(out) => write_text(out, &markdown::document(self.names, reports)),
            Encoder::Html { out, lines_by_candidate } => {
                write_text(out, &page::page(self.names, reports, &lines_by_candidate))
            }
        }
    }
}

fn write_text(out: &mut dyn Write, text: &str) -> Result<()> {
    out.write_all(text.as_bytes()).or_failed(UNWRITABLE)
}

fn row_json(candidate_name: &str, line: &Line) -> Value {
    let mut value = json!(line);
    value["candidate"] = json!(candidate_name);
    value
}

fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn record_batch(rows: &[ParquetRow]) -> Result<RecordBatch> {
    let is_nullable = true;
    let columns = COLUMNS.map(|name| (name, column(rows, name), is_nullable));
    RecordBatch::try_from_iter_with_nullable(columns).or_failed(UNWRITABLE)
}

fn column(rows: &[ParquetRow], name: &str) -> ArrayRef {
    match name {
        "seq" => Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.line.seq))),
        "at" => {
            let millis = rows.iter().map(|row| row.line.at.0);
            Arc::new(TimestampMillisecondArray::from_iter_values(millis).with_timezone("UTC"))
        }
        "changed" => Arc::new(rows.iter().map(|row| Some(row.line.changed)).collect::<BooleanArray>()),
        _ => Arc::new(rows.iter().map(|row| row.json[name].as_str()).collect::<StringArray>()),
    }
}
