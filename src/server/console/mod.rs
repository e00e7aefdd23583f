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

macro_rules! scripts {
    ($($name:literal),+ $(,)?) => {
        [$(Asset { path: concat!("/console/", $name), content_type: "text/javascript", text: include_str!($name) }),+]
    };
}

const PAGE: [Asset; 3] = [
    Asset { path: "/", content_type: "text/html; charset=utf-8", text: include_str!("index.html") },
    Asset { path: "/console/icon.svg", content_type: "image/svg+xml", text: include_str!("icon.svg") },
    Asset { path: "/console/style.css", content_type: "text/css", text: include_str!("style.css") },
];

/// `app.js` starts the console, and `sections.js` lists its screens.
const SCRIPTS: &[Asset] = &scripts![
    "address.js",
    "api.js",
    "app.js",
    "credentials.js",
    "frame.js",
    "parts/change.js",
    "parts/chart.js",
    "parts/dialog.js",
    "parts/diff.js",
    "parts/dom.js",
    "parts/drafts.js",
    "parts/editor.js",
    "parts/events.js",
    "parts/forms.js",
    "parts/hold.js",
    "parts/layout.js",
    "parts/reasoning.js",
    "parts/replay-job.js",
    "parts/report.js",
    "parts/stop.js",
    "parts/values.js",
    "polling.js",
    "screens/activity.js",
    "screens/approvals.js",
    "screens/chain.js",
    "screens/edit.js",
    "screens/event.js",
    "screens/policies.js",
    "screens/replay.js",
    "screens/search.js",
    "screens/session.js",
    "screens/sessions.js",
    "screens/sign-in.js",
    "screens/stops.js",
    "screens/version.js",
    "sections.js"
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for &Asset { path, content_type, text } in PAGE.iter().chain(SCRIPTS) {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)));
    }
    router
}
