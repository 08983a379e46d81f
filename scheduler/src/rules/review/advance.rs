//! The steps that a trusted plan allows: to open a round, fill its empty slots, close it, or pass.

use jiff::Timestamp;

use super::{
    Attempts, CiCheck, CiWait, Escalation, Job, Merged, Outcome, Overflow, Pass, Review, Round, Shared, Standing, Task,
    Unready, attempts::Step, placing::Proposal,
};
use crate::rules::{
    money::Allowance,
    reads::{Audit, Intent, Panel, Plan, Work},
};

impl Review {
    /// The plan must have been read after all that happened to the review. `checks` is None if CI was not read.
    pub(super) fn follow(&mut self, plan: &Plan, checks: Option<&[CiCheck]>, shared: &Shared) {
        let is_outdated = |intent: &Intent| self.unfinished_round().is_none() && intent.of != self.position.contents();
        let is_current = plan.earlier == self.earlier()
            && plan.sizing == self.planning.sizing
            && plan.since == self.past().before(&plan.position.baseline);
        if is_current && !plan.intent.as_ref().is_some_and(is_outdated) {
            self.adopt(plan, checks, shared);
        }
    }

    pub(super) fn adopt(&mut self, plan: &Plan, checks: Option<&[CiCheck]>, shared: &Shared) {
        (self.planning.is_due, self.funding.wait) = (false, None);
        // A pass on other terms than this command's has to be earned again, or found among the rounds.
        let is_on_same_terms = plan.terms.trial == self.history.terms.trial;
        if self.standing_pass().is_some_and(|pass| pass == Pass::Override || is_on_same_terms) {
            return;
        }
        (self.standing, self.history.terms, self.planning.terms_are_old) = (None, plan.terms.clone(), false);
        self.history.intent = plan.intent.clone().or(self.history.intent.take());
        self.block_minor_findings_of_strict_rounds();
        self.place_waiting_jobs(shared);
        self.history.jobs.cancel(shared.now, |job| job.panel().is_some_and(|panel| !plan.asks(panel)));
        match &plan.work {
            _ if self.escalations.current().is_some() => {}
            Work::Skip(skip) => self.standing = Some(Standing::Skipped(*skip)),
            Work::AwaitApproval(refused) => self.standing = Some(Standing::AwaitingApproval(refused.clone())),
            Work::Unshowable(why) => {
                self.close_if_complete(shared.settings.floor);
                // Only a human ends an escalation, so a draft or a change that fails CI gets time to be mended.
                if self.open_round().is_some() || (self.is_answered() && self.get_ready(checks, shared)) {
                    self.fall_short(Escalation::Unshowable(why.clone()));
                }
            }
            Work::Audit(audit) => {
                self.advance_round(plan, audit, shared);
                if self.unfinished_round().is_none() && self.is_answered() && plan.earlier == self.earlier() {
                    match self.earned_pass(audit, shared.settings.floor) {
                        Some(pass @ (Pass::Clean { .. } | Pass::Minor { .. })) => self.pass_or_escalate(pass),
                        _ if !self.get_ready(checks, shared) => {}
                        _ if let Some(pass) = self.round_carried_by(plan, &shared.settings).map(Pass::by) => {
                            self.pass_or_escalate(pass)
                        }
                        Some(pass) => self.pass_or_escalate(pass),
                        None if shared.is_unattended => {}
                        None => self.open_next_round(plan, audit, shared),
                    }
                }
            }
        }
    }

    /// Returns whether a round may open now. If not, the review is left saying why.
    fn get_ready(&mut self, checks: Option<&[CiCheck]>, shared: &Shared) -> bool {
        let Some(pull) = &self.position.pull else { return true };
        let (since, terms) = (self.readiness.ci_since.unwrap_or(shared.now), &self.history.terms);
        let unready = match checks {
            _ if pull.draft => Some(Unready::Ci(CiWait::Draft)),
            _ if self.readiness.lacks_approval(&self.position) => Some(Unready::Unapproved),
            None => return false,
            Some(checks) => CiWait::of(checks, terms, since, &shared.settings, shared.now).map(Unready::Ci),
        };
        self.readiness.ci_since = None;
        match unready {
            None => return true,
            Some(Unready::Ci(CiWait::CiRunning { checks, deadline })) if deadline <= shared.now => {
                self.escalations.raise(Escalation::CiOverdue { since: deadline, checks });
            }
            Some(unready) => {
                self.readiness.ci_since =
                    matches!(&unready, Unready::Ci(wait) if wait.ends_at().is_some()).then_some(since);
                self.standing = Some(Standing::Unready(unready));
            }
        }
        false
    }

    fn open_next_round(&mut self, plan: &Plan, audit: &Audit, shared: &Shared) {
        let round = Round {
            number: self.history.rounds.len() as u32 + 1,
            baseline: self.position.baseline.clone(),
            contents: self.history.intent.as_ref().map_or_else(|| self.position.contents(), |intent| intent.of.clone()),
            opened_at: shared.now,
            ended_at: None,
            audit: audit.clone(),
            earlier: plan.earlier.clone(),
            overflow: Overflow::default(),
            fix: plan.fix.clone(),
            attempts: Attempts::default(),
            outcome: Outcome::Open,
        };
        let slots = round.empty_slots(&self.history.jobs, shared.settings.floor);
        let place = |task: &Task| Some(plan.terms.pool.of_slot(task.slot()?, audit.evaluators).clone());
        let slots = Self::propose(slots, place, plan, &shared.settings);
        if let Some(allowances) = self.fund(&slots, false, shared) {
            self.history.rounds.reserve_exact(1);
            self.history.rounds.push(round);
            self.queue(slots, allowances, shared.now);
        }
    }

