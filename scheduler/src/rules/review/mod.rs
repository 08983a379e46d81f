//! The whole gate on one branch or pull request. Only this folder can change a review.

mod advance;
mod attempts;
mod carrying;
mod choices;
mod claims;
mod comments;
mod comparing;
mod dividing;
mod escalation;
mod findings;
mod funding;
mod halting;
mod job;
mod jobs;
mod long_loop;
pub mod merging;
mod moves;
mod passing;
mod placing;
mod readiness;
mod reading;
mod reloading;
mod reports;
mod resuming;
mod retiming;
mod round;
mod rulings;
mod saved;
mod shared;
mod state;
mod update;
mod verdict;

use brake1_common::{ids::ReviewId, instrument::Finding};
use jiff::Timestamp;

pub use self::{
    attempts::Attempts,
    choices::Choice,
    comments::*,
    dividing::Overflow,
    escalation::*,
    findings::*,
    funding::*,
    job::*,
    jobs::Jobs,
    long_loop::{LONG_FROM, Length},
    merging::Merged,
    moves::*,
    passing::*,
    readiness::*,
    reading::*,
    resuming::TranscriptUse,
    round::*,
    rulings::Shown,
    saved::*,
    shared::*,
    state::*,
};
use crate::rules::{
    money::Reservation,
    pools::LiveJob,
    reads::{Intent, Position, Reads, RefusedApply, Sizing, Skip, Subject, Terms, Trial},
};

#[derive(Clone, Debug)]
pub struct Review {
    id: ReviewId,
    subject: Subject,
    opened_at: Timestamp,
    inherits: Option<ReviewId>,
    /// A branch's review is closed for good once this pull request has inherited from it.
    heir: Option<ReviewId>,
    position: Position,
    /// The branch is gone, or the pull request is closed or no longer into a gated branch.
    is_closed: bool,
    /// Someone has said `stop`, and nobody has said `review` since.
    is_stopped: bool,
    standing: Option<Standing>,
    escalations: Escalations,
    planning: Planning,
    readiness: Readiness,
    passes: Passes,
    length: Length,
    funding: Funding,
    recurrence_check: Option<RecurrenceCheck>,
    conversation: Conversation,
    history: History,
    // What follows need not survive a restart.
    reads: Reads,
    reservation: Reservation,
    claims: Vec<claims::WaitingClaim>,
    listed_jobs: Vec<LiveJob>,
    /// When a head start, or the wait for a cancelled job's report, next ends.
    update_at: Option<Timestamp>,
}

/// What the last plan decided for the current baseline, where that was not to run a round.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    Passed(Pass),
    Skipped(Skip),
    AwaitingApproval(RefusedApply),
    Unready(Unready),
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Planning {
    /// The last `review` command asked for this.
    pub trial: Trial,
    /// Something has happened that the last plan could not know of.
    pub is_due: bool,
    /// The target has moved since the terms were read.
    pub terms_are_old: bool,
    pub sizing: Sizing,
}

/// The parts of a review that can grow large. Their items are never removed.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The terms and the intent are those of the last plan.
    pub terms: Terms,
    pub intent: Option<Intent>,
    pub rounds: Vec<Round>,
    pub jobs: Jobs,
    pub findings: Findings,
    pub moves: Vec<RecordedMove>,
}

impl Review {
    pub fn id(&self) -> &ReviewId {
        &self.id
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn opened_at(&self) -> Timestamp {
        self.opened_at
    }

    /// The review whose rounds are this one's first.
    pub fn inherits(&self) -> Option<&ReviewId> {
        self.inherits.as_ref()
    }

    pub fn heir(&self) -> Option<&ReviewId> {
        self.heir.as_ref()
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn escalations(&self) -> &Escalations {
        &self.escalations
    }

    pub fn passes(&self) -> &Passes {
        &self.passes
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn reads(&self) -> &Reads {
        &self.reads
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Nothing more will happen unless someone asks.
    pub fn is_at_rest(&self) -> bool {
        self.is_closed && !self.history.jobs.iter().any(|job| job.is_live() || job.may_run_until().is_some())
    }

    /// The time of the last round or move.
    pub fn active_at(&self) -> Timestamp {
        let round = self.history.rounds.last().map(|round| round.ended_at.unwrap_or(round.opened_at));
        round.max(self.history.moves.last().map(|recorded| recorded.time)).unwrap_or(self.opened_at)
    }

    /// A branch may have several stored reviews, one for each worktree or spelling of its URL. The greatest counts, so
    /// that no escalation is lost among them.
    pub fn precedence(&self) -> (bool, Timestamp) {
        (self.escalations.current().is_some(), self.active_at())
    }

    /// The earlier findings that evaluators are told of. A round freezes them when it opens.
    pub fn earlier(&self) -> Vec<Finding> {
        self.unfinished_round().map_or_else(|| self.history.findings.settled(), |round| round.earlier.clone())
    }

    fn open_round(&self) -> Option<&Round> {
        self.history.rounds.last().filter(|round| round.outcome == Outcome::Open)
    }

    fn unfinished_round(&self) -> Option<&Round> {
        self.history.rounds.last().filter(|round| matches!(round.outcome, Outcome::Open | Outcome::Short))
    }

    /// Every finding has a ruling, and the contents have changed if one was accepted.
    fn is_answered(&self) -> bool {
        self.history.findings.are_ruled() && self.unfixed().is_empty()
    }

    fn unfixed(&self) -> Vec<brake1_common::ids::FindingId> {
        self.history.findings.unfixed(&self.position, &self.history.rounds)
    }

    fn mark_for_plan(&mut self) {
        self.planning.is_due = true;
    }
}
