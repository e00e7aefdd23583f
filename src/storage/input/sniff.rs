//! Tells what a file holds from the keys of its first records.

use super::{nesting::Nesting, reader::Input};
use crate::domain::Result;
use std::{collections::BTreeSet, io::Cursor};

/// How much of the input is looked at.
const HEAD_BYTES: usize = 256 << 10;
const OBJECTS_MAX: usize = 20;

/// The key that marks the first line of a bundle.
const BUNDLE_KEY: &str = "bundle";
/// The keys that together mark an exported event.
const EVENT_KEYS: [&str; 3] = ["format", "seq", "kind"];

/// Whether the input starts like an export or a bundle.
pub fn is_export(input: &mut Input) -> Result<bool> {
    let objects = first_keys(input)?;
    let Some(keys) = objects.first() else { return Ok(false) };
    Ok(keys.contains(BUNDLE_KEY) || EVENT_KEYS.iter().all(|key| keys.contains(*key)))
}

/// The keys of the first few objects, as far as the start of the input shows them. The input is not consumed.
pub fn first_keys(input: &mut Input) -> Result<Vec<BTreeSet<String>>> {
    // `Input::new` would decompress and decode the bytes a second time.
    let head = Input { name: input.name.clone(), reader: Box::new(Cursor::new(input.peek(HEAD_BYTES)?)) };
    let mut objects = Vec::new();
    // No record is longer than the head, so none is past this limit. The last may be cut short.
    for record in head.records(HEAD_BYTES) {
        // The only possible error is that the head ends inside an array.
        let Ok(record) = record else { break };
        add_keys(&record.bytes.unwrap_or_default(), &mut objects);
        if objects.len() >= OBJECTS_MAX {
            break;
        }
    }
    objects.truncate(OBJECTS_MAX);
    Ok(objects)
}

/// Adds a set of keys for each outermost object in a record.
///
/// A JSON parser would not do here. A record that is invalid or cut short must still show its format, so that its
/// fault is reported by the reader of that format.
fn add_keys(record: &[u8], objects: &mut Vec<BTreeSet<String>>) {
    let mut nesting = Nesting::default();
    let mut last_string = 0..0;
    for (index, &byte) in record.iter().enumerate() {
        // The objects in a list are outermost objects too, so the list's bracket is not counted.
        if byte == b'[' && nesting.is_at_top_level() {
            continue;
        }
        let was_in_string = nesting.in_string;
        nesting.advance(byte);
        let is_in_outermost_object = nesting.depth == 1 && !nesting.in_string;
        match byte {
            b'"' if !was_in_string => last_string = index + 1..index + 1,
            b'"' if !nesting.in_string => last_string.end = index,
            b'{' if is_in_outermost_object => objects.push(BTreeSet::new()),
            b':' if is_in_outermost_object => {
                if let Some(keys) = objects.last_mut() {
                    keys.insert(String::from_utf8_lossy(&record[last_string.clone()]).into_owned());
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::{Compression, write::GzEncoder};
    use std::io::Write;

    fn input(bytes: impl Into<Vec<u8>>) -> Input {
        Input::new("test", Cursor::new(bytes.into())).unwrap()
    }

    /// Gives each object's keys, joined with spaces.
    fn keys(bytes: impl Into<Vec<u8>>) -> Vec<String> {
        let objects = first_keys(&mut input(bytes)).unwrap();
        objects.into_iter().map(|keys| Vec::from_iter(keys).join(" ")).collect()
    }

    fn gzip(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_layout_shows_the_same_keys() {
        let first = r#"{"a":"\":{","b":[{"nested":1}]}"#;
        let second = r#"{"c":{"nested":2}}"#;
        let lines = format!("{first}\n{second}\n");
        for (layout, bytes) in [
            ("lines", lines.clone().into_bytes()),
            ("a byte order mark", format!("\u{feff}{lines}").into_bytes()),
            ("gzip", gzip(&lines)),
            ("UTF-16", lines.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            ("blank lines", format!("\r\n\n{first}\n \n\n{second}").into_bytes()),
            ("an array", format!("[\n  {first},\n  {second}\n]").into_bytes()),
            ("an array that is cut short", format!("[{first},{second},").into_bytes()),
            ("an array on a later line", format!("{first}\n[{second}]").into_bytes()),
            ("a pretty object", format!("{{\n  \"a\" : 1,\n  \"b\": [\n    {{}}\n  ]\n}}\n{second}").into_bytes()),
            ("a first line of text", format!("[info] starting\n{lines}").into_bytes()),
            ("an invalid first record", format!("{{\"a\":NaN,\"b\":'x'}}\n{second}").into_bytes()),
            ("a first record that is cut short", format!("{{\"a\":1,\"b\":\"cut\n{second}").into_bytes()),
        ] {
            assert_eq!(keys(bytes), ["a b", "c"], "{layout}");
        }
    }

    #[test]
    fn only_the_start_of_the_input_is_looked_at() {
        let oversized = format!("{{\"a\":1,\"b\":\"{}\",\"c\":2}}", "x".repeat(HEAD_BYTES));
        assert_eq!(keys(oversized.clone()), ["a b"]);
        assert_eq!(keys(format!("[{oversized}]")), ["a b"]);
        assert_eq!(keys("{\"a\":1}\n".repeat(OBJECTS_MAX + 1)).len(), OBJECTS_MAX);
    }

    #[test]
    fn an_export_is_known_by_its_first_record_and_can_still_be_read() {
        for (text, expected) in [
            (r#"{"bundle":1,"chains":[]}"#, true),
            (r#"{"format":1,"seq":1,"kind":"x"}"#, true),
            (r#"{"agent":"a","args":{"bundle":1}}"#, false),
            ("{\"seq\":1}\n{\"bundle\":1}", false),
            ("", false),
        ] {
            let mut input = input(text);
            assert_eq!(is_export(&mut input).unwrap(), expected, "{text}");
            assert_eq!(input.text(100).unwrap(), text);
        }
    }
}
