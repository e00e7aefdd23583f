//! Gives the S3 client the credentials of an AWS profile: keys, a role to assume, single sign-on or a process.

use crate::domain::{Context as _, Result};
use crate::storage::runtime;
use object_store::{CredentialProvider, aws::AwsCredential};
use reqsign::{
    Context, ProvideCredential, SigningCredential, StaticEnv,
    aws::{Credential, DefaultCredentialProvider, SharedConfig},
};
use std::{env, sync::Arc, thread};
use tokio::sync::Mutex;

#[derive(Debug)]
pub(crate) struct Profile {
    context: Context,
    provider: DefaultCredentialProvider,
    credential: Mutex<Credential>,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl Profile {
    /// Reads the profile that `settings` name, and gets its first credentials, so that a mistake shows at once.
    pub fn load(settings: &[(String, String)]) -> Result<Self> {
        let variables = StaticEnv { home_dir: env::home_dir(), envs: settings.iter().cloned().collect() };
        let context = reqsign::default_context().with_env(variables);
        // Someone who names a profile does not mean the machine's own role.
        let provider = DefaultCredentialProvider::builder().no_imds().no_ecs().build();
        let load = async {
            let profile = SharedConfig::new().load(&context).await.or_input("the AWS profile cannot be read")?;
            Ok((fetch(&provider, &context).await?, profile))
        };
        // The caller may be on a thread of the runtime, which must not be entered twice.
        let loaded: Result<_> =
            thread::scope(|scope| scope.spawn(|| runtime().block_on(load)).join().expect("loading does not panic"));
        let (credential, profile) = loaded?;
        let region = profile.region().map(str::to_owned);
        let endpoint = profile.endpoint_url().map(str::to_owned);
        Ok(Self { context, provider, credential: Mutex::new(credential), region, endpoint })
    }
}

async fn fetch(provider: &DefaultCredentialProvider, context: &Context) -> Result<Credential> {
    let advice = "AWS_PROFILE gives no credentials; correct it, sign in again, or set AWS_ACCESS_KEY_ID and the rest";
    let found = provider.provide_credential(context).await.or_input(advice)?;
    found.ok_or("the profile is missing or empty").or_input(advice)
}

#[async_trait::async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut credential = self.credential.lock().await;
        if !credential.is_valid() {
            let renewed = fetch(&self.provider, &self.context).await;
            *credential =
                renewed.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        }
        Ok(Arc::new(AwsCredential {
            key_id: credential.access_key_id.clone(),
            secret_key: credential.secret_access_key.clone(),
            token: credential.session_token.clone(),
        }))
    }
}
