//! The routes of an approver's inbox, and the overview that every page of the console polls.

use super::{
    problem::Problem,
    reply::{self, Reply},
    request::{Purpose, Request},
};
use crate::domain::{
    Tenant,
    approval::{ApprovalStatus, Ballot},
    event::{Column, Event, Kind, Row, Seq},
    policy::glob::Glob,
};
use crate::encoding::event_json;
use crate::jobs::{
    ops::tokens::Scope,
    policies::stops::Stops,
    query::{
        approvals::Approval,
        audit,
        explain::{Check, explain},
        inbox::{Contents, Counts, Position, TenantsGrant, Wanted},
    },
};
use crate::server::queries;
use crate::storage::{now, trail::Trail};
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;

const PAGE_SIZE: usize = 20;
const PARAMETERS: [&str; 6] = ["tenant", "show", "agent", "action", "rule", "cursor"];

#[derive(Serialize)]
struct Page {
    counts: Counts,
    /// How many holds pass the filters, and how many of those come before this page.
    matching: usize,
    skipped: usize,
    approvals: Vec<Item>,
    next_cursor: Option<String>,
    standing_grants: Vec<TenantsGrant>,
    damaged: Vec<Tenant>,
}

#[derive(Serialize)]
struct Item {
    #[serde(flatten)]
    approval: Approval,
    can_grant: bool,
    can_deny: bool,
    /// Why the reader cannot approve a pending hold.
    refusal: Option<String>,
    /// Its votes and its release.
    reviews: Vec<event_json::Embedded>,
    /// The conditions that made its rule fire. Only a single item has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    checks: Option<Vec<Check>>,
}

pub(super) fn overview(request: &Request) -> Reply {
    request.check_parameters(&[])?;
    let stores = &request.app.stores;
    let stops = Stops { stores }.list(request.own_tenant())?;
    let sees_holds = request.token.allows(&[Scope::Read, Scope::Approve]);
    let contents = if sees_holds { Some(look(request, &stores.trail_of(request.own_tenant())?)?) } else { None };
    reply::json(&json!({"stops": stops, "holds": contents.map(|contents| contents.counts)}))
}

pub(super) fn page(request: &Request) -> Reply {
    request.check_parameters(&PARAMETERS)?;
    let trail = request.app.stores.trail_of(request.own_tenant())?;
    let Contents { counts, positions, grants, damaged } = look(request, &trail)?;
    let after = request
        .query
        .get("cursor")
        .map(|text| parse_cursor(text).ok_or_else(|| Problem::invalid("`cursor` must be a page's `next_cursor`")))
        .transpose()?;
    let skipped = positions.partition_point(|position| Some(position) <= after.as_ref());
    let shown = &positions[skipped..positions.len().min(skipped + PAGE_SIZE)];
    let next_cursor = shown.last().filter(|last| Some(*last) != positions.last()).map(cursor_text);
    let approvals = items(request, &trail, shown)?;
    reply::json(&Page {
        counts,
        matching: positions.len(),
        skipped,
        approvals,
        next_cursor,
        standing_grants: grants,
        damaged,
    })
}

pub(super) fn one(request: &Request) -> Reply {
    let found = request.find_event(&request.id, Purpose::View)?;
    let explanation = explain(&found.trail, found.event, None)?;
    let deciding_rule = explanation
        .recorded
        .into_iter()
        .flat_map(|reasoning| reasoning.rules)
        .find(|rule| Some(&rule.id) == explanation.decision.rule.as_ref());
    let mut item = item_of(request, explanation.decision, &explanation.later)?;
    item.checks = Some(deciding_rule.map(|rule| rule.checks).unwrap_or_default());
    reply::json(&item)
}

fn look(request: &Request, trail: &Trail) -> Result<Contents, Problem> {
    let show = request.query.get("show").map_or("open", String::as_str);
    if !["open", "mine", "closed"].contains(&show) {
        return Err(Problem::invalid("`show` is open, mine or closed"));
    }
    let glob = |name: &str| request.query.get(name).filter(|text| !text.is_empty()).map(|text| Glob::new(text));
    let voter = request.token.allows(&[Scope::Approve]).then(|| request.token.person());
    let wanted = Wanted {
        selection: &queries::selection(&request.query, request.own_tenant())?,
        voter: voter.as_ref(),
        is_closed: show == "closed",
        only_mine: show == "mine",
        agent: glob("agent"),
        action: glob("action"),
        rule: glob("rule"),
    };
    Ok(request.app.inbox.look(trail, &wanted, now())?)
}

/// Reads the holds from the trail again, which checks the hashes of all that is shown.
fn items(request: &Request, trail: &Trail, positions: &[Position]) -> Result<Vec<Item>, Problem> {
    let decisions = audit::fetch(trail, positions.iter().map(|position| (position.tenant.clone(), position.seq)))?;
    let reviews = audit::fetch(
        trail,
        positions.iter().flat_map(|position| position.reviews.iter().map(|seq| (position.tenant.clone(), *seq))),
    )?;
    let mut by_place: BTreeMap<(Tenant, Seq), Event> =
        decisions.into_iter().map(|event| ((event.tenant.clone(), event.seq), event)).collect();
    let mut items = Vec::new();
    for decision in positions.iter().filter_map(|position| by_place.remove(&(position.tenant.clone(), position.seq))) {
        let own: Vec<_> =
            reviews.iter().filter(|review| review.text(Column::Ref) == Some(&decision.id)).cloned().collect();
        items.push(item_of(request, decision, &own)?);
    }
    Ok(items)
}

fn item_of(request: &Request, decision: Event, later: &[Event]) -> Result<Item, Problem> {
    let mut ballot = Ballot::opened_by(&decision);
    let approval = Approval::of(decision, later)?;
    let is_review = |event: &&Event| {
        event.r#ref.is_some() && matches!(Row::kind(*event), Some(Kind::Granted | Kind::Denied | Kind::Released))
    };
    let reviews: Vec<_> = later.iter().filter(is_review).collect();
    for review in &reviews {
        ballot.iter_mut().for_each(|ballot| ballot.follow(*review));
    }
    let check_vote = |grants: bool| {
        if !request.token.allows(&[Scope::Approve]) {
            return Err("your sign-in does not let you decide holds".to_owned());
        }
        let checked = ballot.iter().try_for_each(|ballot| ballot.check_vote(&request.token.person(), grants, now()));
        approval.check_live().and(checked).map_err(|error| error.to_string())
    };
    let is_pending = approval.hold.status(now()) == ApprovalStatus::Pending;
    let refusal = check_vote(true).err().filter(|_refusal| is_pending);
    let can_deny = check_vote(false).is_ok();
    let reviews = reviews.into_iter().map(event_json::embedded).collect();
    Ok(Item { approval, can_grant: is_pending && refusal.is_none(), can_deny, refusal, reviews, checks: None })
}

fn cursor_text(Position { is_for_others, rank, tenant, seq, .. }: &Position) -> String {
    format!("{is_for_others}/{rank}/{tenant}/{seq}")
}

fn parse_cursor(text: &str) -> Option<Position> {
    let [is_for_others, rank, tenant, seq] = text.split('/').collect::<Vec<_>>().try_into().ok()?;
    // This sorts after the hold itself, whatever reviews that has.
    let reviews = vec![Seq::MAX];
    Some(Position {
        is_for_others: is_for_others.parse().ok()?,
        rank: rank.parse().ok()?,
        tenant: tenant.parse().ok()?,
        seq: seq.parse().ok()?,
        reviews,
    })
}
