//! Held actions: the inbox, the human decision, the agent's wait and its release.

use super::{
    Problem, Reply, Request, blocking,
    problem::{json, raw},
};
use crate::domain::{
    approval::{ApprovalStatus, Grant},
    event::Event,
    json::Json,
    proposal::{ParseOptions, Proposal},
    time::Span,
};
use crate::encoding::event_json;
use crate::jobs::{
    decide::{approvals::Approvals, release::IdempotencyKey},
    ops::tokens::Scope,
    query::{
        approvals::{self, Approval},
        audit,
    },
};
use crate::storage::{now, trail::Trail};
use axum::{http::StatusCode, response::IntoResponse};
use serde::Deserialize;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::Instant;

const WAIT_SECONDS_MAX: u64 = 60;

fn approval((trail, event): (Trail, Event)) -> Result<Approval, Problem> {
    let later = audit::about(&trail, &event)?;
    Approval::of(event, &later).map_err(|error| Problem::new(StatusCode::NOT_FOUND, error.to_string()))
}

pub(super) fn list(request: &Request) -> Reply {
    let selection = request.selection(&["all"])?;
    let all = request
        .query
        .get("all")
        .map_or(Ok(false), |flag| flag.parse())
        .map_err(|_| Problem::invalid("`all` is true or false"))?;
    json(&approvals::Listing::of(&request.app.stores.trail_of(selection.tenant.as_ref())?, &selection, all)?)
}

/// Answers as soon as the approval is no longer pending, or after `wait` seconds.
pub(super) async fn wait(request: Request) -> Reply {
    let seconds = request
        .query
        .get("wait")
        .map_or(Some(0), |wait| wait.parse().ok())
        .filter(|seconds| *seconds <= WAIT_SECONDS_MAX);
    let end = Instant::now()
        + Duration::from_secs(seconds.ok_or_else(|| Problem::invalid("`wait` is a number of seconds from 0 to 60"))?);
    // Listening starts before the first look, so that nothing falls between them.
    let (mut news, request) =
        (if seconds > Some(0) { Some(request.app.watcher.listen().await?) } else { None }, Arc::new(request));
    loop {
        let own = request.clone();
        let found = blocking(move || approval(own.find(&own.id, false)?)).await?;
        let Some(news) = news.as_mut().filter(|_| {
            found.hold.status(now()) == ApprovalStatus::Pending
                && Instant::now() < end
                && !request.app.shutdown.requested()
        }) else {
            return json(&found);
        };
        let lapse = Instant::now() + Duration::from_millis((found.hold.expires_at.0 - now().0).clamp(0, 60_000) as u64);
        let concerned = async {
            while news
                .recv()
                .await
                .is_ok_and(|event| event.is_some_and(|event| event.r#ref.as_ref() != Some(&found.hold.id)))
            {
            }
        };
        drop(tokio::time::timeout_at(end.min(lapse), concerned).await);
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Vote {
    comment: Option<String>,
}

pub(super) fn review(request: &Request, grants: bool) -> Reply {
    let (Vote { comment }, stores, person) = (request.body()?, &request.app.stores, request.token.person());
    let found = request.find(&request.id, false)?;
    let event = match Grant::made_by(&found.1) {
        Some(_) if !grants && request.token.allows(&[Scope::Admin]) => {
            Approvals::new(&stores).withdraw_as_admin(&found.1, &person, comment.as_deref())?
        }
        Some(_) if !grants => Approvals::new(&stores).withdraw(&found.1, &person, comment.as_deref())?,
        _ => Approvals::new(&stores).review(&approval(found)?, &person, grants, comment.as_deref())?,
    };
    Ok(raw(event_json::line(&event)))
}

pub(super) fn release(request: &Request) -> Reply {
    let (text, approval) = (request.signed(Json(&request.stored()?)), approval(request.find(&request.id, true)?)?);
    let proposal =
        Proposal::parse(text.as_bytes(), &ParseOptions { tenant: Some(approval.decision.tenant.clone()), zone: None })?;
    let header = request.head.headers.get("idempotency-key");
    let key = header.map(|key| IdempotencyKey::new(&request.token.id, key.as_bytes())).transpose()?;
    let release = Approvals::new(&request.app.stores).release_with_key(&approval, &proposal, key.as_ref())?;
    Ok(raw(event_json::line(&release)))
}

pub(super) fn grant_standing(request: &Request) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Standing {
        scope: BTreeMap<String, String>,
        r#for: Span,
        tenant: Option<String>,
        comment: Option<String>,
    }
    let grant: Standing = request.body()?;
    let tenant = request.tenant(grant.tenant.as_deref())?.unwrap_or_default();
    let event = Approvals::new(&request.app.stores).grant_standing(
        &tenant,
        &grant.scope,
        grant.r#for,
        &request.token.person(),
        grant.comment.as_deref(),
    )?;
    Ok((StatusCode::CREATED, raw(event_json::line(&event))).into_response())
}
