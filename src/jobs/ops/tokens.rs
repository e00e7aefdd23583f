//! Bearer tokens. Only their hashes are stored, in `<data>/tokens.json`.

use crate::domain::{Context, Error, Result, Tenant, approval::Person, digest::Digest, named_enum, text, time::Time};
use crate::storage::{files, keys, lock, now};
use serde::{Deserialize, Serialize};
use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

named_enum! {
    Scope, "scope" {
        Decide = "write:decisions",
        Read = "read:sessions",
        Approve = "write:approvals",
        Policies = "write:policies",
        Admin = "admin",
    }
}

/// What a token lets its bearer do, and who that is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub name: Option<String>,
    pub scopes: Vec<Scope>,
    pub tenant: Option<Tenant>,
    pub agent: Option<String>,
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

impl Token {
    /// Whether it has one of the scopes. No scopes means that any token will do.
    pub fn allows(&self, any_of: &[Scope]) -> bool {
        any_of.is_empty() || self.scopes.iter().any(|scope| *scope == Scope::Admin || any_of.contains(scope))
    }

    /// Whether its bearer may learn where the system keeps its data, as a failure's cause may tell.
    pub(crate) fn is_operator(&self) -> bool {
        self.tenant.is_none() && self.agent.is_none() && self.allows(&[Scope::Read, Scope::Policies])
    }

    /// An agent's token counts as that agent, so that it cannot approve its own request.
    pub fn person(&self) -> Person {
        Person::of_token(&self.id, self.user.as_deref(), self.agent.as_deref(), &self.groups)
    }
}

type Stored = Vec<(Digest, Token)>;

pub struct Tokens {
    path: PathBuf,
    /// The file's inode and time, and what it held. Each change replaces the file.
    cache: Mutex<((u64, i64), Stored)>,
}

impl Tokens {
    pub fn of(data: &Path) -> Self {
        Self { path: data.join("tokens.json"), cache: Mutex::default() }
    }

    /// Whether a token was ever made here.
    pub fn exist(&self) -> bool {
        self.path.exists()
    }

    fn read(&self) -> Result<Stored> {
        files::read_if_there(&self.path)?
            .map_or(Ok(Vec::new()), |text| serde_json::from_str(&text).or_damaged(self.path.display()))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Stored) -> Result<T>) -> Result<T> {
        let _alone = files::lock(&self.path.with_extension("lock"))?;
        let mut stored = self.read()?;
        let result = change(&mut stored)?;
        files::write_secret(&self.path, &serde_json::to_vec_pretty(&stored).or_failed("cannot write the tokens")?, true)
            .map(|_| result)
    }

    /// Gives the secret, which cannot be had again.
    pub fn create(&self, terms: Token) -> Result<(String, Token)> {
        if let Some(name) = terms
            .agent
            .iter()
            .chain(&terms.user)
            .chain(&terms.groups)
            .find(|name| name.trim().is_empty() || name.contains(text::is_invisible))
        {
            return Err(Error::input(format!(
                "the name {} is empty or holds an invisible character; retype it",
                text::quote(name)
            )));
        }
        let (secret, token) = (
            format!("pct_{}", keys::random()?),
            Token { id: format!("tok_{:.12}", keys::random()?), created_at: now(), ..terms },
        );
        self.change(|stored| {
            stored.push((Digest::of(&secret), token.clone()));
            Ok((secret, token))
        })
    }

    pub fn list(&self) -> Result<Vec<Token>> {
        Ok(self.read()?.into_iter().map(|(_, token)| token).collect())
    }

    /// By its id, or its secret.
    pub fn revoke(&self, name: &str) -> Result<Token> {
        self.change(|stored| {
            match stored.iter().position(|(hash, token)| token.id == name || *hash == Digest::of(name)) {
                Some(index) => Ok(stored.remove(index).1),
                None => Err(Error::not_found("there is no such token; `precedent token list` shows their ids")),
            }
        })
    }

    /// The token with this secret, if it is valid now.
    pub fn check(&self, secret: &str) -> Result<Option<Token>> {
        let (version, mut cache) = (
            self.path.metadata().map_or((0, 0), |file| (file.ino(), file.mtime() * 1_000_000_000 + file.mtime_nsec())),
            lock(&self.cache),
        );
        if cache.0 != version {
            *cache = (version, self.read()?);
        }
        let wanted = Digest::of(secret);
        Ok(cache
            .1
            .iter()
            .find(|(hash, token)| *hash == wanted && token.expires_at.is_none_or(|expiry| now() < expiry))
            .map(|(_, token)| token.clone()))
    }
}
