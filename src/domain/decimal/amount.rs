//! Fixed-point numbers, in which limits add up amounts such as money exactly.

use super::{Decimal, Sign};
use crate::domain::{Error, Result, serde_as_text};
use std::{fmt, ops, str::FromStr};

const WHOLE_DIGITS: i128 = 27;
const FRACTION_DIGITS: i128 = 36;
/// The number 1, in the units of `Amount::fraction`.
const FRACTION_SCALE: u128 = 10_u128.pow(FRACTION_DIGITS as u32);

/// A non-negative number below 10^27, exact to 36 decimal places.
///
/// A number with more places is rounded up. A larger number counts as 10^27, which is above any limit's `max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    pub whole: u128,
    /// The part after the decimal point, in units of 10^-36.
    pub fraction: u128,
}

impl Amount {
    pub const ZERO: Self = Self { whole: 0, fraction: 0 };
    pub const ONE: Self = Self { whole: 1, fraction: 0 };
    pub const CEILING: Self = Self { whole: 10_u128.pow(WHOLE_DIGITS as u32), fraction: 0 };
    const SMALLEST_STEP: Self = Self { whole: 0, fraction: 1 };
}

impl Decimal<'_> {
    /// The number as an amount, or `None` if it is negative.
    ///
    /// A number with too many places is rounded up, and one that is too large exceeds every limit. So the conversion
    /// never makes a limit more permissive.
    pub fn amount(&self) -> Option<Amount> {
        match self.sign() {
            Sign::Negative => return None,
            Sign::Zero => return Some(Amount::ZERO),
            Sign::Positive => {}
        }
        if self.point > WHOLE_DIGITS {
            return Some(Amount::CEILING);
        }
        let mut amount = Amount::ZERO;
        for (ascii_digit, position) in self.digits().zip(1..) {
            let digit = u128::from(ascii_digit - b'0');
            let power = self.point - position;
            if power >= 0 {
                amount.whole += digit * 10_u128.pow(power as u32);
            } else if power >= -FRACTION_DIGITS {
                amount.fraction += digit * 10_u128.pow((FRACTION_DIGITS + power) as u32);
            } else {
                // The last significant digit is never zero, so the digits that do not fit are worth something.
                return Some(amount + Amount::SMALLEST_STEP);
            }
        }
        Some(amount)
    }
}

/// Addition wraps on overflow. The difference between two running totals is still right if one of them has wrapped.
impl ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let mut whole = self.whole.wrapping_add(other.whole);
        let mut fraction = self.fraction + other.fraction;
        if fraction >= FRACTION_SCALE {
            fraction -= FRACTION_SCALE;
            whole = whole.wrapping_add(1);
        }
        Self { whole, fraction }
    }
}

/// Subtraction wraps, as addition does.
impl ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let whole = self.whole.wrapping_sub(other.whole);
        if self.fraction >= other.fraction {
            return Self { whole, fraction: self.fraction - other.fraction };
        }
        let shortfall = other.fraction - self.fraction;
        Self { whole: whole.wrapping_sub(1), fraction: FRACTION_SCALE - shortfall }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.fraction == 0 {
            return write!(out, "{}", self.whole);
        }
        let places = format!("{:0width$}", self.fraction, width = FRACTION_DIGITS as usize);
        write!(out, "{}.{}", self.whole, places.trim_end_matches('0'))
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let amount = Decimal::parse(text).and_then(|number| number.amount());
        amount.ok_or_else(|| Error::input("expected an amount"))
    }
}

serde_as_text!(Amount);

#[cfg(test)]
mod tests {
    use super::*;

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
