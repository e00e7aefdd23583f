//! `record`: the settings that keep values out of the trail, and how they apply to an event.

pub use super::masking::MARKER;

use super::{
    field::{self, Field},
    glob::Glob,
    masking::{self, Masker},
    node::{Checked, Node},
    truth::Cause,
};
use crate::domain::{
    event::{Column, Event, STORED_BYTES_MAX},
    json::Json,
};

/// How an error message names the setting `hash_only`.
pub(super) const HASH_ONLY_SETTING: &str = "payload: hash";

#[derive(Clone, Default)]
pub struct Record {
    /// Each mask as it was written, and a glob for each part of its path.
    pub masks: Vec<(String, Vec<Glob>)>,
    /// Set by `payload: hash`. Only the hashes of the inputs are stored.
    pub hash_only: bool,
}

/// What masking did to one event.
#[derive(Default)]
struct Masked {
    /// The path of each value that was replaced.
    paths: Vec<String>,
    /// The inputs that have too many masked paths to list. These are not stored at all.
    oversized_inputs: Vec<Column>,
}

impl Record {
    pub(super) fn compile(node: &Node) -> Checked<Self> {
        node.keys("`record`", &["mask", "payload"])?;
        let hash_only = node.choice("payload", ["full", "hash"])?;
        let mut masks = Vec::new();
        for mask in node.each("mask") {
            let path = mask.text()?;
            let parts = field::split(path);
            if !is_valid_mask(&parts) {
                return Err(mask.expected("a path such as args.password, args.card.*, context.token or model_output"));
            }
            let globs = parts.iter().map(|part| Glob::new(part)).collect();
            masks.push((path.to_owned(), globs));
        }
        Ok(Self { masks, hash_only })
    }

    /// Whether these settings can keep anything out of the trail.
    pub fn withholds(&self) -> bool {
        self.hash_only || !self.masks.is_empty()
    }

    /// The setting, if there is one, that takes some or all of the field out of the record.
    pub fn hides(&self, field: &Field) -> Option<&str> {
        if !field.is_input() {
            return None;
        }
        if self.hash_only {
            return Some(HASH_ONLY_SETTING);
        }
        let parts = field::split(&field.name);
        let (written, _globs) = self.masks.iter().find(|(_written, globs)| overlaps(globs, &parts))?;
        Some(written)
    }

    /// Whether a mask replaces the value at exactly this path. `is_lone` says that the value is a scalar.
    pub fn masks_path(&self, path: &str, is_lone: bool) -> bool {
        let parts = field::split(path);
        self.masks.iter().any(|(_written, globs)| {
            let Some(remaining) = globs.get(parts.len()..) else { return false };
            masking::applies_here(remaining, is_lone) && overlaps(globs, &parts)
        })
    }

    /// Removes from a draft event what must not be stored, lists that in `withheld`, and hashes the inputs.
    pub fn apply(&self, event: &mut Event) {
        let mut withheld = event.withheld.take().unwrap_or_default();
        let masked = self.mask_inputs(event);
        for path in masked.paths {
            withheld.insert(path, Cause::Masked.name().to_owned());
        }
        // The hashes are taken after masking, and before whole inputs are dropped.
        event.hash_inputs();
        let inputs = [
            (Column::Args, &mut event.args),
            (Column::Context, &mut event.context),
            (Column::ModelOutput, &mut event.model_output),
        ];
        for (column, input) in inputs {
            let is_too_large = input.as_ref().is_some_and(|input| input.len() > STORED_BYTES_MAX);
            let must_drop = self.hash_only || is_too_large || masked.oversized_inputs.contains(&column);
            if must_drop && input.is_some() {
                *input = None;
                withheld.insert(column.name().to_owned(), Cause::NotStored.name().to_owned());
            }
        }
        if !withheld.is_empty() {
            event.withheld = Some(withheld);
        }
    }

    fn mask_inputs(&self, event: &mut Event) -> Masked {
        let mut masked = Masked::default();
        if self.masks.is_empty() {
            return masked;
        }
        let mut masker = Masker::default();
        for (column, input) in [(Column::Args, &mut event.args), (Column::Context, &mut event.context)] {
            let Some(text) = input else { continue };
            let masks = self.masks_inside(column);
            *text = masker.mask(Json(text), column.name(), &masks);
            let paths = masker.take_paths();
            if masker.has_too_many_paths() && !paths.is_empty() {
                masked.oversized_inputs.push(column);
            } else {
                masked.paths.extend(paths);
            }
        }
        if let Some(output) = &mut event.model_output {
            let path = Column::ModelOutput.name();
            let is_scalar = true;
            let cleaned = if self.masks_path(path, is_scalar) { MARKER.to_owned() } else { masker.mask_copies(output) };
            if cleaned != *output {
                *output = cleaned;
                masked.paths.push(path.to_owned());
            }
        }
        masked
    }

    /// The masks that apply inside `args` or `context`, without the first part of their paths.
    fn masks_inside(&self, input: Column) -> Vec<&[Glob]> {
        let masks = self.masks.iter().map(|(_written, globs)| globs.as_slice());
        masking::descend(masks, input.name())
    }
}

/// A mask names either the whole of `model_output`, or a path inside `args` or `context`.
fn is_valid_mask(parts: &[String]) -> bool {
    match parts {
        [only] => only == "model_output",
        [root, path @ ..] => (root == "args" || root == "context") && !path.iter().any(String::is_empty),
        [] => false,
    }
}

/// Whether a mask and a path agree as far as the shorter of them goes, so that one lies inside the other.
fn overlaps(mask: &[Glob], path: &[String]) -> bool {
    mask.iter().zip(path).all(|(glob, part)| glob.matches(part))
}
