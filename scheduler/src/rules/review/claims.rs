//! Grants each job once, and follows it through its worker's heartbeats.

use std::{sync::Arc, time::Duration};

use brake1_common::{
    ids::{FindingId, PoolName},
    models::Class,
    pool::PoolKind,
    wire::{self, Claim, Grant, Progress, Reply},
};
use jiff::Timestamp;

use super::{Booked, Job, JobState, Review, Run, Shared, Task};
use crate::rules::{
    money::cost_of_a_request,
    pools::{Access, Start},
};

const CLAIM_PATIENCE: Duration = Duration::from_secs(10);

/// A claim that waits for a read of the forge.
#[derive(Clone, Debug)]
pub(super) struct WaitingClaim {
    pub claim: Claim,
    pool: PoolName,
    pub until: Timestamp,
}

enum Ungranted {
    Refuse,
    /// The job is for another worker.
    Benched,
    ReadFirst {
        lacks_instrument: bool,
    },
}

/// What a worker must have access to, to run this job.
fn needs(job: &Job, pool: &PoolName, repo: &str) -> Vec<Access> {
    let repo = job.is_evaluator().then(|| Access::Repository(repo.to_owned()));
    [Access::Pool(pool.clone())].into_iter().chain(repo).collect()
}

impl Review {
    pub(in crate::rules) fn claim(&mut self, claim: Claim, pool: PoolName, shared: &mut Shared) {
        match self.grant(&claim, &pool, shared) {
            Ok(_)
                if !self.history.jobs.named(&claim.job).is_some_and(Job::is_running) && !self.reserve_again(shared) =>
            {
                shared.reply(claim, Reply::Refuse);
            }
            Ok(grant) => {
                self.start(&claim, &grant, shared);
                shared.reply(claim, Reply::Grant(Arc::new(grant)));
            }
            Err(Ungranted::Benched) => {
                shared.pools.publish_again(&claim.job, shared.now);
                shared.reply(claim, Reply::Refuse);
            }
            Err(Ungranted::Refuse) => return shared.reply(claim, Reply::Refuse),
            Err(Ungranted::ReadFirst { lacks_instrument }) => {
                if lacks_instrument {
                    self.mark_for_plan();
                }
                if self.claims.iter().all(|waiting| waiting.claim != claim) {
                    self.claims.push(WaitingClaim { claim, pool, until: shared.now + CLAIM_PATIENCE });
                    self.reads.want();
                }
            }
        }
        self.update(shared);
    }

    pub(super) fn answer_waiting_claims(&mut self, shared: &mut Shared) {
        for WaitingClaim { claim, pool, .. } in std::mem::take(&mut self.claims) {
            self.claim(claim, pool, shared);
        }
    }

    /// A worker takes no other job while it waits for an answer, so one host that hangs would stall all of them.
    pub(in crate::rules) fn refuse_overdue_claims(&mut self, shared: &mut Shared) {
        let now = shared.now;
        for WaitingClaim { claim, .. } in self.claims.extract_if(.., |waiting| waiting.until <= now) {
            self.reads.note_slow();
            shared.reply(claim, Reply::Refuse);
        }
    }

    fn grant(&self, claim: &Claim, name: &PoolName, shared: &Shared) -> Result<Grant, Ungranted> {
        let (job, pool) =
            self.history.jobs.named(&claim.job).zip(shared.settings.pools.get(name)).ok_or(Ungranted::Refuse)?;
        let task = self.task_of(job);
        let read_first = Ungranted::ReadFirst { lacks_instrument: task.is_none() };
        let jobs = &self.history.jobs;
        let (model, price, resumes) = match &job.state {
            // The grant was lost on its way, so the same claim gets it again.
            JobState::Running(run) if run.claim == *claim => (&run.model, run.price, run.resumes),
            JobState::Waiting { .. } if shared.pools.queued_on(&claim.job) == Some(name) => {
                let repo = job.is_evaluator().then_some(self.subject.repo.as_str());
                if shared.pools.workers.is_benched(claim.worker, name, repo, shared.settings.lease, shared.now) {
                    return Err(Ungranted::Benched);
                }
                if job.is_evaluator() && (self.planning.is_due || !self.reads.is_fresh(shared.now)) {
                    return Err(read_first);
                }
                (&pool.model, pool.price, jobs.to_resume(&claim.job, &pool.model))
            }
            _ => return Err(Ungranted::Refuse),
        };
        Ok(Grant {
            task: task.ok_or(if self.reads.problem().is_some() { Ungranted::Refuse } else { read_first })?,
            repo: self.subject.repo.clone(),
            credential: None,
            earlier: None,
            baseline: self.history.rounds[job.round as usize - 1].baseline.clone(),
            round: job.round,
            attempt: job.attempt,
            pool: name.clone(),
            model: model.clone(),
            window: self
                .sizing()
                .under(&self.history.terms.pool, &shared.settings)
                .window()
                .map_or(pool.window, |learned| learned.min(pool.window)),
            allowance: job.allowance.usd.min(pool.max_job),
            left_if_resumed: resumes.map(|_| pool.max_job - jobs.spent_before(&claim.job, resumes)),
            price,
            timeout: pool.timeout,
            lease: shared.settings.lease,
        })
    }

