//! `record`: what is withheld from the trail.

use super::{
    field::{self, Field},
    glob::Glob,
    node::{Checked, Node},
};
use crate::domain::{
    decision::Cause,
    event::{Column, Event},
    json::{self, Json, Shape},
};
use aho_corasick::AhoCorasick;

pub const MARKER: &str = "[masked]";

/// If naming every masked path would take more than this, the whole input is withheld instead.
const PATH_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Default)]
pub struct Record {
    /// Each mask as written, and a glob for each part of its path.
    pub masks: Vec<(String, Vec<Glob>)>,
    pub hash_only: bool,
}

impl Record {
    pub(super) fn compile(node: &Node) -> Checked<Self> {
        node.keys("`record`", &["mask", "payload"])?;
        let mut record = Self { masks: Vec::new(), hash_only: node.choice("payload", ["full", "hash"])? };
        for mask in node.each("mask") {
            let parts = field::split(mask.text()?);
            let valid =
                if parts.len() == 1 { parts[0] == "model_output" } else { ["args", "context"].contains(&&*parts[0]) };
            if !valid || parts.iter().any(String::is_empty) {
                return Err(mask.expected("a path such as args.password, args.card.*, context.token or model_output"));
            }
            record.masks.push((mask.text()?.to_owned(), parts.iter().map(|part| Glob::new(part)).collect()));
        }
        Ok(record)
    }

    pub fn withholds(&self) -> bool {
        self.hash_only || !self.masks.is_empty()
    }

    /// The setting, if any, that takes some or all of the field out of the record.
    pub fn hides(&self, field: &Field) -> Option<&str> {
        if self.hash_only && field.is_input() {
            return Some("payload: hash");
        }
        let path = field::split(&field.name);
        let overlaps =
            |globs: &[Glob]| field.is_input() && globs.iter().zip(&path).all(|(glob, part)| glob.matches(part));
        self.masks.iter().find(|(_, globs)| overlaps(globs)).map(|(name, _)| &**name)
    }

    /// `is_lone` says that the value there is neither a list nor an object.
    pub fn masks_path(&self, path: &str, is_lone: bool) -> bool {
        let parts = field::split(path);
        self.masks.iter().any(|(_, globs)| {
            globs.get(parts.len()..).is_some_and(|rest| rest.is_empty() || (is_lone && rest.iter().all(Glob::is_any)))
                && globs.iter().zip(&parts).all(|(glob, part)| glob.matches(part))
        })
    }

    /// Takes out of a draft what must not be kept, notes that in `withheld`, and hashes what is left.
    pub fn apply(&self, event: &mut Event) {
        let (mut withheld, mut too_many) = (event.withheld.take().unwrap_or_default(), Vec::new());
        if !self.masks.is_empty() {
            let mut masking = Masking::default();
            for (root, input) in [("args", &mut event.args), ("context", &mut event.context)] {
                let Some(stored) = input else { continue };
                let masks: Vec<_> = self
                    .masks
                    .iter()
                    .filter(|(_, globs)| globs[0].matches(root))
                    .map(|(_, globs)| &globs[1..])
                    .collect();
                let mut out = String::with_capacity(stored.len());
                let before = masking.paths.len();
                masking.write(Json(stored), root, &masks, &mut out);
                *stored = out;
                if masking.path_bytes > PATH_BYTES_MAX && masking.paths.len() > before {
                    masking.paths.truncate(before);
                    too_many.push(root);
                }
            }
            if let Some(output) = &mut event.model_output {
                let masked =
                    if self.masks_path("model_output", true) { MARKER.to_owned() } else { masking.scrub(output) };
                if masked != *output {
                    *output = masked;
                    masking.paths.push(Column::ModelOutput.name().to_owned());
                }
            }
            withheld.extend(masking.paths.into_iter().map(|path| (path, Cause::Masked.name().to_owned())));
        }
        event.hash_inputs();
        for (name, input) in
            [("args", &mut event.args), ("context", &mut event.context), ("model_output", &mut event.model_output)]
        {
            if input.take_if(|_| self.hash_only || too_many.contains(&name)).is_some() {
                withheld.insert(name.to_owned(), Cause::NotStored.name().to_owned());
            }
        }
        event.withheld = Some(withheld).filter(|paths| !paths.is_empty());
    }
}

/// The paths masked so far in one action, and the values that stood there.
#[derive(Default)]
struct Masking {
    paths: Vec<String>,
    path_bytes: usize,
    secrets: Vec<String>,
}

impl Masking {
    /// `masks` holds what is left of each mask that has matched the path so far.
    fn write(&mut self, value: Json, path: &str, masks: &[&[Glob]], out: &mut String) {
        // `card.*` takes a card that came as one value too.
        let is_lone = !matches!(value.shape(), Shape::Object | Shape::List);
        if masks.iter().any(|rest| rest.is_empty() || (is_lone && rest.iter().all(Glob::is_any)))
            && value.shape() != Shape::Null
        {
            value.any_leaf(|leaf, is_key| {
                if !is_key && matches!(leaf.shape(), Shape::Text | Shape::Number) {
                    // A model may quote its own call, so the escaped spellings are copies too.
                    let escaped = leaf.text().map_or(leaf.0, |_| &leaf.0[1..leaf.0.len() - 1]);
                    let unit = |unit: u16| {
                        u8::try_from(unit)
                            .ok()
                            .filter(u8::is_ascii)
                            .map_or_else(|| format!("\\u{unit:04x}"), |byte| char::from(byte).to_string())
                    };
                    self.secrets.extend([
                        leaf.plain().into_owned(),
                        escaped.to_owned(),
                        escaped.encode_utf16().map(unit).collect(),
                    ]);
                }
                false
            });
            self.path_bytes += path.len() + 16;
            self.paths.push(path.to_owned());
            return json::write_text(out, MARKER);
        }
        let mut child = |key: &str, child: Json, out: &mut String| {
            let rest: Vec<_> = masks
                .iter()
                .filter_map(|rest| rest.split_first())
                .filter(|(glob, _)| glob.matches(key))
                .map(|(_, rest)| rest)
                .collect();
            if rest.is_empty() {
                out.push_str(child.0)
            } else {
                self.write(
                    child,
                    &if self.path_bytes > PATH_BYTES_MAX { String::new() } else { field::join(path, key) },
                    &rest,
                    out,
                )
            }
        };
        match value.shape() {
            Shape::Object => {
                let entries = value.entries().map(|(key, member)| (key.clone(), (key, member)));
                json::write_object(out, entries, |(key, member), out| child(&key, member, out));
            }
            Shape::List => json::write_list(out, value.items().enumerate(), |(index, item), out| {
                child(&index.to_string(), item, out)
            }),
            _ => out.push_str(value.0),
        }
    }

    /// Replaces each run of text that copies of the secrets cover, overlapping ones too.
    fn scrub(&self, text: &str) -> String {
        let secrets: std::collections::BTreeSet<_> =
            self.secrets.iter().filter(|secret| !secret.is_empty() && *secret != MARKER).collect();
        let Ok(finder) = AhoCorasick::builder().ascii_case_insensitive(true).build(secrets) else {
            return MARKER.to_owned();
        };
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for found in finder.find_overlapping_iter(text) {
            let mut start = found.start();
            while let Some((earlier, _)) = runs.pop_if(|(_, end)| *end >= start) {
                start = start.min(earlier);
            }
            runs.push((start, found.end()));
        }
        let (mut out, mut done) = (String::new(), 0);
        for (start, end) in runs {
            out.extend([&text[done..start], MARKER]);
            done = end;
        }
        out + &text[done..]
    }
}
