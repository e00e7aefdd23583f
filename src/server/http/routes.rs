//! The table of routes, which gives each its scopes and its handler.

use super::{
    approvals, authzen, decisions, downloads, inbox, limiter::RequestClass, policies, policy_changes, receipts,
    replays, reply::Reply, request::Request, stops, stream, system, tokens, trail,
};
use crate::jobs::ops::tokens::Scope::{self, Admin, Approve, Decide, Policies, Read};
use crate::server::queries;
use Handler::{Async, Compile, Quick, Scan, Trial, Urgent, Write};
use RequestClass::{Control, Gate, Reading, Streaming, Waiting};
use futures::future::BoxFuture;

/// A route's function, and how it is run.
#[derive(Clone, Copy)]
pub(super) enum Handler {
    /// Records an event, and blocks until it is durable.
    Write(fn(&Request) -> Reply),
    /// Starts, lists or ends stops, or revokes a token. These never wait behind decisions or scans.
    Urgent(fn(&Request) -> Reply),
    /// Reads the trail. Only a few of these run at once.
    Scan(fn(&Request) -> Reply),
    /// Compiles a policy, which may be huge. These have threads of their own, so that they hold up no scan.
    Compile(fn(&Request) -> Reply),
    /// Replays events under a policy. These have threads of their own too.
    Trial(fn(&Request) -> Reply),
    /// Answers from memory.
    Quick(fn(&Request) -> Reply),
    /// Runs on the async runtime, and counts towards the limits of this class.
    Async(RequestClass, fn(Request) -> BoxFuture<'static, Reply>),
}

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// A token needs any one of these scopes. If the list is empty, any valid token will do.
    pub scopes: &'static [Scope],
    pub(super) handler: Handler,
    /// The query parameters that the route takes. They are not used for a GET, whose handler checks its own.
    pub(super) parameters: &'static [&'static str],
}

impl Route {
    const fn taking(self, parameters: &'static [&'static str]) -> Self {
        Self { parameters, ..self }
    }

    pub(super) fn class(&self) -> RequestClass {
        match self.handler {
            Write(_) => Gate,
            Urgent(_) => Control,
            Scan(_) | Compile(_) | Trial(_) | Quick(_) => Reading,
            Async(class, _) => class,
        }
    }
}

const fn route(method: &'static str, path: &'static str, scopes: &'static [Scope], handler: Handler) -> Route {
    Route { method, path, scopes, handler, parameters: &["tenant"] }
}

