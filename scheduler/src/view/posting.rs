//! A pull request's review, with all that posting about it needs.

use jiff::Timestamp;

use super::status::Status;
use crate::rules::{
    Gate, StackWait,
    reads::{Position, PullId, Subject},
    review::{CiWait, Clearance, CommentReply, Escalation, History, Review, State},
};

pub struct Posting {
    /// The status's reason is cut down to what may be posted.
    pub status: Status,
    pub subject: Subject,
    pub position: Position,
    pub pull: PullId,
    pub clearance: Clearance,
    pub stack_wait: Option<StackWait>,
    pub is_advisory: bool,
    /// The rounds up to this number were followed by a pass.
    pub passed_rounds: usize,
    /// The review waits for CI or for its evaluators, and for nothing else.
    pub is_on_course: bool,
    pub awaited_checks: Vec<String>,
    pub has_long_awaited_ci: bool,
    pub is_in_transit: bool,
    pub is_briefly_unreadable: bool,
    pub escalate_to: Vec<String>,
    /// This key tells the current escalation from any earlier one, so that each gets one comment.
    pub escalation: Option<String>,
    pub replies: Vec<CommentReply>,
}

impl Posting {
    pub fn of(review: &Review, gate: &Gate, now: Timestamp) -> Option<Self> {
        let shared = gate.shared();
        let (state, History { rounds, jobs, findings, terms, .. }) = (review.state(shared, now), review.history());
        let escalation = review.escalations().current().map(|escalation| match escalation {
            Escalation::Recurrence(_) => {
                format!("repeat-{}", findings.iter().rfind(|own| own.repeats.is_some()).map_or(0, |own| own.round))
            }
            Escalation::RoundFellShort | Escalation::CheckFellShort => format!("short-{}", jobs.len()),
            Escalation::Unshowable(_) | Escalation::TooLong(_) => format!("size-{}", review.escalations().log.len()),
            Escalation::CiOverdue { since, .. } => format!("ci-{}", since.as_millisecond()),
            Escalation::ReviewCeiling { .. } | Escalation::RoundTooDear { .. } => {
                format!("dear-{}", review.escalations().log.len())
            }
            Escalation::LongLoop => format!("long-{}", rounds.len()),
            Escalation::StandingRejections(_) => format!("held-{}", rounds.len()),
        });
        Some(Self {
            pull: review.subject().pull?,
            status: Status::in_state(review, &state, ""),
            subject: review.subject().clone(),
            position: review.position().clone(),
            clearance: gate.clearance(review, now),
            stack_wait: gate.stack_wait(review, now),
            is_advisory: terms.advisory,
            passed_rounds: review.passed_rounds(),
            is_on_course: matches!(
                state,
                State::Evaluating(_) | State::WaitingCi(CiWait::CiRunning { .. } | CiWait::CiNotYetQuiet { .. })
            ),
            awaited_checks: if let State::WaitingCi(CiWait::CiRunning { checks, .. }) = state {
                checks.clone()
            } else {
                Vec::new()
            },
            has_long_awaited_ci: review.has_long_awaited_ci(shared, now),
            is_in_transit: review.is_in_transit(shared, now),
            is_briefly_unreadable: review.is_briefly_unreadable(),
            escalate_to: terms.escalate_to.clone(),
            escalation,
            replies: review.conversation().replies.clone(),
        })
    }
}
