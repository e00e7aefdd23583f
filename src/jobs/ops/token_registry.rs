//! The tokens of an installation. Making or revoking one is an event in the chain `_default`.
//!
//! On Kafka the chainer also publishes each such event on the config topic, which every server follows. A token is
//! valid if that topic or the server's own `tokens.json` has it, and the topic does not have it as revoked.

use super::tokens::{self, Stored, Token, Tokens};
use crate::domain::{
    Context, Error, Result, Tenant,
    approval::Person,
    digest::Digest,
    event::{Event, LaterKind},
    message::{Intent, Status, Submission},
    view::Note,
};
use crate::jobs::Stores;
use crate::storage::{
    Shutdown, lock,
    log::{EventLog, SharedTokens},
    now, threads,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

/// How often a server takes in what has arrived on the config topic.
pub(crate) const FOLLOW_EVERY: Duration = Duration::from_millis(100);

/// A token as an event and the config topic hold it.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// The SHA-256 of the secret, which is 256 random bits and so cannot be guessed from it.
    secret_hash: Digest,
    #[serde(flatten)]
    token: Token,
}

/// What the config topic says of tokens.
#[derive(Default)]
struct ClusterTokens {
    /// What this was read from.
    source: Arc<SharedTokens>,
    by_hash: HashMap<Digest, Token>,
    revoked_ids: HashSet<String>,
}

impl ClusterTokens {
    fn of(source: Arc<SharedTokens>) -> Self {
        let mut tokens = Self { source: source.clone(), ..Self::default() };
        for (id, entry) in source.iter() {
            // An entry that cannot be read, as one with a scope of a later version, gives no rights.
            match entry.as_deref().and_then(|json| serde_json::from_str(json).ok()) {
                Some(Entry { secret_hash, token }) => drop(tokens.by_hash.insert(secret_hash, token)),
                None => drop(tokens.revoked_ids.insert(id.clone())),
            }
        }
        tokens
    }
}

pub(crate) struct TokenRegistry {
    file: Tokens,
    log: Arc<dyn EventLog>,
    /// It is `None` until the config topic has been read.
    cluster: Mutex<Option<Arc<ClusterTokens>>>,
}

impl TokenRegistry {
    pub fn of(stores: &Stores) -> Self {
        let log = stores.event_log.clone();
        let cluster = if log.shares_tokens() { None } else { Some(Arc::default()) };
        Self { file: Tokens::of(&stores.settings.data), log, cluster: Mutex::new(cluster) }
    }

    /// A registry for a server. It follows the cluster on a thread of its own, so that `check` never waits for Kafka.
    pub fn following(stores: &Stores, shutdown: &Shutdown) -> Arc<Self> {
        let registry = Arc::new(Self::of(stores));
        if !registry.is_shared() {
            return registry;
        }
        if let Err(error) = registry.read_cluster() {
            tracing::warn!("no token is valid until the cluster's tokens can be read: {error}");
        }
        let followed = Arc::downgrade(&registry);
        let shutdown = shutdown.clone();
        threads::spawn("tokens", move || {
            while shutdown.pause(FOLLOW_EVERY)
                && let Some(registry) = followed.upgrade()
            {
                if let Err(error) = registry.read_cluster() {
                    tracing::debug!("the cluster's tokens cannot be read now: {error}");
                }
            }
        });
        registry
    }

    pub fn is_shared(&self) -> bool {
        self.log.shares_tokens()
    }

    /// Whether a token was ever made here.
    pub fn has_any(&self) -> Result<bool> {
        Ok(self.file.exist() || !self.read_cluster()?.source.is_empty())
    }

    /// Makes a token like `terms`. Gives its secret, which cannot be had again, and the token.
    pub fn create(&self, terms: Token, by: &Person) -> Result<(String, Token)> {
        let (secret, token) = tokens::mint(terms)?;
        let entry = Entry { secret_hash: Digest::of(&secret), token };
        let mut draft = draft_about(&entry.token, LaterKind::TokenCreated, by);
        draft.note(Note::TokenEntry(&without_nulls(&entry)?));
        // The record comes first, so that no token exists without one.
        let is_in_cluster = self.record(draft)?;
        tolerate_if(is_in_cluster, self.file.add(entry.secret_hash, &entry.token))?;
        Ok((secret, entry.token))
    }

    /// The tokens that are not revoked, oldest first.
    pub fn list(&self) -> Result<Vec<Token>> {
        Ok(self.entries()?.into_iter().map(|(_, token)| token).collect())
    }

