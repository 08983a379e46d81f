//! `/reviews/<id>/transcripts`: each turn of a round's jobs, with its calls, tokens and cost.

use askama::Template;
use brake1_common::ids::ReviewId;

use super::{
    Page, html,
    visitor::Visitor,
    words::{Amount as _, Count as _, Moment as _, Name as _, Prose as _},
};
use crate::{
    http::{
        extract::{Named, Params},
        failure::Failure,
    },
    view::{Status, Transcripts, WantedJobs},
};

#[derive(Template)]
#[template(path = "transcripts.html")]
struct TranscriptsPage {
    visitor: Visitor,
    status: Status,
    shown: Transcripts,
}

pub(super) async fn show(
    visitor: Visitor,
    id: Result<Named<ReviewId>, Failure>,
    wanted: Result<Params<WantedJobs>, Failure>,
) -> Page {
    let (Named(id), Params(wanted)) = (id?, wanted?);
    let (status, shown) = tokio::try_join!(visitor.handle.last_status(&id), visitor.handle.transcripts(&id, wanted))?;
    Ok(html(&TranscriptsPage { visitor, status, shown }))
}
