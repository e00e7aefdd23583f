//! SHA-256 digests, and the short keys cut from them.

use super::{Error, Result, serde_as_text};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest as _, Sha256};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        parts.iter().for_each(|part| hasher.update(part));
        Self(hasher.finalize().into())
    }

    pub fn hmac(key: &[u8], message: &[u8]) -> Self {
        let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.update(message);
        Self(mac.finalize().into_bytes().into())
    }

    pub fn hex(&self) -> [u8; 64] {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        let mut out = [0; 64];
        for (pair, byte) in out.chunks_exact_mut(2).zip(self.0) {
            pair[0] = digit(byte >> 4);
            pair[1] = digit(byte & 15);
        }
        out
    }

    pub fn is(&self, hex: &str) -> bool {
        self.hex() == hex.as_bytes()
    }

    pub fn key(&self) -> Key {
        Key(std::array::from_fn(|index| self.0[index]))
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
        unhex(hex).map(Self)
    }
}

/// 128 bits of a digest: names a counter, or a value that must not be kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// Stands for a key that cannot be read, and so might be any.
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
        unhex(hex).map(Self)
    }
}

fn unhex<const N: usize>(hex: &str) -> Result<[u8; N]> {
    let nibble = |byte: u8| match byte {
        b'0'..=b'9' => Some(byte - b'0'),
        b'a'..=b'f' => Some(byte - b'a' + 10),
        _ => None,
    };
    let mut out = [0; N];
    let read = |(byte, pair): (&mut u8, &[u8])| nibble(pair[0]).zip(nibble(pair[1])).map(|(a, b)| *byte = a << 4 | b);
    if hex.len() == 2 * N && out.iter_mut().zip(hex.as_bytes().chunks(2)).try_for_each(read).is_some() {
        return Ok(out);
    }
    Err(Error::input(format!("expected {} lowercase hex digits", 2 * N)))
}

/// The secret behind `request_hash` when something is withheld. It never enters the archive.
#[derive(Clone, Copy)]
pub struct RequestKey(pub Digest);

impl RequestKey {
    /// Keys the plain digest, so that a withheld value cannot be guessed from it.
    pub fn seal(&self, plain: &Digest) -> Digest {
        Digest::hmac(&self.0.0, &plain.0)
    }

    /// Whether two request hashes are of one request. A policy change may have sealed one and not the other.
    pub fn same_request(&self, a: &Digest, b: &Digest) -> bool {
        a == b || self.seal(a) == *b || self.seal(b) == *a
    }
}

serde_as_text!(Digest);
serde_as_text!(Key);
