//! Moves as forms, and a form that comes back as a move.

use axum::http::StatusCode;
use brake1_common::{
    ids::{FindingId, Sha},
    instrument::Baseline,
    text::{capitalised, join},
};
use serde::Deserialize;

use crate::{
    http::failure::Failure,
    rules::review::{Move, MoveKind, Shown},
};

/// A form has one reason, and a button for each move that could take it.
pub(super) struct Form {
    pub id: String,
    pub findings: String,
    /// The browser keeps what is typed under this name, until the move is made.
    pub draft: String,
    /// A move on the head names the one that is shown, and holds for no other.
    pub at: Option<Sha>,
    pub buttons: Vec<Button>,
}

pub(super) struct Button {
    pub kind: MoveKind,
    pub label: String,
    pub effect: &'static str,
}

impl Form {
    /// `is_rejected` says that the moves are on a finding whose rejection keeps a pass back.
    pub fn of(kinds: &[MoveKind], findings: &[FindingId], head: &Sha, is_rejected: bool) -> Option<Self> {
        let (at, named) = (kinds.first()?.is_on_baseline().then(|| head.clone()), join(findings, " "));
        let button = |&kind: &MoveKind| {
            let (object, effect) = match kind {
                MoveKind::Accept if is_rejected => (&*named, "Overturns the rejection. The author must fix it."),
                MoveKind::Reject | MoveKind::Defer if is_rejected => (&*named, "Lets the rejection stand."),
                MoveKind::Accept => (&*named, "A defect. The author must fix it."),
                MoveKind::Reject => (&*named, "No defect. This is final."),
                MoveKind::Defer => (&*named, "True, and not for this change. This is final."),
                MoveKind::Distinct => (&*named, "No repeat. The author rules on it."),
                MoveKind::Retry | MoveKind::Review => ("", "Goes on with fresh attempts, time or money."),
                MoveKind::Stop => ("", "Cancels its jobs. The next review goes on from where they were."),
                MoveKind::Approve => (head.short(), "Lets evaluators read this head, with its own rules applied."),
                MoveKind::Override => (head.short(), "Passes this head without a clean round."),
                MoveKind::Escaped => ("defect", "Goes into the report, and changes nothing."),
            };
            Button { kind, label: format!("{} {object}", capitalised(kind.name())).trim_end().to_owned(), effect }
        };
        let draft = if findings.is_empty() { kinds[0].name().to_owned() } else { named.clone() };
        let id = [join(kinds.iter().map(|kind| kind.name()), "-"), join(findings, "")].concat();
        Some(Self { id, draft, buttons: kinds.iter().map(button).collect(), findings: named, at })
    }

    /// The names of the moves that cannot do without a reason.
    pub fn needs_reason_for(&self) -> Option<String> {
        let names = self.buttons.iter().filter(|button| button.kind.needs_reason()).map(|button| button.kind.name());
        Some(join(names, " or ")).filter(|names| !names.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filled {
    #[serde(rename = "move")]
    kind: Option<MoveKind>,
    findings: String,
    at: String,
    pub reason: String,
    pub draft: String,
    /// The head and base that the page showed, and how many moves, findings and escalations.
    shown: String,
}

fn malformed() -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, "that is no move; reload the page")
}

impl Filled {
    pub fn shown(&self) -> Result<Shown, Failure> {
        let [head, base, moves, findings, escalations] = self.shown.split(' ').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let count = |text: &str| text.parse().map_err(|_| malformed());
        let sha = |text: &str| text.parse().map_err(|_| malformed());
        Ok(Shown {
            baseline: Baseline { head: sha(head)?, base: sha(base)? },
            moves: count(moves)?,
            findings: count(findings)?,
            escalations: count(escalations)?,
        })
    }

    pub fn to_move(&self) -> Result<Move, Failure> {
        let findings = self.findings.split_whitespace().map(str::parse).collect::<Result<_, _>>();
        let findings = findings.map_err(|_| malformed())?;
        let reason = Some(self.reason.trim().replace("\r\n", "\n")).filter(|reason| !reason.is_empty());
        // An empty `at` matches no head, so a form can never act on one that it did not show.
        self.kind.and_then(|kind| kind.with(findings, reason, Some(self.at.clone()))).ok_or_else(malformed)
    }
}
