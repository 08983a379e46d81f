//! The check: its result, its one line, its summary and its annotations.

use std::collections::BTreeSet;

use brake1_common::{
    ids::{Digest, ReviewId},
    instrument::{Decision, Finding},
    text::{capitalised, count, first_few, join, name_of, shorten, visible},
};
use serde_json::{Value, json};

use super::{ADVICE, fitting, how_to_answer, location, ruling};
use crate::{
    forge::github::inert::{prose, span},
    rules::{StackWait, review::Clearance},
    view::{Credentials, Phase, Posting, Status, words},
};

const MAX_ANNOTATIONS: usize = 50;
const IF_ANOTHER_GATE: &str = "If one of those checks itself waits for brake1, name it under `ignored_checks` in the target branch's `brake1.toml`.";

pub struct Check {
    pub clearance: Clearance,
    /// This review decides the check.
    pub review: ReviewId,
    pub title: String,
    pub summary: String,
    pub annotations: Vec<Value>,
    /// The check only says that the review is under way.
    pub is_on_course: bool,
    /// The digest of a check run is of the text before it was masked, so that an unchanged check costs no scan.
    pub run_digest: String,
}

impl Check {
    /// `neutral` satisfies a required check, so nothing but advice may have it.
    pub fn conclusion(&self) -> Option<&'static str> {
        match self.clearance {
            Clearance::Blocked => Some("failure"),
            Clearance::Pending => None,
            Clearance::Advisory => Some("neutral"),
            Clearance::Cleared => Some("success"),
        }
    }

    pub fn status_state(&self) -> &'static str {
        if self.clearance.lets_merge() { "success" } else { self.conclusion().unwrap_or("pending") }
    }

    /// A status has 140 characters, none of them of four bytes.
    pub fn description(&self) -> String {
        shorten(&self.title.replace(|c: char| c.len_utf8() == 4, "?"), 137)
    }

    pub fn digest(&self, is_check_run: bool) -> String {
        if is_check_run { self.run_digest.clone() } else { status_digest(self.status_state(), &self.description()) }
    }

    pub fn masked(mut self, status: &Status) -> Self {
        let credentials = Credentials::in_all_of(status);
        (self.title, self.summary) = (credentials.mask(&self.title), credentials.mask(&self.summary));
        self.annotations.iter_mut().for_each(|annotation| credentials.mask_all_of(annotation));
        self
    }
}

pub fn status_digest(state: &str, description: &str) -> String {
    Digest::of([state, description]).short().to_owned()
}

/// The check on a head that these pull requests share. The first of them decides it.
pub fn check(postings: &[Posting]) -> Option<Check> {
    let first @ &Posting { clearance, pull, ref status, .. } = postings.first()?;
    let whose = if postings.len() > 1 { format!("Pull request {}: ", pull.number) } else { String::new() };
    let is_advisory = clearance == Clearance::Advisory;
    let advisory = if is_advisory { "Advisory. " } else { "" };
    let long = if status.long && !status.state.lets_merge() { "Long review. " } else { "" };
    let title = format!("{advisory}{long}{whose}{}", headline(first));

    let mut lines = vec![prose(&title)];
    if postings.len() > 1 {
        let numbers = join(BTreeSet::from_iter(postings.iter().map(|posting| posting.pull.number)), ", ");
        lines.push(format!("Pull requests {numbers} share this commit, and all of them must pass."));
    }
    lines.extend(is_advisory.then(|| ADVICE.to_owned()));
    if status.state.lets_merge() {
        lines.extend(pass_summary(status));
    } else if clearance != Clearance::Pending {
        lines.extend(how_to_answer(first));
    }
    if !first.awaited_checks.is_empty() {
        lines.push(IF_ANOTHER_GATE.into());
    }
    let raised_here = |finding: &&Finding| status.round_of(finding).head == status.head;
    let annotations = status.pending_findings().filter(raised_here).flat_map(|own| annotations(own, is_advisory));
    let (title, summary) = (shorten(&visible(&title), 250), fitting(lines).join("\n\n"));
    let (review, annotations) = (status.id.clone(), annotations.take(MAX_ANNOTATIONS).collect());
    let is_on_course = first.is_on_course;
    let check = Check { clearance, review, title, summary, annotations, is_on_course, run_digest: String::new() };
    let digest = Digest::of([check.conclusion().unwrap_or_default(), &check.title, &check.summary]);
    Some(Check { run_digest: digest.short().to_owned(), ..check })
}

