//! Error responses, as the problem documents of RFC 9457.

use crate::domain::{Error, ErrorKind};
use crate::jobs::policies::Diagnostic;
use axum::{
    http::{HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

pub(super) struct Problem {
    pub status: StatusCode,
    pub detail: String,
    /// Where the fault is, if it is in a policy.
    diagnostic: Option<Box<Diagnostic>>,
    /// The error behind the problem. Its whole message may name a bucket, a broker or a path.
    cause: Option<Error>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), diagnostic: None, cause: None }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    pub fn busy(what: &str) -> Self {
        let detail = format!("the server has as many {what} as it takes; try again in a second");
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
    }

    /// The same problem with its cause's whole message, for a caller who operates the system.
    pub fn with_cause(mut self) -> Self {
        if let Some(cause) = &self.cause {
            self.detail = cause.to_string();
        }
        self
    }

    pub fn document(&self) -> Value {
        let mut document = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        if let Some(diagnostic) = &self.diagnostic {
            document["errors"] = json!([diagnostic]);
        }
        document
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Input => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict | ErrorKind::Refused => StatusCode::CONFLICT,
            ErrorKind::Failed => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::warn!("{error}");
        }
        Self { status, detail: error.public_message(), diagnostic: None, cause: Some(error) }
    }
}

impl From<Diagnostic> for Problem {
    fn from(diagnostic: Diagnostic) -> Self {
        let detail = format!("line {}, column {}: {}", diagnostic.line, diagnostic.column, diagnostic.message);
        Self { diagnostic: Some(Box::new(diagnostic)), ..Self::invalid(detail) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let headers = [(header::CONTENT_TYPE, "application/problem+json")];
        let body = self.document().to_string();
        let mut response = (self.status, headers, body).into_response();
        if let Some((name, value)) = advice_header(self.status) {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

/// The header that tells the client what to do after this status.
fn advice_header(status: StatusCode) -> Option<(HeaderName, &'static str)> {
    match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
        // The rest of the body is unread, so the connection cannot carry another request.
        StatusCode::PAYLOAD_TOO_LARGE | StatusCode::REQUEST_TIMEOUT => Some((header::CONNECTION, "close")),
        _ => None,
    }
}
