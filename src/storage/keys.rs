//! The secrets in `<data>/keys`. None of them enters the archive.

use super::files;
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::{Digest, RequestKey},
};
use crate::encoding::checkpoint::{PrivateKey, PublicKey};
use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// The secret that keys `request_hash`, so that a withheld value cannot be guessed from that hash.
const REQUEST_KEY_FILE: &str = "request.key";
/// The private key that signs checkpoints.
const SIGNING_KEY_FILE: &str = "checkpoint.key";
/// The public halves of earlier signing keys, one on each line.
const RETIRED_KEYS_FILE: &str = "retired.pub";
/// Holds the last tree that was signed for each chain.
const SIGNED_TREES_FOLDER: &str = "signed";
const LOCK_FILE: &str = ".lock";
/// The permission bit that lets any user of the machine read a file.
const WORLD_READABLE: u32 = 0o004;

/// 32 bytes from the system's secure source of randomness.
pub fn random() -> Result<Digest> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).or_failed("the system gives no random bytes")?;
    Ok(Digest(bytes))
}

fn new_key_name() -> Result<String> {
    Ok(format!("precedent.local/{:.12}", random()?))
}

fn new_signing_key(name: &str) -> Result<PrivateKey> {
    let Digest(secret) = random()?;
    Ok(PrivateKey::new(name, &secret))
}

#[derive(Clone)]
pub struct Keys {
    folder: PathBuf,
}

impl Keys {
    pub fn of(data: &Path) -> Self {
        Self { folder: data.join("keys") }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The text of a file, which `make` provides on first use. If two processes race, both get the winner's text.
    fn read_or_create(&self, name: &str, make: impl FnOnce() -> Result<String>) -> Result<String> {
        let path = self.path(name);
        if !path.exists() {
            let line = format!("{}\n", make()?);
            files::write_secret(&path, line.as_bytes(), false)?;
        }
        Ok(files::read_if_there(&path)?.unwrap_or_default())
    }

    fn overwrite(&self, name: &str, text: &str) -> Result<()> {
        files::write_secret(&self.path(name), text.as_bytes(), true)?;
        Ok(())
    }

    fn invalid_key(&self, name: &str) -> Error {
        Error::damaged(format!("{} holds no valid key", self.path(name).display()))
            .with_hint("restore it from a backup")
    }

    /// The request key, which is made on first use.
    pub fn request_key(&self) -> Result<RequestKey> {
        let text = self.read_or_create(REQUEST_KEY_FILE, || Ok(random()?.to_string()))?;
        match text.trim().parse() {
            Ok(digest) => Ok(RequestKey(digest)),
            Err(_) => Err(self.invalid_key(REQUEST_KEY_FILE)),
        }
    }

    pub fn has_request_key(&self) -> bool {
        self.path(REQUEST_KEY_FILE).exists()
    }

    /// The secret files that any user of the machine may read. A file that only its group may read is not listed, since
    /// that is usual in a Kubernetes volume.
    pub fn exposed(&self) -> Vec<PathBuf> {
        let secrets = [self.path(SIGNING_KEY_FILE), self.path(REQUEST_KEY_FILE)];
        secrets.into_iter().filter(|path| is_world_readable(path)).collect()
    }

    pub(crate) fn has_signing_key(&self) -> bool {
        self.path(SIGNING_KEY_FILE).exists()
    }

    /// The error that refuses to make a signing key, because `evidence` shows that there was one before.
    pub(crate) fn lost_key(&self, evidence: &str) -> Error {
        Error::refused(format!(
            "the signing key {} is missing, but {evidence}; restore it from a backup or give the right --data. To go on under a new key, run `precedent audit key --rotate`",
            self.path(SIGNING_KEY_FILE).display()
        ))
    }

    /// The key that signs checkpoints. It is made on first use, unless this folder shows that there was one before.
    pub fn signing_key(&self) -> Result<PrivateKey> {
        let had_key = self.path(SIGNED_TREES_FOLDER).exists() || self.path(RETIRED_KEYS_FILE).exists();
        if had_key && !self.has_signing_key() {
            return Err(self.lost_key("checkpoints were signed from this folder"));
        }
        let text = self.read_or_create(SIGNING_KEY_FILE, || {
            let key = new_signing_key(&new_key_name()?)?;
            Ok(key.reveal())
        })?;
        PrivateKey::parse(&text).ok_or_else(|| self.invalid_key(SIGNING_KEY_FILE))
    }

    /// The file that holds the last tree that was signed for a chain. `archive` is the identity of the archive's store.
    pub fn signed_path(&self, archive: &str, tenant: &Tenant) -> PathBuf {
        let archive_folder = format!("{:.12}", Digest::of(archive));
        self.path(SIGNED_TREES_FOLDER).join(archive_folder).join(format!("{tenant}.json"))
    }

    /// The public halves of the retired signing keys and of the present one. This never makes a key.
    pub fn trusted(&self) -> Result<Vec<PublicKey>> {
        let retired = files::read_if_there(&self.path(RETIRED_KEYS_FILE))?.unwrap_or_default();
        let mut keys = retired.lines().map(str::parse).collect::<Result<Vec<_>>>()?;
        if self.has_signing_key() {
            keys.push(self.signing_key()?.public());
        }
        Ok(keys)
    }

    /// Replaces the signing key. The old key's public half stays trusted, so that old checkpoints stay valid. That is
    /// not possible if the old key is lost.
    pub fn rotate(&self) -> Result<PublicKey> {
        let _lock = files::lock(&self.path(LOCK_FILE))?;
        let name = if self.has_signing_key() { self.signing_key()?.public().name } else { new_key_name()? };

        // The old key is retired before it is replaced, so that a crash in between does not lose its public half.
        let retired: String = self.trusted()?.iter().map(|key| format!("{key}\n")).collect();
        self.overwrite(RETIRED_KEYS_FILE, &retired)?;

        let key = new_signing_key(&name)?;
        self.overwrite(SIGNING_KEY_FILE, &format!("{}\n", key.reveal()))?;
        Ok(key.public())
    }
}

fn is_world_readable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & WORLD_READABLE != 0)
}
