//! Builds the axum router from the table of routes, and dispatches each request to its handler.

use super::{
    admission,
    app::App,
    authzen,
    blocking::{run_blocking, run_in},
    problem::Problem,
    reply::Reply,
    routes::{Handler, ROUTES, Route},
    sign_in,
};
use crate::domain::trace;
use crate::jobs::{Stores, ops::tokens::Scope};
use crate::server::{console, oidc::Provider, operations};
use crate::storage::{Shutdown, metrics};
use axum::{
    Router,
    extract::{Path, Request as HttpRequest, State, rejection::PathRejection},
    http::{HeaderMap, HeaderValue, Method, StatusCode},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use std::{collections::HashMap, sync::Arc, time::Instant};

const SECURITY_HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", console::CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// A response repeats this header of its request.
const REQUEST_ID: &str = "x-request-id";

type PathParameters = Result<Path<HashMap<String, String>>, PathRejection>;

pub(crate) fn router(
    stores: &Arc<Stores>,
    provider: Option<Arc<Provider>>,
    has_tls: bool,
    shutdown: &Shutdown,
) -> Router {
    let app = Arc::new(App::start(stores, provider, shutdown));
    let mut router = console::router().merge(operations::probes(&app.monitor)).merge(sign_in::router());
    let discovery = get(async move |headers: HeaderMap| authzen::configuration(&headers, has_tls));
    router = router.route("/.well-known/authzen-configuration", discovery);
    for route in ROUTES {
        let handler = async move |State(app): State<Arc<App>>, path: PathParameters, incoming: HttpRequest| {
            serve(app, route, id_in(path), incoming).await
        };
        router = router.route(route.path, on(method_filter(route), handler));
    }
    router
        .fallback(no_such_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn(add_common_headers))
        .with_state(app)
}

fn method_filter(route: &Route) -> MethodFilter {
    let method = Method::from_bytes(route.method.as_bytes()).expect("the table is fixed");
    MethodFilter::try_from(method).expect("the table is fixed")
}

/// The `{id}` of the path. It is empty if the route has none, or if it cannot be decoded.
fn id_in(path: PathParameters) -> String {
    let Ok(Path(mut parameters)) = path else { return String::new() };
    parameters.remove("id").unwrap_or_default()
}

async fn no_such_route() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "there is no such route; GET /openapi.json lists them")
}

async fn wrong_method() -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method; see the Allow header")
}

async fn add_common_headers(incoming: HttpRequest, next: Next) -> Response {
    let request_id = incoming.headers().get(REQUEST_ID).cloned();
    let traceparent = incoming.headers().get(trace::HEADER).and_then(|value| trace::parse(value.as_bytes()));
    let mut response = next.run(incoming).await;
    let headers = response.headers_mut();
    if let Some(value) = traceparent.and_then(|text| HeaderValue::try_from(text).ok()) {
        headers.insert(trace::HEADER, value);
    }
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some(request_id) = request_id {
        headers.insert(REQUEST_ID, request_id);
    }
    response
}

/// Answers a request, and counts it in the metrics.
async fn serve(app: Arc<App>, route: &'static Route, id: String, incoming: HttpRequest) -> Response {
    let started = Instant::now();
    let wants_string_errors = authzen::wants_string_errors(route.path, incoming.headers());
    let response = match dispatch(app, route, id, incoming).await {
        Err(problem) if wants_string_errors => authzen::error_response(problem),
        reply => reply.into_response(),
    };
    metrics::served(route.path, response.status().as_u16(), started.elapsed());
    response
}

async fn dispatch(app: Arc<App>, route: &'static Route, id: String, incoming: HttpRequest) -> Reply {
    let request = admission::admit(&app, route.scopes, route.class(), id, incoming).await?;
    if route.method != "GET" {
        request.check_parameters(route.parameters)?;
    }
    // A route for agents never shows an error's cause, whatever else the token may do.
    let is_for_agents = route.scopes == [Scope::Decide];
    let shows_causes = request.token.is_operator() && !is_for_agents;
    let caller = admission::caller_of(&request.token).to_owned();
    let reply = match route.handler {
        Handler::Async(_, handle) => handle(request).await,
        Handler::Write(handle) | Handler::Urgent(handle) | Handler::Quick(handle) => {
            run_blocking(move || handle(&request)).await
        }
        Handler::Scan(handle) => run_in(&app.scans, &caller, move || handle(&request)).await,
        Handler::Compile(handle) => run_in(&app.compilations, &caller, move || handle(&request)).await,
        Handler::Trial(handle) => run_in(&app.trials, &caller, move || handle(&request)).await,
    };
    if shows_causes { reply.map_err(Problem::with_cause) } else { reply }
}
