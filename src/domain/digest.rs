//! SHA-256 digests, and the keys that are made from them.

use super::{Error, Result, serde_as_text};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest as _, Sha256};
use std::{array, fmt, str::FromStr};

/// Longer messages are rare, so one would keep the other lanes of the processor idle for long.
const SIDE_BY_SIDE_BYTES_MAX: usize = 4096;
const BLOCK_BYTES: usize = 64;
/// SHA-256 adds at least this many bytes to a message.
const PADDING_BYTES_MIN: usize = 9;

/// A SHA-256 digest. As text, it is 64 lowercase hex digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of the parts joined together, with nothing between them.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The digest of each message. It hashes many side by side, which is up to three times as fast as `of`.
    pub(crate) fn of_each(messages: &[&[u8]]) -> Vec<Self> {
        let mut digests = vec![Self::default(); messages.len()];
        let mut short = Vec::with_capacity(messages.len());
        for (index, message) in messages.iter().enumerate() {
            if message.len() > SIDE_BY_SIDE_BYTES_MAX {
                digests[index] = Self::of(message);
            } else {
                short.push(index);
            }
        }
        // Messages that are hashed together take as long as the longest of them.
        short.sort_unstable_by_key(|index| (messages[*index].len() + PADDING_BYTES_MIN).div_ceil(BLOCK_BYTES));
        // The library compares prefixes, and comparing `&[]` is slow on some processors, since it points at no memory.
        let no_prefix = &b" "[..0];
        let sorted: Vec<&[u8]> = short.iter().map(|index| messages[*index]).collect();
        for (index, digest) in short.into_iter().zip(Self::of_each_after(no_prefix, &sorted)) {
            digests[index] = digest;
        }
        digests
    }

    /// As `of_each`, for messages of about one length that all come after the same prefix.
    pub(crate) fn of_each_after(prefix: &[u8], messages: &[&[u8]]) -> Vec<Self> {
        let mut digests = vec![[0; 32]; messages.len()];
        tape_sha256::hash_many_prefixed(prefix, messages, &mut digests);
        digests.into_iter().map(Self).collect()
    }

    pub fn hmac(key: &[u8], message: &[u8]) -> Self {
        let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.update(message);
        Self(mac.finalize().into_bytes().into())
    }

    /// The text that `Display` writes, as ASCII bytes and without an allocation.
    pub fn hex(&self) -> [u8; 64] {
        let mut out = [0; 64];
        for (pair, byte) in out.chunks_exact_mut(2).zip(self.0) {
            pair[0] = hex_digit(byte >> 4);
            pair[1] = hex_digit(byte & 0xf);
        }
        out
    }

    /// Whether `hex` is this digest as text.
    pub fn is(&self, hex: &str) -> bool {
        self.hex() == hex.as_bytes()
    }

    /// The first 128 bits.
    pub fn key(&self) -> Key {
        Key(array::from_fn(|index| self.0[index]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(str::from_utf8(&self.hex()).unwrap_or_default())
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(hex: &str) -> Result<Self> {
        parse_hex(hex).map(Self)
    }
}

/// The first 128 bits of a digest. A key names a counter, or stands in for a value that must not be stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// Stands for a key whose value could not be read, and which might therefore equal any other key.
    pub const ANY: Self = Self([0; 16]);

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Digest::of(bytes).key()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(hex: &str) -> Result<Self> {
        parse_hex(hex).map(Self)
    }
}

const fn hex_digit(nibble: u8) -> u8 {
    let offset = if nibble < 10 { b'0' } else { b'a' - 10 };
    nibble + offset
}

/// The value of each byte as a lowercase hex digit, or `NO_DIGIT`. Branches would be mispredicted on a hash's digits.
const DIGIT_VALUES: [u8; 256] = {
    let mut values = [NO_DIGIT; 256];
    let mut value = 0;
    while value < 16 {
        values[hex_digit(value) as usize] = value;
        value += 1;
    }
    values
};
const NO_DIGIT: u8 = 0xff;

fn hex_digit_value(digit: u8) -> Option<u8> {
    let value = DIGIT_VALUES[usize::from(digit)];
    (value != NO_DIGIT).then_some(value)
}

fn parse_hex<const N: usize>(hex: &str) -> Result<[u8; N]> {
    let invalid = || Error::input(format!("expected {} lowercase hex digits", 2 * N));
    if hex.len() != 2 * N {
        return Err(invalid());
    }
    let mut out = [0; N];
    for (byte, pair) in out.iter_mut().zip(hex.as_bytes().chunks(2)) {
        let high = hex_digit_value(pair[0]).ok_or_else(invalid)?;
        let low = hex_digit_value(pair[1]).ok_or_else(invalid)?;
        *byte = (high << 4) | low;
    }
    Ok(out)
}

/// The HMAC key for the `request_hash` of a proposal that has withheld values. It is never written to the archive.
#[derive(Clone, Copy)]
pub struct RequestKey(pub Digest);

impl RequestKey {
    /// The HMAC of a proposal's plain digest. Without the key, nobody can use it to test guesses at a withheld value.
    pub fn seal(&self, plain: &Digest) -> Digest {
        let Self(Digest(key)) = self;
        Digest::hmac(key, &plain.0)
    }

    /// Whether two request hashes belong to the same request. After a policy change, only one of them may be sealed.
    pub fn same_request(&self, a: &Digest, b: &Digest) -> bool {
        a == b || self.seal(a) == *b || self.seal(b) == *a
    }
}

serde_as_text!(Digest);
serde_as_text!(Key);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_hashed_side_by_side_have_their_own_digests() {
        let bytes: Vec<u8> = (0..200_u8).flat_map(|number| Digest::of([number]).0).collect();
        let mut lengths: Vec<usize> = (0..200).chain([4095, 4096, 4097, 5000]).collect();
        for count in [0, 1, 15, 33, lengths.len()] {
            // Each round has another order, in which long and short messages are mixed.
            lengths.sort_by_key(|length| Digest::of(format!("{count} {length}")).0);
            let messages: Vec<&[u8]> = lengths[..count].iter().map(|length| &bytes[length % 7..][..*length]).collect();
            assert_eq!(Digest::of_each(&messages), messages.iter().map(Digest::of).collect::<Vec<_>>());
        }
    }
}
