//! Successful responses.

use super::problem::Problem;
use crate::domain::event::Event;
use crate::encoding::event_json;
use crate::server::raw_json::to_json;
use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

/// What a handler gives.
pub(super) type Reply = Result<Response, Problem>;

pub(super) fn json(value: &impl Serialize) -> Reply {
    json_text(to_json(value)?)
}

/// A 200 whose body is JSON already.
pub(super) fn json_text(body: String) -> Reply {
    let headers = [(header::CONTENT_TYPE, "application/json")];
    Ok((headers, body).into_response())
}

pub(super) fn event(event: &Event) -> Reply {
    json_text(event_json::line(event))
}

/// A 201 with the event that the request recorded.
pub(super) fn created(recorded: &Event) -> Reply {
    let mut response = event(recorded)?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(response)
}

/// A 200 that a browser saves, and never shows.
pub(super) fn file(content_type: &'static str, text: String) -> Reply {
    Ok(([(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, "attachment")], text).into_response())
}
