//! The style sheet, the scripts and the icon. They need no token, since the sign-in form uses them.

use std::sync::LazyLock;

use axum::{Router, http::header, routing::get};
use brake1_common::ids::Digest;

const ASSETS: [(&str, &str, &str); 5] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("../../../assets/style.css")),
    ("/assets/refresh.js", "text/javascript; charset=utf-8", include_str!("../../../assets/refresh.js")),
    ("/assets/drafts.js", "text/javascript; charset=utf-8", include_str!("../../../assets/drafts.js")),
    ("/assets/session.js", "text/javascript; charset=utf-8", include_str!("../../../assets/session.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../../assets/icon.svg")),
];

/// The version goes into each address, so that a browser can keep what it finds there for good.
pub(super) fn version() -> &'static str {
    static VERSION: LazyLock<Digest> = LazyLock::new(|| Digest::of(ASSETS.map(|(_, _, content)| content)));
    VERSION.short()
}

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.into_iter().fold(Router::new(), |routes, (path, kind, content)| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        routes.route(path, get((headers, content)))
    })
}
