//! `/reviews/<id>`: what is to be decided first, and then how the review came to it.

use askama::Template;
use axum::{
    extract::State,
    response::{IntoResponse as _, Redirect},
};
use brake1_common::{
    ids::{FindingId, ReviewId},
    instrument::{Decision, Finding},
    text::first_few,
};

use super::{
    Page, Site,
    forms::{Filled, Form},
    html,
    timeline::{RoundLine, timeline},
    visitor::{NoFields, Posted, Visitor},
    words::{Amount as _, Count as _, Moment as _, Name as _, Prose as _},
};
use crate::{
    config::Role,
    http::{extract::Named, failure::Failure},
    rules::review::{Choice, MoveKind},
    view::{LastSeen, Phase, Status, words},
    writer::Error,
};

#[derive(Template)]
#[template(path = "review.html")]
struct ReviewPage<'a> {
    visitor: &'a Visitor,
    status: &'a Status,
    seen: &'a LastSeen,
    /// Why a move was just refused, and the reason that had been typed for it.
    refused: Option<(&'a str, &'a str)>,
}

/// A finding with what it repeats and what can be done about it.
struct Case<'a> {
    finding: &'a Finding,
    repeated: Option<&'a Finding>,
    form: Option<Form>,
}

impl<'a> ReviewPage<'a> {
    fn pull_request(&self) -> Option<String> {
        self.status.on_github(&format!("pull/{}", self.status.pull.as_ref()?.rsplit_once('#')?.1))
    }

    fn choices(&self) -> impl Iterator<Item = &Choice> {
        self.status.choices.iter().filter(|choice| choice.role <= self.visitor.actor.role)
    }

    fn moves_on(&self, finding: FindingId) -> Vec<MoveKind> {
        let mut kinds =
            Vec::from_iter(self.choices().filter(|own| own.findings.contains(&finding)).map(|own| own.kind));
        kinds.sort();
        kinds
    }

    /// Recurrences lead the pending findings, since they are what a human has come for.
    fn cases(&self, are_pending: bool) -> Vec<Case<'a>> {
        let case = |finding: &'a Finding| {
            let is_rejected = finding.is_declined();
            let form = Form::of(&self.moves_on(finding.id), &[finding.id], &self.status.head, is_rejected);
            Case { finding, repeated: self.status.repeated_by(finding), form }
        };
        let findings = self.status.findings.iter().filter(|own| self.status.pending.contains(&own.id) == are_pending);
        let mut cases: Vec<_> = findings.map(case).collect();
        cases.sort_by_key(|case| (are_pending && case.repeated.is_none(), case.finding.severity));
        cases
    }

    /// The form names the findings, so that it cannot accept one that came after the page was read.
    fn accept_all(&self) -> Option<Form> {
        let unruled = self.status.pending_findings().filter(|finding| finding.ruling.is_none());
        let findings = Vec::from_iter(unruled.map(|finding| finding.id).filter(|id| !self.moves_on(*id).is_empty()));
        Form::of(&[MoveKind::Accept], &findings, &self.status.head, false).filter(|_| findings.len() > 1)
    }

    fn form(&self, kind: MoveKind) -> Option<Form> {
        Form::of(&[self.choices().find(|choice| choice.kind == kind)?.kind], &[], &self.status.head, false)
    }

    fn notes(&self) -> Vec<(&'static str, String)> {
        self.status.notes(first_few)
    }

    fn timeline(&self) -> Vec<RoundLine<'a>> {
        timeline(self.status, jiff::Timestamp::now())
    }

    fn lacks_role(&self) -> Option<&'static str> {
        let is_awaited = self.status.state.needs_human() || self.status.state == Phase::NeedsAuthor;
        let needed = self.status.asked().next().filter(|choice| is_awaited && choice.role > self.visitor.actor.role)?;
        Some(if needed.role == Role::Human { "a human" } else { "an author" })
    }
}

/// This reads no forge, so a page that refreshes itself costs GitHub nothing.
async fn render(site: &Site, id: ReviewId, visitor: &Visitor, refused: Option<(&str, &str)>) -> Page {
    let seen = site.handle.last_seen(&id).await?;
    Ok(html(&ReviewPage { visitor, status: &seen.status, seen: &seen, refused }))
}

/// Shows the review again, with a refusal if there was one.
async fn after(site: &Site, id: ReviewId, visitor: &Visitor, result: Result<Status, Error>, reason: &str) -> Page {
    let Err(failure) = result.map_err(Failure::from) else {
        return Ok(Redirect::to(&format!("/reviews/{id}")).into_response());
    };
    Ok(failure.around(render(site, id, visitor, Some((&failure.message, reason))).await?))
}

type Id = Result<Named<ReviewId>, Failure>;

pub(super) async fn show(State(site): State<Site>, visitor: Visitor, id: Id) -> Page {
    render(&site, id?.0, &visitor, None).await
}

pub(super) async fn make_move(State(site): State<Site>, id: Id, Posted(visitor, filled): Posted<Filled>) -> Page {
    let Named(id) = id?;
    let result = site.handle.make(&id, filled.to_move()?, visitor.actor.clone()).await;
    after(&site, id, &visitor, result, filled.reason.trim()).await
}

pub(super) async fn read_now(State(site): State<Site>, id: Id, Posted(visitor, NoFields {}): Posted<NoFields>) -> Page {
    let Named(id) = id?;
    let result = site.handle.status(&id).await;
    after(&site, id, &visitor, result, "").await
}
