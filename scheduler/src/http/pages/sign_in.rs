//! Exchanges a token for a session's cookie, and takes that away again.

use askama::Template;
use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header::SET_COOKIE},
    response::{IntoResponse as _, Redirect, Response},
};
use brake1_common::ids::ReviewId;
use cookie::{Cookie, SameSite, time::Duration};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Page, Site, html,
    visitor::{NoFields, Posted, SESSION_COOKIE, SESSION_LENGTH, Visitor, cookies, new_session, read_form},
    words::Prose as _,
};
use crate::http::{
    extract::{Params, header},
    failure::Failure,
};

/// This cookie comes with the form. It is strict, so a form on another site cannot sign a browser in under a stranger's token.
const FORM_COOKIE: &str = "brake1_form";

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    refusal: Option<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    token: String,
    next: String,
}

/// Returns `next` only if it is one of the pages, so that no link can lead through here to another site.
fn own_page(next: &str) -> &str {
    let path = next.split_once('?').map_or(next, |(path, _)| path);
    let is_review = path.strip_prefix("/reviews/").is_some_and(|id| id.parse::<ReviewId>().is_ok());
    let is_page = is_review || matches!(path, "/" | "/spend");
    if is_page && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "/" }
}

/// A proxy may not say so, but a browser names its origin with every form.
fn is_behind_https(headers: &HeaderMap) -> bool {
    header(headers, "origin").starts_with("https://") || header(headers, "x-forwarded-proto").starts_with("https")
}

fn set_cookie(name: &str, value: &str, seconds: Option<i64>, headers: &HeaderMap) -> [(HeaderName, String); 1] {
    let cookie = Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Strict);
    let mut cookie = cookie.secure(is_behind_https(headers)).build();
    cookie.set_max_age(seconds.map(Duration::seconds));
    [(SET_COOKIE, cookie.to_string())]
}

fn form(next: &str, refusal: Option<&str>, headers: &HeaderMap) -> Response {
    (set_cookie(FORM_COOKIE, "1", None, headers), html(&SignIn { next, refusal })).into_response()
}

pub(super) async fn show(State(site): State<Site>, headers: HeaderMap, query: Result<Params<Fields>, Failure>) -> Page {
    let Params(fields) = query?;
    let next = own_page(&fields.next);
    Ok(match Visitor::of(&headers, &site.tokens) {
        Ok(Some(_)) => Redirect::to(next).into_response(),
        Ok(None) | Err(_) => form(next, None, &headers),
    })
}

pub(super) async fn sign_in(State(site): State<Site>, headers: HeaderMap, request: Request) -> Page {
    let fields: Fields = read_form(request).await?;
    let next = own_page(&fields.next);
    let holder = match cookies(&headers, FORM_COOKIE).next() {
        Some(_) => site.tokens.admit(&fields.token, "check that you have copied all of it"),
        None => Err(Failure::new(StatusCode::FORBIDDEN, "the browser sent no cookie; allow cookies, and try again")),
    };
    Ok(match holder {
        Ok(holder) => {
            let (session, seconds) = (new_session(&holder, Timestamp::now()), SESSION_LENGTH.as_secs());
            (set_cookie(SESSION_COOKIE, &session, Some(seconds), &headers), Redirect::to(next)).into_response()
        }
        Err(failure) => failure.around(form(next, Some(&failure.message), &headers)),
    })
}

pub(super) async fn sign_out(headers: HeaderMap, _: Posted<NoFields>) -> Response {
    (set_cookie(SESSION_COOKIE, "", Some(0), &headers), Redirect::to("/sign-in")).into_response()
}
