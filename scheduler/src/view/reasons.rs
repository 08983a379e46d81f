//! Why a review is in the state that it is in.

use brake1_common::{
    answer::{Cause, Stop},
    ids::FindingId,
    instrument::Decision,
    text::{count, first_few, join, shorten},
};

use super::words::{budget, short_name, spent_and_held, used};
use crate::rules::{
    reads::{MAX_PARTS, Problem, RefusedApply, Skip, Subject, Unshowable},
    review::{
        Activity, Approval, CiWait, Doing, Escalation, History, MoveKind, Outcome, Owed, Pass, PauseCause, Review,
        Round, State,
    },
};

fn ids(findings: &[FindingId]) -> String {
    join(findings, " ")
}

pub(super) fn reason(review: &Review, state: &State) -> String {
    match state {
        State::Closed if let Some(heir) = review.heir() => {
            format!("it goes on as the review of its pull request, {heir}")
        }
        State::Closed if review.subject().pull.is_none() => "the branch is gone".into(),
        State::Closed => "it is closed, or into a branch that is not gated".into(),
        State::Escalated(escalated) => escalation(review.history(), escalated),
        State::Passed(by) => pass(review, *by),
        State::Skipped(why) => skip(*why, review.subject()),
        State::NeedsAuthor(Owed::Rulings(unruled)) if unruled.len() == 1 => "1 finding needs a ruling".into(),
        State::NeedsAuthor(Owed::Rulings(unruled)) => format!("{} findings need a ruling", unruled.len()),
        State::NeedsAuthor(Owed::Fix(accepted)) => {
            format!("commit a fix for what was accepted ({}); the branch has not changed", ids(accepted))
        }
        State::WaitingApproval(Approval::Head) => "its author has no write access, so this head needs approval".into(),
        State::WaitingApproval(Approval::Apply(refused)) => refused_apply(refused),
        State::WaitingCi(CiWait::Draft) => "the pull request is a draft".into(),
        State::WaitingCi(CiWait::CiFailed(checks)) => format!("CI failed ({})", first_few(checks)),
        State::WaitingCi(CiWait::CiRunning { checks, .. }) => format!("CI has not finished ({})", first_few(checks)),
        State::WaitingCi(CiWait::CiNotYetQuiet { .. }) => "CI needs a moment to settle".into(),
        State::Paused(pause) => match pause.cause {
            PauseCause::Unfetchable(_) => "no worker can fetch the repository".into(),
            PauseCause::Stopped => {
                let again = if review.subject().pull.is_some() { "/brake1 review" } else { "brake1 review" };
                format!("it was stopped{}; `{again}` goes on from where it was", said(review.history(), MoveKind::Stop))
            }
            PauseCause::Repository(Problem::Unreadable(_)) => "the repository cannot be read".into(),
            PauseCause::Repository(Problem::Unplannable(problem)) => problem.clone(),
            PauseCause::Budget { balance, is_spent: true, .. } => format!("the {} is spent", budget(&balance.name())),
            PauseCause::Budget { balance, .. } => {
                format!("the {} is reserved until rounds that are under way have ended", budget(&balance.name()))
            }
            PauseCause::Pool(pool, stop) if stop.cause == Cause::OperatorsPause => {
                format!("an operator has paused the pool `{pool}`")
            }
            PauseCause::Pool(pool, stop) => format!("the pool `{pool}` is paused: {}", stop.cause.words()),
        },
        State::Evaluating(at_work) => activity(review, at_work),
    }
}

/// Goes on from the reason. It can tell of the operator's systems, or change often, so it is never posted.
pub(super) fn detail(review: &Review, state: &State) -> Option<String> {
    match state {
        State::Escalated(escalation) => last_stop(review.history(), escalation).map(Stop::detail),

        State::Paused(pause) => match pause.cause {
            PauseCause::Repository(Problem::Unreadable(problem)) => Some(format!(": {problem}")),
            PauseCause::Repository(Problem::Unplannable(_)) | PauseCause::Stopped => None,
            PauseCause::Budget { balance, need, .. } => {
                Some(format!(" ({}, {} reserved, and this needs {need})", used(balance), balance.reserved))
            }
            PauseCause::Pool(_, stop) | PauseCause::Unfetchable(stop) => Some(stop.detail()),
        },
        _ => None,
    }
}

