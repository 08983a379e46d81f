//! When the forge must be read, and which reading may be trusted. Events are only hints, so the forge is read again
//! before anything is spent or passed, and on a timer.

mod plan;
mod position;

use std::{sync::Arc, time::Duration};

use brake1_common::{ids::ReviewId, instrument::Finding};
use jiff::Timestamp;

pub use self::{plan::*, position::*};
use super::retiming::Retiming;
use crate::config::Settings;

/// A reading is good for this long when a job is claimed, so the slots of one round share it.
const FRESH_FOR: Duration = Duration::from_secs(1);
const BRIEF_FAILURES: u32 = 9;
/// A pull request that has been missing for this many leases is taken to be gone.
const LEASES_MISSING: u32 = 10;
const FIRST_RETRY: Duration = Duration::from_millis(500);

/// A request to read the forge. A review has at most one under way.
#[derive(Debug)]
pub struct Read {
    pub review: ReviewId,
    pub subject: Subject,
    /// The last position is given so that nothing is worked out again if the refs have not moved.
    pub position: Position,
    pub bookmark: Bookmark,
    pub wants: Wants,
    /// Nothing waits for this read, so it gives way to others, and a listing of the refs that is a little old will do.
    pub is_routine: bool,
    pub wants_ci: bool,
    /// A pull request that has closed is worth a further request only if a merge would put it on watch.
    pub asks_if_merged: bool,
}

#[derive(Debug)]
pub enum Wants {
    Position,
    Plan(Box<PlanRequest>),
    /// A passive gate wants a plan only if a skip is in doubt, or if the branch turns out to be merged.
    Skip {
        is_in_doubt: bool,
        has_had_round: bool,
    },
}

#[derive(Debug, Default)]
pub struct PlanRequest {
    pub trial: Trial,
    /// The plan's instruments must tell of these findings.
    pub earlier: Vec<Finding>,
    pub sizing: Sizing,
    pub past: Past,
    pub carriable: Option<Carriable>,
    /// The last intent is used again while a round is unfinished, or if the contents are the same.
    pub intent: Option<Intent>,
    pub has_had_round: bool,
    pub has_unfinished_round: bool,
    pub last_plan: Option<Arc<Plan>>,
}

/// What a read found of the refs and the policy.
#[derive(Debug)]
pub enum Seen {
    Gone {
        is_merged: bool,
    },
    /// The forge denies that the pull request exists, which it also does now and then for one that does.
    Missing(String),
    At(Position),
    Planned(Arc<Plan>),
    /// The position is known if the read failed only after the refs.
    Failed(Option<Position>, Problem),
}

#[derive(Clone, Debug)]
pub enum Problem {
    /// The forge failed.
    Unreadable(String),
    /// The policy or the change is in the way.
    Unplannable(String),
}

/// The reads of one review, counted from 1. None of this is stored.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    begun: u64,
    ended: u64,
    ended_at: Option<Timestamp>,
    /// The reads up to this one began before the review's last event.
    outdated: u64,
    /// The reads up to this one began under another configuration.
    forgotten: u64,
    awaited: u64,
    failures_in_a_row: u32,
    failed_ci_in_a_row: u32,
    problem: Option<Problem>,
    missing_since: Option<Timestamp>,
    /// The read that is under way has kept claims waiting for too long.
    is_slow: bool,
    hinted_for: Option<Timestamp>,
    /// The last plan holds the instruments that grants carry.
    pub plan: Option<Arc<Plan>>,
}

impl Reads {
    /// Marks an event that no read begun so far can know of.
    pub fn outdate(&mut self) {
        self.outdated = self.begun;
    }

    /// Asks for a read that begins from now on.
    pub fn want(&mut self) {
        self.awaited = self.begun + 1;
    }

    pub fn hint(&mut self, worthwhile_at: Timestamp) {
        self.hinted_for.get_or_insert(worthwhile_at);
    }

    pub(super) fn retime(&mut self, retiming: Retiming) {
        [&mut self.ended_at, &mut self.missing_since, &mut self.hinted_for]
            .into_iter()
            .flatten()
            .for_each(|time| retiming.past(time));
    }

    /// The configuration has changed, so no plan that was begun so far may be used again.
    pub fn forget_plans(&mut self) {
        (self.plan, self.forgotten) = (None, self.begun);
        self.outdate();
    }

