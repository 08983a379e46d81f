//! Comments: a round's findings, an escalation, and replies to commands.

use std::collections::BTreeSet;

use brake1_common::{
    ids::Digest,
    instrument::{Finding, Place},
    text::{count, join, name_of, shorten},
};

use super::{A_HUMAN, MAX_BODY_BYTES, fitting, how_to_answer, location, ruling};
use crate::{
    config::Role,
    forge::github::inert::{block, prose, span},
    rules::review::{CommentReply, MoveKind, Refusal},
    view::{self, AxisReading, Credentials, Posting, Status, words},
};

const MAX_FINDINGS_A_COMMENT: usize = 100;
const MARKER: &str = "<!-- brake1 covers:";

/// What a comment of brake1's says that it covers.
pub fn covered_by(body: &str) -> Option<Vec<String>> {
    Some(body.strip_prefix(MARKER)?.split_once("-->")?.0.split_whitespace().map(str::to_owned).collect())
}

/// The first line of a comment is its marker, by which it must be found again.
pub fn masked(body: &str, credentials: &Credentials) -> String {
    let (marker, text) = body.split_once('\n').unwrap_or((body, ""));
    format!("{marker}\n{}", credentials.mask(text))
}

fn comment(covers: impl IntoIterator<Item = impl ToString>, parts: &[String]) -> String {
    format!("{MARKER} {} -->\n{}\n", join(covers, " "), parts.join("\n\n"))
}

/// The first comment that is still missing: findings, then an escalation, then replies.
pub fn next_comment(posting: &Posting, covered: &BTreeSet<String>) -> Option<String> {
    let escalation = || {
        posting
            .escalation
            .as_ref()
            .filter(|key| !covered.contains(*key))
            .map(|key| comment([key], &escalation(posting)))
    };
    let reply = || {
        let mut keyed = posting.replies.iter().map(|reply| (format!("reply-{}", reply.comment), reply));
        keyed.find(|(key, _)| !covered.contains(key)).map(|(key, reply)| comment([key], &refusals(reply)))
    };
    findings_comment(&posting.status, covered).or_else(escalation).or_else(reply)
}

/// The findings of one round that no comment holds yet. What does not fit goes into the next.
fn findings_comment(status: &Status, covered: &BTreeSet<String>) -> Option<String> {
    let is_missing = |finding: &&Finding| !covered.contains(&finding_key(status, finding));
    let round = status.round_of(status.findings.iter().find(is_missing)?);
    let of_round = || status.findings.iter().filter(|finding| finding.round == round.number);
    let is_first = of_round().all(|finding| is_missing(&finding));
    let more = if is_first { "" } else { ", continued" };
    let mut parts = vec![format!(
        "## brake1: {} in round {}, at {}{more}",
        count(of_round().count(), "finding"),
        round.number,
        round.head.short()
    )];

    let accepts = status.choices.iter().filter(|choice| (choice.kind, choice.role) == (MoveKind::Accept, Role::Author));
    let authors_to_accept: Vec<_> = accepts.flat_map(|choice| &choice.findings).collect();
    let (mut keys, mut ids, mut size) = (Vec::new(), Vec::new(), 0);
    for finding in of_round().filter(is_missing).take(MAX_FINDINGS_A_COMMENT) {
        let section = section(status, finding, &finding.id.to_string());
        size += section.len();
        if size > MAX_BODY_BYTES && !keys.is_empty() {
            break;
        }
        parts.push(section);
        keys.push(finding_key(status, finding));
        ids.extend(Some(finding.id).filter(|id| finding.ruling.is_none() && authors_to_accept.contains(&id)));
    }
    let clean = round.axes.iter().filter(|axis| is_first && axis.reading == AxisReading::Consistent);
    let basis = |bases: &[String]| prose(&shorten(bases.first().map_or("", String::as_str), 160));
    let clean = join(clean.map(|axis| format!("- {} is clean: {}", span(axis.id.as_str()), basis(&axis.bases))), "\n");
    parts.extend((!clean.is_empty()).then_some(clean));
    if let Some(first) = ids.first() {
        parts.push("Answer each finding in a comment, with a line such as these. Then push the fixes for those that you accept.".into());
        parts.push(block(&format!(
            "/brake1 accept {first}\n/brake1 reject {first} <reason>\n/brake1 defer {first} <reason>"
        )));
    }
    Some(comment(keys, &parts))
}

