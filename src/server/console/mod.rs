//! The console's files. They hold no data: all that it shows comes through the API, with the reader's token.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

/// Nothing inline, nothing from elsewhere, and no text can become markup.
pub(super) const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = [
        ("/", "text/html; charset=utf-8", include_str!("index.html")),
        ("/console/icon.svg", "image/svg+xml", include_str!("icon.svg")),
        ("/console/style.css", "text/css", include_str!("style.css")),
        ("/console/app.js", "text/javascript", include_str!("app.js")),
        ("/console/parts.js", "text/javascript", include_str!("parts.js")),
        ("/console/trail.js", "text/javascript", include_str!("trail.js")),
        ("/console/replay.js", "text/javascript", include_str!("replay.js")),
        ("/console/govern.js", "text/javascript", include_str!("govern.js")),
    ];
    files.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