    /// Closes the open round, tries again or escalates. The baseline has just been read, and is the round's.
    fn advance_round(&mut self, plan: &Plan, audit: &Audit, shared: &Shared) {
        let (settings, last) = (&shared.settings, self.history.rounds.len().saturating_sub(1));
        let number = last as u32 + 1;
        let mut cut_short = self.cut_short(settings.floor);
        cut_short.retain(|task| task.panel().is_some_and(|panel| plan.asks(panel)));
        let cut_short = Self::propose(cut_short, |task| self.pool_for(number, task, settings), plan, settings);
        if !cut_short.is_empty() {
            if !self.is_halted()
                && let Some(allowances) = self.fund(&cut_short, true, shared)
            {
                self.queue(cut_short, allowances, shared.now);
            }
            return;
        }
        // Verdicts that complete the round on its own terms are kept, whatever the new plan asks.
        if self.open_round().is_none() || self.close_if_complete(settings.floor) {
            return;
        }
        self.history.rounds[last].audit = audit.clone();
        if self.close_if_complete(settings.floor) || self.is_draft() {
            return;
        }
        let is_retry = match self.history.rounds[last].step(&self.history.jobs, settings) {
            Step::Continue => false,
            Step::RetryAt(at) if at <= shared.now => true,
            Step::Exhausted => return self.fall_short(Escalation::RoundFellShort),
            Step::Running | Step::RetryAt(_) => return,
        };
        let slots = self.history.rounds[last].empty_slots(&self.history.jobs, settings.floor);
        let slots = Self::propose(slots, |task| self.pool_for(number, task, settings), plan, settings);
        let can_reach_floor = |panel: &Panel| {
            let asked = slots.iter().filter(|own| own.task.panel() == Some(panel)).count();
            self.history.jobs.verdicts(number, panel).count() + asked >= settings.floor
        };
        if !audit.gating().all(can_reach_floor) {
            return self.fall_short(Escalation::RoundFellShort);
        }
        let Some(allowances) = self.fund(&slots, true, shared) else { return };
        if is_retry {
            self.history.rounds[last].attempts.begin_next();
        }
        self.queue(slots, allowances, shared.now);
    }

    fn close_if_complete(&mut self, floor: usize) -> bool {
        let jobs = &self.history.jobs;
        let Some(&Round { number, .. }) = self.open_round().filter(|round| round.could_close(jobs, floor)) else {
            return false;
        };
        self.collect_findings();
        let has_findings = self.history.findings.iter().any(|finding| finding.round == number);
        self.end_round(if has_findings { Outcome::Findings } else { Outcome::Clean });
        true
    }

    /// Makes findings of what the unfinished round's verdicts have raised since this was last done.
    pub(super) fn collect_findings(&mut self) {
        let Some(Round { number, audit, .. }) = self.unfinished_round().cloned() else { return };
        let mut verdicts = Vec::new();
        for panel in audit.raising() {
            let jobs =
                (1..).zip(&mut self.history.jobs.0).filter(|(_, job)| job.is_on(number, panel) && !job.is_collected);
            for (job_number, job) in jobs.filter(|(_, job)| job.has_raised()) {
                job.is_collected = true;
                verdicts.extend(job.verdict().map(|axes| (job_number, axes.to_vec())));
            }
        }
        self.add_findings(number, Merged::of(verdicts.iter().map(|(job, axes)| (*job, &axes[..]))));
    }

    pub(super) fn end_round(&mut self, outcome: Outcome) {
        self.history.rounds.last_mut().into_iter().for_each(|round| round.end(outcome));
    }

    /// Any finding that is new withdraws a pass.
    pub(super) fn add_findings(&mut self, round: u32, raised: Vec<Merged>) {
        let round = &mut self.history.rounds[round as usize - 1];
        if self.history.findings.add(round, raised) {
            if round.is_complete() {
                round.outcome = Outcome::Findings;
            }
            self.standing.take_if(|standing| matches!(standing, Standing::Passed(_)));
        }
    }

    fn queue(&mut self, slots: Vec<Proposal>, allowances: Vec<Allowance>, now: Timestamp) {
        let Some(Round { number, audit, attempts, .. }) = self.history.rounds.last() else { return };
        let jobs = &mut self.history.jobs.0;
        for job in jobs.iter_mut().filter(|job| job.attempt < attempts.current && job.verdict().is_some()) {
            job.is_kept |= audit.panels.iter().any(|panel| job.is_on(*number, panel));
        }
        let job = |(Proposal { task, pool, .. }, allowance)| {
            Job::waiting(*number, attempts.current, task, pool, allowance, now)
        };
        jobs.extend(slots.into_iter().zip(allowances).map(job));
    }
}
