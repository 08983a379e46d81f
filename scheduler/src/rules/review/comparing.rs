//! The recurrence check: one job that says which of a round's findings are the same defect, and which repeat settled ones.

use std::slice;

use brake1_common::{answer::Comparison, usage::Money};
use jiff::Timestamp;

use super::{
    Escalation, EscalationCause, Job, RecurrenceCheck, Review, Shared, Task, attempts::Step, placing::Proposal,
};
use crate::config::Settings;

impl Review {
    pub(super) fn recurrence_step(&self, settings: &Settings) -> Option<Step> {
        let may_run = !self.is_halted() && !self.escalations.has(EscalationCause::CheckFellShort);
        let check = self.recurrence_check.as_ref().filter(|_| may_run)?;
        Some(check.step(&self.history.jobs, settings))
    }

    /// This needs no reading, since the check is about findings and outlives a push.
    pub(super) fn advance_recurrence_check(&mut self, shared: &Shared) {
        if self.heir.is_some() {
            return;
        }
        loop {
            self.recurrence_check = self.recurrence_check.take().or_else(|| self.history.findings.next_check());
            match &self.recurrence_check {
                Some(check) if self.can_do_without(check, shared) => {
                    self.take_comparison(&check.task(), &Comparison::default(), shared.now);
                }
                _ => break,
            }
        }
        let is_retry = match self.recurrence_step(&shared.settings) {
            Some(Step::Continue) => false,
            Some(Step::RetryAt(at)) if at <= shared.now => true,
            Some(Step::Exhausted) => return self.escalations.raise(Escalation::CheckFellShort),
            _ => return,
        };
        let Some(proposal) = self.recurrence_check.as_ref().and_then(|check| self.propose_check(check, shared)) else {
            return self.escalations.raise(Escalation::CheckFellShort);
        };
        let allowances = self.fund(slice::from_ref(&proposal), true, shared);
        let Some((&[allowance], check)) = allowances.as_deref().zip(self.recurrence_check.as_mut()) else { return };
        if is_retry {
            check.attempts.begin_next();
        }
        let Proposal { task, pool, .. } = proposal;
        self.history.jobs.0.push(Job::waiting(check.round, check.attempts.current, task, pool, allowance, shared.now));
    }

    fn propose_check(&self, check: &RecurrenceCheck, shared: &Shared) -> Option<Proposal> {
        let task = check.task();
        Some(Proposal { pool: self.pool_for(check.round, &task, &shared.settings)?, task, estimate: Money(0) })
    }

    /// With nothing settled the check only groups, which is worth one try and no wait.
    fn can_do_without(&self, check: &RecurrenceCheck, shared: &Shared) -> bool {
        let task = check.task();
        let is_paused =
            || shared.pools.stoppage(self.history.terms.pool.first(), &shared.settings, shared.now).is_some();
        let is_futile = || match self.history.jobs.iter().rfind(|job| job.task == task) {
            Some(job) if job.is_running() => false,
            Some(job) if job.is_live() => job.refusals > 0 || is_paused(),
            Some(job) if job.failure().is_some() => true,
            _ => {
                self.escalations.current().is_some()
                    || is_paused()
                    || self
                        .propose_check(check, shared)
                        .is_none_or(|own| self.allowances(&[own], true, shared).is_err())
            }
        };
        check.settled.is_empty() && (check.findings.len() < 2 || is_futile())
    }

    /// The first valid answer counts, late or not, unless the check has escalated: the `retry` that ends that asks again.
    pub(super) fn take_comparison(&mut self, task: &Task, comparison: &Comparison, now: Timestamp) {
        let has_escalated = self.escalations.has(EscalationCause::CheckFellShort);
        let Some(check) = self.recurrence_check.take_if(|check| check.task() == *task && !has_escalated) else {
            return;
        };
        let were_all_hidden = !self.history.findings.iter().any(|own| own.round == check.round && own.is_shown);
        self.history.findings.take_comparison(&check.findings, comparison);
        let repeats = self.history.findings.ids(|finding| finding.repeats.is_some() && finding.needs_ruling());
        if !repeats.is_empty() {
            self.escalations.raise(Escalation::Recurrence(repeats));
        }
        // A finding that has been shown needs a ruling.
        if were_all_hidden {
            self.pass_minor_findings(check.round);
        }
        self.history.jobs.cancel(now, |job| job.task == *task);
        if !check.settled.is_empty() {
            self.funding.wait = None;
        }
    }
}
