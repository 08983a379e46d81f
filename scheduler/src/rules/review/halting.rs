//! What keeps a review's jobs from running: its author's `stop`, or a draft mark. Neither uses an attempt.

use jiff::Timestamp;

use super::{Job, Review};

impl Review {
    pub(super) fn is_draft(&self) -> bool {
        self.position.pull.as_ref().is_some_and(|pull| pull.draft)
    }

    pub(super) fn is_halted(&self) -> bool {
        self.is_stopped || self.is_draft()
    }

    /// The review has jobs, or will have some without anyone's move.
    pub(super) fn can_be_stopped(&self) -> bool {
        let goes_on = !self.is_decided() && self.escalations.current().is_none() && self.owed_by_author().is_none();
        !self.is_stopped && (goes_on || self.history.jobs.iter().any(Job::is_live))
    }

    pub(super) fn cancel_if_halted(&mut self, now: Timestamp) {
        if self.is_halted() {
            self.history.jobs.cancel(now, |_| true);
            self.funding.wait = None;
        }
    }
}
