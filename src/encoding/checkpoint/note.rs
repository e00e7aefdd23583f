//! Signs, reads and checks checkpoints.
//!
//! A checkpoint is a signed note. Its body has three lines: the origin, the size, and the root in base64. An empty
//! line follows, and then one line for each signature.

use super::keys::{KEY_ID_BYTES, PrivateKey, PublicKey};
use crate::domain::{Error, Result, Tenant, digest::Digest, text};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ed25519_dalek::Signature;
use std::iter::Peekable;

/// A signature line starts with an em dash and a space.
const SIGNATURE_PREFIX: &str = "\u{2014} ";
/// The start of the part of an origin that holds the digest of a bundle's header.
const BUNDLE_PREFIX: &str = "bundle-";

/// A statement of how long a chain was and what it held. It must not be trusted until `check` has passed.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub tenant: Tenant,
    /// The number of events.
    pub size: u64,
    /// The Merkle root of those events.
    pub root: Digest,
    /// The whole text, with its signatures.
    pub note: String,
}

impl PrivateKey {
    /// Signs a checkpoint. One key signs for every tenant, and the origin `<key name>/<tenant>` tells the chains apart.
    pub fn sign(&self, tenant: &Tenant, size: u64, root: Digest) -> Checkpoint {
        self.sign_with_origin(self.name(), tenant, size, root)
    }

    /// Signs a checkpoint that also covers a bundle's header, through the origin `<key name>/bundle-<digest>/<tenant>`.
    pub(crate) fn sign_in_bundle(&self, header: Digest, tenant: &Tenant, size: u64, root: Digest) -> Checkpoint {
        let origin_prefix = format!("{}/{BUNDLE_PREFIX}{header}", self.name());
        self.sign_with_origin(&origin_prefix, tenant, size, root)
    }

    fn sign_with_origin(&self, origin_prefix: &str, tenant: &Tenant, size: u64, root: Digest) -> Checkpoint {
        let body = format!("{origin_prefix}/{tenant}\n{size}\n{}\n", BASE64.encode(root.0));
        let signature = BASE64.encode(self.id_and_signature(body.as_bytes()));
        let note = format!("{body}\n{SIGNATURE_PREFIX}{} {signature}\n", self.name());
        Checkpoint { tenant: tenant.clone(), size, root, note }
    }
}

impl Checkpoint {
    /// Reads one or more checkpoints that follow one another. Empty lines and trailing spaces are ignored.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).peekable();
        let mut checkpoints = Vec::new();
        while let Some(origin) = lines.next() {
            let Some(checkpoint) = Self::parse_after_origin(origin, &mut lines) else {
                return Err(Error::input(format!(
                    "no checkpoint starts at {}; `precedent audit checkpoint` prints them",
                    text::quote(origin)
                )));
            };
            checkpoints.push(checkpoint);
        }
        if checkpoints.is_empty() {
            return Err(Error::input("it holds no checkpoint; `precedent audit checkpoint` prints them"));
        }
        Ok(checkpoints)
    }

    /// Takes the rest of one checkpoint from `lines`.
    fn parse_after_origin<'a>(origin: &str, lines: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<Self> {
        let size = lines.next()?;
        let root = lines.next()?;
        let mut signatures = Vec::new();
        while let Some(line) = lines.next_if(|line| line.starts_with(SIGNATURE_PREFIX)) {
            signatures.push(line);
        }
        let tenant = origin.rsplit('/').next()?;
        Some(Self {
            tenant: tenant.parse().ok()?,
            size: size.parse().ok()?,
            root: digest_from_base64(root)?,
            note: format!("{origin}\n{size}\n{root}\n\n{}\n", signatures.join("\n")),
        })
    }

    /// Whether the note has a well-formed signature line. This does not check who signed, or that the signature holds.
    pub(crate) fn has_signature(&self) -> bool {
        self.note.lines().any(is_well_formed_signature)
    }

    /// The digest of a bundle's header that `sign_in_bundle` put in the origin.
    pub(crate) fn bundle_digest(&self) -> Option<Digest> {
        let origin = self.note.lines().next()?;
        let before_tenant = origin.rsplit('/').nth(1)?;
        let hex = before_tenant.strip_prefix(BUNDLE_PREFIX)?;
        hex.parse().ok()
    }

    /// Checks that at least one of the keys signed the checkpoint, and that no signature by any of them is invalid.
    pub fn check(&self, keys: &[PublicKey]) -> Result<()> {
        let (body, signature_lines) = self.note.rsplit_once("\n\n").unwrap_or_default();
        let message = format!("{body}\n");
        let mut is_signed = false;
        for line in signature_lines.lines() {
            let Some((key, signature)) = find_signer(line, keys) else { continue };
            if !key.verifies(message.as_bytes(), &signature) {
                return Err(Error::damaged(format!(
                    "the signature on the checkpoint of {} is invalid: the checkpoint was changed",
                    self.tenant
                )));
            }
            is_signed = true;
        }
        if !is_signed {
            return Err(Error::failed(format!(
                "the checkpoint of {} has no signature by a trusted key; give its public key with --key",
                self.tenant
            )));
        }
        Ok(())
    }
}

fn is_well_formed_signature(line: &str) -> bool {
    if !line.starts_with(SIGNATURE_PREFIX) {
        return false;
    }
    let base64 = line.rsplit(' ').next().unwrap_or_default();
    BASE64.decode(base64).is_ok_and(|bytes| bytes.len() == KEY_ID_BYTES + Signature::BYTE_SIZE)
}

/// Reads a signature line. If it names one of the keys, gives that key and the signature.
fn find_signer<'k>(line: &str, keys: &'k [PublicKey]) -> Option<(&'k PublicKey, Vec<u8>)> {
    let (name, base64) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
    let bytes = BASE64.decode(base64).ok()?;
    let (id, signature) = bytes.split_first_chunk::<KEY_ID_BYTES>()?;
    let key = keys.iter().find(|key| key.name == name && key.id() == *id)?;
    Some((key, signature.to_vec()))
}

pub(super) fn digest_from_base64(base64: &str) -> Option<Digest> {
    let bytes = BASE64.decode(base64).ok()?;
    bytes.try_into().ok().map(Digest)
}
