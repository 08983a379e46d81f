//! After each event a review takes the steps that need no reading, and brings the pools and budgets into line with it.

use brake1_common::{ids::JobId, own_stop::OwnStop, usage::Money, wire::Reply};
use jiff::Timestamp;

use super::{Action, Count, FundingWait, Job, JobState, Notice, Outcome, Review, Shared, attempts::Step};
use crate::rules::{
    money::Waiter,
    pools::{Bench, LiveJob, Stage, Start, WaitingJob},
};

impl Review {
    /// Joins the gate after a restart. Instruments are not stored, and the configuration may have changed.
    pub(in crate::rules) fn wake(&mut self, shared: &mut Shared) {
        if self.history.jobs.iter().any(Job::is_live) {
            self.mark_for_plan();
        }
        if self.history.terms.operators_policy.as_ref().is_some_and(|own| *own != shared.settings.policy_digest) {
            self.meet_new_policy();
        }
        self.update(shared);
    }

    /// The workers ran in this very process before it ended, so none of the review's jobs can be running still.
    pub(in crate::rules) fn bury_jobs(&mut self, shared: &mut Shared) {
        let jobs = &mut self.history.jobs;
        let running = Vec::from_iter(jobs.live(&self.id).filter(|(_, job)| job.is_running()).map(|(id, _)| id));
        jobs.0.iter_mut().for_each(Job::note_dead);
        running.iter().for_each(|job| self.stop(job, OwnStop::ProcessEnded.into(), shared));
        self.update(shared);
    }

    /// After a restart or a reload, what jobs had reserved may be gone, so those that wait ask again.
    pub(in crate::rules) fn yield_if_overdrawn(&mut self, shared: &mut Shared) {
        if shared.budgets.is_overdrawn(&self.subject.repo) {
            let has_begun = self.history.jobs.any_running();
            self.history.jobs.cancel(shared.now, |_| !has_begun);
            self.reservation.is_released = has_begun;
            self.update(shared);
        }
    }

    /// The review's turn for money has come. It reads the forge before it spends any.
    pub(in crate::rules) fn set_aside(&mut self, need: Money) {
        self.reservation.set_aside = need;
        self.mark_for_plan();
    }

    pub(in crate::rules) fn may_leave_memory(&self) -> bool {
        self.is_at_rest() && self.reads.is_idle() && self.reservation.total == Money(0)
    }

    pub(in crate::rules) fn update(&mut self, shared: &mut Shared) {
        self.cancel_if_halted(shared.now);
        let times_out_at = self.history.jobs.time_out(shared.now);
        self.drop_jobs_that_need_not_wait(shared);
        let reports_due_by = self.history.jobs.reports_due_by(shared.settings.lease, shared.now);
        self.funding.wait.take_if(|wait| *wait == FundingWait::Reports && reports_due_by.is_none());
        self.account(shared);
        self.divide_again(shared);
        self.show_findings_in_hand();
        self.advance_recurrence_check(shared);
        self.watch_length(shared);
        self.show_findings_in_hand();
        self.queue_for_money(shared);
        self.account(shared);
        let head_start_ends =
            self.history.jobs.end_head_starts(&shared.pools.workers, shared.settings.lease, shared.now);
        let bench_ends = self.unfetchable(shared, shared.now).map(|bench| bench.until);
        if bench_ends.is_some() {
            shared.pools.workers.awaited_by.insert(self.id.clone());
        }
        self.update_at = [head_start_ends, reports_due_by, times_out_at, bench_ends].into_iter().flatten().min();
        for round in self.history.rounds.iter_mut().filter(|own| own.outcome != Outcome::Open && own.ended_at.is_none())
        {
            round.ended_at = Some(shared.now);
            let took = round.opened_at.duration_until(shared.now).unsigned_abs();
            shared.count(Count::Round { review: self.id.clone(), number: round.number, outcome: round.outcome, took });
        }
        self.list_jobs(shared);
        if let Some(escalation) = self.escalations.update_log(&self.history.moves, shared.now) {
            shared.count(Count::Escalation(escalation.cause()));
            shared.tell(Notice::Escalation(self.id.clone(), escalation.clone()));
        }
        shared.changed.insert(self.id.clone());
    }

    /// Whoever decides an escalation sees all that was raised, also by a short round or before a check for repeats.
    fn show_findings_in_hand(&mut self) {
        if self.escalations.current().is_some() {
            self.collect_findings();
            self.history.findings.heads_mut().for_each(|finding| finding.is_shown = true);
        }
    }

    fn drop_jobs_that_need_not_wait(&mut self, shared @ Shared { settings, pools, .. }: &Shared) {
        let jobs = &self.history.jobs;
        let can_go_on = |job: &Job| {
            job.is_running() || (job.is_live() && pools.stoppage(&job.pool, settings, shared.now).is_none())
        };
        // With the floor in hand, a round does not sit out a pause for the sake of further verdicts.
        let has_enough = (self.open_round()).is_some_and(|round| {
            !jobs.evaluators(round.number).any(can_go_on) && round.has_floor(jobs, settings.floor)
        });
        // Jobs that cannot start must not keep the money from reviews that can. They are made again afterwards.
        let is_stuck = self.reads.problem().is_some() && !self.reads.is_briefly_unreadable();
        if has_enough || (is_stuck && !settings.budgets.is_empty()) {
            self.history.jobs.cancel(shared.now, |job| job.is_evaluator() && !job.is_running());
        }
    }

