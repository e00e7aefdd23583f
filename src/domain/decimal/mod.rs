//! Compares and prints JSON numbers exactly, without passing them through a float.

mod amount;

pub use amount::Amount;

use std::{cmp::Ordering, fmt};

/// A larger exponent counts as this one, so that no arithmetic on an exponent overflows.
const EXPONENT_MAX: i128 = 1 << 120;

/// A JSON number as `±0.digits × 10^point`, borrowed from its text.
///
/// The digits are the significant ones: they neither start nor end with a zero, and the number zero has none. No
/// operation takes longer for a larger exponent.
#[derive(Clone, Copy, Debug)]
pub struct Decimal<'a> {
    negative: bool,
    /// The significant digits that were written before the decimal point.
    whole_digits: &'a str,
    /// The significant digits that were written after the decimal point.
    fraction_digits: &'a str,
    point: i128,
}

/// The variants are in the order of the numbers that have them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Negative,
    Zero,
    Positive,
}

impl<'a> Decimal<'a> {
    /// Reads a number in exactly JSON's grammar.
    pub fn parse(text: &'a str) -> Option<Self> {
        let negative = text.starts_with('-');
        let unsigned = if negative { &text[1..] } else { text };
        let (whole, rest) = split_digits(unsigned);
        let has_leading_zero = whole.len() > 1 && whole.starts_with('0');
        if whole.is_empty() || has_leading_zero {
            return None;
        }
        let (fraction, rest) = split_fraction(rest)?;
        let exponent = parse_exponent(rest)?;

        let fraction = fraction.trim_end_matches('0');
        if whole == "0" {
            let fraction_digits = fraction.trim_start_matches('0');
            let leading_zeros = fraction.len() - fraction_digits.len();
            return Some(Self { negative, whole_digits: "", fraction_digits, point: exponent - leading_zeros as i128 });
        }
        let whole_digits = if fraction.is_empty() { whole.trim_end_matches('0') } else { whole };
        Some(Self { negative, whole_digits, fraction_digits: fraction, point: exponent + whole.len() as i128 })
    }

    /// The significant digits, as ASCII.
    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole_digits.bytes().chain(self.fraction_digits.bytes())
    }

    fn sign(&self) -> Sign {
        if self.whole_digits.is_empty() && self.fraction_digits.is_empty() {
            Sign::Zero
        } else if self.negative {
            Sign::Negative
        } else {
            Sign::Positive
        }
    }

    pub fn compare(&self, other: &Decimal) -> Ordering {
        match (self.sign(), other.sign()) {
            (Sign::Positive, Sign::Positive) => self.compare_magnitude(other),
            (Sign::Negative, Sign::Negative) => self.compare_magnitude(other).reverse(),
            (sign, other_sign) => sign.cmp(&other_sign),
        }
    }

    /// Compares the absolute values of two numbers, of which neither is zero.
    fn compare_magnitude(&self, other: &Decimal) -> Ordering {
        self.point.cmp(&other.point).then_with(|| self.digits().cmp(other.digits()))
    }
}

/// Splits text after its leading digits.
fn split_digits(text: &str) -> (&str, &str) {
    let length = text.bytes().take_while(u8::is_ascii_digit).count();
    text.split_at(length)
}

/// Splits an optional `.digits` from the start of the text. Gives the digits and the rest.
fn split_fraction(text: &str) -> Option<(&str, &str)> {
    let Some(after_point) = text.strip_prefix('.') else {
        return Some(("", text));
    };
    let (digits, rest) = split_digits(after_point);
    if digits.is_empty() {
        return None;
    }
    Some((digits, rest))
}

/// Reads the end of a number, which is either empty or an exponent such as `e-7`.
fn parse_exponent(text: &str) -> Option<i128> {
    if text.is_empty() {
        return Some(0);
    }
    let signed = text.strip_prefix(['e', 'E'])?;
    let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let (digits, rest) = split_digits(unsigned);
    if digits.is_empty() || !rest.is_empty() {
        return None;
    }
    let mut magnitude = 0_i128;
    for digit in digits.bytes() {
        magnitude = magnitude * 10 + i128::from(digit - b'0');
        magnitude = magnitude.min(EXPONENT_MAX);
    }
    Some(if signed.starts_with('-') { -magnitude } else { magnitude })
}

/// Writes the number's canonical form. It is exact, has no spare zeros, and has an exponent only where ECMAScript
/// would print one: from 10^21 up, and below 10^-6.
impl fmt::Display for Decimal<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sign = match self.sign() {
            Sign::Zero => return out.write_str("0"),
            Sign::Negative => "-",
            Sign::Positive => "",
        };
        let digits = [self.whole_digits, self.fraction_digits].concat();
        match self.point {
            1..=21 => {
                let whole_length = self.point as usize;
                if whole_length < digits.len() {
                    let (whole, fraction) = digits.split_at(whole_length);
                    write!(out, "{sign}{whole}.{fraction}")
                } else {
                    write!(out, "{sign}{digits:0<whole_length$}")
                }
            }
            -5..=0 => {
                let leading_zeros = "0".repeat(-self.point as usize);
                write!(out, "{sign}0.{leading_zeros}{digits}")
            }
            _ => {
                let (first, rest) = digits.split_at(1);
                let dot = if rest.is_empty() { "" } else { "." };
                let exponent = self.point - 1;
                write!(out, "{sign}{first}{dot}{rest}e{exponent:+}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_order_exactly() {
        let rising = [
            "-1e999999999",
            "-10",
            "-9.5",
            "-1e-7",
            "0",
            "1e-999999999",
            "0.1",
            "0.10000000000000000001",
            "1",
            "10",
            "9007199254740992",
            "9007199254740993",
            "1e999999999",
            "1e99999999999999999999999999999999999999999999",
        ];
        for (i, a) in rising.iter().enumerate() {
            for (j, b) in rising.iter().enumerate() {
                assert_eq!(Decimal::parse(a).unwrap().compare(&Decimal::parse(b).unwrap()), i.cmp(&j), "{a} {b}");
            }
        }
    }

    #[test]
    fn each_number_has_one_form() {
        for (text, form) in [
            ("1.0", "1"),
            ("-0.0", "0"),
            ("100", "100"),
            ("1e2", "100"),
            ("0.00120", "0.0012"),
            ("12.50e-1", "1.25"),
            ("1e21", "1e+21"),
            ("0.0000001", "1e-7"),
            ("100.5", "100.5"),
            ("-15e999999999", "-1.5e+1000000000"),
        ] {
            assert_eq!(Decimal::parse(text).unwrap().to_string(), form);
        }
        for bad in ["", "-", "01", "1.", ".5", "+1", "1e", "1,000", "NaN", "1 ", "0x10", "1_000"] {
            assert!(Decimal::parse(bad).is_none(), "{bad}");
        }
    }
}
