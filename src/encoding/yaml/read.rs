//! Reads YAML into a `Node` tree.
//!
//! The tree is built from the event stream of serde-saphyr's parser, because serde's data model would round numbers.

use super::plain_scalar;
use crate::domain::{
    policy::node::{Checked, Entry, Node, SourceLocation, Value},
    text,
};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};
use std::collections::{BTreeMap, BTreeSet};

/// The size of the largest text that `parse` accepts.
pub const BYTES_MAX: usize = 1 << 20;
const DEPTH_MAX: usize = 32;
/// How much anchors and aliases may copy in all. Without a limit, a small file could expand to fill the memory.
const ALIAS_BYTES_MAX: usize = 2 << 20;
/// What each copied node counts for towards `ALIAS_BYTES_MAX`, besides the text in it.
const NODE_BYTES: usize = 16;
/// How much of the parser's own message is shown.
const CAUSE_CHARS_MAX: usize = 200;

/// The parser numbers anchors from 1, so this id means that a node has none.
const NO_ANCHOR: usize = 0;

const BYTE_ORDER_MARK: char = '\u{feff}';
const NO_BREAK_SPACE: char = '\u{a0}';
const NARROW_NO_BREAK_SPACE: char = '\u{202f}';
const CURLY_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];

/// Reads one document. `file` is the number that every `SourceLocation` in the result gets.
pub fn parse(source: &str, file: usize) -> Checked<Node> {
    let start = SourceLocation { file, line: 1, column: 1 };
    if source.len() > BYTES_MAX {
        return Err(start.problem("the text is past the limit of 1 MiB; give tenants policies of their own"));
    }
    let locate = |marker: &Marker| SourceLocation { file, line: marker.line(), column: marker.col() + 1 };
    let mut builder = TreeBuilder::default();
    for parsed in Parser::new_from_str(source.trim_start_matches(BYTE_ORDER_MARK)) {
        match parsed {
            Ok((event, span)) => builder.handle(event, locate(&span.start))?,
            Err(error) => {
                let message = syntax_advice(source, error.marker(), &error.info());
                return Err(locate(error.marker()).problem(message));
            }
        }
    }
    Ok(builder.root.unwrap_or_else(|| Node::new(Value::Null, start)))
}

