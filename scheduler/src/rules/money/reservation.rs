//! The money that one review has reserved. It is the sum over live jobs and is not stored, so a crash leaks none.

use std::sync::Arc;

use brake1_common::{
    ids::PoolName,
    usage::{Money, Price},
};

use super::budgets::{Budgets, Waiter};
use crate::config::Settings;

/// The most that one job may cost.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Allowance {
    pub usd: Money,
    /// Every pool that could run the job is priced at zero, so nothing is reserved.
    pub is_free: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Reservation {
    /// The review is counted under this repository.
    pub repo: Arc<str>,
    /// This much is kept for the review from its turn until the read that lets it make its jobs.
    pub set_aside: Money,
    pub total: Money,
    /// The review's jobs could not start, so those that wait have let go of their money until one is claimed.
    pub is_released: bool,
    waiter: Option<Waiter>,
}

impl Allowance {
    /// The allowance covers whichever of the pool and its fallbacks ends up running the job.
    pub fn on(pool: &PoolName, settings: &Settings) -> Self {
        let pools = || settings.with_fallbacks(pool).map(|(_, pool)| pool);
        let usd = pools().map(|pool| pool.max_job).max().unwrap_or_default();
        Self { usd, is_free: pools().all(|pool| pool.price == Price::default()) }
    }
}

impl Reservation {
    /// A repository can be renamed under an open review.
    pub fn move_to(&mut self, repo: &str, budgets: &mut Budgets) {
        if *self.repo != *repo {
            budgets.reserve(&self.repo, std::mem::take(&mut self.total), Money(0));
            self.repo = budgets.enrol(repo);
        }
    }

    pub fn resize(&mut self, for_jobs: Money, budgets: &mut Budgets) {
        let before = std::mem::replace(&mut self.total, for_jobs + self.set_aside);
        budgets.reserve(&self.repo, before, self.total);
    }

    /// Joins or leaves the queue for money. What was set aside is kept only while the review waits for a plan.
    pub fn wait(&mut self, waiter: Option<Waiter>, awaits_plan: bool, budgets: &mut Budgets) {
        if waiter.is_none() || !awaits_plan {
            self.set_aside = Money(0);
        }
        let waiter = waiter.filter(|_| self.set_aside == Money(0));
        if waiter != self.waiter {
            budgets.requeue(self.waiter.as_ref(), waiter.as_ref());
            self.waiter = waiter;
        }
    }
}
