//! Signed notes, checkpoints and inclusion proofs, in the C2SP formats.

use crate::domain::{Error, Result, Tenant, digest::Digest, text};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use std::{fmt, str::FromStr};

const ED25519: u8 = 1;
const IN_BUNDLE: &str = "bundle-";
const PROOF_HEADER: &str = "c2sp.org/tlog-proof@v1\n";

fn key_id(name: &str, key: &VerifyingKey) -> [u8; 4] {
    let digest = Digest::of_parts(&[name.as_bytes(), b"\n", &[ED25519], key.as_bytes()]);
    std::array::from_fn(|index| digest.0[index])
}

/// Writes `name+id+base64`, the form that both kinds of key share.
fn key_text(name: &str, id: [u8; 4], key: &[u8; 32]) -> String {
    format!("{name}+{:08x}+{}", u32::from_be_bytes(id), BASE64.encode([&[ED25519][..], key].concat()))
}

fn key_parts(text: &str) -> Option<(String, u32, [u8; 32])> {
    let mut parts = text.trim().splitn(3, '+');
    let (name, id) = (parts.next()?, u32::from_str_radix(parts.next()?, 16).ok()?);
    Some((name.to_owned(), id, BASE64.decode(parts.next()?).ok()?.strip_prefix(&[ED25519])?.try_into().ok()?))
}

/// A public key with its name: a "vkey".
#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey {
    pub name: String,
    key: VerifyingKey,
}

impl fmt::Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&key_text(&self.name, key_id(&self.name, &self.key), self.key.as_bytes()))
    }
}

impl FromStr for PublicKey {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let read = |(name, id, bytes): (String, u32, _)| {
            let key = VerifyingKey::from_bytes(&bytes).ok().filter(|key| key_id(&name, key) == id.to_be_bytes())?;
            Some(Self { name, key })
        };
        key_parts(text)
            .and_then(read)
            .ok_or_else(|| Error::input("this is no public key; `precedent audit key` prints one, as NAME+ID+BASE64"))
    }
}

pub struct PrivateKey {
    name: String,
    key: SigningKey,
}

impl PrivateKey {
    pub fn new(name: &str, seed: &[u8; 32]) -> Self {
        Self { name: name.to_owned(), key: SigningKey::from_bytes(seed) }
    }

    /// Reads the form of Go's `note` package.
    pub fn parse(text: &str) -> Option<Self> {
        key_parts(text.trim().strip_prefix("PRIVATE+KEY+")?).map(|(name, _, seed)| Self::new(&name, &seed))
    }

    pub fn reveal(&self) -> String {
        format!(
            "PRIVATE+KEY+{}",
            key_text(&self.name, key_id(&self.name, &self.key.verifying_key()), self.key.as_bytes())
        )
    }

    pub fn public(&self) -> PublicKey {
        PublicKey { name: self.name.clone(), key: self.key.verifying_key() }
    }

    /// One key signs for every tenant; the origin, `<key name>/<tenant>`, tells the chains apart.
    pub fn sign(&self, tenant: &Tenant, size: u64, root: Digest) -> Checkpoint {
        self.sign_under(&self.name, tenant, size, root)
    }

    /// A checkpoint that also signs a bundle's header, under the origin `<key name>/bundle-<digest>/<tenant>`.
    pub(crate) fn sign_in_bundle(&self, header: Digest, tenant: &Tenant, size: u64, root: Digest) -> Checkpoint {
        self.sign_under(&format!("{}/{IN_BUNDLE}{header}", self.name), tenant, size, root)
    }

    fn sign_under(&self, prefix: &str, tenant: &Tenant, size: u64, root: Digest) -> Checkpoint {
        let body = format!("{prefix}/{tenant}\n{size}\n{}\n", BASE64.encode(root.0));
        let signed =
            [&key_id(&self.name, &self.key.verifying_key())[..], &self.key.sign(body.as_bytes()).to_bytes()].concat();
        Checkpoint {
            tenant: tenant.clone(),
            size,
            root,
            note: format!("{body}\n\u{2014} {} {}\n", self.name, BASE64.encode(signed)),
        }
    }
}

/// A statement of how long a chain was and what it held. Nothing vouches for it until `check` has passed.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub tenant: Tenant,
    pub size: u64,
    pub root: Digest,
    pub note: String,
}

