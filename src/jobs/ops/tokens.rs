//! Bearer tokens, and the file `<data>/tokens.json`, which holds only their hashes. `token_registry` puts them on
//! record, and shares them among the servers of a cluster.

use crate::domain::{Context, Error, Result, Tenant, approval::Person, digest::Digest, named_enum, text, time::Time};
use crate::storage::{files, keys, lock, now};
use serde::{Deserialize, Serialize};
use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

/// Every secret that precedent makes starts with this.
pub(crate) const SECRET_PREFIX: &str = "pct_";
/// The id of a token from an OpenID provider starts with this.
pub(crate) const PROVIDER_ID_PREFIX: &str = "oidc ";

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
    /// Whether the token has one of the scopes. `admin` stands for all of them, and an empty list allows any token.
    pub fn allows(&self, any_of: &[Scope]) -> bool {
        any_of.is_empty() || self.scopes.iter().any(|scope| *scope == Scope::Admin || any_of.contains(scope))
    }

    /// Whether the bearer may read the cause of a failure, which may tell where the system keeps its data.
    pub(crate) fn is_operator(&self) -> bool {
        self.tenant.is_none() && self.agent.is_none() && self.allows(&[Scope::Read, Scope::Policies])
    }

    pub(crate) fn is_valid_now(&self) -> bool {
        self.expires_at.is_none_or(|expiry| now() < expiry)
    }

    /// Who acts with this token. An agent's token counts as that agent, so that it cannot approve its own request.
    pub fn person(&self) -> Person {
        if self.id.starts_with(PROVIDER_ID_PREFIX)
            && let Some(user) = &self.user
        {
            return Person { user: user.clone(), groups: self.groups.clone(), identified_by: self.id.clone() };
        }
        Person::of_token(&self.id, self.user.as_deref(), self.agent.as_deref(), &self.groups)
    }
}

/// What the file holds: each token, after the hash of its secret.
pub(super) type Stored = Vec<(Digest, Token)>;

/// The tokens of one data folder.
pub struct Tokens {
    path: PathBuf,
    cache: Mutex<Cache>,
}

/// What the file held when `check` last read it.
#[derive(Default)]
struct Cache {
    version: FileVersion,
    stored: Stored,
}

/// Tells one version of the file from another, since each change replaces the file. The default stands for no file.
#[derive(Default, PartialEq)]
struct FileVersion {
    inode: u64,
    modified_seconds: i64,
    modified_nanos: i64,
}

impl FileVersion {
    fn of(path: &Path) -> Self {
        match path.metadata() {
            Ok(file) => Self { inode: file.ino(), modified_seconds: file.mtime(), modified_nanos: file.mtime_nsec() },
            Err(_) => Self::default(),
        }
    }
}

impl Tokens {
    pub fn of(data: &Path) -> Self {
        Self { path: data.join("tokens.json"), cache: Mutex::default() }
    }

    /// Whether a token was ever made in this data folder.
    pub fn exist(&self) -> bool {
        self.path.exists()
    }

    /// Makes a token like `terms`, with a new id. Gives its secret, which cannot be had again, and the token.
    pub fn create(&self, terms: Token) -> Result<(String, Token)> {
        let (secret, token) = mint(terms)?;
        self.add(Digest::of(&secret), &token)?;
        Ok((secret, token))
    }

    pub(super) fn add(&self, hash: Digest, token: &Token) -> Result<()> {
        self.change(|stored| {
            stored.push((hash, token.clone()));
            Ok(())
        })
    }

    pub fn list(&self) -> Result<Vec<Token>> {
        let stored = self.read()?;
        Ok(stored.into_iter().map(|(_, token)| token).collect())
    }

    /// Removes the token whose id or secret is `name`, and gives it.
    pub fn revoke(&self, name: &str) -> Result<Token> {
        let hash_of_name = Digest::of(name);
        self.change(|stored| {
            let found = stored.iter().position(|(hash, token)| token.id == name || *hash == hash_of_name);
            let Some(index) = found else {
                return Err(no_such_token());
            };
            let (_, token) = stored.remove(index);
            Ok(token)
        })
    }

    /// The token with this secret, if it is valid now.
    pub fn check(&self, secret: &str) -> Result<Option<Token>> {
        // The version is taken before the file is read, so that a change between the two is noticed by the next call.
        let version = FileVersion::of(&self.path);
        let mut cache = lock(&self.cache);
        if cache.version != version {
            *cache = Cache { version, stored: self.read()? };
        }
        let wanted = Digest::of(secret);
        for (hash, token) in &cache.stored {
            if *hash == wanted && token.is_valid_now() {
                return Ok(Some(token.clone()));
            }
        }
        Ok(None)
    }

    pub(super) fn read(&self) -> Result<Stored> {
        match files::read_if_there(&self.path)? {
            Some(text) => serde_json::from_str(&text).or_damaged(self.path.display()),
            None => Ok(Vec::new()),
        }
    }

    /// Changes the file under a lock. The file is replaced whole, so a crash leaves the old tokens or the new.
    fn change<T>(&self, change: impl FnOnce(&mut Stored) -> Result<T>) -> Result<T> {
        let _lock = files::lock(&self.path.with_extension("lock"))?;
        let mut stored = self.read()?;
        let result = change(&mut stored)?;
        let bytes = serde_json::to_vec_pretty(&stored).or_failed("cannot write the tokens")?;
        let replace = true;
        files::write_secret(&self.path, &bytes, replace)?;
        Ok(result)
    }
}

/// Makes a secret, and a token like `terms` with a new id.
pub(super) fn mint(terms: Token) -> Result<(String, Token)> {
    check_names(&terms)?;
    let secret = format!("{SECRET_PREFIX}{}", keys::random()?);
    let id = format!("tok_{:.12}", keys::random()?);
    Ok((secret, Token { id, created_at: now(), ..terms }))
}

pub(super) fn no_such_token() -> Error {
    Error::not_found("there is no such token; `precedent token list` shows their ids")
}

/// Checks the names that the token's bearer will act under.
pub(crate) fn check_names(token: &Token) -> Result<()> {
    for name in token.agent.iter().chain(&token.user).chain(&token.groups) {
        if name.trim().is_empty() || name.contains(text::is_invisible) {
            return Err(Error::input(format!(
                "the name {} is empty or holds an invisible character; retype it",
                text::quote(name)
            )));
        }
    }
    Ok(())
}
