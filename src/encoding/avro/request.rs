//! Converts a request from Avro to JSON, so that proposals in both formats pass the same checks.

use super::{
    codec::{Codec, Record},
    direct::Datum,
    records::Request,
};
use crate::domain::{
    Context, Result,
    json::{self, Json},
    proposal::TOOL_CALL,
};
use std::{borrow::Cow, sync::LazyLock};

/// The second schema for requests. It has the fields of the first, followed by `tool_call`.
static SECOND_SCHEMA: LazyLock<Codec> =
    LazyLock::new(|| Codec::new("request-2.avsc", include_str!("../../../schemas/request-2.avsc")));

impl Request {
    /// The same proposal as JSON.
    pub fn into_json(mut self) -> Result<String> {
        // Serde would write these two as strings. So it writes them as null, and their JSON is put in afterwards.
        let args = self.args.take();
        let context = self.context.take();
        let mut object = serde_json::to_string(&self).or_input("the request cannot be read")?;
        fill_in_input(&mut object, "args", args.as_deref())?;
        fill_in_input(&mut object, "context", context.as_deref())?;
        Ok(object)
    }
}

/// Checks an input's JSON, and puts it in place of the `null` that the object has under the key `name`.
fn fill_in_input(object: &mut String, name: &str, input: Option<&str>) -> Result<()> {
    const NULL: &str = "null";

    let stored = json::compact(input.unwrap_or(NULL)).map_err(|error| error.at(format_args!("in `{name}`")))?;
    // Quotes inside strings are escaped, so this text can only be a key and its value. An input that was filled in
    // earlier may have the same key, but it comes before the request's own, so the search runs from the end.
    let member = format!(",\"{name}\":{NULL}");
    let member_start = object.rfind(&member).unwrap_or_default();
    let member_end = member_start + member.len();
    object.replace_range(member_end - NULL.len()..member_end, &stored);
    Ok(())
}

/// Decodes a request in any of the published schemas, and gives it as JSON.
pub(crate) fn request_as_json(bytes: &[u8]) -> Result<String> {
    if !SECOND_SCHEMA.has_header(bytes) {
        return Request::decode(bytes)?.into_json();
    }
    let (request, is_tool_call) = SECOND_SCHEMA.decode_with(bytes, |datum| {
        let request: Request = Request::codec().read_datum(datum)?;
        let is_tool_call = bool::read(datum)?;
        Some((request, is_tool_call))
    })?;
    let fields = request.into_json()?;
    let flag = is_tool_call.to_string();
    let members = Json(&fields).entries().chain([(Cow::Borrowed(TOOL_CALL), Json(&flag))]);
    let mut object = String::new();
    json::write_object(&mut object, members, |value, out| out.push_str(value.0));
    Ok(object)
}
