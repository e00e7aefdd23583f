//! Serves the console's files. They hold no data: the console reads everything through the API, with the user's token.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

/// Allows no inline script or style, nothing from another origin, and no way for text to become markup.
pub(super) const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

struct Asset {
    path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

const JAVASCRIPT: &str = "text/javascript";

const ASSETS: [Asset; 9] = [
    Asset { path: "/", content_type: "text/html; charset=utf-8", text: include_str!("index.html") },
    Asset { path: "/console/icon.svg", content_type: "image/svg+xml", text: include_str!("icon.svg") },
    Asset { path: "/console/style.css", content_type: "text/css", text: include_str!("style.css") },
    Asset { path: "/console/app.js", content_type: JAVASCRIPT, text: include_str!("app.js") },
    Asset { path: "/console/sign-in.js", content_type: JAVASCRIPT, text: include_str!("sign-in.js") },
    Asset { path: "/console/parts.js", content_type: JAVASCRIPT, text: include_str!("parts.js") },
    Asset { path: "/console/trail.js", content_type: JAVASCRIPT, text: include_str!("trail.js") },
    Asset { path: "/console/replay.js", content_type: JAVASCRIPT, text: include_str!("replay.js") },
    Asset { path: "/console/govern.js", content_type: JAVASCRIPT, text: include_str!("govern.js") },
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for Asset { path, content_type, text } in ASSETS {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)));
    }
    router
}
