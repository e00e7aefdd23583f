//! YAML 1.2 to a `Node` tree. It reads serde-saphyr's event stream, because serde's data model would round numbers.

use crate::domain::{
    decimal::Decimal,
    json,
    policy::node::{Checked, Entry, Node, SourceLocation, Value},
    text,
};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};
use std::collections::{BTreeMap, BTreeSet};

pub const BYTES_MAX: usize = 1 << 20;
const DEPTH_MAX: usize = 32;
/// What aliases may copy in all, counting 16 bytes a node and the text in it.
const ALIAS_BYTES_MAX: usize = 2 << 20;

/// Reads one document. `file` goes into every spot.
pub fn parse(source: &str, file: usize) -> Checked<Node> {
    let start = SourceLocation { file, line: 1, column: 1 };
    if source.len() > BYTES_MAX {
        return Err(start.problem("the text is past the limit of 1 MiB; give tenants policies of their own"));
    }
    let mut builder = Builder { root: None, open: Vec::new(), anchors: BTreeMap::new(), copied: 0 };
    let spot = |marker: &Marker| SourceLocation { file, line: marker.line(), column: marker.col() + 1 };
    for event in Parser::new_from_str(source.trim_start_matches('\u{feff}')) {
        match event {
            Ok((event, span)) => builder.take(event, spot(&span.start))?,
            Err(error) => {
                return Err(spot(error.marker()).problem(syntax_advice(source, error.marker(), &error.info())));
            }
        }
    }
    Ok(builder.root.filter(|root| !matches!(root.value, Value::Null)).unwrap_or(Node::new(Value::Null, start)))
}

fn syntax_advice(source: &str, at: &Marker, cause: &str) -> String {
    let lines: Vec<_> = source.lines().skip(at.line().saturating_sub(2)).take(3).collect();
    let fix = if lines.iter().any(|line| line[..line.len() - line.trim_start().len()].contains('\t')) {
        "YAML does not indent with tabs; replace them with spaces"
    } else if lines.iter().any(|line| line.contains('\u{a0}')) {
        "a no-break space stands near here; replace it with a plain one"
    } else if cause.contains("anchor") || cause.contains("alias") {
        "put a glob that starts with * in quotes"
    } else if cause.contains("escape") {
        "put text with backslashes, such as a regex, in single quotes"
    } else if cause.contains("limit") || cause.contains("recursion") {
        "the limit on nesting is 32 levels"
    } else {
        "check the indentation and brackets, and quote text that holds `: ` or `#`"
    };
    format!("invalid YAML: {}; {fix}", text::clip(cause, 200))
}

struct Open {
    node: Node,
    anchor: usize,
    key: Option<(String, SourceLocation)>,
    seen: BTreeSet<String>,
}

struct Builder {
    root: Option<Node>,
    open: Vec<Open>,
    anchors: BTreeMap<usize, Node>,
    copied: usize,
}

impl Builder {
    fn take(&mut self, event: Event, spot: SourceLocation) -> Checked<()> {
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema_tag("str")) {
            return Err(spot.problem("YAML tags are not supported; put text that starts with ! in quotes"));
        }
        let anchor = event.anchor_id().unwrap_or(0);
        match event {
            Event::Scalar { value: written, style, tag, .. } => {
                let is_key =
                    self.open.last().is_some_and(|open| matches!(open.node.value, Value::Map(_)) && open.key.is_none());
                let typed = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none() && !is_key;
                // Word processors and web pages put these in, and a rule that holds one would silently never match.
                let odd = |c: char| matches!(c, '\u{a0}' | '\u{202f}') || (text::is_invisible(c) && !c.is_ascii());
                if matches!(style, ScalarStyle::Plain { .. })
                    && (written.starts_with(['“', '”', '‘', '’', '„'])
                        || (written.contains(odd) && !written.contains(' ')))
                {
                    return Err(spot.problem(format!("{} holds a curly quote, a no-break space or an invisible character; retype it, or put it in straight quotes", text::quote(&written))));
                }
                let value = if typed {
                    plain(&written).map_err(|why| spot.problem(why))?
                } else {
                    Value::Text(written.to_string())
                };
                let respelt = matches!(&value, Value::Number(digits) if *digits != written);
                self.add(Node { value, spot, respelt }, anchor)
            }
            Event::SequenceStart { .. } => self.begin(Value::List(Vec::new()), spot, anchor),
            Event::MappingStart { .. } => self.begin(Value::Map(Vec::new()), spot, anchor),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                self.open.pop().map_or(Ok(()), |open| self.add(open.node, open.anchor))
            }
            Event::Alias { anchor_id, .. } => {
                let node = self
                    .anchors
                    .get(&anchor_id)
                    .ok_or_else(|| spot.problem("this alias lies inside its own anchor; remove it"))?
                    .clone();
                self.charge(&node, spot)?;
                self.add(node, 0)
            }
            _ => Ok(()),
        }
    }

    fn charge(&mut self, node: &Node, spot: SourceLocation) -> Checked<()> {
        let (bytes, depth) = measure(node);
        self.copied += bytes;
        if self.copied > ALIAS_BYTES_MAX || self.open.len() + depth > DEPTH_MAX {
            return Err(spot.problem(
                "aliases expand past the limit of 2 MiB or 32 levels; use `lists` for values that rules share",
            ));
        }
        Ok(())
    }

    fn begin(&mut self, value: Value, spot: SourceLocation, anchor: usize) -> Checked<()> {
        if self.open.len() == DEPTH_MAX {
            return Err(spot.problem("nesting is past the limit of 32 levels; flatten the condition"));
        }
        self.open.push(Open { node: Node::new(value, spot), anchor, key: None, seen: BTreeSet::new() });
        Ok(())
    }

    fn add(&mut self, node: Node, anchor: usize) -> Checked<()> {
        if anchor != 0 {
            self.charge(&node, node.spot)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            match (&self.root, &node.value) {
                (None | Some(Node { value: Value::Null, .. }), _) => self.root = Some(node),
                (_, Value::Null) => {}
                _ => return Err(node.spot.problem("a second YAML document starts here; keep one a file")),
            }
            return Ok(());
        };
        match (&mut parent.node.value, parent.key.take()) {
            (Value::List(items), _) => items.push(node),
            (Value::Map(entries), Some((key, spot))) => {
                // An empty value has no place of its own to point at.
                let node = if let Value::Null = node.value { Node { spot, ..node } } else { node };
                entries.push(Entry { key, spot, node });
            }
            _ => {
                let key = node.text()?.to_owned();
                if !parent.seen.insert(key.clone()) {
                    return Err(node.spot.problem(format!(
                        "the key {} is repeated; keep one, or join the two with `all`",
                        text::quote(&key)
                    )));
                }
                parent.key = Some((key, node.spot));
            }
        }
        Ok(())
    }
}

