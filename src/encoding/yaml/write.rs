//! Writes a `Node` tree as YAML.

use super::plain_scalar;
use crate::domain::{
    json,
    policy::node::{Node, Value},
    text,
};

/// A list or a map is written on one line only if that line stays below this length.
const LINE_BYTES_MAX: usize = 110;
const INDENT_STEP: usize = 2;

/// A tree as YAML for people to edit. Short values take one line, and the others are written as indented blocks.
pub fn write(node: &Node) -> String {
    let mut out = String::new();
    write_block(node, 0, &mut out);
    out
}

/// Writes each entry of a map, or each item of a list, starting on a line of its own.
fn write_block(node: &Node, indent: usize, out: &mut String) {
    if let Value::Map(entries) = &node.value {
        for entry in entries {
            write_entry(&entry.key, &entry.node, indent, out);
        }
    } else {
        for item in node.items() {
            write_item(item, indent, out);
        }
    }
}

fn write_entry(key: &str, value: &Node, indent: usize, out: &mut String) {
    let head = format!("{:indent$}{}:", "", scalar(key));
    if !holds_records(value)
        && let Some(line) = one_line(&head, value)
    {
        out.push_str(&line);
        return;
    }
    out.push_str(&head);
    out.push('\n');
    write_block(value, indent + INDENT_STEP, out);
}

fn write_item(item: &Node, indent: usize, out: &mut String) {
    let head = format!("{:indent$}-", "");
    if !is_record(item)
        && !holds_records(item)
        && let Some(line) = one_line(&head, item)
    {
        out.push_str(&line);
        return;
    }
    // The block's first line follows the dash, which takes the place of that line's indentation.
    let mut block = String::new();
    write_block(item, indent + INDENT_STEP, &mut block);
    out.push_str(&head);
    out.push(' ');
    out.push_str(block.trim_start());
}

/// Whether the node is a map with an `id`, such as a rule. In a list these are always blocks, which are easier to edit.
fn is_record(node: &Node) -> bool {
    node.get("id").is_some()
}

fn holds_records(node: &Node) -> bool {
    matches!(&node.value, Value::List(items) if items.iter().any(is_record))
}

/// The line with `head` followed by the value, or `None` if the value should be a block because of its length.
fn one_line(head: &str, value: &Node) -> Option<String> {
    let has_block_form = match &value.value {
        Value::List(items) => !items.is_empty(),
        Value::Map(entries) => !entries.is_empty(),
        _ => false,
    };
    let inline = flow(value);
    if has_block_form && head.len() + inline.len() >= LINE_BYTES_MAX {
        return None;
    }
    Some(format!("{head} {inline}\n"))
}

/// A tree on one line, in YAML's flow style.
pub fn flow(node: &Node) -> String {
    match &node.value {
        Value::Text(text) => scalar(text),
        Value::List(items) => {
            let items: Vec<_> = items.iter().map(flow).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Map(entries) => {
            let entries: Vec<_> =
                entries.iter().map(|entry| format!("{}: {}", scalar(&entry.key), flow(&entry.node))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        _ => node.json(),
    }
}

/// Text as a YAML scalar. It is quoted unless it is certain to read back as the same text.
pub fn scalar(text: &str) -> String {
    if needs_no_quotes(text) {
        return text.to_owned();
    }
    // A JSON string is also a double-quoted YAML scalar.
    let mut out = String::new();
    for c in json::quoted(text).chars() {
        if needs_unicode_escape(c) {
            out.push_str(&format!("\\U{:08x}", c as u32));
        } else {
            out.push(c);
        }
    }
    out
}

fn needs_no_quotes(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/*@ ".contains(c))
        && !text.ends_with(' ')
        && matches!(plain_scalar::resolve(text), Ok(Value::Text(_)))
}

/// Whether the character is invisible, is a line or paragraph separator, or is not allowed in YAML.
fn needs_unicode_escape(c: char) -> bool {
    text::is_invisible(c) || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::yaml::parse;

    #[test]
    fn writing_then_reading_changes_nothing() {
        let long = "x".repeat(120);
        let text = format!(
            r#"{{"rules":[{{"id":"a b","when":{{"any":[["{long}"],{{"k":[]}}]}}}}],"t":["*x","1","null","a: b","é\n{}",""],"n":{{}}}}"#,
            '\u{202e}'
        );
        assert_eq!(parse(&write(&Node::from_json(json::Json(&text))), 0).unwrap().json(), text);
    }
}
