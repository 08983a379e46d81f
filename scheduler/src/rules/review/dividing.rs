//! What follows when a prompt proves too long for the model: the parts below their floor are divided again.

use brake1_common::{answer::Stop, window::Window};

use super::{Escalation, Job, Outcome, Review, Shared};
use crate::rules::reads::{Division, Sizing, Unshowable};

const TIMES_BEFORE_ESCALATION: u32 = 3;

/// The requests of one round that were too long.
#[derive(Clone, Debug, Default, Hash)]
pub struct Overflow {
    /// The smallest window that jobs have told of since the parts were last divided.
    pub window: Option<Window>,
    pub times: u32,
}

impl Review {
    pub fn sizing(&self) -> &Sizing {
        &self.planning.sizing
    }

    /// The other slots of the job's panel would send the same request, so those that still wait are cancelled.
    pub(super) fn note_too_long(&mut self, stopped: &Job, stop: &Stop, shared: &Shared) {
        let (Some(panel), Some(round)) = (stopped.panel(), self.history.rounds.get_mut(stopped.round as usize - 1))
        else {
            return;
        };
        round.overflow.window = round.overflow.window.into_iter().chain(stop.window).min();
        self.history.jobs.cancel(shared.now, |job| job.is_on(stopped.round, panel) && !job.is_running());
    }

    /// This waits for the round's other jobs, since each may bring its part to the floor.
    pub(super) fn divide_again(&mut self, shared: &Shared) {
        let (jobs, floor) = (&self.history.jobs, shared.settings.floor);
        let Some(round) = self.history.rounds.last_mut().filter(|round| round.outcome == Outcome::Open) else { return };
        let Some(window) = round.overflow.window.take_if(|_| !jobs.evaluators(round.number).any(Job::is_live)) else {
            return;
        };
        if round.has_floor(jobs, floor) {
            return;
        }
        round.overflow.times += 1;
        let has_floor = round.audit.panels.iter().filter(|panel| jobs.verdicts(round.number, panel).count() >= floor);
        let kept = has_floor.map(|panel| panel.instrument.clone()).collect();
        self.planning.sizing = self.planning.sizing.under(&self.history.terms.pool, &shared.settings);
        self.planning.sizing.divisions.push(Division { window, kept });
        if round.overflow.times >= TIMES_BEFORE_ESCALATION {
            self.fall_short(Escalation::TooLong(window));
        } else {
            self.mark_for_plan();
        }
    }

    /// Ends the open round, if there is one, until a human's `retry`.
    pub(super) fn fall_short(&mut self, escalation: Escalation) {
        if self.open_round().is_some() {
            self.end_round(Outcome::Short);
        }
        self.escalations.raise(escalation);
    }

    /// Whoever retries may have made the window larger, so the one that left no room is forgotten.
    pub(super) fn forget_window(&mut self, why: &Unshowable) {
        if !matches!(why, Unshowable::Files { .. } | Unshowable::TooDear { .. }) {
            self.planning.sizing = Sizing::default();
        }
    }
}
