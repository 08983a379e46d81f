//! All that a scheduler serves to people and programs: JSON under /api/v1 and the pages, each within its caller's reach.

mod api;
mod extract;
mod failure;
mod gauges;
mod pages;
mod standby;
mod tokens;
mod webhook;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::router::OpenApiRouter;

pub use self::{
    failure::ErrorBody, gauges::refresh_gauges, pages::create_app, standby::Forwarder, tokens::Tokens, webhook::webhook,
};
use self::{failure::Failure, tokens::bearer};
use crate::{
    config::Role,
    forge::github::SignIn,
    rules::review::Refusal,
    writer::{Error, Handle},
};

#[derive(OpenApi)]
#[openapi(
    info(title = "brake1", description = "A merge gate for changes written by AI agents."),
    servers((url = "/api/v1")),
    security(("token" = [])),
    components(schemas(ErrorBody))
)]
struct Description;

pub fn routes(handle: Handle, tokens: Tokens, sign_in: Option<Arc<SignIn>>) -> Router {
    let (api, mut description) =
        OpenApiRouter::with_openapi(Description::openapi()).merge(api::routes()).split_for_parts();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", scheme);
    let api = api
        .route("/openapi.json", get(Json(description)))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method; see /api/v1/openapi.json")
        })
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "the API has no such route; see /api/v1/openapi.json"))
        .layer(middleware::from_fn_with_state((handle.clone(), tokens.clone()), authenticate));
    Router::new()
        .nest("/api/v1", api)
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(handle.clone())
        .merge(pages::routes(handle, tokens, sign_in))
}

/// The API takes no cookie, so no other site can make a browser call the API.
async fn authenticate(
    State((handle, tokens)): State<(Handle, Tokens)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let missing = || Failure::new(StatusCode::UNAUTHORIZED, "the token is missing; set BRAKE1_TOKEN");
    let token = bearer(request.headers()).ok_or_else(missing)?.to_owned();
    let holder = tokens.admit(&token, "set BRAKE1_TOKEN").await?;
    if holder.actor.role == Role::Viewer && !request.method().is_safe() {
        return Err(Error::Refused(Refusal::Viewer).into());
    }
    request.extensions_mut().insert(holder.actor.clone());
    request.extensions_mut().insert(handle.within(holder.reach.clone()));
    Ok(next.run(request).await)
}

/// This route needs no token, so it does not say what is wrong. The log does.
async fn ready(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    handle.ready().map_or((StatusCode::SERVICE_UNAVAILABLE, "not ready\n"), |()| (StatusCode::OK, "ok\n"))
}