pub fn skip(skip: Skip, subject: &Subject) -> String {
    match skip {
        Skip::EmptyDiff => format!("the branch changes nothing against {}", short_name(&subject.target)),
        Skip::ModeOff => "the policy's mode is off".into(),
        Skip::OtherAuthor => "its author is not among the policy's `authors`".into(),
        Skip::Unlabelled => "it has none of the policy's `labels`".into(),
        Skip::Exempt => "the policy exempts every changed file".into(),
    }
}

pub fn refused_apply(refused: &RefusedApply) -> String {
    let who = if refused.by_operator { "the operator" } else { "--no-apply" };
    format!("the change edits rules ({}), and {who} forbids applying them", first_few(&refused.rules))
}

pub fn unshowable(why: &Unshowable) -> String {
    let or_generated =
        "list it under `generated` in the target branch's brake1.toml, split it up if the change adds it, or override";
    let or_larger = "or use a model with a larger window and say so in the pool's `context_tokens`";
    match why {
        Unshowable::Files { paths } => {
            format!("evaluators cannot be shown a text file of over 16 MiB ({}); {or_generated}", first_few(paths))
        }
        Unshowable::Lines { paths, window } => {
            format!(
                "a changed line is too long for one part in a window of {window} ({}); {or_generated}",
                first_few(paths)
            )
        }
        Unshowable::Context { bytes, window } => format!(
            "the task and any rules take {} KB, which leaves no room for the change in a window of {window} (the \
             pool's, or less once a prompt has proved too long); if the rules are long, `exclude` some under [context] \
             in brake1.toml or change fewer folders at once, {or_larger}",
            bytes / 1_000
        ),
        Unshowable::TooDear { cost, max_job } => format!(
            "it costs {cost} to send one prompt, and a job may spend {max_job}; raise the pool's `max_job_usd`, or \
             lower its `context_tokens` for smaller parts"
        ),
        Unshowable::Parts { window } => {
            format!("the change needs over {MAX_PARTS} parts in a window of {window}; split it, {or_larger}")
        }
    }
}

fn activity(review: &Review, activity: &Activity) -> String {
    let History { jobs, terms, .. } = review.history();
    let work = match activity.doing {
        Doing::Planning => format!("{} has not been reviewed yet", review.position().baseline.head.short()),
        Doing::Round(round) => {
            let verdicts = count(round.gating_verdicts(jobs).count(), "verdict");
            format!("round {}, attempt {}, with {verdicts} in hand", round.number, round.attempts.current)
        }
        Doing::RecurrenceCheck => "checking the new findings against earlier rulings".into(),
    };
    if activity.lacks_worker { format!("{work}; waiting for a free worker of the pool {}", terms.pool) } else { work }
}

/// Who made the last move of this kind, and why.
fn said(History { moves, .. }: &History, kind: MoveKind) -> String {
    let last = moves.iter().rfind(|recorded| recorded.made.kind() == kind);
    // The whole reason is among the moves.
    let in_short = |reason: &str| format!(": {}", shorten(&join(reason.split_whitespace(), " "), 160));
    let why = last.and_then(|last| last.made.reason()).map(in_short).unwrap_or_default();
    last.map(|last| format!(" by {}{why}", last.by)).unwrap_or_default()
}

pub fn carried(round: &Round) -> String {
    let (number, head) = (round.number, round.baseline.head.short());
    format!("the pass is carried from round {number} at {head}, whose evaluators would have seen exactly the same here")
}

