//! Collects and numbers the fields that one scope reads, while the scope is compiled.

use super::name::Field;
use crate::domain::event::Column;
use std::mem;

const FIELDS_MAX: usize = 1000;

#[derive(Default)]
pub(crate) struct FieldTable {
    fields: Vec<Field>,
    allows_model_output: bool,
}

impl FieldTable {
    /// A table that also accepts `model_output`. A filter on events may read that column, but a policy may not.
    pub fn with_model_output() -> Self {
        Self { fields: Vec::new(), allows_model_output: true }
    }

    /// The field of this name, which is added if it is new. An error is a message for the policy's author.
    pub fn get_or_add(&mut self, name: &str) -> Result<Field, String> {
        if let Some(known) = self.fields.iter().find(|field| field.name == name) {
            return Ok(known.clone());
        }
        if self.fields.len() == FIELDS_MAX {
            return Err("one rule may read at most 1,000 fields; split it".to_owned());
        }
        let index = self.fields.len() as u32;
        let field = if self.allows_model_output && name == Column::ModelOutput.name() {
            Field { name: name.to_owned(), column: Some(Column::ModelOutput), path: Vec::new(), index }
        } else {
            Field { index, ..Field::parse(name)? }
        };
        self.fields.push(field.clone());
        Ok(field)
    }

    /// Returns the fields in the order of their indexes, and leaves the table empty.
    pub fn take(&mut self) -> Vec<Field> {
        mem::take(&mut self.fields)
    }

    pub fn clear(&mut self) {
        self.fields.clear();
    }
}
