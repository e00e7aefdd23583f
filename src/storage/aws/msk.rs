//! The token by which a Kafka client signs in to Amazon MSK with IAM: a presigned URL, in base64.

use crate::domain::{
    Context, Error, Result,
    digest::Digest,
    time::{SECOND, Time},
};
use crate::storage::now;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqsign::{
    ProvideCredential,
    aws::{Credential, DefaultCredentialProvider, SharedConfig},
};
use url::form_urlencoded;

const LIFE_SECONDS: i64 = 900;
const SERVICE: &str = "kafka-cluster";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// The region in a broker's name, as in `b-1.orders.x1y2.c3.kafka.eu-west-1.amazonaws.com:9098`.
pub(crate) fn region_of_broker(brokers: &str) -> Option<String> {
    let (before, _) = brokers.split_once(".amazonaws.com")?;
    before.rsplit('.').next().map(str::to_owned)
}

/// Gives a token, and its life in seconds. With no `region`, that of the AWS settings is used.
pub(crate) async fn msk_token(region: Option<String>) -> Result<(String, i64)> {
    let context = reqsign::default_context();
    let region = match region {
        Some(region) => Some(region),
        None => SharedConfig::new().resolve_region(&context).await.or_input("the AWS settings")?,
    };
    let region =
        region.ok_or_else(|| Error::input("the region is unknown; set AWS_REGION or sasl.oauthbearer.region"))?;

    let found = DefaultCredentialProvider::new().provide_credential(&context).await.or_failed("the AWS credentials")?;
    let credential = found.ok_or_else(|| {
        Error::failed("no AWS credentials are found; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and the rest")
    })?;
    let signed_at = now();
    // A token dies with the credentials that signed it.
    let seconds_left = credential.expires_in.map_or(LIFE_SECONDS, |expiry| expiry.as_second() - signed_at.0 / SECOND);
    let url = presigned_url(&region, &credential, signed_at);
    Ok((BASE64_URL_SAFE_NO_PAD.encode(url), LIFE_SECONDS.min(seconds_left)))
}

/// Signature Version 4, in the query. The library's signer is made for S3, and leaves out the payload's hash.
fn presigned_url(region: &str, credential: &Credential, time: Time) -> String {
    let host = format!("kafka.{region}.amazonaws.com");
    let timestamp = format!("{:.15}Z", time.to_string().replace(['-', ':'], ""));
    let scope = format!("{timestamp:.8}/{region}/{SERVICE}/aws4_request");
    // The parameters must be in the order of their names.
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("Action", "kafka-cluster:Connect")
        .append_pair("X-Amz-Algorithm", ALGORITHM)
        .append_pair("X-Amz-Credential", &format!("{}/{scope}", credential.access_key_id))
        .append_pair("X-Amz-Date", &timestamp)
        .append_pair("X-Amz-Expires", &LIFE_SECONDS.to_string())
        .extend_pairs(credential.session_token.iter().map(|token| ("X-Amz-Security-Token", token)))
        .append_pair("X-Amz-SignedHeaders", "host")
        .finish();
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", Digest::of(""));
    let text_to_sign = format!("{ALGORITHM}\n{timestamp}\n{scope}\n{}", Digest::of(request));
    let mut key = format!("AWS4{}", credential.secret_access_key).into_bytes();
    for part in scope.split('/') {
        key = Digest::hmac(&key, part.as_bytes()).0.to_vec();
    }
    let signature = Digest::hmac(&key, text_to_sign.as_bytes());
    format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=precedent")
}