    pub fn note_slow(&mut self) {
        self.is_slow |= !self.is_idle();
    }

    pub fn count_failed_ci(&mut self, has_failed: bool) {
        self.failed_ci_in_a_row = if has_failed { self.failed_ci_in_a_row.saturating_add(1) } else { 0 };
    }

    pub fn begin(&mut self) {
        (self.begun, self.hinted_for) = (self.begun + 1, None);
    }

    /// Until a pull request has been missing for long, the forge counts as unreadable, and the review keeps all it has.
    pub fn decide_if_gone(&mut self, seen: Seen, lease: Duration, now: Timestamp) -> Seen {
        let Seen::Missing(why) = seen else {
            self.missing_since = None;
            return seen;
        };
        if now < *self.missing_since.get_or_insert(now) + lease * LEASES_MISSING {
            Seen::Failed(None, Problem::Unreadable(why))
        } else {
            Seen::Gone { is_merged: false }
        }
    }

    pub fn end(&mut self, seen: &Seen, now: Timestamp) {
        (self.ended, self.ended_at, self.is_slow) = (self.begun, Some(now), false);
        (self.problem, self.failures_in_a_row) = match seen {
            Seen::Failed(_, problem) => (Some(problem.clone()), self.failures_in_a_row + 1),
            _ => (None, 0),
        };
        if let Seen::Planned(plan) = seen
            && self.ended > self.forgotten
        {
            self.plan = Some(plan.clone());
        }
    }

    /// The number of the last read that was asked for.
    pub fn awaited(&self) -> u64 {
        self.awaited
    }

    pub fn has_ended(&self, number: u64) -> bool {
        self.ended >= number
    }

    pub fn is_awaited(&self) -> bool {
        !self.has_ended(self.awaited)
    }

    pub fn is_idle(&self) -> bool {
        self.has_ended(self.begun.max(self.awaited))
    }

    /// Only a read that began after the review's last event may open, close or pass a round.
    pub fn is_trusted(&self) -> bool {
        self.ended > self.outdated
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        self.is_trusted() && self.ended_at.is_some_and(|at| now < at + FRESH_FOR)
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }

    /// No evaluator's job could be granted now.
    pub fn is_blocked(&self) -> bool {
        self.problem.is_some() || self.is_slow
    }

    pub fn is_unreadable(&self) -> bool {
        matches!(self.problem, Some(Problem::Unreadable(_)))
    }

    /// The forge has been out of reach for a few minutes at most.
    pub fn is_briefly_unreadable(&self) -> bool {
        self.is_unreadable() && self.failures_in_a_row <= BRIEF_FAILURES
    }

    /// When the last read ended, if it could tell where the refs stand.
    pub fn read_at(&self) -> Option<Timestamp> {
        self.ended_at.filter(|_| !self.is_unreadable())
    }

    pub fn retry_at(&self, settings: &Settings) -> Option<Timestamp> {
        let wait = FIRST_RETRY.saturating_mul(1 << self.failures_in_a_row.checked_sub(1)?.min(16));
        Some(self.ended_at? + wait.min(settings.lease))
    }

    /// When the next read is to begin. `unasked` says when it would be if nobody waited for one.
    pub fn due(&self, unasked: impl FnOnce() -> Option<Timestamp>) -> Option<Timestamp> {
        match (self.has_ended(self.begun), self.has_ended(self.awaited)) {
            (false, _) => None,
            (true, false) => Some(Timestamp::MIN),
            (true, true) => unasked(),
        }
    }

    /// CI that has failed tends to stay so for days, and is read ever more rarely.
    pub fn ci_interval(&self, settings: &Settings) -> Duration {
        settings.sweep * (1 << self.failed_ci_in_a_row.saturating_sub(1).min(4))
    }

    pub fn scheduled(
        &self,
        interval: Option<Duration>,
        plan_due: Option<Timestamp>,
        settings: &Settings,
    ) -> Option<Timestamp> {
        let polled = interval.map(|interval| self.ended_at.map_or(Timestamp::MIN, |at| at + interval));
        self.retry_at(settings).or([plan_due, polled, self.hinted_for].into_iter().flatten().min())
    }
}