fn pass(review: &Review, pass: Pass) -> String {
    let history @ History { findings, terms, .. } = review.history();
    let reason = match pass {
        Pass::Clean { round } => format!("round {round} came back clean"),
        Pass::Minor { round } => {
            format!(
                "round {round} raised only minor findings ({})",
                ids(&findings.ids(|own| own.round == round && own.is_shown))
            )
        }
        Pass::CapSpent => {
            let standing = Some(ids(&terms.still_quoted)).filter(|ids| !ids.is_empty());
            let standing = standing.map(|ids| format!("; accepted findings still stand as they were quoted ({ids})"));
            format!("the round cap is spent, so this commit was not re-verified{}", standing.unwrap_or_default())
        }
        Pass::Override => format!("overridden{}", said(history, MoveKind::Override)),
    };
    let reason = match review.carried_from() {
        Some(round) if round.outcome == Outcome::Clean => carried(round),
        Some(round) => format!("{}; {reason}", carried(round)),
        None => reason,
    };
    let listed = |decision, noun, what| {
        let ruled = findings.ids(|finding| findings.decision(finding) == Some(decision));
        if ruled.is_empty() {
            String::new()
        } else {
            format!("; {} {what} ({})", count(ruled.len(), noun), ids(&ruled))
        }
    };
    reason + &listed(Decision::Reject, "rejection", "left standing") + &listed(Decision::Defer, "finding", "deferred")
}

fn last_stop<'a>(history: &'a History, escalation: &Escalation) -> Option<&'a Stop> {
    let is_of_round = *escalation == Escalation::RoundFellShort;
    history.jobs.last_failure(is_of_round).filter(|_| is_of_round || *escalation == Escalation::CheckFellShort)
}

pub(super) fn escalation(history: &History, escalation: &Escalation) -> String {
    let is_for_a_refusal = last_stop(history, escalation).is_some_and(|stop| stop.cause == Cause::Refusal);
    let reason = match escalation {
        Escalation::Recurrence(repeats) => {
            let pair = |id: &FindingId| Some(format!("{id} repeats {}", history.findings.named(*id)?.repeats?));
            format!("{}, which a ruling had settled", join(repeats.iter().filter_map(pair), " and "))
        }
        Escalation::RoundFellShort | Escalation::CheckFellShort if is_for_a_refusal => {
            "a model has refused, and its pool has no `fallback` left to ask".into()
        }
        Escalation::RoundFellShort => {
            let attempts = history.rounds.last().map_or(0, |round| round.attempts.current);
            format!("round {} is below its floor after {attempts} attempts", history.rounds.len())
        }
        Escalation::CheckFellShort => "the recurrence check has run out of attempts".into(),
        Escalation::CiOverdue { checks, .. } => format!("CI did not finish in time ({})", first_few(checks)),
        Escalation::Unshowable(why) => unshowable(why),
        Escalation::TooLong(window) => format!(
            "round {} was too long for the model three times; set the pool's `context_tokens` to what it really takes, \
             or try {}",
            history.rounds.len(),
            window.0
        ),
        Escalation::ReviewCeiling { ceiling, estimate } if estimate > ceiling => format!(
            "its jobs are estimated at {estimate}, over its ceiling of {ceiling} (`max_review_usd`); split the change, \
             or `retry` grants that much more"
        ),
        Escalation::ReviewCeiling { ceiling, .. } => {
            let used = spent_and_held(history.jobs.cost(), history.jobs.held());
            format!("more would pass its ceiling ({used}); `retry` grants {ceiling} more")
        }
        Escalation::RoundTooDear { need, budget: name } => format!(
            "its jobs must reserve {need}, which is more than the whole {}; split the change, or have the operator \
             raise that",
            budget(name)
        ),
        Escalation::LongLoop => {
            let rounds = history.rounds.iter().filter(|round| round.outcome == Outcome::Findings).count();
            let more = history.terms.escalate_after.unwrap_or_default();
            format!("it has had {} with findings; `retry` grants {more} more", count(rounds, "round"))
        }
        Escalation::StandingRejections(rejected) => {
            format!("the policy holds a pass over standing rejections ({})", ids(rejected))
        }
    };
    let stop = last_stop(history, escalation).map(|stop| format!("; the last stop was {}", stop.cause.words()));
    reason + &stop.unwrap_or_default()
}
