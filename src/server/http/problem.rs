//! Responses: JSON, or a problem document as in RFC 9457.

use crate::domain::{Error, ErrorKind};
use crate::jobs::policies::Diagnostic;
use crate::server::queries::to_json;
use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::json;

pub(super) type Reply = Result<Response, Problem>;

pub(super) struct Problem {
    pub status: StatusCode,
    pub detail: String,
    /// The place of a fault in a policy.
    place: Option<Box<Diagnostic>>,
    /// The error, whose whole message may name a bucket, a broker or a path.
    cause: Option<Error>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), place: None, cause: None }
    }

    /// The same problem for a caller who runs the system.
    pub fn with_cause(self) -> Self {
        match &self.cause {
            Some(cause) => Self { detail: cause.to_string(), ..self },
            None => self,
        }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn busy(what: &str) -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("the server has as many {what} as it takes; try again in a second"),
        )
    }

    pub fn document(&self) -> serde_json::Value {
        let mut document = json!({"type": "about:blank", "title": self.status.canonical_reason(), "status": self.status.as_u16(), "detail": self.detail});
        if let Some(place) = &self.place {
            document["errors"] = json!([place]);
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
        let public = Self::new(status, error.public_message());
        Self { cause: Some(error), ..public }
    }
}

impl From<Diagnostic> for Problem {
    fn from(place: Diagnostic) -> Self {
        let detail = format!("line {}, column {}: {}", place.line, place.column, place.message);
        Self { place: Some(Box::new(place)), ..Self::invalid(detail) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/problem+json")], self.document().to_string())
                .into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            // The rest of the body is unread, so the connection cannot carry another request.
            StatusCode::PAYLOAD_TOO_LARGE | StatusCode::REQUEST_TIMEOUT => Some((header::CONNECTION, "close")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

pub(super) fn raw(json: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

pub(super) fn json(value: &impl serde::Serialize) -> Reply {
    Ok(raw(to_json(value)?))
}
