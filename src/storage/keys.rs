//! The secrets in `<data>/keys`. None of them enters the archive.

use super::files;
use crate::domain::{
    Context, Error, Result,
    digest::{Digest, RequestKey},
};
use crate::encoding::checkpoint::{PrivateKey, PublicKey};
use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

pub fn random() -> Result<Digest> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).or_failed("the system gives no random bytes")?;
    Ok(Digest(bytes))
}

#[derive(Clone)]
pub struct Keys {
    folder: PathBuf,
}

const SIGNING: &str = "checkpoint.key";
const RETIRED: &str = "retired.pub";
const SIGNED: &str = "signed";

fn new_key_name() -> Result<String> {
    Ok(format!("precedent.local/{:.12}", random()?))
}

impl Keys {
    pub fn of(data: &Path) -> Self {
        Self { folder: data.join("keys") }
    }

    /// The file's text, made on first use. Of two processes that race, both get the winner's.
    fn made_once(&self, name: &str, make: impl FnOnce() -> Result<String>) -> Result<String> {
        let path = self.folder.join(name);
        if !path.exists() {
            files::write_secret(&path, format!("{}\n", make()?).as_bytes(), false)?;
        }
        Ok(files::read_if_there(&path)?.unwrap_or_default())
    }

    fn unreadable(&self, name: &str) -> Error {
        Error::damaged(format!("{} holds no valid key", self.folder.join(name).display()))
            .with_hint("restore it from a backup")
    }

    pub fn request_key(&self) -> Result<RequestKey> {
        let text = self.made_once("request.key", || Ok(random()?.to_string()))?;
        text.trim().parse().map(RequestKey).map_err(|_| self.unreadable("request.key"))
    }

    pub fn has_request_key(&self) -> bool {
        self.folder.join("request.key").exists()
    }

    /// The secrets that any user of the machine may read. A group may, as in a Kubernetes volume.
    pub fn exposed(&self) -> Vec<PathBuf> {
        let is_open = |path: &PathBuf| path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0);
        [SIGNING, "request.key"].into_iter().map(|name| self.folder.join(name)).filter(is_open).collect()
    }

    pub(crate) fn has_signing_key(&self) -> bool {
        self.folder.join(SIGNING).exists()
    }

    /// The refusal to make a signing key where there has been one.
    pub(crate) fn lost_key(&self, evidence: &str) -> Error {
        Error::refused(format!(
            "the signing key {} is missing, but {evidence}; restore it from a backup or give the right --data. To go on under a new key, run `precedent audit key --rotate`",
            self.folder.join(SIGNING).display()
        ))
    }

    /// The key that signs checkpoints. It is made on first use, unless this folder shows that there was one before.
    pub fn signing_key(&self) -> Result<PrivateKey> {
        let has_signed = [SIGNED, RETIRED].iter().any(|name| self.folder.join(name).exists());
        if has_signed && !self.has_signing_key() {
            return Err(self.lost_key("checkpoints were signed from this folder"));
        }
        let text = self.made_once(SIGNING, || Ok(PrivateKey::new(&new_key_name()?, &random()?.0).reveal()))?;
        PrivateKey::parse(&text).ok_or_else(|| self.unreadable(SIGNING))
    }

    /// Where the last tree that was signed for a chain of an archive is kept.
    pub fn signed_path(&self, archive: &str, tenant: &crate::domain::Tenant) -> PathBuf {
        self.folder.join(SIGNED).join(format!("{:.12}", Digest::of(archive))).join(format!("{tenant}.json"))
    }

    /// The public halves of the signing key and of those before it. It makes no key.
    pub fn trusted(&self) -> Result<Vec<PublicKey>> {
        let retired = files::read_if_there(&self.folder.join(RETIRED))?.unwrap_or_default();
        let mut keys = retired.lines().map(str::parse).collect::<Result<Vec<_>>>()?;
        if self.has_signing_key() {
            keys.push(self.signing_key()?.public());
        }
        Ok(keys)
    }

    /// Replaces the signing key. Old checkpoints stay valid, since its public half stays trusted, unless it is lost.
    pub fn rotate(&self) -> Result<PublicKey> {
        let _alone = files::lock(&self.folder.join(".lock"))?;
        let name = if self.has_signing_key() { self.signing_key()?.public().name } else { new_key_name()? };
        let retired: String = self.trusted()?.iter().map(|key| format!("{key}\n")).collect();
        files::write_secret(&self.folder.join(RETIRED), retired.as_bytes(), true)?;
        let key = PrivateKey::new(&name, &random()?.0);
        files::write_secret(&self.folder.join(SIGNING), format!("{}\n", key.reveal()).as_bytes(), true)?;
        Ok(key.public())
    }
}
