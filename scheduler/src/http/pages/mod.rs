//! The pages: HTML that is rendered here, and works without its scripts.

mod app_creation;
mod assets;
mod charts;
mod file;
mod forms;
mod home;
mod review;
mod sessions;
mod sign_in;
mod spend;
mod timeline;
mod transcripts;
mod visitor;
mod words;

use std::sync::Arc;

use askama::Template;
use axum::{
    Router,
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};

pub use self::app_creation::create_app;
pub(crate) use self::words::AsText;
use self::{sessions::Sessions, words::Prose as _};
use super::{failure::Failure, tokens::Tokens};
use crate::{
    forge::github::{CALLBACK_PATH, SignIn},
    writer::Handle,
};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(Clone)]
struct Site {
    /// Pages use their visitor's handle, and never this one.
    handle: Handle,
    sessions: Arc<Sessions>,
}

pub(crate) fn routes(handle: Handle, tokens: Tokens, github: Option<Arc<SignIn>>) -> Router {
    let sessions = Arc::new(Sessions::new(handle.store.clone(), tokens, github));
    Router::new()
        .route("/", get(home::show))
        .route("/pools/{name}", post(home::give_order))
        .route("/reviews/{id}", get(review::show).post(review::make_move))
        .route("/reviews/{id}/file", get(file::show))
        .route("/reviews/{id}/look", post(review::read_now))
        .route("/reviews/{id}/transcripts", get(transcripts::show))
        .route("/spend", get(spend::show))
        .route("/sign-in", get(sign_in::show).post(sign_in::sign_in))
        .route("/sign-in/github", get(sign_in::go_to_github))
        .route(CALLBACK_PATH, get(sign_in::return_from_github))
        .route("/sign-out", post(sign_in::sign_out))
        .merge(assets::routes())
        .fallback(async || Trouble::new(StatusCode::NOT_FOUND, "there is no such page"))
        .layer(middleware::map_response(confine))
        .with_state(Site { handle, sessions })
}

async fn confine(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

type Page = Result<Response, Trouble>;

fn html(template: &impl Template) -> Response {
    template.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

/// A failure, told as a page.
#[derive(Template)]
#[template(path = "trouble.html")]
struct Trouble {
    failure: Failure,
    /// Where the browser goes on to at once.
    onward: Option<String>,
    /// A form that came after its session had ended keeps its reason, and the way back to its page.
    written: String,
    sign_in: Option<String>,
}

impl Trouble {
    fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Failure::new(code, message).into()
    }
}

impl<E: Into<Failure>> From<E> for Trouble {
    fn from(failure: E) -> Self {
        Self { failure: failure.into(), onward: None, written: String::new(), sign_in: None }
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        self.failure.around(html(&self))
    }
}

/// A path with those of the parameters that have a value.
fn address(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = Vec::from_iter(parameters.iter().filter(|(_, value)| !value.is_empty()));
    let query = serde_urlencoded::to_string(given).unwrap_or_default();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}
