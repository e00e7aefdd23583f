//! Named Ed25519 keys, in the text form of Go's `note` package.

use crate::domain::{Error, Result, digest::Digest};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use std::{array, fmt, str::FromStr};

/// The byte that names the algorithm in an encoded key.
const ED25519: u8 = 1;
const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

pub(super) const KEY_ID_BYTES: usize = 4;
/// The start of a hash of a public key and its name. A signature carries it to say which key made it.
pub(super) type KeyId = [u8; KEY_ID_BYTES];

fn key_id(name: &str, key: &VerifyingKey) -> KeyId {
    let Digest(hash) = Digest::of_parts(&[name.as_bytes(), b"\n", &[ED25519], key.as_bytes()]);
    array::from_fn(|index| hash[index])
}

/// The parts of `NAME+ID+BASE64`, the text form that public and private keys share.
struct KeyText<'a> {
    name: &'a str,
    id: KeyId,
    key: [u8; 32],
}

impl<'a> KeyText<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        // Base64 can itself contain `+`, so only the first two separate the parts.
        let (name, rest) = text.trim().split_once('+')?;
        let (id_hex, key_base64) = rest.split_once('+')?;
        let id = u32::from_str_radix(id_hex, 16).ok()?;
        let tagged_key = BASE64.decode(key_base64).ok()?;
        let key = tagged_key.strip_prefix(&[ED25519])?;
        Some(Self { name, id: id.to_be_bytes(), key: key.try_into().ok()? })
    }
}

impl fmt::Display for KeyText<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let id = u32::from_be_bytes(self.id);
        let tagged_key = [&[ED25519][..], &self.key].concat();
        write!(out, "{}+{id:08x}+{}", self.name, BASE64.encode(tagged_key))
    }
}

/// A public key with its name. C2SP calls its text form a "vkey".
#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey {
    pub name: String,
    key: VerifyingKey,
}

impl PublicKey {
    fn parse(text: &str) -> Option<Self> {
        let parts = KeyText::parse(text)?;
        let key = VerifyingKey::from_bytes(&parts.key).ok()?;
        if key_id(parts.name, &key) != parts.id {
            return None;
        }
        Some(Self { name: parts.name.to_owned(), key })
    }

    pub(super) fn id(&self) -> KeyId {
        key_id(&self.name, &self.key)
    }

    /// Whether `signature` is this key's signature of the message.
    pub(super) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let Ok(signature) = Signature::from_slice(signature) else {
            return false;
        };
        self.key.verify_strict(message, &signature).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        KeyText { name: &self.name, id: self.id(), key: self.key.to_bytes() }.fmt(out)
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
            .ok_or_else(|| Error::input("this is no public key; `precedent audit key` prints one, as NAME+ID+BASE64"))
    }
}

/// A signing key with its name. It has neither `Display` nor `Debug`, so that it cannot be logged by accident.
pub struct PrivateKey {
    name: String,
    key: SigningKey,
}

impl PrivateKey {
    pub fn new(name: &str, seed: &[u8; 32]) -> Self {
        Self { name: name.to_owned(), key: SigningKey::from_bytes(seed) }
    }

    /// Reads the text that `reveal` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let after_prefix = text.trim().strip_prefix(PRIVATE_PREFIX)?;
        let parts = KeyText::parse(after_prefix)?;
        Some(Self::new(parts.name, &parts.key))
    }

    /// The key as text, with its secret.
    pub fn reveal(&self) -> String {
        let parts = KeyText { name: &self.name, id: self.id(), key: self.key.to_bytes() };
        format!("{PRIVATE_PREFIX}{parts}")
    }

    pub fn public(&self) -> PublicKey {
        PublicKey { name: self.name.clone(), key: self.key.verifying_key() }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> KeyId {
        key_id(&self.name, &self.key.verifying_key())
    }

    /// The key's id followed by its signature of the message, as a signature line holds them.
    pub(super) fn id_and_signature(&self, message: &[u8]) -> Vec<u8> {
        let signature = self.key.sign(message).to_bytes();
        [&self.id()[..], &signature].concat()
    }
}
