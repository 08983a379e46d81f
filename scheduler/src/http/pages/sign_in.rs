//! Exchanges a token, or a sign-in at GitHub, for a session's cookie, and takes that away again.

use std::time::Duration;

use askama::Template;
use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header::SET_COOKIE},
    response::{IntoResponse as _, Redirect, Response},
};
use brake1_common::ids::ReviewId;
use cookie::{Cookie, SameSite};
use serde::{Deserialize, Serialize};

use super::{
    Page, Site, Trouble, address, html,
    sessions::{SESSION_LENGTH, is_same},
    visitor::{SESSION_COOKIE, Visitor, cookies, csrf_of, foreign_form, read_form},
    words::Prose as _,
};
use crate::{
    forge::github::Begun,
    http::{
        extract::{Params, header},
        failure::Failure,
    },
};

/// This cookie comes with the form. It is strict, so a form on another site cannot sign a browser in under a stranger's token.
const FORM_COOKIE: &str = "brake1_form";
const GITHUB_COOKIE: &str = "brake1_github";
const TIME_AT_GITHUB: Duration = Duration::from_mins(15);

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    refusal: Option<&'a str>,
    with_github: Option<String>,
    takes_tokens: bool,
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
    let is_review = path
        .strip_prefix("/reviews/")
        .is_some_and(|id| id.trim_end_matches("/transcripts").trim_end_matches("/file").parse::<ReviewId>().is_ok());
    let is_page = is_review || matches!(path, "/" | "/spend");
    if is_page && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "/" }
}

/// A proxy may not say so, but a browser names its origin with every form.
fn is_behind_https(site: &Site, headers: &HeaderMap) -> bool {
    site.sessions.github.as_ref().is_some_and(|github| github.is_behind_https())
        || header(headers, "origin").starts_with("https://")
        || header(headers, "x-forwarded-proto").starts_with("https")
}

fn set_cookie(
    site: &Site,
    name: &str,
    value: &str,
    lasts: Option<Duration>,
    headers: &HeaderMap,
) -> [(HeaderName, String); 1] {
    // A strict cookie would not come along when GitHub sends the browser back.
    let same_site = if name == GITHUB_COOKIE { SameSite::Lax } else { SameSite::Strict };
    let cookie = Cookie::build((name, value)).path("/").http_only(true).same_site(same_site);
    let mut cookie = cookie.secure(is_behind_https(site, headers)).build();
    cookie.set_max_age(lasts.and_then(|lasts| lasts.try_into().ok()));
    [(SET_COOKIE, cookie.to_string())]
}

fn form(site: &Site, next: &str, refusal: Option<&str>, headers: &HeaderMap) -> Response {
    let with_github = site.sessions.github.as_ref().map(|_| address("/sign-in/github", &[("next", next)]));
    let takes_tokens = with_github.is_none() || !site.sessions.tokens.holders().is_empty();
    (set_cookie(site, FORM_COOKIE, "1", None, headers), html(&SignIn { next, refusal, with_github, takes_tokens }))
        .into_response()
}

pub(super) async fn show(State(site): State<Site>, headers: HeaderMap, query: Result<Params<Fields>, Failure>) -> Page {
    let Params(fields) = query?;
    let next = own_page(&fields.next);
    Ok(match Visitor::of(&headers, &site, false).await {
        Ok(Some(_)) => Redirect::to(next).into_response(),
        Ok(None) | Err(_) => form(&site, next, None, &headers),
    })
}

pub(super) async fn sign_in(State(site): State<Site>, headers: HeaderMap, request: Request) -> Page {
    let fields: Fields = read_form(request).await?;
    let (next, has_cookie) = (own_page(&fields.next), cookies(&headers, FORM_COOKIE).next().is_some());
    let holder = match has_cookie {
        true => site.sessions.tokens.admit(&fields.token, "check that you have copied all of it").await,
        false => Err(Failure::new(StatusCode::FORBIDDEN, "the browser sent no cookie; allow cookies, and try again")),
    };
    Ok(match holder {
        Ok(holder) => {
            let session = site.sessions.begin_for_token(&holder).await?;
            (set_cookie(&site, SESSION_COOKIE, &session, Some(SESSION_LENGTH), &headers), Redirect::to(next))
                .into_response()
        }
        Err(failure) => failure.around(form(&site, next, Some(&failure.message), &headers)),
    })
}

/// What the browser keeps while it is at GitHub.
#[derive(Serialize, Deserialize)]
struct Away {
    state: String,
    verifier: String,
    next: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Returned {
    code: String,
    state: String,
}

fn no_github() -> Trouble {
    Trouble::new(StatusCode::NOT_FOUND, "this server signs nobody in with GitHub")
}

pub(super) async fn go_to_github(
    State(site): State<Site>,
    headers: HeaderMap,
    query: Result<Params<Fields>, Failure>,
) -> Page {
    let Begun { url, state, verifier } = site.sessions.github.as_ref().ok_or_else(no_github)?.begin();
    let away = Away { state, verifier, next: own_page(&query?.0.next).to_owned() };
    let away = serde_urlencoded::to_string(away).unwrap_or_default();
    Ok((set_cookie(&site, GITHUB_COOKIE, &away, Some(TIME_AT_GITHUB), &headers), Redirect::to(&url)).into_response())
}

pub(super) async fn return_from_github(
    State(site): State<Site>,
    headers: HeaderMap,
    query: Result<Params<Returned>, Failure>,
) -> Page {
    let (github, Params(Returned { code, state })) = (site.sessions.github.as_ref().ok_or_else(no_github)?, query?);
    let refused = |next, why: &str| Ok((StatusCode::FORBIDDEN, form(&site, next, Some(why), &headers)).into_response());
    let away = cookies(&headers, GITHUB_COOKIE).find_map(|away| serde_urlencoded::from_str::<Away>(&away).ok());
    let Some(Away { verifier, next, .. }) = away.filter(|away| is_same(&away.state, &state)) else {
        return refused("/", "that sign-in did not begin in this browser, or took too long; try again");
    };
    let next = own_page(&next);
    if code.is_empty() {
        return refused(next, "GitHub did not sign you in");
    }
    let (token, lasts) = match github.finish(code, verifier).await {
        Ok(granted) => granted,
        Err(error) => return refused(next, &error.to_string()),
    };
    let lasts = lasts.unwrap_or(SESSION_LENGTH).min(SESSION_LENGTH);
    let session = site.sessions.begin_for_person(github, &token, lasts).await?;
    Ok((set_cookie(&site, SESSION_COOKIE, &session, Some(lasts), &headers), Redirect::to(next)).into_response())
}

/// This asks nothing of GitHub, so that a session can be ended while that is down.
pub(super) async fn sign_out(State(site): State<Site>, headers: HeaderMap, request: Request) -> Page {
    let SignOut { csrf } = read_form(request).await?;
    let sessions = Vec::from_iter(cookies(&headers, SESSION_COOKIE));
    match sessions.iter().find(|session| is_same(&csrf_of(session), &csrf)) {
        Some(session) => site.sessions.end(session).await?,
        None if sessions.is_empty() => {}
        None => return Err(foreign_form()),
    }
    Ok((set_cookie(&site, SESSION_COOKIE, "", Some(Duration::ZERO), &headers), Redirect::to("/sign-in"))
        .into_response())
}

#[derive(Deserialize)]
struct SignOut {
    csrf: String,
}
