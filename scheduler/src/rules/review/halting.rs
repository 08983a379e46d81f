//! What keeps a review's jobs from running: its author's `stop`, or a draft mark. Neither uses an attempt.

use jiff::Timestamp;

use super::{Job, Review, Task};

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

    /// The halted slots of an open round that has its floor without them. They run again, or a halt would leave the
    /// review to its fastest evaluators.
    pub(super) fn cut_short(&self, floor: usize) -> Vec<Task> {
        let jobs = &self.history.jobs;
        let Some(round) = self.open_round().filter(|round| round.could_close(jobs, floor)) else { return Vec::new() };
        let mut slots = round.empty_slots(jobs, round.audit.evaluators);
        let last_job = |task: &Task| jobs.iter().rfind(|job| job.round == round.number && job.task == *task);
        slots.retain(|task| last_job(task).is_some_and(|job| job.was_halted));
        slots
    }

    pub(super) fn cancel_if_halted(&mut self, now: Timestamp) {
        if self.is_halted() {
            self.history.jobs.0.iter_mut().for_each(|job| job.was_halted |= job.is_live());
            self.history.jobs.cancel(now, |_| true);
            self.funding.wait = None;
        }
    }
}
