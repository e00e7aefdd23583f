//! The flags that let people and agents sign in with the company's OpenID provider.

use super::values::key_value;
use crate::domain::{Error, Result};
use crate::server::oidc::{ClaimNames, Provider, ProviderSettings};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Company sign-in")]
pub struct OidcArgs {
    /// Take the access tokens of the OpenID provider that has this issuer
    #[arg(long, env = "PRECEDENT_OIDC_ISSUER", value_name = "URL")]
    oidc_issuer: Option<String>,
    /// The audience that its access tokens must name
    #[arg(long, env = "PRECEDENT_OIDC_AUDIENCE", value_name = "NAME")]
    oidc_audience: Option<String>,
    /// The client as which the console signs people in [default: the console takes only tokens]
    #[arg(long, env = "PRECEDENT_OIDC_CLIENT_ID", value_name = "ID")]
    oidc_client_id: Option<String>,
    /// That client's secret, if it is not a public one
    #[arg(long, env = "PRECEDENT_OIDC_CLIENT_SECRET", hide_env_values = true, value_name = "SECRET")]
    oidc_client_secret: Option<String>,
    /// The scopes that the console asks the provider for
    #[arg(long, env = "PRECEDENT_OIDC_SCOPE", default_value = "openid profile", value_name = "SCOPES")]
    oidc_scope: String,
    /// The claim that gives the user, groups, scopes, tenant or agent [default: user=preferred_username, groups=groups, scopes=roles]
    #[arg(long, env = "PRECEDENT_OIDC_CLAIM", value_delimiter = ',', value_parser = key_value, value_name = "WHAT=CLAIM")]
    oidc_claim: Vec<(String, String)>,
}

impl OidcArgs {
    /// Gives `None` if no issuer is set. The provider is not asked until a token needs it.
    pub fn provider(&self) -> Result<Option<Provider>> {
        let Some(issuer) = self.oidc_issuer.clone().filter(|issuer| !issuer.is_empty()) else {
            if self.oidc_audience.is_some() || self.oidc_client_id.is_some() || !self.oidc_claim.is_empty() {
                return Err(Error::input("company sign-in needs --oidc-issuer"));
            }
            return Ok(None);
        };
        let Some(audience) = self.oidc_audience.clone().filter(|audience| !audience.is_empty()) else {
            return Err(Error::input(
                "--oidc-issuer needs --oidc-audience, or a token for any of the company's applications would work here",
            ));
        };
        let settings = ProviderSettings {
            issuer,
            audience,
            client_id: self.oidc_client_id.clone(),
            client_secret: self.oidc_client_secret.clone(),
            scope: self.oidc_scope.clone(),
            claims: ClaimNames::with(&self.oidc_claim)?,
        };
        Provider::new(settings).map(Some)
    }
}
