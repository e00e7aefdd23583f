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

    pub fn masks_path(&self, path: &str) -> bool {
        let parts = field::split(path);
        self.masks.iter().any(|(_, globs)| {
            globs.len() == parts.len() && globs.iter().zip(&parts).all(|(glob, part)| glob.matches(part))
        })
    }

    /// Takes out of a draft what must not be kept, notes that in `withheld`, and hashes what is left.
    pub fn apply(&self, event: &mut Event) {
        let mut withheld = event.withheld.take().unwrap_or_default();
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
                masking.write(Json(stored), root, &masks, &mut out);
                *stored = out;
            }
            if let Some(output) = &mut event.model_output {
                let masked = if self.masks_path("model_output") { MARKER.to_owned() } else { masking.scrub(output) };
                if masked != *output {
                    *output = masked;
                    masking.paths.push(Column::ModelOutput.name().to_owned());
                }
            }
            withheld.extend(masking.paths.into_iter().map(|path| (path, Cause::Masked.name().to_owned())));
        }
        event.hash_inputs();
        if self.hash_only {
            let inputs = [("args", &event.args), ("context", &event.context), ("model_output", &event.model_output)];
            let present = inputs.into_iter().filter(|(_, input)| input.is_some());
            withheld.extend(present.map(|(name, _)| (name.to_owned(), Cause::NotStored.name().to_owned())));
            event.drop_inputs();
        }
        event.withheld = Some(withheld).filter(|paths| !paths.is_empty());
    }
}

/// The paths masked so far in one action, and the values that stood there.
#[derive(Default)]
struct Masking {
    paths: Vec<String>,
    secrets: Vec<String>,
}

impl Masking {
    /// `masks` holds what is left of each mask that has matched the path so far.
    fn write(&mut self, value: Json, path: &str, masks: &[&[Glob]], out: &mut String) {
        if masks.iter().any(|rest| rest.is_empty()) && value.shape() != Shape::Null {
            value.any_leaf(|leaf, is_key| {
                if !is_key && matches!(leaf.shape(), Shape::Text | Shape::Number) {
                    // A model may quote its own call, so the escaped spelling is a copy too.
                    self.secrets.extend([leaf.plain().into_owned(), leaf.0.trim_matches('"').to_owned()]);
                }
                false
            });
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
            if rest.is_empty() { out.push_str(child.0) } else { self.write(child, &field::join(path, key), &rest, out) }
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
