//! Every word that brake1 posts on GitHub. Text that brake1 did not write goes through `inert`.

use std::collections::BTreeSet;

use brake1_common::{
    ids::Digest,
    instrument::{Decision, Finding},
    text::{count, join, shorten, visible},
};
use serde_json::{Value, json};

use super::inert::{block, prose, span, url_path};
use crate::rules::{CommentReply, Confidence, Reading, Refusal, Role, Sheet, State, Status};

/// GitHub's limit for a comment and for a summary is 65,535 bytes. The rest is for what surrounds the findings.
const MAX_BODY_BYTES: usize = 48_000;
const MAX_FINDINGS_A_COMMENT: usize = 100;
const MAX_ANNOTATIONS: usize = 50;
const MARKER: &str = "<!-- brake1 covers:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    Blocked,
    Pending,
    /// It has not passed, but the policy only advises.
    Advice,
    Open,
}

impl Gate {
    fn of(sheet: &Sheet) -> Self {
        match sheet.status.state {
            State::Passed | State::Skipped => Self::Open,
            _ if sheet.advisory => Self::Advice,
            State::NeedsAuthor | State::Escalated | State::WaitingApproval => Self::Blocked,
            State::WaitingCi | State::Evaluating | State::Paused | State::Closed => Self::Pending,
        }
    }

    pub fn lets_merge(self) -> bool {
        self >= Self::Advice
    }

    /// `neutral` satisfies a required check, so nothing but advice may have it.
    pub fn conclusion(self) -> Option<&'static str> {
        match self {
            Self::Blocked => Some("failure"),
            Self::Pending => None,
            Self::Advice => Some("neutral"),
            Self::Open => Some("success"),
        }
    }

    pub fn status_state(self) -> &'static str {
        match self {
            Self::Blocked => "failure",
            Self::Pending => "pending",
            Self::Advice | Self::Open => "success",
        }
    }
}

pub struct Check {
    pub gate: Gate,
    pub title: String,
    pub summary: String,
    pub annotations: Vec<Value>,
}

impl Check {
    /// A status has 140 characters, none of them of four bytes.
    pub fn description(&self) -> String {
        shorten(&self.title.replace(|c: char| c.len_utf8() == 4, "?"), 137)
    }

    pub fn digest(&self, is_check_run: bool) -> String {
        if !is_check_run {
            return status_digest(self.gate.status_state(), &self.description());
        }
        Digest::of([self.gate.conclusion().unwrap_or_default(), &self.title, &self.summary]).short().to_owned()
    }
}

pub fn status_digest(state: &str, description: &str) -> String {
    Digest::of([state, description]).short().to_owned()
}

/// The check on a head that these pull requests share. The one furthest from passing decides.
pub fn check(sheets: &[Sheet]) -> Option<Check> {
    let sheet = sheets.iter().min_by_key(|sheet| Gate::of(sheet))?;
    let (gate, status) = (Gate::of(sheet), &sheet.status);
    let whose = if sheets.len() > 1 { format!("Pull request {}: ", sheet.pull_id.number) } else { String::new() };
    let title = format!("{}{whose}{}", if gate == Gate::Advice { "Advisory. " } else { "" }, headline(status));

    let mut lines = vec![prose(&title)];
    if sheets.len() > 1 {
        let numbers = join(sheets.iter().map(|sheet| sheet.pull_id.number), ", ");
        lines.push(format!("Pull requests {numbers} share this commit, and all of them must pass."));
    }
    if status.state.lets_merge() {
        lines.extend(pass_summary(status));
    } else if gate != Gate::Pending {
        lines.extend(how_to_answer(status));
    }
    let pending = status.findings.iter().filter(|finding| status.pending.contains(&finding.id));
    let raised_here = |finding: &&Finding| status.rounds[finding.round as usize - 1].head == status.head;
    let annotations =
        pending.filter(raised_here).filter(|finding| finding.verified && !finding.removed).map(annotation);
    let (title, summary) = (shorten(&visible(&title), 250), fitting(lines).join("\n\n"));
    Some(Check { gate, title, summary, annotations: annotations.take(MAX_ANNOTATIONS).collect() })
}

/// One line. It says nothing that changes from job to job, since each change costs a write.
fn headline(status: &Status) -> String {
    let until = status.resume_at.map(|at| at.strftime(" until %Y-%m-%d %H:%M UTC").to_string()).unwrap_or_default();
    let reason = shorten(&status.reason, 1_000);
    match (status.state, &status.pause) {
        (State::Passed, _) => format!("Passed: {reason}"),
        (State::Skipped, _) => format!("Skipped: {reason}"),
        (State::NeedsAuthor, _) => format!("Needs the author: {reason}"),
        (State::Escalated | State::WaitingApproval, _) => format!("Needs a human: {reason}"),
        // The provider's own message can tell of the operator's account, and a check may be public.
        (State::Paused, Some(stop)) => {
            format!("Paused{until}: the model provider said {}", stop.cause.name().replace('_', " "))
        }
        (State::Paused, None) => format!("Paused: {reason}"),
        (State::WaitingCi, _) if status.resume_at.is_some() => format!("Waiting{until}: {reason}"),
        (State::WaitingCi, _) => format!("Waiting: {reason}"),
        (State::Evaluating | State::Closed, _) => format!("Evaluating {}", status.head.short()),
    }
}

