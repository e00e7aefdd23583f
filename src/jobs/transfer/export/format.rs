//! The formats of an export, and how the text formats write an event.

use crate::domain::{
    event::{Cell, Column, Event, Row},
    named_enum,
};
use crate::encoding::{csv, event_json, ocsf};

named_enum! {
    Format, "format" { Jsonl = "jsonl", Csv = "csv", Parquet = "parquet", Ocsf = "ocsf", Delta = "delta" }
}

impl Format {
    /// Whether the format's files are lines of text. Otherwise they are Parquet.
    pub(super) fn is_text(self) -> bool {
        !matches!(self, Self::Parquet | Self::Delta)
    }

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Csv => "csv",
            Self::Ocsf => "ocsf.jsonl",
            Self::Parquet | Self::Delta => "parquet",
        }
    }

    /// The text that a file starts with.
    pub(crate) fn header(self) -> String {
        if self == Self::Csv { csv::row(Column::NAMES) } else { String::new() }
    }

    /// One event in a text format, with its line ending.
    pub(crate) fn line(self, event: &Event) -> String {
        match self {
            Self::Csv => csv::row(Column::ALL.iter().map(|column| csv_cell(event, *column))),
            Self::Ocsf => ocsf::line(event) + "\n",
            _ => event_json::line(event) + "\n",
        }
    }
}

/// Text and times are written bare, and every other value as JSON.
fn csv_cell(event: &Event, column: Column) -> String {
    match event.cell(column) {
        Cell::Null => String::new(),
        Cell::Text(text) => text.to_owned(),
        Cell::Time(time) => time.to_string(),
        other => {
            let mut json = String::new();
            event_json::write_cell(column, other, &mut json);
            json
        }
    }
}
