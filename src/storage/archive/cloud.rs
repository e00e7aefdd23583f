//! Builds the client for a bucket on S3, Google Cloud Storage or Azure.

use object_store::{
    BackoffConfig, ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, Checksum},
    azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
};
use std::time::Duration;

const RETRIES_MAX: usize = 4;
/// A request is not tried again once this long has passed since its first try.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A variable with one of these in its name gives S3 credentials, or says that none are needed.
const S3_CREDENTIAL_NAME_PARTS: [&str; 4] = ["access_key", "token_file", "container_", "skip_signature"];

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
) -> Result<AmazonS3Builder, &'static str> {
    let endpoint = builder
        .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
        .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint))
        .unwrap_or_default();
    check_s3_credentials(settings, &endpoint)?;
    // A bucket with Object Lock refuses a put that has no checksum.
    if builder.get_config_value(&AmazonS3ConfigKey::Checksum).is_none() {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    Ok(builder.with_allow_http(endpoint.starts_with("http://")))
}

/// With no credentials, the client asks the cloud's metadata service for the machine's own role. This fails where the
/// settings show that the user meant something else.
fn check_s3_credentials(settings: &[(String, String)], endpoint: &str) -> Result<(), &'static str> {
    let set_variables = starting_with(settings, "AWS_").filter(|(_, value)| !value.is_empty());
    let names: Vec<String> = set_variables.map(|(name, _)| name).collect();
    let gives_credentials = |name: &String| S3_CREDENTIAL_NAME_PARTS.iter().any(|part| name.contains(part));
    if names.iter().any(gives_credentials) {
        return Ok(());
    }
    if names.iter().any(|name| name == "aws_profile") {
        return Err(
            "AWS_PROFILE is set, but profiles are not read; run `eval \"$(aws configure export-credentials --format env)\"` to set AWS_ACCESS_KEY_ID and the rest, or unset it to use the machine's role",
        );
    }
    if !endpoint.is_empty() && !endpoint.contains(".amazonaws.com") {
        return Err("an S3 endpoint is set but no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    }
    Ok(())
}
