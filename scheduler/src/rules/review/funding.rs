//! No job is made that could not be paid for: by the review's own ceiling, and by every budget over it.

use brake1_common::usage::Money;

use super::{Escalation, Job, Review, Shared};
use crate::rules::money::{Allowance, Shortage};

#[derive(Clone, Debug, Default, Hash)]
pub struct Funding {
    pub wait: Option<FundingWait>,
    /// The review had spent this much when a human last granted it its ceiling again.
    pub ceiling_from: Money,
}

/// Why jobs that were due have not been made yet. Waiting uses no attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FundingWait {
    Budget { need: Money, finishes_work: bool },
    // What cancelled jobs have left of the ceiling will be known in a moment.
    Reports,
}

pub(super) enum Unfunded {
    Waits(FundingWait),
    Escalates(Escalation),
}

impl Review {
    /// The allowance of each of `count` new jobs, all of which are paid for or none.
    pub(super) fn allowance(&self, count: usize, finishes_work: bool, shared: &Shared) -> Result<Allowance, Unfunded> {
        let (Shared { settings, budgets, now, .. }, jobs) = (shared, &self.history.jobs);
        let (count, committed) = (count.max(1) as u64, jobs.committed());
        let most = Allowance::on(&self.history.terms.pool, settings);
        if most.is_free {
            return Ok(most);
        }
        let share = Money((self.funding.ceiling_from + settings.max_review - committed).0 / count);
        if share < most.usd && jobs.reports_due_by(settings.lease, *now).is_some() {
            return Err(Unfunded::Waits(FundingWait::Reports));
        }
        let verdicts = jobs.iter().filter(|job| job.is_evaluator() && job.verdict().is_some());
        // With less than a verdict has been seen to cost, the jobs would only be stopped short.
        let least = verdicts.map(Job::most_it_costs).max().unwrap_or_default().clamp(Money(1), most.usd);
        let is_renewed = committed <= self.funding.ceiling_from;
        if share < least && !(is_renewed && share > Money(0)) {
            return Err(Unfunded::Escalates(Escalation::ReviewCeiling(settings.max_review)));
        }
        let usd = most.usd.min(share);
        let need = Money(usd.0.saturating_mul(count));
        match budgets.shortage(&self.reservation.repo, need, self.reservation.set_aside, finishes_work) {
            None => Ok(Allowance { usd, ..most }),
            Some((Shortage::TooSmall, balance)) => {
                Err(Unfunded::Escalates(Escalation::RoundTooDear { need, budget: balance.name() }))
            }
            Some(_) => Err(Unfunded::Waits(FundingWait::Budget { need, finishes_work })),
        }
    }

    /// As `allowance`, and the review is left saying why if it gets none.
    pub(super) fn fund(&mut self, count: usize, finishes_work: bool, shared: &Shared) -> Option<Allowance> {
        if self.escalations.is_for_money() {
            return None;
        }
        self.funding.wait = None;
        match self.allowance(count, finishes_work, shared) {
            Ok(allowance) => return Some(allowance),
            Err(Unfunded::Waits(wait)) => self.funding.wait = Some(wait),
            Err(Unfunded::Escalates(escalation)) => self.escalations.raise(escalation),
        }
        None
    }
}