    /// The token whose id or secret is `name`.
    pub fn find(&self, name: &str) -> Result<Token> {
        let hash_of_name = Digest::of(name);
        let found = self.entries()?.into_iter().find(|(hash, token)| token.id == name || *hash == hash_of_name);
        found.map(|(_, token)| token).ok_or_else(tokens::no_such_token)
    }

    pub fn revoke(&self, token: &Token, by: &Person) -> Result<()> {
        let recorded = self.record(draft_about(token, LaterKind::TokenRevoked, by));
        // On a cluster the record is the revocation, and the token must stay listed until that has worked. Elsewhere the
        // file is, and a log that cannot be written must not keep a token alive.
        if self.is_shared() {
            recorded.clone()?;
            // The caller's own server refuses the token from its answer on.
            self.log.refresh_policies()?;
            let is_still_shared = self.read_cluster()?.by_hash.values().any(|shared| shared.id == token.id);
            if is_still_shared && matches!(recorded, Ok(false)) {
                return Err(Error::failed("the token is not revoked, since the chainer is too old; upgrade it"));
            }
        }
        if self.file.list()?.iter().any(|stored| stored.id == token.id) {
            tolerate_if(matches!(recorded, Ok(true)), self.file.revoke(&token.id).map(drop))?;
        }
        recorded.map(drop).map_err(|error| error.at("the token is revoked, but that is not on record"))
    }

    /// The token with this secret, if it is valid now. It does not wait for Kafka.
    pub fn check(&self, secret: &str) -> Result<Option<Token>> {
        let Some(cluster) = lock(&self.cluster).clone() else {
            return Err(Error::failed("the cluster's tokens have not been read yet"));
        };
        let token = match cluster.by_hash.get(&Digest::of(secret)) {
            Some(token) => Some(token.clone()),
            None => self.file.check(secret)?,
        };
        Ok(token.filter(|token| token.is_valid_now() && !cluster.revoked_ids.contains(&token.id)))
    }

    fn entries(&self) -> Result<Stored> {
        if self.is_shared() {
            self.log.refresh_policies()?;
        }
        let cluster = self.read_cluster()?;
        let mut entries = self.file.read()?;
        entries.retain(|(hash, token)| !cluster.by_hash.contains_key(hash) && !cluster.revoked_ids.contains(&token.id));
        entries.extend(cluster.by_hash.iter().map(|(hash, token)| (*hash, token.clone())));
        entries.sort_by_key(|(_, token)| token.created_at);
        Ok(entries)
    }

    fn read_cluster(&self) -> Result<Arc<ClusterTokens>> {
        let source = self.log.shared_tokens()?;
        let mut known = lock(&self.cluster);
        known.take_if(|known| !Arc::ptr_eq(&known.source, &source));
        Ok(known.get_or_insert_with(|| Arc::new(ClusterTokens::of(source))).clone())
    }

    /// Records a change, and gives whether the cluster's servers will learn of it.
    fn record(&self, draft: Event) -> Result<bool> {
        let answer = self.log.submit(vec![Submission::new(Intent::Record, draft)])?.remove(0);
        // Only a chainer of release 0.1 refuses this. Tokens must go on working from the file during an upgrade.
        if answer.status == Status::Refused && self.is_shared() {
            tracing::warn!(
                "the chainer is too old to record tokens, so this change is only in tokens.json; upgrade it"
            );
            return Ok(false);
        }
        answer.accepted()?;
        Ok(self.is_shared())
    }
}

/// Once the cluster has a change, the file is only a copy, and a server may have it mounted read-only.
fn tolerate_if(is_in_cluster: bool, written: Result<()>) -> Result<()> {
    match written {
        Err(error) if is_in_cluster => {
            tracing::warn!("the cluster has the change, but tokens.json does not: {error}");
            Ok(())
        }
        other => other,
    }
}

fn draft_about(token: &Token, kind: LaterKind, by: &Person) -> Event {
    let mut draft = Event::draft(Tenant::defaults(), kind.name(), now());
    draft.note(Note::TokenId(&token.id));
    by.sign(&mut draft);
    draft
}

/// An event's `detail` may hold no null.
fn without_nulls(entry: &Entry) -> Result<Value> {
    let mut value = serde_json::to_value(entry).or_failed("cannot write the token")?;
    if let Value::Object(members) = &mut value {
        members.retain(|_, member| !member.is_null());
    }
    Ok(value)
}