fn pass_summary(status: &Status) -> Vec<String> {
    let mut lines =
        vec![format!("{}, for {}.", count(status.rounds.len(), "round"), span(&status.usage.cost().to_string()))];
    let is_rejected =
        |finding: &&Finding| finding.ruling.as_ref().is_some_and(|ruling| ruling.decision == Decision::Reject);
    for finding in status.findings.iter().filter(is_rejected) {
        lines.push(format!(
            "Left standing: **{}** at {}, {}",
            finding.id,
            place(finding),
            ruling(finding).unwrap_or_default()
        ));
    }
    lines.extend(status.deviations.iter().map(|deviation| format!("Deviation: {}", prose(&shorten(deviation, 2_000)))));
    lines.extend(
        (status.confidence == Confidence::Reduced).then(|| "Confidence is reduced: watch this after the merge.".into()),
    );
    let unsent = || {
        format!(
            "Too big to send, so evaluators were told to read: {}",
            span(&shorten(&status.unsent.join(", "), 4_000))
        )
    };
    lines.extend((!status.unsent.is_empty()).then(unsent));
    lines
}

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

/// Annotations are shown as plain text.
fn annotation(finding: &Finding) -> Value {
    json!({
        "path": finding.path, "start_line": finding.line, "end_line": finding.line, "annotation_level": "failure",
        "title": shorten(&visible(&format!("{} ({})", finding.id, finding.axis)), 250),
        "message": shorten(&format!("{} ", join(finding.reasons.iter().map(|reason| visible(reason)), "\n\n")), 8_000),
    })
}

/// What a comment of brake1's says that it covers.
pub fn covered_by(body: &str) -> Option<Vec<String>> {
    Some(body.strip_prefix(MARKER)?.split_once("-->")?.0.split_whitespace().map(str::to_owned).collect())
}

fn comment(covers: impl IntoIterator<Item = impl ToString>, parts: &[String]) -> String {
    format!("{MARKER} {} -->\n{}\n", join(covers, " "), parts.join("\n\n"))
}

/// The first comment that is still missing: findings, then an escalation, then replies.
pub fn next_comment(sheet: &Sheet, covered: &BTreeSet<String>) -> Option<String> {
    let escalation = || {
        sheet.escalation.as_ref().filter(|key| !covered.contains(*key)).map(|key| comment([key], &escalation(sheet)))
    };
    let reply = || {
        let mut keyed = sheet.replies.iter().map(|reply| (format!("reply-{}", reply.comment), reply));
        keyed.find(|(key, _)| !covered.contains(key)).map(|(key, reply)| comment([key], &refusals(reply)))
    };
    findings_comment(sheet, covered).or_else(escalation).or_else(reply)
}

/// The findings of one round that no comment holds yet. What does not fit goes into the next.
fn findings_comment(sheet: &Sheet, covered: &BTreeSet<String>) -> Option<String> {
    let status = &sheet.status;
    let is_missing = |finding: &&Finding| !covered.contains(&finding.id.to_string());
    let round = &status.rounds[status.findings.iter().find(is_missing)?.round as usize - 1];
    let of_round = || status.findings.iter().filter(|finding| finding.round == round.number);
    let is_first = of_round().all(|finding| is_missing(&finding));
    let more = if is_first { "" } else { ", continued" };
    let mut parts = vec![format!(
        "## brake1: {} in round {}, at {}{more}",
        count(of_round().count(), "finding"),
        round.number,
        round.head.short()
    )];

    let (mut ids, mut size) = (Vec::new(), 0);
    for finding in of_round().filter(is_missing).take(MAX_FINDINGS_A_COMMENT) {
        let section = section(sheet, finding, &finding.id.to_string());
        size += section.len();
        if size > MAX_BODY_BYTES && !ids.is_empty() {
            break;
        }
        parts.push(section);
        ids.push(finding.id);
    }
    let clean = round.axes.iter().filter(|axis| is_first && axis.reading == Reading::Consistent);
    let basis = |bases: &[String]| prose(&shorten(bases.first().map_or("", String::as_str), 160));
    let clean = join(clean.map(|axis| format!("- {} is clean: {}", span(axis.id.as_str()), basis(&axis.bases))), "\n");
    parts.extend((!clean.is_empty()).then_some(clean));
    parts.push(
        "Answer each finding in a comment, with a line such as these. Then push the fixes for those that you accept."
            .into(),
    );
    parts.push(block(&format!("/brake1 accept {}\n/brake1 reject {} <reason>", join(&ids, " "), ids[0])));
    Some(comment(ids, &parts))
}

fn place(finding: &Finding) -> String {
    span(&format!("{}:{}", shorten(&finding.path, 500), finding.line))
}

