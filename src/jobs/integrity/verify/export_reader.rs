//! Reads an export or a bundle: one event on each line, after a header line in the case of a bundle.

use crate::domain::{Error, Result, event::Event};
use crate::encoding::{bundle::Header, event_json};
use crate::storage::input::{Input, Record};

/// The limit is this large because a bundle's header holds its policies.
const LINE_BYTES_MAX: usize = 64 << 20;
const HEADER_START: &[u8] = b"{\"bundle\"";

/// A line's number, and its event. The number is 0 for a failure to read the file.
type NumberedEvent = (u64, Result<Event>);

/// Returns the bundle's header, if the file has one, and the events.
pub(crate) fn read_export(input: Input) -> Result<(Option<Header>, impl Iterator<Item = NumberedEvent>)> {
    let name = input.name.clone();
    let mut records = input.records(LINE_BYTES_MAX).peekable();
    let mut header = None;
    if let Some(record) = records.next_if(is_header) {
        let line = record?.bytes.unwrap_or_default();
        header = Some(Header::parse(&line).map_err(|error| error.at(&name))?);
    }
    let events = records.map(move |record| numbered_event(record, &name));
    Ok((header, events))
}

fn is_header(record: &Result<Record>) -> bool {
    matches!(record, Ok(Record { bytes: Some(bytes), .. }) if bytes.starts_with(HEADER_START))
}

fn numbered_event(record: Result<Record>, file_name: &str) -> NumberedEvent {
    match record {
        Ok(Record { line, bytes }) => {
            let event = parse_event(bytes).map_err(|error| error.at(format_args!("{file_name}:{line}")));
            (line, event)
        }
        Err(error) => (0, Err(Error::damaged(error.to_string()))),
    }
}

/// `bytes` is `None` for a line that is over the limit.
fn parse_event(bytes: Option<Vec<u8>>) -> Result<Event> {
    match bytes.map(String::from_utf8) {
        Some(Ok(text)) => event_json::parse(&text),
        _ => Err(Error::damaged("it is too long, or not UTF-8")),
    }
}
