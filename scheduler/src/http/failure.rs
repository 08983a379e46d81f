//! Why a request was not served, and the status that says so.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{
    IntoResponses, ToSchema,
    openapi::{self, Content, Header, Object, Ref, RefOr, ResponseBuilder, Type},
};

use crate::{forge::git::NotAllowed, rules::review::Refusal, writer::Error};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: String,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub code: StatusCode,
    pub message: String,
    retry_after_seconds: Option<u64>,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retry_after_seconds: None }
    }

    pub fn too_many(why: &str, wait: Duration) -> Self {
        let seconds = wait.as_secs() + 1;
        let message = format!("{why}; try again in {seconds} s");
        Self { code: StatusCode::TOO_MANY_REQUESTS, message, retry_after_seconds: Some(seconds) }
    }

    /// Puts the failure's status and headers around a body that tells of it.
    pub fn around(&self, body: impl IntoResponse) -> Response {
        let challenge = (self.code == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let retry_after = self.retry_after_seconds.map(|seconds| [(header::RETRY_AFTER, seconds)]);
        (self.code, challenge, retry_after, body).into_response()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.around(Json(ErrorBody { error: self.message.clone() }))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Refused(Refusal::NoSuchReview(_)) => StatusCode::NOT_FOUND,
            Error::Refused(Refusal::NeedsHuman(_) | Refusal::Viewer) => StatusCode::FORBIDDEN,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::Refused(_) => StatusCode::CONFLICT,
            Error::Invalid(cause) if cause.is::<NotAllowed>() => StatusCode::FORBIDDEN,
            Error::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(code, error.to_string())
    }
}

type Responses = BTreeMap<String, RefOr<openapi::Response>>;

fn described(meanings: &[(StatusCode, &str)]) -> Responses {
    let describe = |&(code, meaning): &(StatusCode, &str)| {
        let body = Content::new(Some(Ref::from_schema_name(ErrorBody::name())));
        let mut response = ResponseBuilder::new().description(meaning).content("application/json", body);
        if code == StatusCode::TOO_MANY_REQUESTS {
            response = response.header("Retry-After", Header::new(Object::with_type(Type::Integer)));
        }
        (code.as_str().to_owned(), response.into())
    };
    meanings.iter().map(describe).collect()
}

impl IntoResponses for Failure {
    fn responses() -> Responses {
        described(&[
            (StatusCode::BAD_REQUEST, "The query or the body is malformed"),
            (StatusCode::UNAUTHORIZED, "The token is missing or unknown"),
            (
                StatusCode::FORBIDDEN,
                "The token's role or its `repos` do not allow this, or the server may not read that repository",
            ),
            (StatusCode::NOT_FOUND, "Nothing has that name"),
            (
                StatusCode::UNPROCESSABLE_ENTITY,
                "The repository, a ref, the policy, the period or the round is at fault",
            ),
            (StatusCode::TOO_MANY_REQUESTS, "Nothing was done; repeat the request after `Retry-After` seconds"),
            (StatusCode::SERVICE_UNAVAILABLE, "The scheduler or its store is not available"),
        ])
    }
}

/// The further failures of a POST, for the description.
pub(super) struct PostFailure;

impl IntoResponses for PostFailure {
    fn responses() -> Responses {
        described(&[
            (StatusCode::REQUEST_TIMEOUT, "The body did not arrive in time"),
            (StatusCode::CONFLICT, "The review or the pool does not allow this now, and nothing has changed"),
            (StatusCode::PAYLOAD_TOO_LARGE, "The body is over the limit"),
        ])
    }
}
