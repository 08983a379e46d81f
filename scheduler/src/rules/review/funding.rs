//! No job is made that could not be paid for: by the review's own ceiling, and by every budget over it.

use brake1_common::{ids::PoolName, usage::Money};
use jiff::Timestamp;

use super::{escalation::Escalation, job::Job, jobs::Jobs, shared::Shared};
use crate::rules::money::{Allowance, Reservation, Shortage};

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

/// Jobs that are to be paid for together or not at all.
pub(super) struct NewJobs<'a> {
    pub count: usize,
    pub pool: &'a PoolName,
    pub finishes_work: bool,
}

impl Funding {
    /// The allowance of each of the new jobs.
    pub(super) fn allowance(
        &self,
        new: &NewJobs,
        jobs: &Jobs,
        reservation: &Reservation,
        shared: &Shared,
        now: Timestamp,
    ) -> Result<Allowance, Unfunded> {
        let (settings, count, committed) = (&shared.settings, new.count.max(1) as u64, jobs.committed());
        let most = Allowance::on(new.pool, settings);
        if most.is_free {
            return Ok(most);
        }
        let share = Money((self.ceiling_from + settings.max_review - committed).0 / count);
        if share < most.usd && jobs.reports_due_by(settings.lease, now).is_some() {
            return Err(Unfunded::Waits(FundingWait::Reports));
        }
        let verdicts = jobs.iter().filter(|job| job.is_evaluator() && job.verdict().is_some());
        // With less than a verdict has been seen to cost, the jobs would only be stopped short.
        let least = verdicts.map(Job::most_it_costs).max().unwrap_or_default().clamp(Money(1), most.usd);
        let is_renewed = committed <= self.ceiling_from;
        if share < least && !(is_renewed && share > Money(0)) {
            return Err(Unfunded::Escalates(Escalation::ReviewCeiling(settings.max_review)));
        }
        let (usd, finishes_work) = (most.usd.min(share), new.finishes_work);
        let need = Money(usd.0.saturating_mul(count));
        match shared.budgets.shortage(&reservation.repo, need, reservation.set_aside, finishes_work) {
            None => Ok(Allowance { usd, ..most }),
            Some((Shortage::TooSmall, balance)) => {
                Err(Unfunded::Escalates(Escalation::RoundTooDear { need, budget: balance.name() }))
            }
            Some(_) => Err(Unfunded::Waits(FundingWait::Budget { need, finishes_work })),
        }
    }
}
