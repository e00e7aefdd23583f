//! Carries a W3C trace context from a request to its event, so that a decision can be found from a trace.

use super::{event::Event, view::Note};

/// The name of the header, in HTTP and on Kafka.
pub(crate) const HEADER: &str = "traceparent";

/// The lengths of the version, the trace id, the parent id and the flags, in hexadecimal digits.
const FIELD_LENGTHS: [usize; 4] = [2, 32, 16, 2];

/// Notes the header's value in a draft. The standard says to ignore a value that is not valid.
pub(crate) fn note(draft: &mut Event, header: &[u8]) {
    if let Some(traceparent) = parse(header) {
        draft.note(Note::Traceparent(&traceparent));
    }
}

/// The four known fields of a valid value. A later version of the standard may add more.
pub(crate) fn parse(header: &[u8]) -> Option<String> {
    let fields: Vec<&str> = str::from_utf8(header).ok()?.trim().splitn(FIELD_LENGTHS.len() + 1, '-').collect();
    let [version, trace_id, parent_id, _flags, further @ ..] = fields.as_slice() else { return None };
    let is_hex = |field: &str| field.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    let is_zero = |field: &str| field.bytes().all(|digit| digit == b'0');
    let is_well_formed = fields.iter().zip(FIELD_LENGTHS).all(|(field, length)| field.len() == length && is_hex(field));
    let is_known_version = *version != "ff" && (further.is_empty() || *version != "00");
    let is_valid = is_well_formed && is_known_version && !is_zero(trace_id) && !is_zero(parent_id);
    is_valid.then(|| fields[..FIELD_LENGTHS.len()].join("-"))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn only_a_valid_context_is_kept() {
        let valid = format!("00-{}-{}-01", "a1".repeat(16), "b2".repeat(8));
        assert_eq!(parse(valid.as_bytes()), Some(valid.clone()));
        let later = valid.replacen("00", "01", 1);
        assert_eq!(parse(format!("{later}-more").as_bytes()), Some(later));
        let invalid = [
            String::new(),
            valid.to_uppercase(),
            valid.replacen("00", "ff", 1),
            valid.replace("a1", "00"),
            valid.replace("b2", "00"),
            format!("{valid}-more"),
            format!("{valid}0"),
        ];
        for text in invalid {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
    }
}
