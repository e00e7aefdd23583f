//! Decides whether an unquoted scalar is null, a boolean, a number or text, by YAML 1.2's core schema.

use crate::domain::{decimal::Decimal, policy::node::Value, text};

/// The value of an unquoted scalar. A word that its author could have meant in two ways gives an error message.
pub(super) fn resolve(word: &str) -> Result<Value, String> {
    match word {
        "" | "~" | "null" | "Null" | "NULL" => return Ok(Value::Null),
        "true" | "True" | "TRUE" => return Ok(Value::Bool(true)),
        "false" | "False" | "FALSE" => return Ok(Value::Bool(false)),
        _ => {}
    }
    if let Some(why) = ambiguity(word) {
        return Err(format!("{} {why}; put it in quotes if it is text, or write a plain decimal", text::quote(word)));
    }
    match canonical_number(word) {
        Some(number) => Ok(Value::Number(number)),
        None => Ok(Value::Text(word.to_owned())),
    }
}

/// Why the word is refused, if YAML would read it as a number that is not a plain decimal.
fn ambiguity(word: &str) -> Option<&'static str> {
    let unsigned = without_sign(word);
    if unsigned.eq_ignore_ascii_case(".inf") || unsigned.eq_ignore_ascii_case(".nan") {
        return Some("is no finite number");
    }
    if is_integer_in_radix(word, "0x", 16) || is_integer_in_radix(word, "0o", 8) {
        return Some("could be a number or an identifier");
    }
    if is_integer_in_radix(unsigned, "0", 10) {
        return Some("would lose its leading zero as a number");
    }
    None
}

/// Whether the word is the prefix followed by one or more digits of that radix.
fn is_integer_in_radix(word: &str, prefix: &str, radix: u32) -> bool {
    let Some(digits) = word.strip_prefix(prefix) else {
        return false;
    };
    !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix))
}

fn without_sign(word: &str) -> &str {
    word.strip_prefix(['+', '-']).unwrap_or(word)
}

/// The canonical form of the word, if it is a decimal number.
///
/// YAML allows `+5`, `.5` and `5.`, which JSON does not. So the word is rewritten in JSON's grammar, and then parsed.
fn canonical_number(word: &str) -> Option<String> {
    let unsigned = without_sign(word);
    let exponent_start = unsigned.find(['e', 'E']).unwrap_or(unsigned.len());
    let (mantissa, exponent) = unsigned.split_at(exponent_start);
    let has_second_sign = mantissa.starts_with('-');
    let has_digit = mantissa.contains(|c: char| c.is_ascii_digit());
    if has_second_sign || !has_digit {
        return None;
    }
    let sign = if word.starts_with('-') { "-" } else { "" };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let whole = if whole.is_empty() { "0" } else { whole };
    let fraction = if fraction.is_empty() { "0" } else { fraction };
    let as_json = format!("{sign}{whole}.{fraction}{exponent}");
    let number = Decimal::parse(&as_json)?;
    Some(number.to_string())
}
