//! The JSON API. One table gives each route its scopes and its handler; schemas/openapi.json describes them.

mod approvals;
mod decisions;
mod limiter;
mod policies;
mod problem;
mod replays;
mod request;
mod trail;
mod watch;

use super::{console, mcp, operations, queries};
use crate::jobs::{
    Stores,
    decide::batcher::Batcher,
    ops::{
        monitor::Monitor,
        tokens::{
            Scope::{self, Approve, Decide, Policies, Read},
            Tokens,
        },
    },
};
use crate::storage::{Shutdown, metrics};
use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderValue, Method, StatusCode},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use futures::future::BoxFuture;
use limiter::ConcurrencyLimiter;
use problem::{Problem, Reply, json};
use request::Request;
use std::{collections::HashMap, sync::Arc, time::Instant};
use tokio::sync::Semaphore;

const READERS_AT_ONCE: usize = 4;

const GATE: usize = 0;
const READING: usize = 1;
const WAITING: usize = 2;
const STREAMING: usize = 3;
/// For each kind, how many requests it takes at once, and how many MiB their bodies may add up to.
const LIMITS: [(usize, usize); 4] = [(512, 96), (64, 32), (256, 8), (64, 8)];

struct App {
    stores: Arc<Stores>,
    tokens: Tokens,
    batcher: Batcher,
    monitor: Arc<Monitor>,
    watcher: watch::Watcher,
    replays: replays::Jobs,
    mcp: mcp::HttpService,
    shutdown: Shutdown,
    limiters: [ConcurrencyLimiter; 4],
    readers: Semaphore,
}

#[derive(Clone, Copy)]
enum Handler {
    /// Records something, blocking until it is durable.
    Write(fn(&Request) -> Reply),
    /// Reads the trail, on one of a few threads.
    Read(fn(&Request) -> Reply),
    /// Takes a place of the kind with this index.
    Async(usize, fn(Request) -> BoxFuture<'static, Reply>),
}

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// Any one of them will do. With none, any token will.
    pub scopes: &'static [Scope],
    handler: Handler,
    /// The query parameters that it takes, unless it is a GET. Those check their own.
    parameters: &'static [&'static str],
}

impl Route {
    const fn taking(self, parameters: &'static [&'static str]) -> Self {
        Self { parameters, ..self }
    }
}

const fn route(method: &'static str, path: &'static str, scopes: &'static [Scope], handler: Handler) -> Route {
    Route { method, path, scopes, handler, parameters: &["tenant"] }
}

pub const ROUTES: &[Route] = {
    use Handler::{Async, Read as Reads, Write};
    &[
        route("POST", "/v1/decisions", &[Decide], Async(GATE, |request| Box::pin(decisions::decide(request)))),
        route("POST", "/access/v1/evaluation", &[Decide], Async(GATE, |request| Box::pin(decisions::authzen(request)))),
        route("POST", "/v1/receipts", &[Decide], Write(decisions::receipt)),
        route("POST", "/v1/external", &[Decide], Write(decisions::external)),
        route("POST", "/v1/sessions/{id}/outcome", &[Decide], Write(decisions::session_outcome)),
        route("GET", "/v1/events", &[Read], Reads(trail::events)),
        route("GET", "/v1/events/stream", &[Read], Async(STREAMING, |request| Box::pin(watch::stream(request)))),
        route("GET", "/v1/events/{id}", &[Read], Reads(trail::event)),
        route("GET", "/v1/events/{id}/explain", &[Read], Reads(trail::explain)),
        route("GET", "/v1/stats", &[Read], Reads(trail::stats)),
        route("GET", "/v1/tenants", &[Read], Reads(trail::tenants)),
        route("GET", "/v1/verify", &[Read], Reads(trail::verify)),
        route("GET", "/v1/sessions", &[Read], Reads(trail::sessions)),
        route("GET", "/v1/sessions/{id}", &[Read], Reads(trail::session)),
        route("POST", "/v1/sessions/{id}/replay", &[Read], Reads(trail::replay_session)).taking(&queries::FILTERS),
        route("POST", "/v1/replays", &[Read], Reads(replays::start)),
        route("GET", "/v1/replays/{id}", &[Read], Write(replays::status)),
        route("DELETE", "/v1/replays/{id}", &[Read], Write(replays::cancel)).taking(&[]),
        route("GET", "/v1/approvals", &[Read, Approve], Reads(approvals::list)),
        route(
            "GET",
            "/v1/approvals/{id}",
            &[Read, Approve, Decide],
            Async(WAITING, |request| Box::pin(approvals::wait(request))),
        ),
        route("POST", "/v1/approvals/{id}/grant", &[Approve], Write(|request| approvals::review(request, true))),
        route("POST", "/v1/approvals/{id}/deny", &[Approve], Write(|request| approvals::review(request, false))),
        route("POST", "/v1/approvals/{id}/release", &[Decide], Write(approvals::release)),
        route("POST", "/v1/grants", &[Approve], Write(approvals::grant_standing)),
        route("GET", "/v1/policies", &[Read, Policies], Reads(policies::versions)),
        route("POST", "/v1/policies", &[Policies], Async(GATE, |request| Box::pin(policies::apply(request))))
            .taking(policies::PARAMETERS),
        route("POST", "/v1/policies/validate", &[Read, Policies], Reads(policies::validate)).taking(&[]),
        route(
            "POST",
            "/v1/policies/rollback",
            &[Policies],
            Async(GATE, |request| Box::pin(policies::rollback(request))),
        )
        .taking(policies::PARAMETERS),
        route("GET", "/v1/policies/{id}", &[Read, Policies], Reads(policies::version)),
        route("GET", "/v1/whoami", &[], Write(|request| json(&request.token))),
        route(
            "GET",
            "/openapi.json",
            &[],
            Write(|_| Ok(problem::raw(include_str!("../../../schemas/openapi.json").to_owned()))),
        ),
        route("GET", "/metrics", &[Read], Async(READING, |request| Box::pin(scrape(request)))),
        route("POST", "/mcp", &[Read], Async(READING, |request| Box::pin(speak_mcp(request)))).taking(&[]),
    ]
};

