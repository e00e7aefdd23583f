//! A remote MCP server, reached over Streamable HTTP with the proxy's own credential.

use super::jsonrpc::{self, MESSAGE_BYTES_MAX, Message};
use crate::domain::{Context, Error, Result, json};
use crate::server::client::read_result;
use crate::storage::web::secure_url;
use axum::body::{self, Body};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use reqwest::{
    Client, Method, Response,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use sse_stream::{Sse, SseStream};
use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Servers close idle connections after a few seconds, and a call on a closing connection is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A shorter value is no credential, and striking it out would spoil results.
const SECRET_BYTES_LEAST: usize = 8;

pub(crate) struct Upstream {
    url: Url,
    http: Client,
    /// The credentials as they would stand inside a JSON string.
    secrets: Vec<String>,
}

impl Upstream {
    /// `credentials` are headers, which go with every request.
    pub(crate) fn new(url: &str, credentials: &[(String, String)]) -> Result<Self> {
        let url = if credentials.is_empty() {
            url.parse().or_input("--upstream is no URL")?
        } else {
            secure_url(url, "--upstream, to which a credential goes,")?
        };
        if !["http", "https"].contains(&url.scheme()) {
            return Err(Error::input("--upstream must start with http:// or https://"));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in credentials {
            let name: HeaderName = name.parse().or_input("--upstream-header has an invalid name")?;
            let mut value: HeaderValue =
                value.parse().or_input(format_args!("the upstream's header {name} has an invalid value"))?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        let in_headers = credentials.iter().filter_map(|(_, value)| value.split_whitespace().last());
        let secrets = in_headers.chain(url.password()).filter(|secret| secret.len() >= SECRET_BYTES_LEAST);
        let secrets = secrets.map(|secret| json::quoted(secret).trim_matches('"').to_owned()).collect();
        let builder = Client::builder().default_headers(headers).redirect(redirect::Policy::none());
        let http = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT).build();
        Ok(Self { url, http: http.or_failed("cannot start an HTTP client")?, secrets })
    }

    pub(super) async fn send(&self, method: Method, headers: HeaderMap, message: Option<String>) -> Result<Response> {
        let mut request = self.http.request(method, self.url.clone()).headers(headers);
        request = request.header(ACCEPT, "application/json, text/event-stream");
        if let Some(message) = message {
            request = request.header(CONTENT_TYPE, "application/json").body(message);
        }
        // The URL may hold a secret.
        let response =
            request.send().await.map_err(reqwest::Error::without_url).or_failed("the server cannot be reached")?;
        let status = response.status();
        if status.is_redirection() || matches!(status.as_u16(), 401 | 403) {
            return Err(Error::failed(format!(
                "the server answered {status}; check the proxy's --upstream and its credential"
            )));
        }
        Ok(response)
    }

    /// Reads a message of the server's. A credential that it repeats is struck out, for the agent and the trail alike.
    pub(super) fn read(&self, data: &str) -> Message {
        let mut message = jsonrpc::read(data.as_bytes(), read_result)?;
        for secret in &self.secrets {
            message = message.replace(secret, "[withheld]");
        }
        jsonrpc::read(message.as_bytes(), read_result)
    }
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

/// The events of a response, until it ends or breaks. A body that is no stream is one event.
pub(super) fn events(response: Response) -> BoxStream<'static, Sse> {
    let is_stream = is_event_stream(&response);
    let body = Body::new(reqwest::Body::from(response));
    if !is_stream {
        let whole = stream::once(body::to_bytes(body, MESSAGE_BYTES_MAX));
        return whole
            .filter_map(async |bytes| Some(Sse::default().data(String::from_utf8_lossy(&bytes.ok()?))))
            .boxed();
    }
    let unfinished_bytes = Arc::new(AtomicUsize::new(0));
    let counter = unfinished_bytes.clone();
    let chunks = body.into_data_stream().map_err(io::Error::other).map(move |chunk| {
        let chunk = chunk?;
        let is_too_long = counter.fetch_add(chunk.len(), Relaxed) > MESSAGE_BYTES_MAX;
        if is_too_long { Err(io::Error::other("an event is too long")) } else { Ok(chunk) }
    });
    let events = SseStream::from_bytes_stream(chunks).inspect(move |_event| unfinished_bytes.store(0, Relaxed));
    events.take_while(|event| std::future::ready(event.is_ok())).filter_map(async |event| event.ok()).boxed()
}