fn measure(node: &Node) -> (usize, usize) {
    let join = |(bytes, depth): (usize, usize), (more, below): (usize, usize)| (bytes + more, depth.max(below + 1));
    match &node.value {
        Value::List(items) => items.iter().map(measure).fold((16, 1), join),
        Value::Map(entries) => {
            entries.iter().fold((16, 1), |sum, entry| join((sum.0 + entry.key.len(), sum.1), measure(&entry.node)))
        }
        Value::Text(text) | Value::Number(text) => (16 + text.len(), 0),
        _ => (16, 0),
    }
}

/// An unquoted scalar, by YAML 1.2's core schema.
fn plain(word: &str) -> Result<Value, String> {
    let ambiguous = |why: &str| {
        Err(format!("{} {why}; put it in quotes if it is text, or write a plain decimal", text::quote(word)))
    };
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let radix = |prefix: &str, base: u32| {
        word.strip_prefix(prefix).is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_digit(base)))
    };
    match word {
        "" | "~" | "null" | "Null" | "NULL" => return Ok(Value::Null),
        "true" | "True" | "TRUE" => return Ok(Value::Bool(true)),
        "false" | "False" | "FALSE" => return Ok(Value::Bool(false)),
        _ if [".inf", ".nan"].iter().any(|name| unsigned.eq_ignore_ascii_case(name)) => {
            return ambiguous("is no finite number");
        }
        _ if radix("0x", 16) || radix("0o", 8) => return ambiguous("could be a number or an identifier"),
        _ if unsigned.len() > 1 && unsigned.starts_with('0') && unsigned.bytes().all(|byte| byte.is_ascii_digit()) => {
            return ambiguous("would lose its leading zero as a number");
        }
        _ => {}
    }
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let sign = if word.starts_with('-') { "-" } else { "" };
    let as_json = format!("{sign}{whole:0>1}.{fraction:0<1}{exponent}");
    let number =
        Decimal::parse(&as_json).filter(|_| !whole.starts_with('-') && digits.contains(|c: char| c.is_ascii_digit()));
    Ok(number.map_or_else(|| Value::Text(word.to_owned()), |number| Value::Number(number.to_string())))
}

/// A tree as YAML for people to edit: short values on one line, the rest in blocks.
pub fn write(node: &Node) -> String {
    let mut out = String::new();
    block(node, 0, &mut out);
    out
}

fn block(node: &Node, indent: usize, out: &mut String) {
    let mut line = |head: String, child: &Node, in_list: bool| {
        let short = flow(child);
        let is_table = matches!(&child.value, Value::List(items) if items.iter().any(|item| item.get("id").is_some()));
        let is_record = (in_list && child.get("id").is_some()) || is_table;
        if !short.starts_with(['[', '{']) || (indent + head.len() + short.len() < 110 && !is_record) || short.len() == 2
        {
            return out.push_str(&format!("{:indent$}{head} {short}\n", ""));
        }
        let mut inner = String::new();
        block(child, indent + 2, &mut inner);
        out.push_str(&if in_list {
            format!("{:indent$}- {}", "", inner.trim_start())
        } else {
            format!("{:indent$}{head}\n{inner}", "")
        });
    };
    match &node.value {
        Value::Map(entries) => {
            entries.iter().for_each(|entry| line(format!("{}:", scalar(&entry.key)), &entry.node, false))
        }
        _ => node.items().iter().for_each(|item| line("-".to_owned(), item, true)),
    }
}

pub fn flow(node: &Node) -> String {
    match &node.value {
        Value::Text(text) => scalar(text),
        Value::List(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Map(entries) => {
            let entries: Vec<_> =
                entries.iter().map(|entry| format!("{}: {}", scalar(&entry.key), flow(&entry.node))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        _ => node.json(),
    }
}

pub fn scalar(text: &str) -> String {
    let is_safe = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/*@ ".contains(c))
        && !text.ends_with(' ')
        && matches!(plain(text), Ok(Value::Text(_)));
    if is_safe {
        return text.to_owned();
    }
    let hidden = |c: char| text::is_invisible(c) || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}');
    json::quoted(text).chars().map(|c| if hidden(c) { format!("\\U{:08x}", c as u32) } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_follow_yaml_1_2() {
        let node =
            parse("[NO, yes, 1.50, +5, .5, 5., 1e3, '5', 9007199254740993, ~, True, e5, 1_000, --5, 2026-01-02]", 0)
                .unwrap();
        assert_eq!(
            node.json(),
            r#"["NO","yes",1.5,5,0.5,5,1000,"5",9007199254740993,null,true,"e5","1_000","--5","2026-01-02"]"#
        );
    }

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
