//! Reads the text of a chat message, in the form that Claude Code and OpenAI share.

use crate::domain::json::Json;

/// The longest `model_output` that is kept, so that a long reply does not get its call refused.
const MODEL_OUTPUT_BYTES_MAX: usize = 32 << 10;

/// The text of a message, whose `content` is either text or a list of parts.
pub(super) fn text_of(message: Json) -> String {
    let Some(content) = message.at("content") else { return String::new() };
    if let Some(text) = content.text() {
        return text.into_owned();
    }
    let parts: Vec<_> = content.items().filter_map(|part| part.text_at("text")).collect();
    parts.join("\n")
}

/// The part of a message's text that is kept as `model_output`.
pub(super) fn model_output(text: &str) -> &str {
    let end = text.floor_char_boundary(MODEL_OUTPUT_BYTES_MAX);
    text[..end].trim()
}

/// Whether a line, a block or an item has this `type`.
pub(super) fn has_type(value: Json, wanted: &str) -> bool {
    value.text_at("type").as_deref() == Some(wanted)
}
