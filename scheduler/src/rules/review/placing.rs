//! Which pool a job is for: its slot's in the policy's list, or after a model's refusal the next fallback.

use brake1_common::{ids::PoolName, usage::Money};

use super::{Attempts, End, Job, Review, Shared, Task};
use crate::{
    config::Settings,
    rules::{
        money::{Allowance, estimates},
        pools::Start,
        reads::Plan,
    },
};

/// A job that is to be made, if there is money for it.
pub(super) struct Proposal {
    pub task: Task,
    pub pool: PoolName,
    pub estimate: Money,
}

impl Review {
    pub(super) fn listed_pool(&self, round: u32, task: &Task) -> &PoolName {
        let list = &self.history.terms.pool;
        match (task, self.history.rounds.get(round as usize - 1)) {
            (Task::Evaluate { slot, .. }, Some(round)) => list.of_slot(*slot, round.audit.evaluators),
            _ => list.first(),
        }
    }

    pub(super) fn attempts_of(&self, round: u32, task: &Task) -> &Attempts {
        match (&self.recurrence_check, task) {
            (Some(check), Task::Recurrence { .. }) => &check.attempts,
            _ => &self.history.rounds[round as usize - 1].attempts,
        }
    }

    /// A model that has refused would refuse the same again, so the task goes to the fallback after its pool. None if
    /// there is no such fallback. A human's `retry` starts from the top.
    pub(super) fn pool_for(&self, round: u32, task: &Task, settings: &Settings) -> Option<PoolName> {
        let (listed, attempts) = (self.listed_pool(round, task), self.attempts_of(round, task));
        let refusals = self.history.jobs.iter().filter(|job| job.is_refused() && attempts.is_since_renewal(job));
        let refusals =
            refusals.filter(|job| job.asks_the_same(round, task) && self.listed_pool(round, &job.task) == listed);
        let has_refused = |(name, _): &(&PoolName, _)| refusals.clone().any(|job| job.pool == **name);
        let last = settings.with_fallbacks(listed).filter(has_refused).last();
        last.map_or(Some(listed.clone()), |(_, pool)| pool.fallback.clone())
    }

    /// Gives each waiting job the pool that it would get now.
    pub(super) fn place_waiting_jobs(&mut self, Shared { settings, now, .. }: &Shared) {
        for index in 0..self.history.jobs.len() {
            let job = &self.history.jobs[index];
            let Some(pool) = job.is_waiting().then(|| self.pool_for(job.round, &job.task, settings)) else { continue };
            // Nothing was reserved for a job on a free pool, and its new one may have a price.
            let is_unreserved =
                |pool: &PoolName| job.most_it_costs() == Money(0) && !Allowance::on(pool, settings).is_free;
            match pool.filter(|pool| !is_unreserved(pool)) {
                Some(pool) => self.history.jobs.0[index].pool = pool,
                None => self.history.jobs.0[index].end(End::Cancelled, *now),
            }
        }
    }

    /// Jobs for these slots, each on the pool that `place` gives it. One that it gives none is left out.
    pub(super) fn propose(
        slots: Vec<Task>,
        place: impl Fn(&Task) -> Option<PoolName>,
        plan: &Plan,
        settings: &Settings,
    ) -> Vec<Proposal> {
        let placed = Vec::from_iter(slots.into_iter().filter_map(|task| Some((place(&task)?, task))));
        let mut proposals = Vec::new();
        for panel in placed.chunk_by(|(_, one), (_, next)| one.panel() == next.panel()) {
            let pools = Vec::from_iter(panel.iter().map(|(pool, _)| pool));
            let sent = panel[0].1.panel().and_then(|panel| plan.instrument(&panel.instrument));
            let estimated = sent.map(|sent| estimates(sent, &pools, plan.earlier.is_empty(), settings));
            let mut estimated = estimated.into_iter().flatten();
            for (pool, task) in panel.iter().cloned() {
                proposals.push(Proposal { task, pool, estimate: estimated.next().unwrap_or_default() });
            }
        }
        proposals
    }

    /// How a waiting job may start, if it shares a cache. Only the slots of one pool can.
    pub(super) fn start_of(&self, job: &Job, settings: &Settings) -> Option<Start> {
        let pool = self.listed_pool(job.round, &job.task);
        self.history.jobs.start_of(job, |other| self.listed_pool(other.round, &other.task) == pool, settings)
    }
}