fn ruling(finding: &Finding) -> Option<String> {
    let ruling = finding.ruling.as_ref()?;
    let decided = if ruling.decision == Decision::Accept { "accepted" } else { "rejected" };
    let reason =
        ruling.reason.as_ref().map(|reason| format!(": {}", prose(&shorten(reason, 1_500)))).unwrap_or_default();
    Some(format!("{decided} by {}{reason}", span(&ruling.by)))
}

fn section(sheet: &Sheet, finding: &Finding, label: &str) -> String {
    let round = &sheet.status.rounds[finding.round as usize - 1];
    let of =
        round.axes.iter().find(|axis| axis.id.as_str() == finding.axis).map_or(round.verdicts, |axis| axis.verdicts);
    let (commit, note) = if finding.removed { (&round.base, ", before the change") } else { (&round.head, "") };
    let place = match finding.verified {
        true => format!(
            "[{}]({}/blob/{commit}/{}#L{}){note}",
            place(finding),
            sheet.pull.url,
            url_path(&finding.path),
            finding.line
        ),
        false => format!("{}, unverified: this quote is not in that file", place(finding)),
    };
    let title =
        format!("### {label} · {} · raised by {} of {of}", span(&shorten(&finding.axis, 64)), finding.raised_by);
    let mut parts = vec![title, place, block(&shorten(&finding.quote, 4_000))];
    let mut said = BTreeSet::new();
    let reasons = finding.reasons.iter().filter(|reason| said.insert(*reason));
    parts.extend(reasons.map(|reason| format!("- {}", prose(&shorten(reason, 6_000)))));
    parts.extend(ruling(finding).map(|ruling| format!("It was {ruling}")));
    fitting(parts).join("\n\n")
}

fn escalation(sheet: &Sheet) -> Vec<String> {
    let status = &sheet.status;
    let mut parts = vec!["## brake1 needs a human".to_owned()];
    parts.extend((!sheet.escalate_to.is_empty()).then(|| sheet.escalate_to.join(" ")));
    parts.push(format!("The review has stopped: {}", prose(&shorten(&status.reason, 2_000))));
    let mut details = Vec::new();
    for finding in status.findings.iter().filter(|finding| status.pending.contains(&finding.id)) {
        if let Some(settled) = status.findings.iter().find(|settled| Some(settled.id) == finding.repeats) {
            details.push(section(sheet, finding, &finding.id.to_string()));
            details.push(section(sheet, settled, &format!("It repeats {}", settled.id)));
        } else if finding.ruling.as_ref().is_some_and(|ruling| ruling.decision == Decision::Reject) {
            details.push(section(sheet, finding, &finding.id.to_string()));
        }
    }
    [parts, fitting(details), how_to_answer(status)].concat()
}

fn how_to_answer(status: &Status) -> Vec<String> {
    let pending = || status.findings.iter().filter(|finding| status.pending.contains(&finding.id));
    let repeat = pending().find(|finding| finding.repeats.is_some() && finding.ruling.is_none());
    let rule_on = |finding: &Finding| format!("/brake1 accept {0}\n/brake1 reject {0} <reason>\n", finding.id);
    let (head, next) = (status.head.short(), status.next.as_deref().unwrap_or_default());
    let moves = match (status.state, repeat) {
        (State::NeedsAuthor, _) => {
            let unruled = pending().find(|finding| finding.ruling.is_none());
            return unruled
                .map(|finding| vec!["Answer each finding in a comment:".into(), block(&rule_on(finding))])
                .unwrap_or_default();
        }
        (State::Escalated, Some(finding)) => format!("{}/brake1 distinct {}\n", rule_on(finding), finding.id),
        (State::Escalated, None) if next.starts_with("brake1 retry") => "/brake1 retry\n".to_owned(),
        (State::Escalated, None) => pending().next().map(rule_on).unwrap_or_default(),
        (State::WaitingApproval, _) if next.starts_with("brake1 approve") => format!("/brake1 approve {head}\n"),
        (State::WaitingApproval, _) => String::new(),
        _ => return Vec::new(),
    };
    let who = "Someone with write access, other than whoever opened this pull request, can comment one of:";
    vec![who.into(), block(&format!("{moves}/brake1 override {head} <reason>"))]
}

fn refusals(reply: &CommentReply) -> Vec<String> {
    let why = |refusal: &Refusal| match refusal {
        _ if reply.role == Role::Viewer => {
            "Only the pull request's author and people with write access can give commands.".to_owned()
        }
        Refusal::NeedsHuman(what) => {
            format!(
                "{} needs a human: someone with write access, other than whoever opened this pull request.",
                prose(what)
            )
        }
        Refusal::MayHaveMoved(head) => {
            format!(
                "The head may have moved since you wrote. Name the commit that you mean after the command, such as {}.",
                span(head.short())
            )
        }
        other => prose(&shorten(&other.to_string(), 500)),
    };
    let reasons: BTreeSet<_> = reply.refusals.iter().map(|refusal| format!("- {}", why(refusal))).collect();
    fitting([format!("@{} Not all of that comment took effect:", reply.to)].into_iter().chain(reasons).collect())
}
