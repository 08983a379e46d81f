//! The checks and comments that brake1 posts on GitHub, around the reasons that `view` words.
//! Text that brake1 did not write goes through `inert`.

mod check;
mod comments;
mod findings;
mod replies;

use brake1_common::{
    instrument::{Finding, Place},
    text::{join, shorten},
};

pub use self::{
    check::{Check, check, status_digest},
    comments::{covered_by, edited_comment, masked, next_comment},
};
use super::{
    commands::PREFIX,
    inert::{block, markdown, prose, span},
};
use crate::{
    config::Role,
    rules::review::{Choice, MoveKind},
    view::{Posting, words},
};

const ADVICE: &str = "This is advice, and does not block the merge.";
const A_HUMAN: &str = "with write access, other than whoever opened this pull request";
/// GitHub's limit for a comment and for a summary is 65,535 bytes. The rest is for what surrounds the findings.
const MAX_BODY_BYTES: usize = 48_000;

/// As many whole parts as fit, since half of one could leave a code span open.
fn fitting(mut parts: Vec<String>) -> Vec<String> {
    let mut size = 0;
    let fit = parts.iter().take_while(|part| {
        size += part.len() + 2;
        size <= MAX_BODY_BYTES
    });
    let fit = fit.count();
    if fit < parts.len() {
        parts.truncate(fit);
        parts.push("There is more than fits here. `brake1 status` shows all of it.".into());
    }
    parts
}

fn location(place: &Place) -> String {
    span(&format!("{}:{}", shorten(&place.path, 500), place.line))
}

fn ruling(finding: &Finding) -> Option<String> {
    let said = |reason: &str| {
        let reason = shorten(reason, 1_500);
        Some(markdown(&reason))
            .filter(|blocks| blocks.contains("\n\n") || blocks.contains("\n- ") || blocks.starts_with("```"))
            .map_or_else(|| prose(&reason), |blocks| format!("\n\n{blocks}"))
    };
    words::ruling(finding, span, said)
}

/// The comments that would make the moves which the review waits for, each on its first finding.
fn how_to_answer(Posting { status, is_advisory, .. }: &Posting) -> Vec<String> {
    let mut asked: Vec<_> = status.asked().filter(|choice| choice.kind != MoveKind::Review).collect();
    asked.sort_by_key(|choice| choice.kind);
    let command = |&&Choice { kind, ref findings, .. }| {
        let object = findings.first().map(ToString::to_string).or(kind.is_on_head().then(|| status.head.to_string()));
        let words = [PREFIX, kind.name()].into_iter().chain(object.as_deref());
        join(words.chain(kind.needs_reason().then_some("<reason>")), " ")
    };
    let who = match asked.first().map(|choice| choice.role) {
        None => return Vec::new(),
        Some(Role::Human) => format!("Someone {A_HUMAN}, can comment one of:"),
        Some(_) if *is_advisory => "If you want another round, answer each finding in a comment:".into(),
        Some(_) => "Answer each finding in a comment:".into(),
    };
    vec![who, block(&join(asked.iter().map(command), "\n"))]
}
