//! All jobs of a review, numbered from 1 in the order in which they were made.

use std::{collections::BTreeSet, ops::Deref, time::Duration};

use brake1_common::{
    answer::{AxisAnswer, Stop},
    ids::{JobId, ReviewId},
    usage::Money,
};
use jiff::Timestamp;

use super::job::{Booked, End, Job, JobState, Run};
use crate::{
    config::Settings,
    rules::{
        pools::{Peer, Start, Workers, head_start_ends, start_among},
        reads::Panel,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Jobs(pub Vec<Job>);

impl Deref for Jobs {
    type Target = [Job];

    fn deref(&self) -> &[Job] {
        &self.0
    }
}

impl Jobs {
    pub(super) fn named(&self, id: &JobId) -> Option<&Job> {
        self.0.get((id.number as usize).checked_sub(1)?)
    }

    pub(super) fn named_mut(&mut self, id: &JobId) -> Option<&mut Job> {
        self.0.get_mut((id.number as usize).checked_sub(1)?)
    }

    pub(super) fn live(&self, review: &ReviewId) -> impl Iterator<Item = (JobId, &Job)> {
        let live = (1..).zip(&self.0).filter(|(_, job)| job.is_live());
        live.map(|(number, job)| (JobId { review: review.clone(), number }, job))
    }

    pub fn any_running(&self) -> bool {
        self.iter().any(Job::is_running)
    }

    pub(super) fn evaluators(&self, round: u32) -> impl Iterator<Item = &Job> + Clone {
        self.iter().filter(move |job| job.round == round && job.is_evaluator())
    }

    /// A verdict counts for the panel that it was asked on, so a changed instrument retires it and nothing else does.
    pub fn verdicts(&self, round: u32, panel: &Panel) -> impl Iterator<Item = &[AxisAnswer]> {
        self.iter().filter(move |job| job.is_on(round, panel)).filter_map(Job::verdict)
    }

    /// The models that have given a verdict in the round.
    pub fn models_of(&self, round: u32) -> BTreeSet<&str> {
        let answered = self.evaluators(round).filter(|job| job.verdict().is_some());
        answered.filter_map(|job| Some(job.run()?.model.as_str())).collect()
    }

    /// The latest stop that used up an attempt, of evaluators or of recurrence checks.
    pub fn last_failure(&self, of_evaluators: bool) -> Option<&Stop> {
        let failures = self.iter().filter(|job| job.is_evaluator() == of_evaluators).filter_map(Job::failure);
        failures.max_by_key(|(at, _)| *at).map(|(_, stop)| stop)
    }

    pub fn cost(&self) -> Money {
        self.iter().map(Job::cost).sum()
    }

    /// What jobs that have ended may have spent besides their known cost.
    pub fn held(&self) -> Money {
        self.iter().filter(|job| !job.is_live()).map(|job| job.most_it_costs() - job.cost()).sum()
    }

    /// What the jobs have cost or may yet cost.
    pub fn committed(&self) -> Money {
        self.iter().map(Job::most_it_costs).sum()
    }

    pub(super) fn reports_due_by(&self, lease: Duration, now: Timestamp) -> Option<Timestamp> {
        self.iter().filter_map(|job| job.report_due_by(lease, now)).min()
    }

    /// Takes the jobs that were given up for dead once their timeouts have passed, and tells when the next will have.
    pub(super) fn time_out(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.0.iter_mut().filter(|job| job.may_run_until().is_some_and(|until| until <= now)).for_each(Job::note_dead);
        self.iter().filter_map(Job::may_run_until).min()
    }

    /// Some job has started, and nothing is known of its end.
    pub fn any_unaccounted(&self) -> bool {
        self.iter().any(|job| job.is_running() || job.may_run_until().is_some())
    }

    pub(super) fn cancel(&mut self, now: Timestamp, is_unwanted: impl Fn(&Job) -> bool) {
        self.0.iter_mut().filter(|job| job.is_live() && is_unwanted(job)).for_each(|job| job.end(End::Cancelled, now));
    }

    /// A verdict for `slot` has come in. If it is late, a job that was to replace it is no longer needed.
    pub(super) fn cancel_surplus(&mut self, round: u32, panel: &Panel, slot: u32, width: usize, now: Timestamp) {
        let empty = width.saturating_sub(self.verdicts(round, panel).count());
        let mut live: Vec<_> = self.0.iter_mut().filter(|job| job.is_on(round, panel) && job.is_live()).collect();
        // The jobs most worth keeping have been paid into already, and are for another slot.
        live.sort_by_key(|job| (!job.is_running(), job.slot() == Some(slot)));
        live.into_iter().skip(empty).for_each(|surplus| surplus.end(End::Cancelled, now));
    }

    /// Whatever an heir's jobs have still to report or to be charged belongs to the review that started them.
    pub(super) fn disown(&mut self, now: Timestamp) {
        self.cancel(now, |_| true);
        for job in &mut self.0 {
            if let JobState::Ended { run: Some(run), .. } = &mut job.state {
                (run.reported, run.booked) = (true, Booked::Elsewhere);
            }
        }
    }

    /// How a waiting job may start among those that `is_peer` lets share its cache.
    pub(super) fn start_of(&self, job: &Job, is_peer: impl Fn(&Job) -> bool, settings: &Settings) -> Option<Start> {
        let panel = job.panel().filter(|_| job.shares_a_cache(settings))?;
        let peers = self.iter().filter(|other| other.attempt == job.attempt && other.is_on(job.round, panel));
        Some(start_among(peers.filter(|other| !other.is_cancelled() && is_peer(other)).map(
            |other| match &other.state {
                JobState::Waiting { since } => Peer::Waiting { since: *since, is_asker: std::ptr::eq(other, job) },
                JobState::Running(run) if run.leads => Peer::Leading,
                JobState::Running(_) => Peer::Responding,
                JobState::Ended { .. } => Peer::Ended,
            },
        )))
    }

    /// Ends the head starts that are overdue, and tells when the next would be.
    pub(super) fn end_head_starts(&mut self, workers: &Workers, lease: Duration, now: Timestamp) -> Option<Timestamp> {
        let ends = self.0.iter_mut().filter_map(|job| {
            let JobState::Running(run @ Run { leads: true, .. }) = &mut job.state else { return None };
            let end = head_start_ends(run.started_at, *workers.heard.get(&run.claim.job).unwrap_or(&now), lease);
            run.leads = now < end;
            run.leads.then_some(end)
        });
        ends.min()
    }
}
