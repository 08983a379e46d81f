//! Which comments a review should have. Each starts with a marker that says what it covers.

use std::collections::{BTreeSet, HashMap};

use brake1_common::{
    ids::Digest,
    instrument::Finding,
    text::{join, shorten},
};

use super::{
    ADVICE,
    findings::{self, section},
    fitting, how_to_answer, replies,
};
use crate::{
    forge::github::inert::prose,
    view::{Credentials, Posting},
};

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
pub fn next_comment(posting @ Posting { status, .. }: &Posting, covered: &BTreeSet<String>) -> Option<String> {
    let of_findings = || {
        let mut missing =
            status.findings.iter().filter(|own| !covered.contains(&findings::key(status, own))).peekable();
        let round = missing.peek()?.round;
        Some(findings_comment(posting, &findings::first_that_fit(status, missing.filter(|own| own.round == round))))
    };
    let of_escalation = || {
        let key = posting.escalation.as_ref().filter(|key| !covered.contains(*key))?;
        Some(comment([key], &escalation(posting)))
    };
    let of_reply = || {
        // A comment that is edited can get several replies.
        let mut counts = HashMap::new();
        posting.replies.iter().find_map(|reply| {
            let earlier = counts.entry(reply.comment).and_modify(|count| *count += 1).or_insert(0);
            let key = format!("reply-{}{}", reply.comment, "+".repeat(*earlier));
            (!covered.contains(&key)).then(|| comment([key], &replies::parts(reply)))
        })
    };
    of_findings().or_else(of_escalation).or_else(of_reply)
}

/// What the comment that covers these keys should now say, if it is on this review's findings and says otherwise.
pub fn edited_comment(posting @ Posting { status, .. }: &Posting, keys: &[String]) -> Option<String> {
    let own = Vec::from_iter(status.findings.iter().filter(|own| keys.contains(&findings::key(status, own))));
    let is_all = !own.is_empty() && own.len() == keys.iter().filter(|key| key.starts_with('F')).count();
    is_all.then(|| findings_comment(posting, &own)).filter(|body| covered_by(body).as_deref() != Some(keys))
}

/// The marker ends in a digest of the text, which tells whether the comment is still current.
fn findings_comment(posting: &Posting, own: &[&Finding]) -> String {
    let parts = findings::parts(posting, own);
    let keys = own.iter().map(|finding| findings::key(&posting.status, finding));
    comment(keys.chain([format!("={}", &Digest::of(&parts).short()[..8])]), &parts)
}

fn escalation(posting: &Posting) -> Vec<String> {
    let status = &posting.status;
    let mut parts =
        vec![if posting.is_advisory { "## brake1 has stopped" } else { "## brake1 needs a human" }.to_owned()];
    parts.extend((!posting.escalate_to.is_empty()).then(|| posting.escalate_to.join(" ")));
    parts.push(format!("The review has stopped: {}", prose(&shorten(&status.reason, 2_000))));
    parts.extend(posting.is_advisory.then(|| ADVICE.to_owned()));
    let mut details = Vec::new();
    for finding in status.pending_findings() {
        if let Some(settled) = status.repeated_by(finding) {
            details.push(section(status, finding, &finding.id.to_string()));
            details.push(section(status, settled, &format!("It repeats {}", settled.id)));
        } else if finding.is_declined() {
            details.push(section(status, finding, &finding.id.to_string()));
        }
    }
    [parts, fitting(details), how_to_answer(posting)].concat()
}
