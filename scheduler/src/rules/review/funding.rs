//! No job is made that could not be paid for: by the review's own ceiling, and by every budget over it.

use brake1_common::usage::Money;

use super::{Escalation, Job, Review, Shared, placing::Proposal};
use crate::rules::money::{Allowance, Need, Shortage};

#[derive(Clone, Debug, Default, Hash)]
pub struct Funding {
    pub wait: Option<FundingWait>,
    /// The ceiling counts from this amount, which a human's `retry` raises.
    pub ceiling_from: Money,
}

/// Why jobs that were due have not been made yet. Waiting uses no attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FundingWait {
    Budget { need: Need, finishes_work: bool },
    // What cancelled jobs have left of the ceiling will be known in a moment.
    Reports,
}

pub(super) enum Unfunded {
    Waits(FundingWait),
    Escalates(Escalation),
}

impl Review {
    /// The allowances of these new jobs, all of which are paid for or none.
    ///
    /// Each job gets its pool's `max_job_usd`. Where less is left, each gets its estimate and a share of the rest.
    pub(super) fn allowances(
        &self,
        proposals: &[Proposal],
        finishes_work: bool,
        shared: &Shared,
    ) -> Result<Vec<Allowance>, Unfunded> {
        let (Shared { settings, budgets, now, .. }, jobs) = (shared, &self.history.jobs);
        let asked = Vec::from_iter(proposals.iter().map(|Proposal { pool, estimate, .. }| {
            let full = Allowance::on(pool, settings);
            (full, full.usd.min(*estimate).max(Money(1)))
        }));
        let priced = || asked.iter().filter(|(full, _)| !full.is_free);
        let (count, committed) = (priced().count() as u64, jobs.committed());
        if count == 0 {
            return Ok(asked.iter().map(|(full, _)| *full).collect());
        }
        let (estimate, all_full): (Money, Money) =
            (priced().map(|(_, own)| *own).sum(), priced().map(|(full, _)| full.usd).sum());
        let left = self.funding.ceiling_from + settings.max_review - committed;
        if left < all_full && jobs.reports_due_by(settings.lease, *now).is_some() {
            return Err(Unfunded::Waits(FundingWait::Reports));
        }
        // With less than its verdicts have been seen to cost, the review's jobs would only be stopped short.
        let least = estimate.max(self.cost_of_a_verdict().times(count)).min(all_full);
        let is_renewed = committed <= self.funding.ceiling_from;
        if left < if is_renewed { estimate } else { least } {
            return Err(Unfunded::Escalates(Escalation::ReviewCeiling { ceiling: settings.max_review, estimate }));
        }
        let (need, repo) = (Need { least: least.min(left), most: all_full.min(left) }, &self.reservation.repo);
        match budgets.shortage(repo, need, self.reservation.set_aside, finishes_work) {
            None => {
                let amount = budgets.amount_for(repo, need);
                let share = Money((amount - estimate).0 / count);
                let allowance = |&(full, own): &(Allowance, Money)| match amount < all_full && !full.is_free {
                    true => Allowance { usd: full.usd.min(own + share), ..full },
                    false => full,
                };
                Ok(asked.iter().map(allowance).collect())
            }
            Some((Shortage::TooSmall, balance)) => {
                Err(Unfunded::Escalates(Escalation::RoundTooDear { need: need.least, budget: balance.name() }))
            }
            Some(_) => Err(Unfunded::Waits(FundingWait::Budget { need, finishes_work })),
        }
    }

    /// The mean over the review's evaluators, which is nothing before the first verdict.
    fn cost_of_a_verdict(&self) -> Money {
        let verdicts = self.history.jobs.iter().filter(|job| job.is_evaluator() && job.verdict().is_some());
        Money(verdicts.clone().map(Job::most_it_costs).sum::<Money>().0 / verdicts.count().max(1) as u64)
    }

    /// As `allowances`, and the review is left saying why if it gets none.
    pub(super) fn fund(
        &mut self,
        proposals: &[Proposal],
        finishes_work: bool,
        shared: &Shared,
    ) -> Option<Vec<Allowance>> {
        if self.escalations.is_for_money() {
            return None;
        }
        self.funding.wait = None;
        match self.allowances(proposals, finishes_work, shared) {
            Ok(allowances) => return Some(allowances),
            Err(Unfunded::Waits(wait)) => self.funding.wait = Some(wait),
            Err(Unfunded::Escalates(escalation)) => self.escalations.raise(escalation),
        }
        None
    }

    /// Jobs that let go of their money take it back when the first can start. If it has gone, they are cancelled, and the
    /// review asks for it ahead of new rounds.
    pub(super) fn reserve_again(&mut self, shared: &Shared) -> bool {
        if !std::mem::take(&mut self.reservation.is_released) {
            return true;
        }
        let jobs = &mut self.history.jobs;
        let amount = jobs.iter().filter(|job| job.is_waiting()).map(Job::most_it_costs).sum();
        let need = Need { least: amount, most: amount };
        let has_gone = shared.budgets.shortage(&self.reservation.repo, need, Money(0), true).is_some();
        jobs.cancel(shared.now, |job| has_gone && job.is_waiting());
        !has_gone
    }

    /// A human grants the ceiling again, and on top of it the estimate of a round that no ceiling would cover.
    pub(super) fn renew_ceiling(&mut self, ceiling: Money, estimate: Money) {
        self.funding.ceiling_from =
            self.history.jobs.committed() + if estimate > ceiling { estimate } else { Money(0) };
    }
}
