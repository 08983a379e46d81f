//! A round's comment: its findings, what has become of them, and how to answer the rest.

use brake1_common::{
    ids::Digest,
    instrument::{Finding, Place},
    text::{count, join, name_of, shorten},
};

use super::{ADVICE, MAX_BODY_BYTES, fitting, location, ruling};
use crate::{
    config::Role,
    forge::github::inert::{block, markdown, prose, span},
    rules::review::MoveKind,
    view::{AxisReading, Posting, Status, words},
};

const MAX_FINDINGS_A_COMMENT: usize = 100;

/// The key is more than the id, since a brake1 that has lost its state, or runs elsewhere, counts from F1 again.
pub fn key(status: &Status, finding: &Finding) -> String {
    let head = status.round_of(finding).head.as_str();
    let digest = Digest::of([head, &finding.axis].into_iter().chain(finding.reasons.first().map(String::as_str)));
    format!("{}.{}", finding.id, &digest.short()[..8])
}

/// As many of these findings of one round as one comment holds.
pub fn first_that_fit<'a>(status: &Status, findings: impl Iterator<Item = &'a Finding>) -> Vec<&'a Finding> {
    let mut size = 0;
    let fits = |(index, finding): &(usize, &Finding)| {
        size += section(status, finding, &finding.id.to_string()).len();
        *index == 0 || size <= MAX_BODY_BYTES
    };
    findings.take(MAX_FINDINGS_A_COMMENT).enumerate().take_while(fits).map(|(_, finding)| finding).collect()
}

/// The comment on these findings, which are of one round and at least one.
pub fn parts(posting @ Posting { status, .. }: &Posting, findings: &[&Finding]) -> Vec<String> {
    let round = status.round_of(findings[0]);
    let of_round = || status.findings.iter().filter(|finding| finding.round == round.number);
    let is_first = of_round().next().is_some_and(|first| findings.contains(&first));
    let more = if is_first { "" } else { ", continued" };
    let (total, number, head) = (count(of_round().count(), "finding"), round.number, round.head.short());
    let mut parts = vec![format!("## brake1: {total} in round {number}, at {head}{more}")];

    let (open, settled): (Vec<_>, Vec<_>) = findings.iter().copied().partition(|own| status.pending.contains(&own.id));
    if open.is_empty() {
        let has_passed = number as usize <= posting.passed_rounds;
        parts.push(
            if has_passed { "**The review went on to pass.**" } else { "Nothing here waits for an answer." }.into(),
        );
    } else if posting.is_advisory {
        parts.push(ADVICE.into());
    }
    let whole = |finding: &&Finding| section(status, finding, &finding.id.to_string());
    let mut body = Vec::from_iter(open.iter().map(whole));
    let clean =
        round.axes.iter().filter(|axis| is_first && !open.is_empty() && axis.reading == AxisReading::Consistent);
    let basis = |bases: &[String]| prose(&shorten(bases.first().map_or("", String::as_str), 160));
    let clean = join(clean.map(|axis| format!("- {} is clean: {}", span(axis.id.as_str()), basis(&axis.bases))), "\n");
    if !settled.is_empty() {
        body.extend((!open.is_empty()).then(|| "### Settled".to_owned()));
        body.push(join(settled.iter().map(|finding| outcome(status, finding)), "\n"));
        body.push(folded(
            &format!("{} in full", count(settled.len(), "finding")),
            &join(settled.iter().map(whole), "\n\n"),
        ));
    }
    parts.extend(fitting(body));
    parts.extend((!clean.is_empty()).then_some(clean));
    parts.extend(how_to_rule(posting, &open));
    parts
}

fn how_to_rule(Posting { status, is_advisory, .. }: &Posting, open: &[&Finding]) -> Vec<String> {
    let accepts = status.choices.iter().filter(|choice| (choice.kind, choice.role) == (MoveKind::Accept, Role::Author));
    let is_authors =
        |finding: &&&Finding| finding.ruling.is_none() && accepts.clone().any(|own| own.findings.contains(&finding.id));
    let Some(Finding { id, .. }) = open.iter().find(is_authors) else { return Vec::new() };
    let lead = if *is_advisory { "If you want another round, answer" } else { "Answer" };
    vec![
        format!(
            "{lead} each finding in a comment, with a line such as these. Then push the fixes for those that you accept."
        ),
        block(&format!("/brake1 accept {id}\n/brake1 reject {id} <reason>\n/brake1 defer {id} <reason>")),
    ]
}

/// A settled finding as one item of a list.
fn outcome(status: &Status, finding: &Finding) -> String {
    let title = finding.title.as_ref().map(|title| format!(" {}", prose(title))).unwrap_or_default();
    let ruling = words::ruling(finding, span, |reason| prose(&shorten(reason, 200)));
    let (place, ruling) =
        (linked(status, finding, &finding.places()[0]), ruling.unwrap_or_else(|| words::unruled(finding).into()));
    format!("- **{}**{title} at {place}, {ruling}", finding.id)
}

fn linked(status: &Status, finding: &Finding, place: &Place) -> String {
    status.link_to(finding, place).map_or_else(|| location(place), |link| format!("[{}]({link})", location(place)))
}

fn folded(summary: &str, text: &str) -> String {
    format!("<details><summary>{summary}</summary>\n\n{text}\n\n</details>")
}

pub fn section(status: &Status, finding: &Finding, label: &str) -> String {
    let title = finding.title.as_ref().map(|title| format!(": {}", prose(title))).unwrap_or_default();
    let facts = format!("{} · {}", span(&shorten(&finding.axis, 64)), status.raised_by(finding));
    let mut parts = vec![format!("### {label} · {}{title}", name_of(finding.severity)), facts];
    let (places, reasons) = (finding.places(), words::reasons(finding));
    let ((place, further_places), (reason, further_reasons)) = (places.split_at(1), reasons.split_at(1));
    let quoted = |lead: &str, place: &Place| {
        let linked = linked(status, finding, place);
        format!("{lead}{linked}, {}\n\n{}", words::look_up(place), block(&shorten(&place.quote, 4_000)))
    };
    let said = |reason: &str| markdown(&shorten(reason, 6_000));
    parts.extend(place.iter().map(|place| quoted("", place)));
    parts.extend(reason.iter().copied().map(said));
    parts.extend(further_places.iter().map(|place| quoted("Also at ", place)));
    parts.extend(ruling(finding).map(|ruling| format!("It was {ruling}")));
    if !further_reasons.is_empty() {
        let reasons = join(further_reasons.iter().copied().map(said), "\n\n---\n\n");
        parts.push(folded(&count(further_reasons.len(), "more reason"), &reasons));
    }
    fitting(parts).join("\n\n")
}
