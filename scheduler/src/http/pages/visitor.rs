//! Who asks for a page, by cookie or by bearer token, and whether a form really comes from them.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, StatusCode, header::COOKIE, request::Parts},
};
use cookie::Cookie;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::DeserializeOwned};
use subtle::ConstantTimeEq as _;

use super::{Site, Trouble, address};
use crate::{
    http::{
        extract::{header, read_body},
        failure::Failure,
        tokens::{Holder, Tokens, bearer},
    },
    rules::review::Actor,
};

pub(super) const SESSION_COOKIE: &str = "brake1_session";
pub(super) const SESSION_LENGTH: SignedDuration = SignedDuration::from_hours(12);

pub(super) struct Visitor {
    pub actor: Actor,
    /// Every form carries this token. Another site can neither read it nor work it out.
    pub csrf: String,
    pub has_session: bool,
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

pub(super) fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = String> + 'a {
    let lines = headers.get_all(COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let all = lines.flat_map(Cookie::split_parse).flatten();
    all.filter(move |cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

/// A session is its time of ending, a random part, and the signature of both. Nothing is stored, so any scheduler can check it.
pub(super) fn new_session(holder: &Holder, now: Timestamp) -> String {
    let claim = format!("{}.{}", (now + SESSION_LENGTH).as_second(), uuid::Uuid::new_v4().simple());
    format!("{claim}.{}", holder.sign("session", &claim))
}

fn holder_of(session: &str, tokens: &Tokens, now: Timestamp) -> Option<Arc<Holder>> {
    let (claim, signature) = session.rsplit_once('.')?;
    let end: i64 = claim.split_once('.')?.0.parse().ok()?;
    let has_signed = |holder: &&Arc<Holder>| is_same(&holder.sign("session", claim), signature);
    tokens.holders().iter().find(has_signed).cloned().filter(|_| now.as_second() < end)
}

impl Visitor {
    /// Someone who has not signed in is no visitor.
    pub fn of(headers: &HeaderMap, tokens: &Tokens) -> Result<Option<Self>, Failure> {
        let visitor = |holder: Arc<Holder>, session: &str| Self {
            actor: holder.actor.clone(),
            csrf: holder.sign("form", session),
            has_session: !session.is_empty(),
        };
        // The session comes first, since a proxy's own sign-in may add a bearer token that is none of brake1's.
        for session in cookies(headers, SESSION_COOKIE) {
            if let Some(holder) = holder_of(&session, tokens, Timestamp::now()) {
                return Ok(Some(visitor(holder.admit()?, &session)));
            }
        }
        // A cookie can be made from a guess at a token. One that is refused must still not bar the way to signing in.
        if cookies(headers, SESSION_COOKIE).next().is_some() {
            tokens.count_unknown().ok();
        }
        bearer(headers).map(|token| Ok(visitor(tokens.admit(token, "sign in with another")?, ""))).transpose()
    }
}

impl FromRequestParts<Site> for Visitor {
    type Rejection = Trouble;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Trouble> {
        let failure = match Self::of(&parts.headers, &site.tokens) {
            Ok(Some(visitor)) => return Ok(visitor),
            Ok(None) => Failure::new(StatusCode::UNAUTHORIZED, "you are not signed in, so nothing was done"),
            Err(failure) => failure,
        };
        // A strict cookie stays behind when a link on another site is followed, and through any redirect after that.
        // It does come along when a page of this site moves on by itself, and then `/sign-in` sends its holder back.
        let is_visit = parts.method.is_safe() && failure.code == StatusCode::UNAUTHORIZED;
        let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
        Err(Trouble { failure, onward: is_visit.then(|| address("/sign-in", &[("next", here)])) })
    }
}

/// The fields of a form, unless the browser says that it was sent from another origin.
pub(super) async fn read_form<T: DeserializeOwned>(request: Request) -> Result<T, Trouble> {
    if matches!(header(request.headers(), "sec-fetch-site"), "cross-site" | "same-site") {
        return Err(Trouble::new(StatusCode::FORBIDDEN, "this form was sent from another site, so nothing was done"));
    }
    serde_urlencoded::from_bytes(&read_body(request.into_body()).await?)
        .map_err(|_| Trouble::new(StatusCode::BAD_REQUEST, "this is not the form that belongs here; reload the page"))
}

/// A form that was given to this very visitor.
pub(super) struct Posted<T>(pub Visitor, pub T);

#[derive(Deserialize)]
pub(super) struct NoFields {}

impl<T: DeserializeOwned + Send> FromRequest<Site> for Posted<T> {
    type Rejection = Trouble;

    async fn from_request(request: Request, site: &Site) -> Result<Self, Trouble> {
        #[derive(Deserialize)]
        struct Marked<T> {
            #[serde(default)]
            csrf: String,
            #[serde(flatten)]
            fields: T,
        }

        let (mut parts, body) = request.into_parts();
        let visitor = Visitor::from_request_parts(&mut parts, site).await?;
        let Marked { csrf, fields } = read_form(Request::from_parts(parts, body)).await?;
        if !is_same(&csrf, &visitor.csrf) {
            let message = "this form is not from your current sign-in, so nothing was done; reload the page";
            return Err(Trouble::new(StatusCode::FORBIDDEN, message));
        }
        Ok(Self(visitor, fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Role;

    #[test]
    fn session_ends_with_its_time_or_its_token_and_cannot_be_extended() {
        let tokens = |secret: &str| Tokens::new([("lead".into(), Role::Human, secret.into())]).unwrap();
        let start = Timestamp::from_second(1_000_000_000).unwrap();
        let session = new_session(&tokens("one").holders()[0], start);
        let holds = |session: &str, secret, now| holder_of(session, &tokens(secret), now).is_some();
        assert!(holds(&session, "one", start + SESSION_LENGTH / 2));
        assert!(!holds(&session, "one", start + SESSION_LENGTH));
        assert!(!holds(&session, "other", start));
        assert!(!holds(&session.replacen('1', "2", 1), "one", start));
    }
}