/// The message for a syntax error: the parser's `cause`, followed by the most likely fix.
///
/// Some fixes are chosen by the parser's wording, which an upgrade may change. A test reaches each one for that reason.
fn syntax_advice(source: &str, at: &Marker, cause: &str) -> String {
    // The parser often notices a mistake one line early or late, so the lines on both sides are examined too.
    let lines_to_skip = at.line().saturating_sub(2);
    let nearby_lines: Vec<_> = source.lines().skip(lines_to_skip).take(3).collect();
    let fix = if nearby_lines.iter().any(|line| indentation(line).contains('\t')) {
        "YAML does not indent with tabs; replace them with spaces"
    } else if nearby_lines.iter().any(|line| line.contains(NO_BREAK_SPACE)) {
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
    format!("invalid YAML: {}; {fix}", text::clip(cause, CAUSE_CHARS_MAX))
}

fn indentation(line: &str) -> &str {
    let length = line.len() - line.trim_start().len();
    &line[..length]
}

/// Builds a tree from the parser's events.
#[derive(Default)]
struct TreeBuilder {
    /// The document, once it is complete. An empty document is ignored.
    root: Option<Node>,
    /// The lists and maps that have started and not yet ended, outermost first.
    open: Vec<OpenCollection>,
    /// The node of each anchor that is complete, by the parser's id for it.
    anchors: BTreeMap<usize, Node>,
    /// How much anchors and aliases have copied so far.
    copied_bytes: usize,
}

impl TreeBuilder {
    fn handle(&mut self, event: Event, location: SourceLocation) -> Checked<()> {
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema_tag("str")) {
            return Err(location.problem("YAML tags are not supported; put text that starts with ! in quotes"));
        }
        let anchor = event.anchor_id().unwrap_or(NO_ANCHOR);
        match event {
            Event::Scalar { value: written, style, tag, .. } => {
                let is_unquoted = matches!(style, ScalarStyle::Plain { .. });
                if is_unquoted {
                    check_for_pasted_characters(&written, location)?;
                }
                let is_always_text = !is_unquoted || tag.is_some() || self.expects_key();
                let node = if is_always_text {
                    Node::new(Value::Text(written.to_string()), location)
                } else {
                    plain_scalar_node(&written, location)?
                };
                self.add(node, anchor)
            }
            Event::SequenceStart { .. } => self.start_collection(Value::List(Vec::new()), location, anchor),
            Event::MappingStart { .. } => self.start_collection(Value::Map(Vec::new()), location, anchor),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end_collection(),
            Event::Alias { anchor_id, .. } => self.expand_alias(anchor_id, location),
            _ => Ok(()),
        }
    }

    /// Whether the next node is a key of a map.
    fn expects_key(&self) -> bool {
        let Some(parent) = self.open.last() else { return false };
        matches!(parent.node.value, Value::Map(_)) && parent.pending_key.is_none()
    }

    fn start_collection(&mut self, empty: Value, location: SourceLocation, anchor: usize) -> Checked<()> {
        if self.open.len() == DEPTH_MAX {
            return Err(location.problem("nesting is past the limit of 32 levels; flatten the condition"));
        }
        let node = Node::new(empty, location);
        self.open.push(OpenCollection { node, anchor, pending_key: None, seen_keys: BTreeSet::new() });
        Ok(())
    }

    fn end_collection(&mut self) -> Checked<()> {
        let Some(collection) = self.open.pop() else { return Ok(()) };
        self.add(collection.node, collection.anchor)
    }

    fn expand_alias(&mut self, anchor: usize, location: SourceLocation) -> Checked<()> {
        // The parser refuses an anchor that it has not seen. So one that is missing here has started and not ended.
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(location.problem("this alias lies inside its own anchor; remove it"));
        };
        self.count_copy(&node, location)?;
        self.add(node, NO_ANCHOR)
    }

    /// Counts a copy of the node towards the limits on aliases.
    fn count_copy(&mut self, node: &Node, location: SourceLocation) -> Checked<()> {
        let size = Size::of(node);
        self.copied_bytes += size.bytes;
        if self.copied_bytes > ALIAS_BYTES_MAX || self.open.len() + size.depth > DEPTH_MAX {
            return Err(location.problem(
                "aliases expand past the limit of 2 MiB or 32 levels; use `lists` for values that rules share",
            ));
        }
        Ok(())
    }

    /// Puts a complete node into the innermost open collection, or makes it the root.
    fn add(&mut self, node: Node, anchor: usize) -> Checked<()> {
        if anchor != NO_ANCHOR {
            self.count_copy(&node, node.spot)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.add(node),
            None => self.set_root(node),
        }
    }

    fn set_root(&mut self, node: Node) -> Checked<()> {
        if matches!(node.value, Value::Null) {
            return Ok(());
        }
        if self.root.is_some() {
            return Err(node.spot.problem("a second YAML document starts here; keep one a file"));
        }
        self.root = Some(node);
        Ok(())
    }
}

/// A list or a map whose end has not been read yet.
struct OpenCollection {
    node: Node,
    anchor: usize,
    /// The key of a map's entry whose value comes next.
    pending_key: Option<(String, SourceLocation)>,
    seen_keys: BTreeSet<String>,
}

impl OpenCollection {
    /// Adds a list's next item, or a map's next key or value.
    fn add(&mut self, mut child: Node) -> Checked<()> {
        match (&mut self.node.value, self.pending_key.take()) {
            (Value::List(items), _) => items.push(child),
            (Value::Map(entries), Some((key, key_location))) => {
                // An empty value has no text for an error to point at, so its errors point at its key.
                if matches!(child.value, Value::Null) {
                    child.spot = key_location;
                }
                entries.push(Entry { key, spot: key_location, node: child });
            }
            _ => self.add_key(&child)?,
        }
        Ok(())
    }

    fn add_key(&mut self, node: &Node) -> Checked<()> {
        let key = node.text()?.to_owned();
        let is_new = self.seen_keys.insert(key.clone());
        if !is_new {
            let message = format!("the key {} is repeated; keep one, or join the two with `all`", text::quote(&key));
            return Err(node.spot.problem(message));
        }
        self.pending_key = Some((key, node.spot));
        Ok(())
    }
}