/// The headline says nothing that changes from job to job, since each change costs a write.
fn headline(Posting { status, stack_wait, clearance, is_on_course, awaited_checks, .. }: &Posting) -> String {
    let until = status.resume_at.map(|at| format!(" until {}", words::minute(at))).unwrap_or_default();
    let reason = shorten(&status.reason, 1_000);
    match (status.state, &status.problem) {
        (Phase::Passed | Phase::Skipped, _) if let Some(wait) = stack_wait => match wait {
            StackWait::NotPassed(branch) => format!("Waiting: `{branch}`, below this in its stack, has not passed"),
            StackWait::Moved(branch) => format!("Waiting: `{branch}` has moved, so rebase the layers above it"),
        },
        (Phase::Passed, _) => format!("Passed: {reason}"),
        (Phase::Skipped, _) => format!("Skipped: {reason}"),
        (Phase::NeedsAuthor, _) if *clearance == Clearance::Advisory => {
            format!("{} to consider", count(status.pending.len(), "finding"))
        }
        (Phase::Escalated | Phase::WaitingApproval, _) if *clearance == Clearance::Advisory => {
            format!("Stopped: {reason}")
        }
        (Phase::NeedsAuthor, _) => format!("Needs the author: {reason}"),
        (Phase::Escalated | Phase::WaitingApproval, _) => format!("Needs a human: {reason}"),
        (Phase::Paused, None) => format!("Paused{until}: {reason}"),
        (Phase::Paused, Some(_)) => format!("Paused: {reason}"),
        // This line stays while the evaluators run, so it must hold then too.
        (Phase::WaitingCi, _) if *is_on_course => {
            let names = (!awaited_checks.is_empty()).then(|| format!(" ({})", first_few(awaited_checks)));
            format!("Under way: first CI{}, then the evaluators", names.unwrap_or_default())
        }
        (Phase::WaitingCi, _) => format!("Waiting: {reason}"),
        (Phase::Evaluating | Phase::Closed, _) => format!("Evaluating {}", status.head.short()),
    }
}

fn pass_summary(status: &Status) -> Vec<String> {
    let mut lines = vec![format!("{}. Cost: {}.", count(status.rounds.len(), "round"), span(&status.cost()))];
    let listed = |label: &str, finding: &Finding| {
        let title = finding.title.as_ref().map(|title| format!(" {}", prose(title))).unwrap_or_default();
        let ruling = ruling(finding).map(|ruling| format!(", {ruling}")).unwrap_or_default();
        format!("{label}: **{}**{title} at {}{ruling}", finding.id, location(&finding.places()[0]))
    };
    let mut findings = Vec::from_iter(&status.findings);
    findings.sort_by_key(|finding| finding.severity);
    for (label, decision) in [("Left standing", Decision::Reject), ("Deferred", Decision::Defer)] {
        lines.extend(findings.iter().filter(|own| own.decision() == Some(decision)).map(|own| listed(label, own)));
    }
    lines.extend(status.passed_as_minor().map(|own| listed("Minor", own)));
    let notes = status.notes(|paths| shorten(&paths.join(", "), 2_000));
    lines.extend(notes.iter().map(|(label, text)| format!("{}: {}", capitalised(label), prose(&shorten(text, 4_000)))));
    lines
}

/// One for each place that is in the head. Annotations are shown as plain text.
fn annotations(finding: &Finding, is_advisory: bool) -> impl Iterator<Item = Value> {
    let headline =
        format!("{} ({}): {}", finding.id, name_of(finding.severity), finding.title.as_ref().unwrap_or(&finding.axis));
    let lines = finding.reasons.iter().take(1).flat_map(|reason| reason.lines());
    let reason = shorten(&format!("{} ", join(lines.map(visible), "\n")), 8_000);
    let level = if is_advisory { "notice" } else { "failure" };
    finding.places().into_iter().filter(|place| place.verified && !place.removed).map(move |place| {
        json!({
            "path": place.path, "start_line": place.line, "end_line": place.line, "annotation_level": level,
            "title": shorten(&visible(&headline), 250), "message": reason,
        })
    })
}
