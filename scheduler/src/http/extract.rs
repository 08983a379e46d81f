//! Reads the parts of a request within bounds, and tells every fault as a `Failure`.

use std::{str::FromStr, time::Duration};

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{HeaderMap, StatusCode, request::Parts},
};
use brake1_common::ids::InvalidId;
use serde::de::DeserializeOwned;

use super::failure::Failure;

const MAX_BODY_KIB: usize = 64;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// A header that is missing, or is no text, reads as empty.
pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) async fn read_body(body: axum::body::Body) -> Result<Bytes, Failure> {
    match tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, MAX_BODY_KIB << 10)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("cannot read the body, whose limit is {MAX_BODY_KIB} KiB"),
        )),
        Err(_) => Err(Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body did not arrive within {BODY_DEADLINE:?}; send it again"),
        )),
    }
}

/// A body in JSON, whatever its content type says.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let invalid =
            |error| Failure::new(StatusCode::BAD_REQUEST, format!("the body is not what this route takes: {error}"));
        serde_json::from_slice(&read_body(request.into_body()).await?).map(Self).map_err(invalid)
    }
}

/// The one id in a path.
pub(crate) struct Named<T>(pub T);

impl<T: FromStr<Err = InvalidId>, S: Send + Sync> FromRequestParts<S> for Named<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let name = Path::<String>::from_request_parts(parts, state).await.map(|Path(name)| name).unwrap_or_default();
        name.parse().map(Self).map_err(|error| Failure::new(StatusCode::NOT_FOUND, format!("{error}")))
    }
}

/// The parameters in the query.
pub(crate) struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(query)| Self(query)).map_err(|fault| Failure::new(fault.status(), fault.body_text()))
    }
}
