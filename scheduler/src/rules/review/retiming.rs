//! The times of a review that a timer counts from. Those that are only history stay as they were stamped.

use super::{CiWait, JobState, Outcome, Review, Shared, Standing, Unready};
use crate::rules::retiming::Retiming;

impl Review {
    pub(in crate::rules) fn retime(&mut self, retiming: Retiming, Shared { settings, .. }: &Shared) {
        let needed = Vec::from_iter(self.history.jobs.iter().map(|job| self.needs_answer_of(job)));
        for (job, is_needed) in self.history.jobs.0.iter_mut().zip(needed) {
            if !is_needed && !job.is_live() && job.run().is_none_or(|run| run.reported || run.is_dead) {
                continue;
            }
            let (at, run) = match &mut job.state {
                JobState::Waiting { since } => (Some(since), None),
                JobState::Running(run) => (None, Some(run)),
                JobState::Ended { at, run, .. } => (Some(at), run.as_mut()),
            };
            let times = at.into_iter().chain(run.map(|run| &mut run.started_at)).chain(&mut job.turned_away_at);
            times.for_each(|time| retiming.past(time));
        }
        let open_round = self.history.rounds.last_mut().filter(|round| round.outcome == Outcome::Open);
        let times = open_round.map(|round| &mut round.opened_at).into_iter().chain(&mut self.readiness.ci_since);
        times.for_each(|time| retiming.past(time));
        if let Some(Standing::Unready(Unready::Ci(wait))) = &mut self.standing {
            match wait {
                CiWait::CiRunning { deadline, .. } => retiming.due(deadline, settings.ci_timeout),
                CiWait::CiNotYetQuiet { until } => retiming.due(until, settings.ci_quiet * 2),
                CiWait::Draft | CiWait::CiFailed(_) => {}
            }
        }
        self.claims.iter_mut().for_each(|claim| retiming.past(&mut claim.until));
        self.reads.retime(retiming);
    }
}
