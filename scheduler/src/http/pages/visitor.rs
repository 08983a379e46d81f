//! Who asks for a page, by cookie or by bearer token, and whether a form really comes from them.

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, StatusCode, header::COOKIE, request::Parts},
};
use brake1_common::ids::Digest;
use cookie::Cookie;
use serde::{Deserialize, de::DeserializeOwned};

use super::{Site, Trouble, address, sessions::is_same};
use crate::{
    http::{
        extract::{header, read_body},
        failure::Failure,
        tokens::bearer,
    },
    rules::review::Actor,
    view::Reach,
    writer::Handle,
};

pub(super) const SESSION_COOKIE: &str = "brake1_session";
/// Another site of the same domain can add cookies of that name.
const MOST_COOKIES: usize = 4;

pub(super) struct Visitor {
    pub actor: Actor,
    /// This handle reaches no further than the visitor may see.
    pub handle: Handle,
    /// Every form carries this token. Another site can neither read it nor work it out.
    pub csrf: String,
    pub has_session: bool,
}

pub(super) fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = String> + 'a {
    let lines = headers.get_all(COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let all = lines.flat_map(Cookie::split_parse).flatten();
    all.filter(move |cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

pub(super) fn csrf_of(session: &str) -> String {
    Digest::of(["form", session]).to_string()
}

pub(super) fn foreign_form() -> Trouble {
    Trouble::new(
        StatusCode::FORBIDDEN,
        "this form is not from your current sign-in, so nothing was done; reload the page",
    )
}

impl Visitor {
    /// Someone who has not signed in is no visitor.
    pub async fn of(headers: &HeaderMap, site: &Site, is_a_move: bool) -> Result<Option<Self>, Failure> {
        // The session comes first, since a proxy's own sign-in may add a bearer token that is none of brake1's.
        for session in Vec::from_iter(cookies(headers, SESSION_COOKIE).take(MOST_COOKIES)) {
            if let Some((actor, reach)) = site.sessions.admit(&session, is_a_move).await? {
                let csrf = csrf_of(&session);
                return Ok(Some(Self { actor, handle: site.handle.within(reach), csrf, has_session: true }));
            }
        }
        let Some(token) = bearer(headers) else { return Ok(None) };
        let holder = site.sessions.tokens.admit(token, "sign in with another").await?;
        let (actor, handle) = (holder.actor.clone(), site.handle.within(holder.reach.clone()));
        Ok(Some(Self { actor, handle, csrf: holder.sign("form", ""), has_session: false }))
    }

    pub fn is_person(&self) -> bool {
        matches!(self.handle.reach(), Reach::Person(_))
    }

    pub fn sees_fleet(&self) -> bool {
        self.handle.reach().sees_fleet()
    }
}

impl FromRequestParts<Site> for Visitor {
    type Rejection = Trouble;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Trouble> {
        let failure = match Self::of(&parts.headers, site, !parts.method.is_safe()).await {
            Ok(Some(visitor)) => return Ok(visitor),
            Ok(None) => Failure::new(StatusCode::UNAUTHORIZED, "you are not signed in, so nothing was done"),
            Err(failure) => failure,
        };
        // A strict cookie stays behind when a link on another site is followed, and through any redirect after that.
        // It does come along when a page of this site moves on by itself, and then `/sign-in` sends its holder back.
        let is_visit = parts.method.is_safe() && failure.code == StatusCode::UNAUTHORIZED;
        let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
        Err(Trouble { onward: is_visit.then(|| address("/sign-in", &[("next", here)])), ..failure.into() })
    }
}

pub(super) async fn read_form<T: DeserializeOwned>(request: Request) -> Result<T, Trouble> {
    parse_form(&read_own_body(request).await?)
}

/// The body, unless the browser says that it was sent from another origin.
async fn read_own_body(request: Request) -> Result<Bytes, Trouble> {
    if matches!(header(request.headers(), "sec-fetch-site"), "cross-site" | "same-site") {
        return Err(Trouble::new(StatusCode::FORBIDDEN, "this form was sent from another site, so nothing was done"));
    }
    Ok(read_body(request.into_body()).await?)
}

fn parse_form<T: DeserializeOwned>(body: &[u8]) -> Result<T, Trouble> {
    serde_urlencoded::from_bytes(body)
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
        struct Typed {
            #[serde(default)]
            reason: String,
        }

        #[derive(Deserialize)]
        struct Marked<T> {
            #[serde(default)]
            csrf: String,
            #[serde(flatten)]
            fields: T,
        }

        let (mut parts, body) = request.into_parts();
        let (visitor, page) = (
            Visitor::from_request_parts(&mut parts, site).await,
            parts.uri.path().trim_end_matches("/look").to_owned(),
        );
        let bytes = read_own_body(Request::from_parts(parts, body)).await?;
        let Marked { csrf, fields } = parse_form(&bytes)?;
        match visitor.and_then(|visitor| if is_same(&csrf, &visitor.csrf) { Ok(visitor) } else { Err(foreign_form()) })
        {
            Ok(visitor) => Ok(Self(visitor, fields)),
            Err(trouble) => {
                let (Typed { reason }, sign_in) = (parse_form(&bytes)?, address("/sign-in", &[("next", &page)]));
                Err(Trouble { written: reason, sign_in: Some(sign_in), ..trouble })
            }
        }
    }
}
