//! Reads a request in a schema registry's framing: a zero byte, the schema's id in four bytes, and the Avro datum.
//!
//! The writer's schema may have any of a proposal's or a message's fields, in any order. The datum becomes JSON, and so
//! passes the same checks as any other request.

use super::direct::Datum;
use crate::domain::{
    Context, Error, Result,
    json::{self, Json},
    text::quote,
    time::Time,
};
use apache_avro::Schema;

/// The fields whose text is JSON, so that numbers keep their digits.
const JSON_FIELDS: [&str; 4] = ["args", "context", "result", "proposal"];

#[derive(Clone, Copy)]
enum FieldType {
    Null,
    Text,
    Bool,
    Number,
    Millis,
}

/// The schema of a request, as its writer registered it.
pub(crate) struct WriterSchema {
    fields: Vec<Field>,
}

struct Field {
    name: String,
    /// The branches of a union, or the one type of any other field.
    types: Vec<FieldType>,
    is_union: bool,
}

/// The schema's id and the datum, if the record has this framing.
pub(crate) fn split_frame(record: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = record.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), datum))
}

impl WriterSchema {
    pub fn parse(text: &str) -> Result<Self> {
        let Schema::Record(record) = Schema::parse_str(text).or_input("it is no Avro schema")? else {
            return Err(Error::input("it is no Avro record"));
        };
        let mut fields = Vec::new();
        for field in record.fields {
            let is_union = matches!(field.schema, Schema::Union(_));
            let branches = match &field.schema {
                Schema::Union(union) => union.variants(),
                other => std::slice::from_ref(other),
            };
            let Some(types) = branches.iter().map(field_type).collect() else {
                return Err(Error::input(format!(
                    "its field {} has a type that no request has; use the types of schemas/request-2.avsc",
                    quote(&field.name)
                )));
            };
            fields.push(Field { name: field.name, types, is_union });
        }
        Ok(Self { fields })
    }

    pub fn to_json(&self, mut datum: &[u8]) -> Result<String> {
        let mismatch = || Error::input("the record does not fit the schema that its frame names");
        let mut members = Vec::new();
        for field in &self.fields {
            let branch = if field.is_union { i64::read(&mut datum).ok_or_else(mismatch)? } else { 0 };
            let field_type =
                usize::try_from(branch).ok().and_then(|branch| field.types.get(branch)).ok_or_else(mismatch)?;
            let value = match field_type {
                FieldType::Null => continue,
                FieldType::Bool => bool::read(&mut datum).ok_or_else(mismatch)?.to_string(),
                FieldType::Number => i64::read(&mut datum).ok_or_else(mismatch)?.to_string(),
                FieldType::Millis => json::quoted(&Time::read(&mut datum).ok_or_else(mismatch)?.to_string()),
                FieldType::Text => text_as_json(&field.name, &String::read(&mut datum).ok_or_else(mismatch)?)?,
            };
            members.push((field.name.as_str(), value));
        }
        if !datum.is_empty() {
            return Err(mismatch());
        }
        let mut object = String::new();
        json::write_object(&mut object, members.iter().map(|(name, value)| (*name, Json(value))), |value, out| {
            out.push_str(value.0)
        });
        Ok(object)
    }
}

fn field_type(schema: &Schema) -> Option<FieldType> {
    match schema {
        Schema::Null => Some(FieldType::Null),
        Schema::String => Some(FieldType::Text),
        Schema::Boolean => Some(FieldType::Bool),
        Schema::Int | Schema::Long => Some(FieldType::Number),
        Schema::TimestampMillis => Some(FieldType::Millis),
        _ => None,
    }
}

fn text_as_json(field: &str, text: &str) -> Result<String> {
    if JSON_FIELDS.contains(&field) {
        return json::compact(text).map_err(|error| error.at(format_args!("in `{field}`")));
    }
    Ok(json::quoted(text))
}
