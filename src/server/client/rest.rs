//! The transport to a gate behind the REST API.

use super::{
    message::read_message,
    transport::{ApprovalState, Poll, Transport, Verdict},
};
use crate::domain::{Context, Error, ErrorKind, Result, Tenant, digest::Digest, json::Json, proposal, text::clip};
use crate::jobs::{decide::status::GateStatus, ops::tokens::Token};
use crate::server::raw_json::{Raw, to_json};
use crate::storage::lock;
use reqwest::{
    StatusCode,
    blocking::{Client as HttpClient, RequestBuilder, Response},
    redirect,
};
use serde::Serialize;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use url::Url;

/// The longest that the server is asked to hold a long poll.
const LONG_POLL_SECONDS_MAX: u64 = 2;
/// How much of the server's reason for a refusal is passed on.
const DETAIL_LENGTH_MAX: usize = 500;

/// The server closes a connection that has been idle for ten seconds, so the client gives it up before that.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct RestTransport {
    pub url: Url,
    pub token: String,
    pub tenant: Option<Tenant>,
    /// The longest that one request may take.
    pub deadline: Duration,
    /// It is made by the first call, and keeps its connections for the later ones.
    pub http: Arc<Mutex<Option<HttpClient>>>,
}

impl Transport for RestTransport {
    fn decide(&self, proposal: &str) -> Result<Verdict> {
        let request = self.post(&["v1", "decisions"], proposal)?;
        let answer = self.exchange(request)?;
        let goes_ahead = Json(&answer).get("goes_ahead") == Some(Json("true"));
        Ok(Verdict { goes_ahead, event: answer })
    }

    fn approval_status(&self, decision: &str, poll: Poll) -> Result<ApprovalState> {
        let mut url = self.url_of(&["v1", "approvals", decision])?;
        if poll == Poll::Long {
            let seconds = (self.deadline.as_secs() / 2).min(LONG_POLL_SECONDS_MAX);
            url.query_pairs_mut().append_pair("wait", &seconds.to_string());
        }
        let request = self.http_client()?.get(url);
        let answer = self.exchange(request)?;
        serde_json::from_str(&answer).or_failed("the gate's answer holds no approval")
    }

    fn release(&self, decision: &str, proposal: &str, key: &str) -> Result<()> {
        let request = self.post(&["v1", "approvals", decision, "release"], proposal)?;
        self.exchange(request.header("idempotency-key", key))?;
        Ok(())
    }

    fn receipt(&self, decision: &str, status: &str, result: String) -> Result<()> {
        let body = receipt_json(decision, status, &result)?;
        let request = self.post(&["v1", "receipts"], &body)?;
        self.exchange(request)?;
        Ok(())
    }

    fn send(&self, message: &str) -> Result<()> {
        self.exchange(self.post(&["v1", "messages"], message)?)?;
        Ok(())
    }

    fn status(&self) -> Result<GateStatus> {
        let request = self.http_client()?.get(self.url_of(&["v1", "gate"])?);
        serde_json::from_str(&self.exchange(request)?).or_failed("the gate's answer holds no status")
    }

    fn sign_in(&self, secret: &str) -> Result<Option<(Arc<dyn Transport>, Token)>> {
        let request = self.http_client()?.get(self.url_of(&["v1", "whoami"])?);
        let response = request.bearer_auth(secret).send().or_failed("the gate cannot be reached")?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Ok(None);
        }
        let token: Token =
            serde_json::from_str(&read_answer(response)?).or_failed("the gate's answer holds no token")?;
        let tenant = token.tenant.clone().or_else(|| self.tenant.clone());
        Ok(Some((Arc::new(Self { token: secret.to_owned(), tenant, ..self.clone() }), token)))
    }
}

#[derive(Serialize)]
struct ReceiptBody<'a> {
    decision: &'a str,
    status: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Raw<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

/// The room that a receipt needs besides its result.
const RECEIPT_OVERHEAD_BYTES: usize = 4096;

/// A result that is too large to send is sent as its digest.
fn receipt_json(decision: &str, status: &str, result: &str) -> Result<String> {
    let mut body = ReceiptBody { decision, status, result: None, digest: None };
    if result.len() > proposal::BYTES_MAX - RECEIPT_OVERHEAD_BYTES {
        body.digest = Some(Digest::of(result).to_string());
    } else {
        body.result = Some(Raw(Json(result)));
    }
    to_json(&body)
}

impl RestTransport {
    fn url_of(&self, path: &[&str]) -> Result<Url> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| Error::input("--url must start with http:// or https://"))?
            .pop_if_empty()
            .extend(path);
        let mut query = url.query_pairs_mut();
        if let Some(tenant) = &self.tenant {
            query.append_pair("tenant", tenant.as_str());
        }
        drop(query);
        Ok(url)
    }

    fn http_client(&self) -> Result<HttpClient> {
        let mut slot = lock(&self.http);
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let mut builder = HttpClient::builder()
            .timeout(self.deadline)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(redirect::Policy::none());
        // Loading the system's certificates is most of a hook's time, and plain HTTP needs none.
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().or_failed("cannot start an HTTP client")?;
        Ok(slot.insert(client).clone())
    }

    fn post(&self, path: &[&str], json: &str) -> Result<RequestBuilder> {
        let url = self.url_of(path)?;
        let request = self.http_client()?.post(url);
        Ok(request.header("content-type", "application/json").body(json.to_owned()))
    }

    fn exchange(&self, request: RequestBuilder) -> Result<String> {
        read_answer(request.bearer_auth(&self.token).send().or_failed("the gate cannot be reached")?)
    }
}

/// Gives the body of a successful response in stored form. A body that cannot be read as JSON counts as empty.
fn read_answer(response: Response) -> Result<String> {
    let status = response.status();
    let text = response.text().unwrap_or_default();
    let answer = read_message(&text).unwrap_or_default();
    if status.is_success() {
        return Ok(answer);
    }
    let detail = Json(&answer).text_at("detail").unwrap_or_default();
    let kind = if status == StatusCode::CONFLICT { ErrorKind::Conflict } else { ErrorKind::Failed };
    Err(Error::new(kind, format!("the gate answered {status}: {}", clip(&detail, DETAIL_LENGTH_MAX))))
}