    /// None while the instrument is not in memory. The writer adds a recurrence check's prompt on the way out.
    fn task_of(&self, job: &Job) -> Option<wire::Task> {
        let shown = |ids: &[FindingId]| {
            let findings = &self.history.findings;
            ids.iter().filter_map(|id| findings.named(*id)).map(|finding| findings.shown(finding)).collect()
        };
        Some(match &job.task {
            Task::Evaluate { slot, panel } => {
                let instrument = self.reads.plan.as_ref()?.instrument(&panel.instrument)?.clone();
                wire::Task::Evaluate { slot: *slot, instrument }
            }
            Task::Recurrence { findings, settled } => {
                wire::Task::Recurrence { prompt: String::new(), findings: shown(findings), settled: shown(settled) }
            }
        })
    }

    fn start(&mut self, claim: &Claim, grant: &Grant, shared: &mut Shared) {
        shared.pools.workers.heard.insert(claim.job.clone(), shared.now);
        let start = self.history.jobs.named(&claim.job).and_then(|job| self.start_of(job, &shared.settings));
        let (jobs, follows) = (&mut self.history.jobs, start == Some(Start::Follows));
        let resumes = jobs.to_resume(&claim.job, &grant.model);
        let Some(job) = jobs.named_mut(&claim.job).filter(|job| !job.is_running()) else { return };
        shared.pools.workers.note_try(
            claim.worker,
            &needs(job, &grant.pool, &grant.repo),
            &shared.settings,
            shared.now,
        );
        let pool = shared.settings.pools.get(&grant.pool);
        job.pool = grant.pool.clone();
        job.state = JobState::Running(Run {
            claim: claim.clone(),
            started_at: shared.now,
            model: grant.model.clone(),
            declared_class: pool.map(|pool| pool.class).filter(|_| Class::of(&grant.model).is_none()),
            price: grant.price,
            usage: None,
            uncounted: Default::default(),
            reported: false,
            one_request: pool
                .filter(|pool| pool.kind != PoolKind::Command)
                .map(|_| cost_of_a_request(grant.task.bytes(), grant.price)),
            timeout: grant.timeout,
            is_dead: false,
            leads: !follows && job.shares_a_cache(&shared.settings),
            booked: Booked::Nothing,
            resumes,
            transcript: None,
        });
    }

    /// Returns whether the job should go on.
    pub(in crate::rules) fn progress(&mut self, Progress { claim, pulse }: &Progress, shared: &mut Shared) -> bool {
        let Some(job) = self.history.jobs.named_mut(&claim.job) else { return false };
        let (is_running, pool) = (job.is_running(), job.pool.clone());
        let Some(run) = job.run_of(claim) else { return false };
        let (before, started_at) = ((run.usage, run.leads), run.started_at);
        run.note_usage(pulse.usage);
        run.leads &= !pulse.has_begun;
        let has_guessed = run.uncounted < pulse.uncounted;
        run.uncounted = run.uncounted.max(pulse.uncounted);
        if (run.usage, run.leads) != before || has_guessed {
            self.update(shared);
        }
        self.note_access(claim, &pool, started_at, pulse, shared);
        if pulse.has_begun {
            shared.pools.response_began(&pool, started_at, &shared.settings, shared.now);
        }
        pulse.ease_off.into_iter().for_each(|duration| shared.pools.ease_off(&pool, duration, shared.now));
        if is_running {
            shared.pools.workers.heard.insert(claim.job.clone(), shared.now);
        }
        // A job that was given up for lost has been paid for, so it may finish while its answer is of use.
        let job = self.history.jobs.named(&claim.job);
        is_running || job.is_some_and(|job| !job.is_cancelled() && self.needs_answer_of(job) && !self.is_halted())
    }

    pub(super) fn needs_answer_of(&self, job: &Job) -> bool {
        match job.is_evaluator() {
            true => self.unfinished_round().is_some_and(|round| round.number == job.round),
            false => self.recurrence_check.is_some(),
        }
    }
}
