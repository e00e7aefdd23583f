//! The transport to a gate behind the REST API.

use super::{
    message::read_message,
    transport::{ApprovalState, Poll, Transport, Verdict},
};
use crate::domain::{Context, Error, Result, Tenant, digest::Digest, json::Json, proposal, text::clip};
use crate::server::raw_json::{Raw, to_json};
use reqwest::{
    blocking::{Client as HttpClient, RequestBuilder},
    redirect,
};
use serde::Serialize;
use std::time::Duration;
use url::Url;

/// The longest that the server is asked to hold a long poll.
const LONG_POLL_SECONDS_MAX: u64 = 2;
/// How much of the server's reason for a refusal is passed on.
const DETAIL_LENGTH_MAX: usize = 500;

pub(super) struct RestTransport {
    pub url: Url,
    pub token: String,
    pub tenant: Option<Tenant>,
    /// The longest that one request may take.
    pub deadline: Duration,
}

impl Transport for RestTransport {
    fn decide(&self, proposal: &str) -> Result<Verdict> {
        let request = self.post(&["v1", "decisions"], proposal)?;
        let answer = self.send(request)?;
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
        let answer = self.send(request)?;
        serde_json::from_str(&answer).or_failed("the gate's answer holds no approval")
    }

    fn release(&self, decision: &str, proposal: &str, key: &str) -> Result<()> {
        let request = self.post(&["v1", "approvals", decision, "release"], proposal)?;
        self.send(request.header("idempotency-key", key))?;
        Ok(())
    }

    fn receipt(&self, decision: &str, status: &str, result: String) -> Result<()> {
        let body = receipt_json(decision, status, &result)?;
        let request = self.post(&["v1", "receipts"], &body)?;
        self.send(request)?;
        Ok(())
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
        let mut builder = HttpClient::builder().timeout(self.deadline).redirect(redirect::Policy::none());
        // Loading the system's certificates is most of a hook's time, and plain HTTP needs none.
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        builder.build().or_failed("cannot start an HTTP client")
    }

    fn post(&self, path: &[&str], json: &str) -> Result<RequestBuilder> {
        let url = self.url_of(path)?;
        let request = self.http_client()?.post(url);
        Ok(request.header("content-type", "application/json").body(json.to_owned()))
    }

    /// Gives the body of a successful response in stored form. A body that cannot be read as JSON counts as empty.
    fn send(&self, request: RequestBuilder) -> Result<String> {
        let response = request.bearer_auth(&self.token).send().or_failed("the gate cannot be reached")?;
        let status = response.status();
        let text = response.text().unwrap_or_default();
        let answer = read_message(&text).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let detail = Json(&answer).text_at("detail").unwrap_or_default();
        Err(Error::failed(format!("the gate answered {status}: {}", clip(&detail, DETAIL_LENGTH_MAX))))
    }
}
