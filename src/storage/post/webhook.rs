//! Sends webhooks, signed as the Standard Webhooks specification says.

use crate::domain::{Context, Error, Result, digest::Digest, time::SECOND};
use crate::storage::now;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use reqwest::{StatusCode, blocking::Client, redirect};
use std::time::Duration;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Webhook {
    client: Client,
    url: Url,
    /// The key that signs each request.
    key: Vec<u8>,
}

impl Webhook {
    /// `secret` is the signing key itself, or `whsec_` followed by the key in base64.
    pub fn new(url: &str, secret: &str) -> Result<Self> {
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64.decode(encoded).or_input("the webhook secret after whsec_ is no base64")?,
            None => secret.as_bytes().to_vec(),
        };
        let builder = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        let client = builder.build().or_failed("cannot start an HTTP client")?;
        let url = url.parse().or_input("the webhook's address is no URL")?;
        Ok(Self { client, url, key })
    }

    /// An error of the kind `Refused` says that the receiver will never accept this body. After any other error, a
    /// later try may succeed.
    pub fn send(&self, id: &str, body: String) -> Result<()> {
        let timestamp = (now().0 / SECOND).to_string();
        let signature = self.signature(id, &timestamp, &body);
        let request = self
            .client
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", signature)
            .body(body);
        // The address is often a secret itself, so it is kept out of messages.
        let response = request.send().map_err(reqwest::Error::without_url).or_failed("cannot reach the webhook")?;
        check_status(response.status())
    }

    fn signature(&self, id: &str, timestamp: &str, body: &str) -> String {
        let signed_text = format!("{id}.{timestamp}.{body}");
        let Digest(mac) = Digest::hmac(&self.key, signed_text.as_bytes());
        format!("v1,{}", BASE64.encode(mac))
    }
}

fn check_status(status: StatusCode) -> Result<()> {
    if status.is_success() {
        return Ok(());
    }
    let message = format!("the webhook answered {status}");
    match status {
        // These are about the body. Other client errors are about the address or the credentials, which can be mended.
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
            Err(Error::refused(message))
        }
        _ => Err(Error::failed(message)),
    }
}
