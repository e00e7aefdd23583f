//! Signs a person in to the console by authorization code with PKCE.
//!
//! The server keeps no state for this. The console keeps the verifier and the state in its tab, and hands the code back
//! here, since its own pages may talk to no other site.

use super::provider::Provider;
use crate::domain::{Error, Result, digest::Digest};
use crate::storage::{keys, web};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

/// What the console needs to begin.
#[derive(Serialize)]
pub(crate) struct Start {
    /// Where to send the person.
    url: String,
    state: String,
    verifier: String,
}

/// What the console presents for an access token.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum Proof {
    Code { code: String, verifier: String, redirect_uri: String },
    Refresh { refresh_token: String },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Issued {
    access_token: String,
    refresh_token: Option<String>,
}

impl Provider {
    pub fn signs_people_in(&self) -> bool {
        self.settings.client_id.is_some()
    }

    /// The provider checks `redirect_uri` against those that are registered for the client.
    pub async fn start_sign_in(&self, redirect_uri: &str) -> Result<Start> {
        let published = self.published(|_| true).await?;
        let endpoint = published.metadata.authorization_endpoint.as_deref().unwrap_or_default();
        let mut url = web::secure_url(endpoint, "the provider's authorization_endpoint")?;
        let state = keys::random()?.to_string();
        let verifier = keys::random()?.to_string();
        let Digest(challenge) = Digest::of(&verifier);
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", self.client_id()),
            ("redirect_uri", redirect_uri),
            ("scope", &self.settings.scope),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(Start { url: url.into(), state, verifier })
    }

    /// Gets an access token from the provider, and checks that it will work here.
    pub async fn finish_sign_in(&self, proof: &Proof) -> Result<Issued> {
        let published = self.published(|_| true).await?;
        let endpoint = published.metadata.token_endpoint.as_deref().unwrap_or_default();
        let mut form = vec![("client_id", self.client_id())];
        match proof {
            Proof::Code { code, verifier, redirect_uri } => form.extend([
                ("grant_type", "authorization_code"),
                ("code", code),
                ("code_verifier", verifier),
                ("redirect_uri", redirect_uri),
            ]),
            Proof::Refresh { refresh_token } => {
                form.extend([("grant_type", "refresh_token"), ("refresh_token", refresh_token)])
            }
        }
        form.extend(self.settings.client_secret.as_deref().map(|secret| ("client_secret", secret)));
        let request = self.http.post(web::secure_url(endpoint, "the provider's token_endpoint")?).form(&form);
        let issued: Issued = web::json(request).await?;
        self.check(&issued.access_token)
            .await
            .map_err(|error: Error| error.at("the provider's access token is refused"))?;
        Ok(issued)
    }

    fn client_id(&self) -> &str {
        self.settings.client_id.as_deref().unwrap_or_default()
    }
}