/// Refuses an unquoted scalar with characters that word processors and web pages put into text. A rule that held one
/// of them would never match, and nobody would see why.
fn check_for_pasted_characters(written: &str, location: SourceLocation) -> Checked<()> {
    let is_hard_to_see =
        |c: char| c == NO_BREAK_SPACE || c == NARROW_NO_BREAK_SPACE || (text::is_invisible(c) && !c.is_ascii());
    // Text with ordinary spaces is prose, such as a reason, where these characters do no harm.
    let is_one_word = !written.contains(' ');
    if written.starts_with(CURLY_QUOTES) || (is_one_word && written.contains(is_hard_to_see)) {
        return Err(location.problem(format!(
            "{} holds a curly quote, a no-break space or an invisible character; retype it, or put it in straight quotes",
            text::quote(written)
        )));
    }
    Ok(())
}

fn plain_scalar_node(written: &str, location: SourceLocation) -> Checked<Node> {
    let value = plain_scalar::resolve(written).map_err(|why| location.problem(why))?;
    let respelt = matches!(&value, Value::Number(canonical) if canonical != written);
    Ok(Node { value, spot: location, respelt })
}

/// What a copy of a node counts for.
struct Size {
    bytes: usize,
    /// The levels of lists and maps. A scalar has none.
    depth: usize,
}

impl Size {
    const EMPTY_COLLECTION: Self = Self { bytes: NODE_BYTES, depth: 1 };

    fn of(node: &Node) -> Self {
        match &node.value {
            Value::Null | Value::Bool(_) => Self { bytes: NODE_BYTES, depth: 0 },
            Value::Text(text) | Value::Number(text) => Self { bytes: NODE_BYTES + text.len(), depth: 0 },
            Value::List(items) => {
                let mut size = Self::EMPTY_COLLECTION;
                for item in items {
                    size.add_child(item);
                }
                size
            }
            Value::Map(entries) => {
                let mut size = Self::EMPTY_COLLECTION;
                for entry in entries {
                    size.bytes += entry.key.len();
                    size.add_child(&entry.node);
                }
                size
            }
        }
    }

    fn add_child(&mut self, child: &Node) {
        let child_size = Self::of(child);
        self.bytes += child_size.bytes;
        self.depth = self.depth.max(child_size.depth + 1);
    }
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
    fn each_syntax_error_gets_its_own_advice() {
        const TABS: &str = "YAML does not indent with tabs; replace them with spaces";
        const SPACE: &str = "a no-break space stands near here; replace it with a plain one";
        const GLOB: &str = "put a glob that starts with * in quotes";
        const BACKSLASH: &str = "put text with backslashes, such as a regex, in single quotes";
        const NESTING: &str = "the limit on nesting is 32 levels";
        const GENERAL: &str = "check the indentation and brackets, and quote text that holds `: ` or `#`";

        // The parser looks ahead, so it reaches its own limit of 255 levels before the tree reaches `DEPTH_MAX`.
        let too_deep = format!("a: {}{}", "[".repeat(300), "]".repeat(300));
        for (source, advice) in [
            ("a:\n\tb: 1\n", TABS),
            // The parser reports this error on the line before the tab.
            ("a: [x\n\tb: }", TABS),
            ("a: 1\nb:\u{a0}x\nc: 2\n", SPACE),
            ("a: *.txt\n", GLOB),
            ("a: *\n", GLOB),
            ("a: \"\\d+\"\n", BACKSLASH),
            (too_deep.as_str(), NESTING),
            ("a: b: c\n", GENERAL),
            ("a: [b\n", GENERAL),
            // This no-break space is too far from the error to be blamed for it.
            ("a: '\u{a0}'\nb: 1\nc: 2\nd: e: f\n", GENERAL),
        ] {
            let message = parse(source, 0).unwrap_err().message;
            assert!(message.starts_with("invalid YAML: "), "{source:?} gave: {message}");
            assert!(message.ends_with(advice), "{source:?} gave: {message}");
        }
    }
}
