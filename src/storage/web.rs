//! Asks another service of the company for a JSON document: an OpenID provider, or a schema registry.

use crate::domain::{Context, Error, ErrorKind, Result, text::clip};
use reqwest::{Client, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use std::time::Duration;
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_BYTES_MAX: usize = 1 << 20;
/// How much of a refusal's text goes into an error.
const REFUSAL_CHARS_MAX: usize = 300;

pub(crate) fn client() -> Result<Client> {
    Client::builder()
        .timeout(TIMEOUT)
        .redirect(redirect::Policy::none())
        .build()
        .or_failed("cannot start an HTTP client")
}

/// Parses a URL to which secrets go, or from which keys come. Only one on this machine may do without TLS.
pub(crate) fn secure_url(text: &str, what: &str) -> Result<Url> {
    let url = Url::parse(text).or_input(format_args!("{what} is no URL"))?;
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if url.scheme() == "https" || (url.scheme() == "http" && is_loopback) {
        return Ok(url);
    }
    Err(Error::input(format!("{what} must start with https://, unless it is on this machine")))
}

/// Sends a request, and reads its answer. The error has the kind `Input` if the service refused the request itself.
pub(crate) async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    // A URL may hold a password.
    let unreachable = |error: reqwest::Error| Error::failed(format!("it cannot be reached: {}", error.without_url()));
    let mut response = request.send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > ANSWER_BYTES_MAX {
            return Err(Error::failed("its answer is past the limit of 1 MiB"));
        }
    }
    let status = response.status();
    if !status.is_success() {
        let is_refusal = status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS;
        let kind = if is_refusal { ErrorKind::Input } else { ErrorKind::Failed };
        return Err(Error::new(
            kind,
            format!("it answered {status}: {}", clip(&String::from_utf8_lossy(&body), REFUSAL_CHARS_MAX)),
        ));
    }
    serde_json::from_slice(&body).or_failed("its answer is unreadable")
}
