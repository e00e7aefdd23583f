//! Checks a provider's access tokens against its published keys.

use super::claims::ClaimNames;
use crate::domain::{Context, Error, ErrorKind, Result};
use crate::jobs::ops::tokens::Token;
use crate::storage::{lock, web};
use jsonwebtoken::{
    Algorithm, DecodingKey, Validation,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use serde_json::Value;
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::Mutex as AsyncMutex;
use url::Url;

/// Only signatures by a private key count. With a shared secret, a public key could be passed off as that secret.
const ALGORITHMS: [Algorithm; 9] = [
    Algorithm::RS256,
    Algorithm::RS384,
    Algorithm::RS512,
    Algorithm::PS256,
    Algorithm::PS384,
    Algorithm::PS512,
    Algorithm::ES256,
    Algorithm::ES384,
    Algorithm::EdDSA,
];
/// How far the provider's clock may be from ours, in seconds.
const CLOCK_LEEWAY: u64 = 5;
/// The keys are fetched again at this age, so that one which the provider has withdrawn stops working.
const KEYS_AGE_MAX: Duration = Duration::from_secs(300);
/// While the provider cannot be reached, its last keys serve until this age.
const KEYS_AGE_IN_OUTAGE_MAX: Duration = Duration::from_secs(3600);
/// Anyone can send a token with an unknown key, so the provider is asked no more often than this.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
/// After a fetch has failed, known keys are used without another for this long.
const FETCH_PAUSE_IN_OUTAGE: Duration = Duration::from_secs(30);

pub(crate) struct ProviderSettings {
    pub issuer: String,
    pub audience: String,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scope: String,
    pub claims: ClaimNames,
}

/// What the provider publishes at `/.well-known/openid-configuration`.
#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

/// All that was fetched from the provider at one time.
pub(super) struct Published {
    pub metadata: Metadata,
    keys: Vec<Jwk>,
    fetched_at: Instant,
}

pub(crate) struct Provider {
    pub(super) settings: ProviderSettings,
    pub(super) http: reqwest::Client,
    published: Mutex<Option<Arc<Published>>>,
    /// The lock is held during a fetch. It gives when the last one ended, and its error if it failed.
    last_fetch: AsyncMutex<Option<(Instant, Result<()>)>>,
}

impl Provider {
    pub fn new(settings: ProviderSettings) -> Result<Self> {
        web::secure_url(&settings.issuer, "--oidc-issuer")?;
        Ok(Self { settings, http: web::client()?, published: Mutex::default(), last_fetch: AsyncMutex::default() })
    }

    /// The token that an access token stands for. The error has the kind `Input` if the access token is not valid.
    pub async fn check(&self, access_token: &str) -> Result<Token> {
        let header = jsonwebtoken::decode_header(access_token).or_input("it is no signed JSON Web Token")?;
        if !ALGORITHMS.contains(&header.alg) {
            return Err(Error::input(format!("its algorithm, {:?}, is not taken", header.alg)));
        }
        let has_key = |published: &Published| published.key(header.kid.as_deref()).is_some();
        let published = self.published(has_key).await?;
        let jwk = published.key(header.kid.as_deref()).ok_or_else(|| Error::input("its key is not the provider's"))?;
        if jwk.common.key_algorithm.is_some_and(|stated| stated.to_string() != format!("{:?}", header.alg)) {
            return Err(Error::input("its algorithm is not that of its key"));
        }
        let key = DecodingKey::from_jwk(jwk).or_input("its key cannot be used")?;
        let decoded = jsonwebtoken::decode::<Value>(access_token, &key, &self.validation(header.alg));
        let claims = decoded.or_input("it fails a check")?.claims;
        // Keycloak signs its ID tokens with the same key, and may give them the same audience.
        if claims["typ"] == "ID" {
            return Err(Error::input("it is an ID token, not an access token"));
        }
        self.settings.claims.token_of(&claims)
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_LEEWAY;
        validation
    }

    /// What the provider publishes. It is fetched if the copy is old, or if it does not `suffice`.
    pub(super) async fn published(&self, suffices: impl Fn(&Published) -> bool) -> Result<Arc<Published>> {
        let usable = |age_max: Duration| {
            let known = lock(&self.published).clone();
            known.filter(|published| published.fetched_at.elapsed() < age_max && suffices(published))
        };
        if let Some(published) = usable(KEYS_AGE_MAX) {
            return Ok(published);
        }
        // A caller whom the old copy serves does not wait for another's fetch, and in an outage only a few callers try one.
        let fallback = usable(KEYS_AGE_IN_OUTAGE_MAX);
        if let Some(published) = fallback.clone()
            && self.is_fetching_or_has_just_failed()
        {
            return Ok(published);
        }
        match self.refresh().await {
            Ok(()) => lock(&self.published).clone().ok_or_else(|| Error::failed("the provider's keys are unknown")),
            Err(error) => fallback.ok_or(error),
        }
    }

    fn is_fetching_or_has_just_failed(&self) -> bool {
        let Ok(last_fetch) = self.last_fetch.try_lock() else { return true };
        matches!(&*last_fetch, Some((ended_at, Err(_))) if ended_at.elapsed() < FETCH_PAUSE_IN_OUTAGE)
    }

    /// Gives the result of a fetch that ended after this call began. Callers that wait together share one.
    async fn refresh(&self) -> Result<()> {
        let asked_at = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        if let Some((ended_at, result)) = &*last_fetch {
            if *ended_at > asked_at {
                return result.clone();
            }
            tokio::time::sleep(FETCH_PAUSE.saturating_sub(ended_at.elapsed())).await;
        }
        let result = self.fetch().await.map(|published| *lock(&self.published) = Some(Arc::new(published)));
        let result = result.map_err(|error| Error::new(ErrorKind::Failed, format!("the OpenID provider: {error}")));
        *last_fetch = Some((Instant::now(), result.clone()));
        result
    }

    async fn fetch(&self) -> Result<Published> {
        let issuer = &self.settings.issuer;
        let address = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let metadata: Metadata = web::json(self.http.get(&address)).await?;
        if metadata.issuer != *issuer {
            return Err(Error::failed(format!(
                "its issuer is {}, not {issuer}; correct --oidc-issuer",
                metadata.issuer
            )));
        }
        let keys_url: Url = web::secure_url(&metadata.jwks_uri, "its jwks_uri")?;
        let key_set: KeySet = web::json(self.http.get(keys_url)).await?;
        // A key of a kind that is not known here must not make the others unusable.
        let keys = key_set.keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let keys =
            keys.filter(|key| matches!(key.common.public_key_use, None | Some(PublicKeyUse::Signature))).collect();
        Ok(Published { metadata, keys, fetched_at: Instant::now() })
    }
}

impl Published {
    /// A token need not name its key if there is only one.
    fn key(&self, id: Option<&str>) -> Option<&Jwk> {
        match (id, self.keys.as_slice()) {
            (None, [only]) => Some(only),
            (None, _) => None,
            (Some(_), keys) => keys.iter().find(|key| key.common.key_id.as_deref() == id),
        }
    }
}
