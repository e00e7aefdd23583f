//! The routes for held actions: listing them, granting or denying them, waiting for them and releasing them.

use super::{
    admission::authenticate,
    blocking::run_blocking,
    problem::Problem,
    reply::{self, Reply},
    request::{FoundEvent, Purpose, Request},
    watcher::Subscriber,
};
use crate::domain::{
    approval::{ApprovalStatus, Grant},
    json::Json,
    proposal::{ParseOptions, Proposal},
    time::Span,
};
use crate::jobs::{
    decide::{approvals::Approvals, release::IdempotencyKey},
    ops::tokens::Scope,
    query::{
        approvals::{Approval, Denial},
        audit, hold_stats,
    },
};
use crate::server::queries;
use crate::storage::now;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

const WAIT_SECONDS_MAX: u64 = 60;
const WAIT_MILLIS_MAX: i64 = WAIT_SECONDS_MAX as i64 * 1000;

/// The state of the approval that a held decision opened.
fn approval_of(found: &FoundEvent) -> Result<Approval, Problem> {
    let later_events = audit::about(&found.trail, &found.event)?;
    Approval::of(found.event.clone(), &later_events)
        .map_err(|error| Problem::new(StatusCode::NOT_FOUND, error.to_string()))
}

/// The approval that the request's path names.
fn find_approval(request: &Request, purpose: Purpose) -> Result<Approval, Problem> {
    let found = request.find_event(&request.id, purpose)?;
    approval_of(&found)
}

pub(super) fn list(request: &Request) -> Reply {
    let arguments = request.arguments(&["all", "limit", "cursor"])?;
    let includes_closed = match request.query.get("all") {
        Some(flag) => flag.parse().map_err(|_| Problem::invalid("`all` is true or false"))?,
        None => false,
    };
    let page = queries::approvals(&request.app.stores, arguments, request.own_tenant(), includes_closed)?;
    reply::json_text(page)
}

/// What became of each rule's holds.
pub(super) fn stats(request: &Request) -> Reply {
    let selection = request.selection(&[])?;
    let trail = request.app.stores.trail_of(selection.tenant.as_ref())?;
    reply::json(&serde_json::json!({"rules": hold_stats::by_rule(&trail, &selection)?}))
}

/// Answers as soon as the approval is no longer pending, or after `wait` seconds.
pub(super) async fn wait(request: Request) -> Reply {
    let wait = wait_parameter(&request)?;
    let deadline = Instant::now() + wait;
    let request = Arc::new(request);
    if wait.is_zero() {
        return reply::json(&read_approval(&request).await?);
    }
    // The subscription starts before the first look, so that no event can fall between the two.
    let mut subscriber = request.app.watcher.subscribe().await?;
    loop {
        let answer = read_approval(&request).await?;
        let approval = &answer.approval;
        let is_pending = approval.hold.status(now()) == ApprovalStatus::Pending;
        if !is_pending || Instant::now() >= deadline || request.app.shutdown.requested() {
            return reply::json(&answer);
        }
        // An approval expires without an event, so the wait also ends at that time.
        let millis_to_expiry = (approval.hold.expires_at.0 - now().0).clamp(0, WAIT_MILLIS_MAX);
        let expiry = Instant::now() + Duration::from_millis(millis_to_expiry as u64);
        let _ = timeout_at(deadline.min(expiry), next_event_about(&mut subscriber, &approval.hold.id)).await;
        // A token can expire or be revoked during the wait.
        authenticate(&request.app, &request.head).await?;
    }
}

fn wait_parameter(request: &Request) -> Result<Duration, Problem> {
    let Some(text) = request.query.get("wait") else { return Ok(Duration::ZERO) };
    match text.parse() {
        Ok(seconds @ 0..=WAIT_SECONDS_MAX) => Ok(Duration::from_secs(seconds)),
        _ => Err(Problem::invalid("`wait` is a number of seconds from 0 to 60")),
    }
}

/// An approval as its agent gets it.
#[derive(Serialize)]
struct ApprovalBody {
    #[serde(flatten)]
    approval: Approval,
    #[serde(skip_serializing_if = "Option::is_none")]
    denial: Option<Denial>,
}

async fn read_approval(request: &Arc<Request>) -> Result<ApprovalBody, Problem> {
    let request = request.clone();
    run_blocking(move || {
        let found = request.find_event(&request.id, Purpose::View)?;
        let approval = approval_of(&found)?;
        Ok(ApprovalBody { denial: approval.denial(&found.trail)?, approval })
    })
    .await
}

/// Returns when an event refers to the hold, or when such an event may have been missed.
async fn next_event_about(subscriber: &mut Subscriber, hold_id: &str) {
    while let Some(event) = subscriber.next().await {
        if event.r#ref.as_deref() == Some(hold_id) {
            return;
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Vote {
    comment: Option<String>,
}

pub(super) fn grant(request: &Request) -> Reply {
    let vote: Vote = request.parse_body()?;
    let approval = find_approval(request, Purpose::View)?;
    let person = request.token.person();
    let grants = true;
    let recorded = Approvals::new(&request.app.stores).review(&approval, &person, grants, vote.comment.as_deref())?;
    reply::event(&recorded)
}

/// Denies a held action, or withdraws a standing grant.
pub(super) fn deny(request: &Request) -> Reply {
    let vote: Vote = request.parse_body()?;
    let found = request.find_event(&request.id, Purpose::View)?;
    let approvals = Approvals::new(&request.app.stores);
    let person = request.token.person();
    let comment = vote.comment.as_deref();
    let is_standing_grant = Grant::made_by(&found.event).is_some();
    let recorded = if !is_standing_grant {
        let grants = false;
        approvals.review(&approval_of(&found)?, &person, grants, comment)?
    } else if request.token.allows(&[Scope::Admin]) {
        approvals.withdraw_as_admin(&found.event, &person, comment)?
    } else {
        approvals.withdraw(&found.event, &person, comment)?
    };
    reply::event(&recorded)
}

/// The body is the proposal again, which must be the one that was approved.
pub(super) fn release(request: &Request) -> Reply {
    let body = request.stored_body()?;
    let text = request.with_token_identity(Json(&body))?;
    let approval = find_approval(request, Purpose::ActAsAgent)?;
    let options = ParseOptions { tenant: Some(approval.decision.tenant.clone()), zone: None };
    let mut proposal = Proposal::parse(text.as_bytes(), &options)?;
    request.note_trace(&mut proposal.0);
    let key = match request.head.headers.get("idempotency-key") {
        Some(header) => Some(IdempotencyKey::new(&request.token.id, header.as_bytes())?),
        None => None,
    };
    let recorded = Approvals::new(&request.app.stores).release_with_key(&approval, &proposal, key.as_ref())?;
    reply::event(&recorded)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StandingGrant {
    scope: BTreeMap<String, String>,
    #[serde(rename = "for")]
    span: Span,
    tenant: Option<String>,
    comment: Option<String>,
}

pub(super) fn grant_standing(request: &Request) -> Reply {
    let StandingGrant { scope, span, tenant, comment } = request.parse_body()?;
    let tenant = request.tenant(tenant.as_deref())?.unwrap_or_default();
    let person = request.token.person();
    let approvals = Approvals::new(&request.app.stores);
    let recorded = approvals.grant_standing(&tenant, &scope, span, &person, comment.as_deref())?;
    reply::created(&recorded)
}