pub const ROUTES: &[Route] = &[
    route("POST", "/v1/decisions", &[Decide], Async(Gate, |request| Box::pin(decisions::decide(request)))),
    route("POST", "/access/v1/evaluation", &[Decide], Async(Gate, |request| Box::pin(authzen::evaluate(request)))),
    route(
        "POST",
        "/access/v1/evaluations",
        &[Decide],
        Async(Gate, |request| Box::pin(authzen::evaluate_batch(request))),
    ),
    route("POST", "/v1/messages", &[Decide], Async(Gate, |request| Box::pin(decisions::take_messages(request)))),
    route("POST", "/v1/receipts", &[Decide], Write(receipts::receipt)),
    route("POST", "/v1/external", &[Decide], Write(receipts::external)),
    route("POST", "/v1/sessions/{id}/outcome", &[Decide], Write(receipts::session_outcome)),
    route("GET", "/v1/gate", &[Decide], Write(system::gate)),
    route("GET", "/v1/events", &[Read], Scan(trail::events)),
    route("GET", "/v1/events/stream", &[Read], Async(Streaming, |request| Box::pin(stream::events(request)))),
    route("GET", "/v1/events/export", &[Read], Trial(downloads::events)),
    route("GET", "/v1/search", &[Read], Scan(trail::search)),
    route("GET", "/v1/events/{id}", &[Read], Scan(trail::event)),
    route("GET", "/v1/events/{id}/explain", &[Read], Scan(trail::explain)),
    route("POST", "/v1/events/{id}/explain", &[Read], Trial(trail::explain_under_candidate)),
    route("GET", "/v1/events/{id}/proof", &[Read], Scan(downloads::proof)),
    route("GET", "/v1/stats", &[Read], Scan(trail::stats)),
    route("GET", "/v1/stats/approvals", &[Read], Scan(approvals::stats)),
    route("GET", "/v1/tenants", &[Read], Scan(trail::tenants)),
    route("GET", "/v1/verify", &[Read], Scan(trail::verify)),
    route("POST", "/v1/verify", &[Read], Scan(trail::verify_against_checkpoints)),
    route("GET", "/v1/sessions", &[Read], Scan(trail::sessions)),
    route("GET", "/v1/sessions/{id}", &[Read], Scan(trail::session)),
    route("POST", "/v1/sessions/{id}/replay", &[Read], Trial(trail::replay_session)).taking(&queries::FILTERS),
    route("POST", "/v1/replays", &[Read], Compile(replays::start)).taking(&["tenant", "interactive"]),
    route("GET", "/v1/replays/{id}/lines", &[Read], Scan(replays::lines)),
    route("GET", "/v1/replays/{id}", &[Read], Quick(replays::status)),
    route("DELETE", "/v1/replays/{id}", &[Read], Quick(replays::cancel)).taking(&[]),
    route("GET", "/v1/overview", &[Read, Approve, Policies], Scan(inbox::overview)),
    route("GET", "/v1/inbox", &[Read, Approve], Scan(inbox::page)),
    route("GET", "/v1/inbox/{id}", &[Read, Approve], Scan(inbox::one)),
    route("GET", "/v1/approvals", &[Read, Approve], Scan(approvals::list)),
    route(
        "GET",
        "/v1/approvals/{id}",
        &[Read, Approve, Decide],
        Async(Waiting, |request| Box::pin(approvals::wait(request))),
    ),
    route("POST", "/v1/approvals/{id}/grant", &[Approve], Write(approvals::grant)),
    route("POST", "/v1/approvals/{id}/deny", &[Approve], Write(approvals::deny)),
    route("POST", "/v1/approvals/{id}/release", &[Decide], Write(approvals::release)),
    route("POST", "/v1/grants", &[Approve], Write(approvals::grant_standing)),
    route("GET", "/v1/policies", &[Read, Policies], Scan(policies::versions)),
    route("POST", "/v1/policies", &[Policies], Async(Gate, |request| Box::pin(policy_changes::apply(request))))
        .taking(policy_changes::PARAMETERS),
    route("POST", "/v1/policies/validate", &[Read, Policies], Compile(policies::validate)).taking(&[]),
    route(
        "POST",
        "/v1/policies/rollback",
        &[Policies],
        Async(Gate, |request| Box::pin(policy_changes::rollback(request))),
    )
    .taking(policy_changes::PARAMETERS),
    route("POST", "/v1/policies/unset", &[Policies], Async(Gate, |request| Box::pin(policy_changes::unset(request))))
        .taking(policy_changes::PARAMETERS),
    route("GET", "/v1/policies/suggestion", &[Read], Trial(policies::suggestion)),
    route("GET", "/v1/policies/{id}", &[Read, Policies], Scan(policies::version)),
    route("GET", "/v1/baseline", &[Read, Policies], Scan(policies::baseline)),
    route("POST", "/v1/baseline", &[Admin], Async(Gate, |request| Box::pin(policy_changes::set_baseline(request))))
        .taking(&["dry_run", "expect"]),
    route("GET", "/v1/stops", &[Read, Policies], Urgent(stops::list)),
    route("POST", "/v1/stops", &[Policies], Urgent(stops::start)),
    route("POST", "/v1/stops/{id}/resume", &[Policies], Urgent(stops::resume)),
    route("GET", "/v1/tokens", &[Admin], Urgent(tokens::list)),
    route("DELETE", "/v1/tokens/{id}", &[Admin], Urgent(tokens::revoke)).taking(&[]),
    route("GET", "/v1/whoami", &[], Quick(system::whoami)),
    route("GET", "/openapi.json", &[], Quick(system::openapi)),
    route("GET", "/metrics", &[Read], Async(Reading, |request| Box::pin(system::metrics(request)))),
    route("POST", "/mcp", &[Read], Async(Reading, |request| Box::pin(system::mcp(request)))).taking(&[]),
];

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value;
    use std::collections::BTreeSet;

    /// The routes in the OpenAPI document, without the probes and discovery, which are not in the table.
    fn described_routes() -> BTreeSet<String> {
        let document: Value = serde_json::from_str(system::OPENAPI).unwrap();
        let mut routes = BTreeSet::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            if path.contains("health") || path.contains("readyz") || path.contains(".well-known") {
                continue;
            }
            for method in item.as_object().unwrap().keys() {
                if method != "parameters" {
                    routes.insert(format!("{} {path}", method.to_uppercase()));
                }
            }
        }
        routes
    }

    #[test]
    fn the_openapi_document_describes_every_route_and_no_other() {
        let rest_routes = ROUTES.iter().filter(|route| route.path != "/mcp");
        let served: BTreeSet<_> = rest_routes.map(|route| format!("{} {}", route.method, route.path)).collect();
        assert_eq!(described_routes(), served);
    }
}