    /// Books what ended jobs have cost, and reserves what live ones may.
    fn account(&mut self, shared: &mut Shared) {
        let (lease, today) = (shared.settings.lease, shared.budgets.today());
        self.reservation.move_to(&self.subject.repo, &mut shared.budgets);
        for job in &mut self.history.jobs.0 {
            if let Some(charge) = job.take_charge(&self.reservation.repo, today, lease, shared.now) {
                shared.budgets.book(&charge);
                shared.count(Count::Charge(Box::new(charge)));
            }
        }
        let jobs = &self.history.jobs;
        let cannot_start = || {
            let is_paused = |job: &Job| shared.pools.stoppage(&job.pool, &shared.settings, shared.now).is_some();
            jobs.iter().filter(|job| job.is_waiting()).all(is_paused) || self.unfetchable(shared, shared.now).is_some()
        };
        let is_released = jobs.iter().any(Job::is_waiting) && (self.reservation.is_released || cannot_start());
        let reserving = jobs.iter().filter(|job| !(is_released && job.is_waiting()));
        self.reservation.resize(reserving.map(|job| job.reserved(lease, shared.now)).sum(), &mut shared.budgets);
        self.reservation.is_released = is_released;
    }

    /// The review keeps money from others for jobs that wait.
    pub(in crate::rules) fn reserves_money(&self) -> bool {
        !self.reservation.is_released && self.reservation.total > Money(0)
    }

    /// The bench that ends first, while the review has evaluators that wait and no worker can fetch its repository.
    pub(super) fn unfetchable<'a>(
        &self,
        Shared { pools, settings, .. }: &'a Shared,
        now: Timestamp,
    ) -> Option<&'a Bench> {
        let mut waiting = self.history.jobs.iter().filter(|job| job.is_waiting() && job.is_evaluator());
        waiting.find_map(|job| pools.workers.none_can_fetch(&self.subject.repo, &job.pool, settings, now))
    }

    fn queue_for_money(&mut self, shared: &mut Shared) {
        let waiter = match self.funding.wait {
            Some(FundingWait::Budget { need, finishes_work }) if !self.is_closed && !self.reads.is_blocked() => {
                let (opened_at, review, repo) = (self.opened_at, self.id.clone(), self.reservation.repo.clone());
                Some(Waiter { opened_at, review, repo, need, finishes_work })
            }
            _ => None,
        };
        self.reservation.wait(waiter, self.planning.is_due, &mut shared.budgets);
    }

    fn list_jobs(&mut self, shared: &mut Shared) {
        let live = self.history.jobs.live(&self.id);
        let listed = |(id, job): (JobId, &Job)| {
            Some(LiveJob { stage: self.stage(&id, job, shared)?, pool: job.pool.clone(), id })
        };
        let current = live.filter_map(listed).collect();
        for gone in shared.pools.relist(&mut self.listed_jobs, current, shared.now) {
            if let Some(run) = self.history.jobs.named(&gone.id).filter(|job| job.is_cancelled()).and_then(Job::run) {
                shared.reply(run.claim.clone(), Reply::Cancel);
            }
        }
    }

    /// A job that could not be granted now is not listed, since it would only take up a worker's place.
    fn stage(&self, id: &JobId, job: &Job, shared @ Shared { settings, now, .. }: &Shared) -> Option<Stage> {
        let (jobs, start) = (&self.history.jobs, self.start_of(job, settings));
        match &job.state {
            JobState::Running(run) => Some(Stage::Running { since: run.started_at }),
            _ if start == Some(Start::NotYet) || (job.is_evaluator() && self.reads.is_blocked()) => None,
            _ if jobs.awaits_turns(id, settings.lease, *now) => None,
            _ if job.is_evaluator() && self.unfetchable(shared, *now).is_some() => None,
            JobState::Waiting { since } => Some(Stage::Waiting(WaitingJob {
                starts_afresh: !jobs.iter().any(|own| own.round == job.round && own.verdict().is_some()),
                since: *since,
                id: id.clone(),
                repo: self.reservation.repo.clone(),
                follows: start == Some(Start::Follows),
                attempts_left: self.attempts_of(job.round, &job.task).left(),
                refusals: job.refusals,
            })),
            JobState::Ended { .. } => None,
        }
    }

    pub(super) fn has_admitted_job(&self, shared: &Shared) -> bool {
        let is_admitted =
            |job: &LiveJob| matches!(job.stage, Stage::Running { .. }) || shared.pools.queued_on(&job.id).is_some();
        self.listed_jobs.iter().any(is_admitted)
    }

    /// Asks for a read if one is due. Returns when the review next needs an update without an event.
    pub(in crate::rules) fn plan_ahead(&mut self, shared: &mut Shared) -> Option<Timestamp> {
        let mut read_due = self.read_due(shared);
        if read_due.take_if(|due| *due <= shared.now).is_some() {
            let read = self.begin_read(shared);
            shared.actions.push(Action::Read(Box::new(read)));
        }
        if !self.has_admitted_job(shared) {
            // A long outage would otherwise keep the diff and context of every waiting review in memory.
            self.reads.plan = None;
        }
        let is_funded = self.funding.wait.is_none() && !self.escalations.is_for_money();
        let check_due = self.recurrence_step(&shared.settings).and_then(Step::retry_at).filter(|_| is_funded);
        let claim_due = self.claims.first().map(|waiting| waiting.until);
        [read_due, check_due, claim_due, self.update_at].into_iter().flatten().min()
    }
}