/// The key is more than the id, since a brake1 that has lost its state, or runs elsewhere, counts from F1 again.
fn finding_key(status: &Status, finding: &Finding) -> String {
    let head = status.round_of(finding).head.as_str();
    let digest = Digest::of([head, &finding.axis].into_iter().chain(finding.reasons.first().map(String::as_str)));
    format!("{}.{}", finding.id, &digest.short()[..8])
}

fn section(status: &Status, finding: &Finding, label: &str) -> String {
    let title = finding.title.as_ref().map(|title| format!(": {}", prose(title))).unwrap_or_default();
    let facts = format!("{} · {}", span(&shorten(&finding.axis, 64)), status.raised_by(finding));
    let mut parts = vec![format!("### {label} · {}{title}", name_of(finding.severity)), facts];
    let (places, reasons) = (finding.places(), words::reasons(finding));
    let ((place, further_places), (reason, further_reasons)) = (places.split_at(1), reasons.split_at(1));
    let quoted = |lead: &str, place: &Place| {
        let linked = status
            .link_to(finding, place)
            .map_or_else(|| location(place), |link| format!("[{}]({link})", location(place)));
        format!("{lead}{linked}, {}\n\n{}", words::look_up(place), block(&shorten(&place.quote, 4_000)))
    };
    let said = |reason: &str| prose(&shorten(reason, 6_000));
    parts.extend(place.iter().map(|place| quoted("", place)));
    parts.extend(reason.iter().copied().map(said));
    parts.extend(further_places.iter().map(|place| quoted("Also at ", place)));
    parts.extend(ruling(finding).map(|ruling| format!("It was {ruling}")));
    if !further_reasons.is_empty() {
        let summary = format!("<summary>{}</summary>", count(further_reasons.len(), "more reason"));
        let reasons = join(further_reasons.iter().map(|reason| format!("- {}", said(reason))), "\n");
        parts.push(format!("<details>{summary}\n\n{reasons}\n\n</details>"));
    }
    fitting(parts).join("\n\n")
}

fn escalation(posting: &Posting) -> Vec<String> {
    let status = &posting.status;
    let mut parts = vec!["## brake1 needs a human".to_owned()];
    parts.extend((!posting.escalate_to.is_empty()).then(|| posting.escalate_to.join(" ")));
    parts.push(format!("The review has stopped: {}", prose(&shorten(&status.reason, 2_000))));
    let mut details = Vec::new();
    for finding in status.pending_findings() {
        if let Some(settled) = status.repeated_by(finding) {
            details.push(section(status, finding, &finding.id.to_string()));
            details.push(section(status, settled, &format!("It repeats {}", settled.id)));
        } else if finding.is_declined() {
            details.push(section(status, finding, &finding.id.to_string()));
        }
    }
    [parts, fitting(details), how_to_answer(status)].concat()
}

fn refusals(reply: &CommentReply) -> Vec<String> {
    let why = |refusal: &Refusal| match refusal {
        _ if reply.role == Role::Viewer => {
            "Only the pull request's author and people with write access can give commands.".to_owned()
        }
        Refusal::NeedsHuman(what) => format!("{} needs a human: someone {A_HUMAN}.", prose(&view::human_only(*what))),
        Refusal::HeadMayHaveMoved(head) => format!(
            "The head may have moved since you wrote, and is now {}. If that is the commit you mean, ask again.",
            span(head.as_str())
        ),
        other => prose(&shorten(&view::refusal(other), 500)),
    };
    let reasons: BTreeSet<_> = reply.refusals.iter().map(|refusal| format!("- {}", why(refusal))).collect();
    fitting([format!("@{} Not all of that comment took effect:", reply.to)].into_iter().chain(reasons).collect())
}
