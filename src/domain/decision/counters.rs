//! The interface to a tenant's counters, which hold the totals of `limit` and the session marks of `after`.

use super::origins::{Observation, SessionOrigins};
use crate::domain::{
    Error, Result,
    decimal::Amount,
    digest::Key,
    policy::{
        tracker::{Increment, Tracker},
        truth::Cause,
    },
    time::Time,
};
use std::{array, ops};

/// Sums over exact sliding windows, by tracker and key.
pub trait CounterStore {
    /// The sum under one key over `(at − window, at]`.
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum>;

    /// Adds `sum` under one key at the time `at`.
    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()>;

    /// Takes an event into the origins of its session.
    #[doc(hidden)]
    fn observe(&mut self, _observation: &Observation) -> Result<()> {
        Err(no_origins())
    }

    /// The origins of the session whose name has this digest, if it has any.
    #[doc(hidden)]
    fn origins(&mut self, _session: Key) -> Result<Option<&SessionOrigins>> {
        Err(no_origins())
    }

    /// Like `sum`, but includes the actions whose key cannot be read, since any of them may belong to `key`.
    fn total(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let key_can_be_hidden = tracker.per.iter().any(|field| field.is_input() || field.is_risk_score());
        let under_key = self.sum(tracker, key, at)?;
        let under_hidden_keys = if key_can_be_hidden { self.sum(tracker, Key::ANY, at)? } else { Sum::default() };
        Ok(under_key + under_hidden_keys)
    }
}

/// The error of a store that was written against release 0.1.
fn no_origins() -> Error {
    Error::failed("this store of counters cannot keep the origins of addresses")
}

/// Only the first four of `Cause::ALL` can hide a single value. The others apply to a whole decision.
const COUNTED_CAUSES: usize = 4;

// The stored form of a `Sum` is big-endian: the amount's whole part, its fraction, and then one count for each cause.
const AMOUNT_PART_BYTES: usize = size_of::<u128>();
const COUNT_BYTES: usize = size_of::<u32>();
const FRACTION_OFFSET: usize = AMOUNT_PART_BYTES;
const COUNTS_OFFSET: usize = 2 * AMOUNT_PART_BYTES;

/// An amount's whole part, its fraction, and the count for each cause.
pub(crate) type SumNumbers = (u128, u128, [u32; COUNTED_CAUSES]);

/// The total of some actions: the amount that is known, and the number of actions whose amount is not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub amount: Amount,
    /// How many actions were unreadable, for each cause in the order of `Cause::ALL`.
    doubts: [u32; COUNTED_CAUSES],
}

impl Sum {
    /// The length of the stored form.
    pub const BYTES: usize = COUNTS_OFFSET + COUNTED_CAUSES * COUNT_BYTES;

    /// Why the real total may be higher than `amount`, if it may.
    pub fn doubt(&self) -> Option<Cause> {
        let index = self.doubts.iter().position(|count| *count > 0)?;
        Some(Cause::ALL[index])
    }

    /// The sum as plain numbers, for an encoding that gives small ones few bytes.
    pub(crate) fn to_numbers(self) -> SumNumbers {
        (self.amount.whole, self.amount.fraction, self.doubts)
    }

    pub(crate) fn from_numbers((whole, fraction, doubts): SumNumbers) -> Self {
        Self { amount: Amount { whole, fraction }, doubts }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(Self::BYTES);
        bytes.extend_from_slice(&self.amount.whole.to_be_bytes());
        bytes.extend_from_slice(&self.amount.fraction.to_be_bytes());
        for count in self.doubts {
            bytes.extend_from_slice(&count.to_be_bytes());
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let whole = u128::from_be_bytes(bytes_at(bytes, 0));
        let fraction = u128::from_be_bytes(bytes_at(bytes, FRACTION_OFFSET));
        let doubts = array::from_fn(|index| u32::from_be_bytes(bytes_at(bytes, COUNTS_OFFSET + index * COUNT_BYTES)));
        Self { amount: Amount { whole, fraction }, doubts }
    }
}

fn bytes_at<const LENGTH: usize>(bytes: &[u8], offset: usize) -> [u8; LENGTH] {
    array::from_fn(|index| bytes[offset + index])
}

impl From<Increment> for Sum {
    fn from(increment: Increment) -> Self {
        let doubts = array::from_fn(|index| u32::from(increment.doubt == Some(Cause::ALL[index])));
        Self { amount: increment.amount, doubts }
    }
}

impl ops::Add for Sum {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            amount: self.amount + other.amount,
            doubts: array::from_fn(|index| self.doubts[index].wrapping_add(other.doubts[index])),
        }
    }
}

impl ops::Sub for Sum {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            amount: self.amount - other.amount,
            doubts: array::from_fn(|index| self.doubts[index].wrapping_sub(other.doubts[index])),
        }
    }
}
