//! Replaces masked values with a marker: in JSON by their paths, and in the model's output by their text.
//!
//! A mask is a list of globs, one for each part of a path. While the JSON is traversed, each mask that has matched the
//! path so far is represented by its remaining globs.

use super::{
    encoded::{self, Encoded},
    field,
    glob::Glob,
};
use crate::domain::json::{self, Json, Shape};
use aho_corasick::AhoCorasick;
use std::{collections::BTreeSet, mem, ops::Range};

/// The text that is stored in place of a masked value.
pub const MARKER: &str = "[masked]";

/// If listing every masked path of an event would take more than this, the whole input is withheld instead.
const PATH_BYTES_MAX: usize = 256 << 10;
/// What each path counts towards `PATH_BYTES_MAX`, on top of its text.
const PATH_OVERHEAD_BYTES: usize = 16;

/// Whether a mask with these remaining globs replaces the current value. A scalar is also replaced if only `*` remains,
/// so that `card.*` masks a card that came as a single value.
pub(super) fn applies_here(remaining: &[Glob], is_scalar: bool) -> bool {
    remaining.is_empty() || (is_scalar && remaining.iter().all(Glob::is_any))
}

/// The remaining globs of each mask whose next glob matches `key`.
pub(super) fn descend<'a>(masks: impl Iterator<Item = &'a [Glob]>, key: &str) -> Vec<&'a [Glob]> {
    let mut matching = Vec::new();
    for mask in masks {
        if let Some((next, remaining)) = mask.split_first()
            && next.matches(key)
        {
            matching.push(remaining);
        }
    }
    matching
}

/// Masks the inputs of one event, and remembers what it removed.
#[derive(Default)]
pub(super) struct Masker {
    /// The paths that were masked since the last `take_paths`.
    paths: Vec<String>,
    /// The size of all the event's masked paths, including those that were taken.
    path_bytes: usize,
    /// Each spelling of each text and number that was masked.
    secrets: Vec<String>,
}

impl Masker {
    /// Returns `input` with the masked values replaced. `name` is the input's name, which starts each path.
    pub fn mask(&mut self, input: Json, name: &str, masks: &[&[Glob]]) -> String {
        let mut out = String::with_capacity(input.0.len());
        self.write_value(input, name, masks, &mut out);
        out
    }

    pub fn take_paths(&mut self) -> Vec<String> {
        mem::take(&mut self.paths)
    }

    /// Whether the paths have passed their limit. The paths that are collected after that point are not usable.
    pub fn has_too_many_paths(&self) -> bool {
        self.path_bytes > PATH_BYTES_MAX
    }

    /// Returns `text` with every copy of a masked value replaced. Copies that overlap or touch share one marker.
    pub fn mask_copies(&self, text: &str) -> String {
        let secrets: BTreeSet<_> =
            self.secrets.iter().filter(|secret| !secret.is_empty() && *secret != MARKER).collect();
        let Ok(search) = AhoCorasick::builder().ascii_case_insensitive(true).build(secrets) else {
            // The copies cannot be found, so none of the text is safe to store.
            return MARKER.to_owned();
        };
        let mut out = String::new();
        let mut written_to = 0;
        for range in merged_matches(&search, text) {
            out.push_str(&text[written_to..range.start]);
            out.push_str(MARKER);
            written_to = range.end;
        }
        out.push_str(&text[written_to..]);
        out
    }

    fn write_value(&mut self, value: Json, path: &str, masks: &[&[Glob]], out: &mut String) {
        let shape = value.shape();
        let is_scalar = !matches!(shape, Shape::Object | Shape::List);
        let is_named = shape != Shape::Null && masks.iter().any(|remaining| applies_here(remaining, is_scalar));
        if (shape == Shape::Text && self.masks_inside_text(value, masks)) || is_named {
            self.remember_secrets(value);
            self.path_bytes += path.len() + PATH_OVERHEAD_BYTES;
            self.paths.push(path.to_owned());
            json::write_text(out, MARKER);
            return;
        }
        match shape {
            Shape::Object => {
                // `write_object` writes each key itself, and passes on only the value. The key is needed there too.
                let members = value.entries().map(|(key, member)| (key.clone(), (key, member)));
                json::write_object(out, members, |(key, member), out| self.write_child(member, path, &key, masks, out));
            }
            Shape::List => {
                json::write_list(out, value.items().enumerate(), |(index, item), out| {
                    self.write_child(item, path, &index.to_string(), masks, out);
                });
            }
            _ => out.push_str(value.0),
        }
    }

    /// Whether a mask steps into this text, and finds a value in the JSON there. The whole text is then masked.
    fn masks_inside_text(&mut self, text: Json, masks: &[&[Glob]]) -> bool {
        match encoded::decode(&text.plain()) {
            Encoded::No => false,
            Encoded::Ambiguous => true,
            Encoded::Json(inner) => {
                let mut masker = Self::default();
                masker.mask(Json(&inner), "", masks);
                self.secrets.append(&mut masker.secrets);
                !masker.paths.is_empty()
            }
        }
    }

    fn write_child(&mut self, child: Json, parent_path: &str, key: &str, parent_masks: &[&[Glob]], out: &mut String) {
        let masks = descend(parent_masks.iter().copied(), key);
        if masks.is_empty() {
            out.push_str(child.0);
            return;
        }
        // Past the limit the paths will be discarded, so they are no longer built.
        let path = if self.has_too_many_paths() { String::new() } else { field::join(parent_path, key) };
        self.write_value(child, &path, &masks, out);
    }

    /// Remembers every text and number inside a masked value, for `mask_copies`.
    fn remember_secrets(&mut self, value: Json) {
        // The callback returns false so that every leaf is visited.
        value.any_leaf(|leaf, is_key| {
            if !is_key && matches!(leaf.shape(), Shape::Text | Shape::Number) {
                // A model may quote its own call, so the spellings with JSON escapes count as copies too.
                let escaped = without_quotes(leaf.0);
                self.secrets.push(leaf.plain().into_owned());
                self.secrets.push(escaped.to_owned());
                self.secrets.push(escape_non_ascii(escaped));
            }
            false
        });
    }
}

fn without_quotes(json_text: &str) -> &str {
    let inside = json_text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside.unwrap_or(json_text)
}

/// Spells each character outside ASCII as `\uXXXX`, as some JSON writers do.
fn escape_non_ascii(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => out.push(char::from(byte)),
            _ => out.push_str(&format!("\\u{unit:04x}")),
        }
    }
    out
}

/// The ranges of `text` that the matches cover, in order. Matches that overlap or touch are merged.
fn merged_matches(search: &AhoCorasick, text: &str) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    // Matches come in the order of their ends, so a long match may absorb several earlier ranges.
    for found in search.find_overlapping_iter(text) {
        let mut start = found.start();
        while let Some(earlier) = ranges.pop_if(|earlier| earlier.end >= start) {
            start = start.min(earlier.start);
        }
        ranges.push(start..found.end());
    }
    ranges
}
