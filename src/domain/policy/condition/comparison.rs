//! The operators that compare values: `eq`, `in`, `gt`, `gte`, `lt` and `lte`.

use crate::domain::{
    decimal::Decimal,
    named_enum,
    policy::{field::Value, truth::Tri},
};
use std::{cmp::Ordering, collections::BTreeSet};

/// The operands of `eq` or `in`, by type.
#[derive(Default)]
pub struct Literals {
    pub texts: BTreeSet<String>,
    /// The numbers in the canonical form that `Decimal` prints.
    pub numbers: BTreeSet<String>,
    pub flags: BTreeSet<bool>,
}

impl Literals {
    pub(crate) fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.numbers.is_empty() && self.flags.is_empty()
    }

    /// Whether the value equals one of the operands. If it equals none, and some operand has a type that the value
    /// cannot be read as, the result is undetermined.
    #[inline]
    pub(super) fn contains(&self, value: &Value) -> Tri {
        let among_texts = self.contains_text(value);
        let among_numbers = self.contains_number(value);
        let among_flags = self.contains_flag(value);
        among_texts.max(among_numbers).max(among_flags)
    }

    #[inline]
    fn contains_text(&self, value: &Value) -> Tri {
        if self.texts.is_empty() {
            return Tri::False;
        }
        let Some(text) = value.as_text() else { return Tri::Undetermined };
        Tri::from(self.texts.contains(text))
    }

    #[inline]
    fn contains_number(&self, value: &Value) -> Tri {
        if self.numbers.is_empty() {
            return Tri::False;
        }
        let Some(number) = value.digits().and_then(Decimal::parse) else { return Tri::Undetermined };
        Tri::from(self.numbers.contains(&number.to_string()))
    }

    #[inline]
    fn contains_flag(&self, value: &Value) -> Tri {
        if self.flags.is_empty() {
            return Tri::False;
        }
        let Value::Other(json) = value else { return Tri::Undetermined };
        let Ok(flag) = json.0.parse::<bool>() else { return Tri::Undetermined };
        Tri::from(self.flags.contains(&flag))
    }
}

named_enum! {
    /// An operator that orders two numbers.
    Comparison, "operator" { Above = "gt", AtLeast = "gte", Below = "lt", AtMost = "lte" }
}

impl Comparison {
    /// Compares the value with the digits of an operand. The result is undetermined unless both are numbers.
    #[inline]
    pub(super) fn on(self, value: &Value, operand: Option<&str>) -> Tri {
        if let Some(digits) = value.digits()
            && let Some(operand) = operand
            && let Some(order) = compare_numbers(digits, operand)
        {
            return Tri::from(self.accepts(order));
        }
        Tri::Undetermined
    }

    /// Whether the comparison holds when the value has this order relative to the operand.
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Above => order.is_gt(),
            Self::AtLeast => order.is_ge(),
            Self::Below => order.is_lt(),
            Self::AtMost => order.is_le(),
        }
    }
}

/// Orders two JSON numbers exactly. Returns `None` if either text is not one.
#[inline]
pub(super) fn compare_numbers(left: &str, right: &str) -> Option<Ordering> {
    // Most operands and values are small whole numbers, which are faster to compare as integers.
    if let Some(left) = parse_whole_number(left)
        && let Some(right) = parse_whole_number(right)
    {
        return Some(left.cmp(&right));
    }
    let left = Decimal::parse(left)?;
    let right = Decimal::parse(right)?;
    Some(left.compare(&right))
}

#[inline]
fn parse_whole_number(text: &str) -> Option<u64> {
    // Rust accepts a plus sign and leading zeros, but JSON does not.
    if text != "0" && text.starts_with(['0', '+']) {
        return None;
    }
    text.parse().ok()
}
