//! Builds the client for a bucket on S3, Google Cloud Storage or Azure.

use crate::storage::aws::Profile;
use object_store::{
    BackoffConfig, ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, Checksum},
    azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
};
use std::{sync::Arc, time::Duration};

const RETRIES_MAX: usize = 4;
/// A request is not tried again once this long has passed since its first try.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A variable with one of these in its name gives S3 credentials, or says that none are needed.
const S3_CREDENTIAL_NAME_PARTS: [&str; 4] = ["access_key", "token_file", "container_", "skip_signature"];

/// A variable with one of these in its name says that the credentials are in a profile.
const PROFILE_NAME_PARTS: [&str; 3] = ["aws_profile", "aws_shared_credentials_file", "aws_config_file"];

/// `settings` are variables such as AWS_REGION. The error says why the URL cannot be used.
pub(super) fn connect(scheme: &str, url: &str, settings: &[(String, String)]) -> Result<Box<dyn ObjectStore>, String> {
    let retry =
        RetryConfig { backoff: BackoffConfig::default(), max_retries: RETRIES_MAX, retry_timeout: RETRY_TIMEOUT };
    let options = ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_connect_timeout(CONNECT_TIMEOUT);
    // This is a macro because the three builders have the same methods but share no trait.
    macro_rules! configured {
        ($builder:ty, $prefix:literal) => {{
            let mut builder = <$builder>::new().with_url(url).with_retry(retry).with_client_options(options);
            for (name, value) in starting_with(settings, $prefix) {
                if let Ok(key) = name.parse() {
                    builder = builder.with_config(key, value);
                }
            }
            builder
        }};
    }
    match scheme {
        "s3" | "s3a" => {
            let builder = configured!(AmazonS3Builder, "AWS_");
            let builder = complete_s3_settings(builder, settings)?;
            boxed(builder.build())
        }
        "gs" => boxed(configured!(GoogleCloudStorageBuilder, "GOOGLE_").build()),
        "az" | "azure" | "abfs" | "abfss" => boxed(configured!(MicrosoftAzureBuilder, "AZURE_").build()),
        _ => Err("give a folder, or a URL that starts with file://, s3://, gs:// or az://".to_owned()),
    }
}

/// The settings whose names have this prefix, with the names in lower case.
fn starting_with<'a>(settings: &'a [(String, String)], prefix: &'a str) -> impl Iterator<Item = (String, &'a String)> {
    let chosen = settings.iter().filter(move |(name, _)| name.starts_with(prefix));
    chosen.map(|(name, value)| (name.to_ascii_lowercase(), value))
}

fn boxed(built: object_store::Result<impl ObjectStore>) -> Result<Box<dyn ObjectStore>, String> {
    match built {
        Ok(store) => Ok(Box::new(store)),
        Err(error) => Err(error.to_string()),
    }
}

/// Checks the S3 settings, and adds the defaults that follow from them.
fn complete_s3_settings(
    mut builder: AmazonS3Builder,
    settings: &[(String, String)],
) -> Result<AmazonS3Builder, String> {
    let mut endpoint = builder
        .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
        .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    if has_variable(settings, &S3_CREDENTIAL_NAME_PARTS) {
        // The client reads these itself.
    } else if has_variable(settings, &PROFILE_NAME_PARTS) {
        let profile = Profile::load(settings).map_err(|error| error.to_string())?;
        if builder.get_config_value(&AmazonS3ConfigKey::Region).is_none()
            && let Some(region) = &profile.region
        {
            builder = builder.with_region(region);
        }
        if endpoint.is_none()
            && let Some(url) = &profile.endpoint
        {
            builder = builder.with_endpoint(url);
            endpoint = Some(url.clone());
        }
        builder = builder.with_credentials(Arc::new(profile));
    } else if endpoint.as_ref().is_some_and(|url| !url.is_empty() && !url.contains(".amazonaws.com")) {
        // With no credentials, the client would ask the cloud's metadata service for the machine's own role.
        return Err("an S3 endpoint is set but no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".to_owned());
    }
    // A bucket with Object Lock refuses a put that has no checksum.
    if builder.get_config_value(&AmazonS3ConfigKey::Checksum).is_none() {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    Ok(builder.with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://"))))
}

/// Whether a variable of AWS is set that has one of these in its name.
fn has_variable(settings: &[(String, String)], name_parts: &[&str]) -> bool {
    starting_with(settings, "AWS_")
        .any(|(name, value)| !value.is_empty() && name_parts.iter().any(|part| name.contains(part)))
}
