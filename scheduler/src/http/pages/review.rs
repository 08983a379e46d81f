//! `/reviews/<id>`: what is to be decided first, and then how the review came to it.

use askama::Template;
use axum::{
    http::StatusCode,
    response::{IntoResponse as _, Redirect},
};
use brake1_common::{
    ids::{FindingId, ReviewId},
    instrument::{Decision, Finding},
    text::{first_few, shorten},
};

use super::{
    Page, address,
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
    view::{Code, Excerpt, LastSeen, Phase, Status, words},
    writer::Error,
};

const LONGEST_UNFOLDED: usize = 400;

#[derive(Template)]
#[template(path = "review.html")]
struct ReviewPage<'a> {
    visitor: &'a Visitor,
    status: &'a Status,
    seen: &'a LastSeen,
    code: &'a Code,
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
        let is_pending = |own: &Finding| self.status.pending.contains(&own.id) && self.status.state != Phase::Closed;
        let findings = self.status.findings.iter().filter(|own| is_pending(own) == are_pending);
        let mut cases: Vec<_> = findings.map(case).collect();
        cases.sort_by_key(|case| (are_pending && case.repeated.is_none(), case.finding.severity));
        cases
    }

    /// The form names the findings, so that it cannot accept one that came after the page was read.
    fn accept_all(&self) -> Option<Form> {
        let unruled = self.status.pending_findings().filter(|finding| finding.ruling.is_none());
        let findings = Vec::from_iter(unruled.map(|finding| finding.id).filter(|id| !self.moves_on(*id).is_empty()));
        let form = Form::of(&[MoveKind::Accept], &findings, &self.status.head, false).filter(|_| findings.len() > 1)?;
        // Its reason outlasts rulings on single findings, and is not carried over to new ones.
        Some(Form { draft: format!("all up to {}", self.status.findings.last()?.id), ..form })
    }

    fn form(&self, kind: MoveKind) -> Option<Form> {
        Form::of(&[self.choices().find(|choice| choice.kind == kind)?.kind], &[], &self.status.head, false)
    }

    /// The first line of what the change says that it is for, and the rest.
    fn purpose(&self) -> Option<(String, String)> {
        let text = self
            .seen
            .intent
            .as_deref()
            .map(|text| text.trim_start_matches("Title: "))
            .or(self.code.messages.as_deref())?;
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        (!first.is_empty()).then(|| (shorten(first, 300), shorten(rest.trim(), 20_000)))
    }

    fn excerpt(&self, finding: &Finding, place: &usize) -> Option<&'a Excerpt> {
        self.code.places.get(&(finding.id, *place))
    }

    fn unruled(&self, finding: &Finding) -> &'static str {
        if self.status.pending.contains(&finding.id) { "closed" } else { words::unruled(finding) }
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
        Some(match (needed.role, self.visitor.is_person()) {
            (Role::Human, true) => "someone with write access who is not its author",
            (_, true) => "its author, or someone with write access",
            (Role::Human, false) => "a human's token",
            (_, false) => "an author's token",
        })
    }
}

/// This reads no forge, so a page that refreshes itself costs GitHub nothing.
async fn last_seen(id: &ReviewId, visitor: &mut Visitor) -> Result<LastSeen, Error> {
    let seen = visitor.handle.last_seen(id).await?;
    visitor.actor.role = seen.role.unwrap_or(visitor.actor.role);
    Ok(seen)
}

async fn render(id: ReviewId, mut visitor: Visitor, refused: Option<(&str, &str)>) -> Page {
    let seen = last_seen(&id, &mut visitor).await?;
    let code = visitor.handle.code(&seen).await;
    Ok(html(&ReviewPage { visitor: &visitor, status: &seen.status, seen: &seen, code: &code, refused }))
}

/// Shows the review again, with a refusal if there was one. Otherwise it tells the browser which draft was used.
async fn after(id: ReviewId, visitor: Visitor, result: Result<Status, Error>, draft: &str, reason: &str) -> Page {
    let Err(mut failure) = result.map_err(Failure::from) else {
        return Ok(Redirect::to(&address(&format!("/reviews/{id}"), &[("made", draft)])).into_response());
    };
    let is_of_a_system = [StatusCode::UNPROCESSABLE_ENTITY, StatusCode::SERVICE_UNAVAILABLE].contains(&failure.code);
    if is_of_a_system && !visitor.handle.reach().sees_details(&visitor.handle.last_seen(&id).await?.subject) {
        failure.message = "the repository cannot be read now".into();
    }
    Ok(failure.around(render(id, visitor, Some((&failure.message, reason))).await?))
}

/// Anyone on GitHub may see a public repository's reviews, and must not be able to use up the App's requests.
async fn check_has_a_say(id: &ReviewId, visitor: &mut Visitor) -> Result<(), Error> {
    let has_none = last_seen(id, visitor).await?.role == Some(Role::Viewer);
    if has_none { Err(Error::Forbidden("only the author and people with write access can do that")) } else { Ok(()) }
}

type Id = Result<Named<ReviewId>, Failure>;

pub(super) async fn show(visitor: Visitor, id: Id) -> Page {
    render(id?.0, visitor, None).await
}

pub(super) async fn make_move(id: Id, Posted(mut visitor, filled): Posted<Filled>) -> Page {
    let (Named(id), made) = (id?, filled.to_move()?);
    let shown = filled.shown()?;
    let make = async {
        check_has_a_say(&id, &mut visitor).await?;
        visitor.handle.make_as_shown(&id, made, visitor.actor.clone(), shown).await
    };
    let result = make.await;
    after(id, visitor, result, &filled.draft, filled.reason.trim()).await
}

pub(super) async fn read_now(id: Id, Posted(mut visitor, NoFields {}): Posted<NoFields>) -> Page {
    let Named(id) = id?;
    check_has_a_say(&id, &mut visitor).await?;
    let result = visitor.handle.status(&id).await;
    after(id, visitor, result, "", "").await
}