impl Checkpoint {
    /// Reads checkpoints that stand one after another.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).peekable();
        let mut found = Vec::new();
        while let Some(origin) = lines.next() {
            let read = || {
                let (size, root) = (lines.next()?, lines.next()?);
                let signatures: Vec<_> =
                    std::iter::from_fn(|| lines.next_if(|line| line.starts_with("\u{2014} "))).collect();
                Some(Self {
                    tenant: origin.rsplit('/').next()?.parse().ok()?,
                    size: size.parse().ok()?,
                    root: digest(root)?,
                    note: format!("{origin}\n{size}\n{root}\n\n{}\n", signatures.join("\n")),
                })
            };
            found.push({ read }().ok_or_else(|| {
                Error::input(format!(
                    "no checkpoint starts at {}; `precedent audit checkpoint` prints them",
                    text::quote(origin)
                ))
            })?);
        }
        if found.is_empty() {
            Err(Error::input("it holds no checkpoint; `precedent audit checkpoint` prints them"))
        } else {
            Ok(found)
        }
    }

    /// Whether it has a signature line of the right form, by whomever.
    pub(crate) fn has_signature(&self) -> bool {
        let is_whole = |line: &str| {
            let signed = line.rsplit(' ').next().and_then(|text| BASE64.decode(text).ok());
            signed.is_some_and(|signed| signed.len() == 4 + Signature::BYTE_SIZE)
        };
        self.note.lines().filter(|line| line.starts_with("\u{2014} ")).any(is_whole)
    }

    /// The digest of a bundle's header that `sign_in_bundle` put in the origin.
    pub(crate) fn bundle_digest(&self) -> Option<Digest> {
        self.note.lines().next()?.rsplit('/').nth(1)?.strip_prefix(IN_BUNDLE)?.parse().ok()
    }

    /// Passes if one of the keys signed it.
    pub fn check(&self, keys: &[PublicKey]) -> Result<()> {
        let (body, signatures) = self.note.rsplit_once("\n\n").unwrap_or_default();
        let signed_by = |line: &str| {
            let (name, signed) = line.strip_prefix("\u{2014} ")?.split_once(' ')?;
            let signed = BASE64.decode(signed).ok()?;
            let (id, signature) = signed.split_first_chunk::<4>()?;
            let key = keys.iter().find(|key| key.name == name && key_id(name, &key.key) == *id)?;
            Some(
                Signature::from_slice(signature)
                    .is_ok_and(|signature| key.key.verify_strict(format!("{body}\n").as_bytes(), &signature).is_ok()),
            )
        };
        let verdicts: Vec<_> = signatures.lines().filter_map(signed_by).collect();
        match (verdicts.is_empty(), verdicts.contains(&false)) {
            (false, false) => Ok(()),
            (true, _) => Err(Error::failed(format!(
                "the checkpoint of {} has no signature by a trusted key; give its public key with --key",
                self.tenant
            ))),
            (_, true) => Err(Error::damaged(format!(
                "the signature on the checkpoint of {} is invalid: the checkpoint was changed",
                self.tenant
            ))),
        }
    }
}

fn digest(base64: &str) -> Option<Digest> {
    BASE64.decode(base64).ok()?.try_into().ok().map(Digest)
}

pub struct Proof {
    /// The event without its inputs, as JSON. It proves nothing until its hash has been recomputed.
    pub extra: Vec<u8>,
    pub index: u64,
    pub path: Vec<Digest>,
    pub checkpoint: Checkpoint,
}

impl fmt::Display for Proof {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{PROOF_HEADER}extra {}\nindex {}", BASE64.encode(&self.extra), self.index)?;
        self.path.iter().try_for_each(|hash| writeln!(out, "{}", BASE64.encode(hash.0)))?;
        write!(out, "\n{}", self.checkpoint.note)
    }
}

impl Proof {
    pub fn is_one(text: &str) -> bool {
        text.trim_start().starts_with(PROOF_HEADER.trim_end())
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start().lines().map(|line| format!("{}\n", line.trim_end())).collect::<String>();
        let read = || {
            let (head, note) = text.strip_prefix(PROOF_HEADER)?.split_once("\n\n")?;
            let mut lines = head.lines();
            Some(Self {
                extra: BASE64.decode(lines.next()?.strip_prefix("extra ")?).ok()?,
                index: lines.next()?.strip_prefix("index ")?.parse().ok()?,
                path: lines.map(digest).collect::<Option<_>>()?,
                checkpoint: Checkpoint::parse_all(note).ok()?.pop()?,
            })
        };
        read().ok_or_else(|| Error::input("this is no whole proof; `precedent audit prove ID` writes one"))
    }
}
