//! `/reviews/<id>/file`: the whole file that a finding quotes, at the commit that its evaluators read.

use askama::Template;
use axum::http::StatusCode;
use brake1_common::{
    ids::{FindingId, ReviewId},
    instrument::Finding,
};
use serde::Deserialize;

use super::{
    Page, Trouble, html,
    visitor::Visitor,
    words::{Moment as _, Name as _},
};
use crate::{
    http::{
        extract::{Named, Params},
        failure::Failure,
    },
    view::{Excerpt, Status},
};

#[derive(Deserialize)]
pub(super) struct Wanted {
    finding: FindingId,
    #[serde(default)]
    place: usize,
}

#[derive(Template)]
#[template(path = "file.html")]
struct FilePage<'a> {
    visitor: &'a Visitor,
    status: &'a Status,
    finding: &'a Finding,
    path: &'a str,
    file: Excerpt,
}

pub(super) async fn show(
    visitor: Visitor,
    id: Result<Named<ReviewId>, Failure>,
    wanted: Result<Params<Wanted>, Failure>,
) -> Page {
    let (seen, Params(Wanted { finding, place })) = (visitor.handle.last_seen(&id?.0).await?, wanted?);
    let file = visitor.handle.file(&seen, finding, place).await;
    let Some((file, finding)) = file.zip(seen.status.findings.iter().find(|own| own.id == finding)) else {
        let why = "that file cannot be shown: it is over 1 MiB, or its commit cannot be read any more";
        return Err(Trouble::new(StatusCode::NOT_FOUND, why));
    };
    Ok(html(&FilePage { visitor: &visitor, status: &seen.status, finding, path: &finding.places()[place].path, file }))
}
