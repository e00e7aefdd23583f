//! Hashes JSON in the form that Python writes with sorted keys, which is what ShadowAudit hashes.

use crate::domain::{
    digest::Digest,
    json::{self, Json, Shape},
};

/// The SHA-256 of the value as Python writes it, in hex.
pub(super) fn hash(value: Json) -> String {
    let mut text = String::new();
    write(value, &mut text);
    Digest::of(text).to_string()
}

fn write(value: Json, out: &mut String) {
    match value.shape() {
        Shape::Object => {
            let mut entries: Vec<_> = value.entries().collect();
            entries.sort_by(|(a, _), (b, _)| a.cmp(b));
            json::write_object(out, entries, write);
        }
        Shape::List => json::write_list(out, value.items(), write),
        Shape::Number if value.0.contains(['.', 'e', 'E']) => out.push_str(&float(value.0)),
        _ => out.push_str(value.0),
    }
}

/// Rust switches to an exponent at the same sizes as Python. Python also gives the exponent a sign and at least two
/// digits.
fn float(number: &str) -> String {
    let parsed: f64 = number.parse().unwrap_or(f64::NAN);
    let written = format!("{parsed:?}");
    let Some((digits, exponent)) = written.split_once('e') else { return written };
    let exponent: i32 = exponent.parse().unwrap_or(0);
    format!("{digits}e{exponent:+03}")
}