pub(super) fn router(stores: &Arc<Stores>, shutdown: &Shutdown) -> Router {
    let app = Arc::new(App {
        stores: stores.clone(),
        tokens: Tokens::of(&stores.settings.data),
        batcher: Batcher::start(stores),
        monitor: Arc::new(Monitor::start(stores, shutdown, true)),
        watcher: watch::Watcher::start(stores, shutdown),
        replays: replays::Jobs::default(),
        mcp: mcp::http_service(stores),
        shutdown: shutdown.clone(),
        limiters: LIMITS.map(ConcurrencyLimiter::new),
        readers: Semaphore::new(READERS_AT_ONCE),
    });
    let mut router = console::router().merge(operations::probes(&app.monitor));
    for route in ROUTES {
        let method = Method::from_bytes(route.method.as_bytes())
            .ok()
            .and_then(|method| MethodFilter::try_from(method).ok())
            .expect("the table is fixed");
        let handle = async move |State(app): State<Arc<App>>,
                                 path: Result<Path<HashMap<String, String>>, _>,
                                 incoming: axum::extract::Request| {
            let id = path.ok().and_then(|Path(mut parts)| parts.remove("id")).unwrap_or_default();
            let started = Instant::now();
            let response = dispatch(app, route, id, incoming).await.into_response();
            metrics::served(route.path, response.status().as_u16(), started.elapsed());
            response
        };
        router = router.route(route.path, on(method, handle));
    }
    router
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route; GET /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method; see the Allow header")
        })
        .layer(axum::middleware::from_fn(guard))
        .with_state(app)
}

/// Adds the headers that every response carries.
async fn guard(incoming: axum::extract::Request, next: axum::middleware::Next) -> Response {
    let echoed = incoming.headers().get("x-request-id").cloned();
    let mut response = next.run(incoming).await;
    let headers = response.headers_mut();
    for (name, value) in [
        ("content-security-policy", console::POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.extend(echoed.map(|id| (axum::http::HeaderName::from_static("x-request-id"), id)));
    response
}

async fn dispatch(app: Arc<App>, route: &'static Route, id: String, incoming: axum::extract::Request) -> Reply {
    let kind = match route.handler {
        Handler::Write(_) if !route.scopes.is_empty() && !route.scopes.contains(&Read) => GATE,
        Handler::Write(_) | Handler::Read(_) => READING,
        Handler::Async(kind, _) => kind,
    };
    let request = Request::read(&app, route.scopes, &app.limiters[kind], id, incoming).await?;
    if route.method != "GET" {
        request.check_parameters(route.parameters)?;
    }
    // An agent is told no cause, whatever else its token may do.
    let sees_causes = request.token.is_operator() && route.scopes != [Decide];
    let reply = match route.handler {
        Handler::Async(_, handle) => handle(request).await,
        Handler::Write(handle) => blocking(move || handle(&request)).await,
        Handler::Read(handle) => {
            let _turn = app.readers.acquire().await;
            blocking(move || handle(&request)).await
        }
    };
    if sees_causes { reply.map_err(Problem::with_cause) } else { reply }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Problem> + Send + 'static) -> Result<T, Problem> {
    let broke =
        || Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "an internal fault ended the request; please report it");
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(broke()))
}

async fn scrape(request: Request) -> Reply {
    if request.bound().is_some() {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "metrics name every tenant; use a token that is not confined to one",
        ));
    }
    Ok(operations::scrape(request.app.monitor.clone()).await)
}

async fn speak_mcp(request: Request) -> Reply {
    let mut forwarded =
        axum::extract::Request::from_parts(request.head.clone(), axum::body::Body::from(request.body.clone()));
    forwarded.extensions_mut().insert(request.token.clone());
    let _turn = request.app.readers.acquire().await;
    Ok(request.app.mcp.handle(forwarded).await.map(axum::body::Body::new))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_openapi_document_describes_every_route_and_no_other() {
        let document: serde_json::Value = serde_json::from_str(include_str!("../../../schemas/openapi.json")).unwrap();
        let described: BTreeSet<_> = (document["paths"].as_object().unwrap().iter())
            .flat_map(|(path, item)| {
                item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
            })
            .filter(|route| !route.starts_with("PARAMETERS") && !route.contains("health") && !route.contains("readyz"))
            .collect();
        let served: BTreeSet<_> = super::ROUTES
            .iter()
            .map(|route| format!("{} {}", route.method, route.path))
            .filter(|route| !route.ends_with("/mcp"))
            .collect();
        assert_eq!(described, served);
    }
}
