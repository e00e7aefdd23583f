//! Exact numbers: `Decimal` compares any JSON number, `Amount` adds money up.

use super::{Error, Result, serde_as_text};
use std::{cmp::Ordering, fmt, ops, str::FromStr};

/// A JSON number as `±0.digits × 10^point`, borrowed from its text. No work depends on the exponent's size.
#[derive(Clone, Copy, Debug)]
pub struct Decimal<'a> {
    negative: bool,
    /// The significant digits, in the two runs that the decimal point leaves.
    runs: (&'a str, &'a str),
    point: i128,
}

impl<'a> Decimal<'a> {
    /// Reads exactly JSON's number grammar.
    pub fn parse(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let negative = text.starts_with('-');
        let (whole, mut rest) = digits(&text[usize::from(negative)..]);
        if whole.is_empty() || (whole.len() > 1 && whole.starts_with('0')) {
            return None;
        }
        let mut fraction = "";
        if let Some(after) = rest.strip_prefix('.') {
            (fraction, rest) = Some(digits(after)).filter(|(run, _)| !run.is_empty())?;
        }
        let mut exponent = 0_i128;
        if let Some(after) = rest.strip_prefix(['e', 'E']) {
            let run;
            (run, rest) =
                Some(digits(after.strip_prefix(['+', '-']).unwrap_or(after))).filter(|(run, _)| !run.is_empty())?;
            exponent = run.bytes().fold(0, |sum: i128, digit| (sum * 10 + i128::from(digit - b'0')).min(1 << 120));
            exponent *= if after.starts_with('-') { -1 } else { 1 };
        }
        if !rest.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let (runs, point) = if whole == "0" {
            let significant = fraction.trim_start_matches('0');
            (("", significant), significant.len() as i128 - fraction.len() as i128)
        } else {
            ((if fraction.is_empty() { whole.trim_end_matches('0') } else { whole }, fraction), whole.len() as i128)
        };
        Some(Self { negative, runs, point: point + exponent })
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.runs.0.bytes().chain(self.runs.1.bytes())
    }

    fn sign(&self) -> i8 {
        match self.runs {
            ("", "") => 0,
            _ if self.negative => -1,
            _ => 1,
        }
    }

    pub fn compare(&self, other: &Decimal) -> Ordering {
        let size = || self.point.cmp(&other.point).then_with(|| self.digits().cmp(other.digits()));
        self.sign().cmp(&other.sign()).then_with(|| match self.sign() {
            0 => Ordering::Equal,
            1 => size(),
            _ => size().reverse(),
        })
    }

    /// `None` if negative. Both bounds of `Amount` err towards a larger total, so neither can loosen a limit.
    pub fn amount(&self) -> Option<Amount> {
        match self.sign() {
            -1 => return None,
            0 => return Some(Amount::ZERO),
            _ if self.point > Amount::WHOLE_DIGITS => return Some(Amount::CEILING),
            _ => {}
        }
        let mut amount = Amount::ZERO;
        for (digit, index) in self.digits().zip(1..) {
            let (digit, power) = (u128::from(digit - b'0'), self.point - index);
            match power {
                0.. => amount.whole += digit * 10_u128.pow(power as u32),
                -36.. => amount.fraction += digit * 10_u128.pow((36 + power) as u32),
                _ => return Some(amount + Amount { whole: 0, fraction: 1 }),
            }
        }
        Some(amount)
    }
}

/// The one exact form: no spare zeros, and an exponent only where ECMAScript would print one.
impl fmt::Display for Decimal<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.sign() == 0 {
            return out.write_str("0");
        }
        let (digits, sign) = ([self.runs.0, self.runs.1].concat(), if self.negative { "-" } else { "" });
        match self.point {
            point @ 1..=21 => match digits.split_at_checked(point as usize) {
                Some((whole, fraction)) if !fraction.is_empty() => write!(out, "{sign}{whole}.{fraction}"),
                _ => write!(out, "{sign}{digits:0<width$}", width = point as usize),
            },
            point @ -5..=0 => write!(out, "{sign}0.{}{digits}", "0".repeat(-point as usize)),
            point => {
                let dot = if digits.len() > 1 { "." } else { "" };
                write!(out, "{sign}{}{dot}{}e{:+}", &digits[..1], &digits[1..], point - 1)
            }
        }
    }
}

/// A non-negative number, exact to 36 decimal places below 10^27. Finer ones round up; larger ones count as 10^27,
/// which is above any `max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    pub whole: u128,
    /// In units of 10^-36.
    pub fraction: u128,
}

impl Amount {
    const WHOLE_DIGITS: i128 = 27;
    const UNIT: u128 = 10_u128.pow(36);
    pub const ZERO: Self = Self { whole: 0, fraction: 0 };
    pub const ONE: Self = Self { whole: 1, fraction: 0 };
    pub const CEILING: Self = Self { whole: 10_u128.pow(Self::WHOLE_DIGITS as u32), fraction: 0 };
}

// Running totals may wrap; the difference of two is still right.
impl ops::Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let fraction = self.fraction + other.fraction;
        let (carry, fraction) = fraction.checked_sub(Self::UNIT).map_or((0, fraction), |rest| (1, rest));
        Self { whole: self.whole.wrapping_add(other.whole).wrapping_add(carry), fraction }
    }
}

impl ops::Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        let (borrow, fraction) = match self.fraction.checked_sub(other.fraction) {
            Some(fraction) => (0, fraction),
            None => (1, Self::UNIT - (other.fraction - self.fraction)),
        };
        Self { whole: self.whole.wrapping_sub(other.whole).wrapping_sub(borrow), fraction }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.fraction {
            0 => write!(out, "{}", self.whole),
            fraction => write!(out, "{}.{}", self.whole, format!("{fraction:036}").trim_end_matches('0')),
        }
    }
}

impl FromStr for Amount {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        Decimal::parse(text).and_then(|number| number.amount()).ok_or_else(|| Error::input("expected an amount"))
    }
}

serde_as_text!(Amount);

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

    #[test]
    fn amounts_add_exactly_and_never_round_down() {
        let amount = |text: &str| text.parse::<Amount>().unwrap();
        assert_eq!(amount("0.1") + amount("0.2"), amount("0.3"));
        assert_eq!((amount("0.7") + amount("1200.8") - amount("0.9")).to_string(), "1200.6");
        assert_eq!(amount("1e-999999999"), Amount { whole: 0, fraction: 1 });
        assert_eq!(amount("1e999999999"), Amount::CEILING);
        assert!("-1".parse::<Amount>().is_err());
    }
}
