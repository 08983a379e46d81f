//! How a job ends: where its verdict goes, and which stops use up an attempt.

use brake1_common::{
    answer::{Answer, AxisAnswer, Cause, Stop},
    ids::{JobId, PoolName},
    own_stop::OwnStop,
    wire::{Claim, Pulse, Report},
};
use jiff::Timestamp;

use super::{Count, End, Job, JobState, Merged, Notice, Review, Shared, Task, placing::Proposal, verdict};
use crate::rules::pools::{Access, Refused};

/// After being turned away this often while others got through, a job is taken to be at fault itself.
const MAX_SINGLED_OUT: u32 = 5;

impl Review {
    pub(in crate::rules) fn report(&mut self, report: Report, shared: &mut Shared) {
        let Report { claim, answer, pulse, models, transcript } = report;
        // A worker that is told to stop gives up the claims that it still waits on.
        self.claims.retain(|waiting| waiting.claim != claim);
        let is_needed = self.history.jobs.named(&claim.job).is_some_and(|job| self.needs_answer_of(job));
        let Some(job) = self.history.jobs.named_mut(&claim.job) else { return };
        let (task, pool, is_running) = (job.task.clone(), job.pool.clone(), job.is_running());
        let Some(run) = job.run_of(&claim) else { return };
        run.note_usage(pulse.usage);
        (run.reported, run.uncounted) = (true, pulse.uncounted);
        let (started_at, is_billed) = (run.started_at, run.usage.map_or(pulse.has_begun, |usage| usage.tokens() > 0));

        // A pool that has turned the job away has billed no turn of it.
        if let Some(transcript) = transcript.filter(|_| is_billed || !matches!(answer, Answer::Stopped(_))) {
            run.keep(transcript, is_needed, shared);
        }
        let answer = verdict::judge(&task, answer, run, &models);
        if is_billed || !matches!(&answer, Answer::Stopped(stop) if stop.cause.is_the_pools()) {
            shared.count(Count::Job(pool.clone(), started_at.duration_until(shared.now).unsigned_abs()));
        }
        pulse.ease_off.into_iter().for_each(|duration| shared.pools.ease_off(&pool, duration, shared.now));
        // An answer shows that the provider was reached, also where the evaluator does not tell when its response began.
        let has_answered = !matches!(answer, Answer::Stopped(_));
        let shown = Pulse {
            has_begun: pulse.has_begun || has_answered,
            has_fetched: pulse.has_fetched || (has_answered && task.panel().is_some()),
            ..pulse
        };
        self.note_access(&claim, &pool, started_at, &shown, shared);
        if let Answer::Stopped(stop) = &answer
            && let Some(access) = self.lacking_access(stop, &pool, &pulse)
            && shared.bench(claim.worker, access, stop, started_at)
        {
            return if is_running && !is_billed {
                self.queue_again(&claim.job, shared)
            } else {
                self.stop(&claim.job, stop.clone(), shared)
            };
        }
        match answer {
            Answer::Stopped(stop) if !stop.cause.is_the_pools() => return self.stop(&claim.job, stop, shared),
            Answer::Stopped(stop) => {
                let refused = Refused { job: claim.job, started_at, stop };
                if is_running && !is_billed {
                    return self.turn_away(&pool, refused, shared);
                }
                tell_pool(&pool, &refused, shared);
                return self.stop(&refused.job, refused.stop, shared);
            }
            Answer::Axes(axes) => self.take_verdict(&claim.job, axes, shared.now),
            Answer::Recurrences(found) => {
                self.history
                    .jobs
                    .named_mut(&claim.job)
                    .into_iter()
                    .for_each(|job| job.end(End::Verdict(Vec::new()), shared.now));
                self.take_comparison(&task, &found, shared.now);
            }
        }
        shared.pools.got_through(&pool, started_at, &shared.settings, shared.now);
        self.reads.outdate();
        self.update(shared);
    }

    fn take_verdict(&mut self, id: &JobId, axes: Vec<AxisAnswer>, now: Timestamp) {
        let Some(job) = self.history.jobs.named_mut(id) else { return };
        let (number, Task::Evaluate { slot, panel }) = (job.round, job.task.clone()) else { return };
        let round = &self.history.rounds[number as usize - 1];
        let is_late = round.is_complete() && round.audit.raising().any(|own| *own == panel);
        let raised_late = is_late.then(|| Merged::of([(id.number, &axes[..])]));
        job.end(End::Verdict(axes), now);
        job.is_collected = is_late;
        // The verdict may complete a round that waits for the money to replace it.
        self.funding.wait = None;
        if !round.is_complete() {
            self.history.jobs.cancel_surplus(number, &panel, slot, round.audit.evaluators, now);
        }
        raised_late.into_iter().for_each(|raised| self.add_findings(number, raised));
    }

    /// A job that was cancelled or given up for lost has had its end already, and only its usage is news.
    pub(in crate::rules) fn stop(&mut self, id: &JobId, stop: Stop, shared: &mut Shared) {
        let (cause, job) = (stop.cause, self.history.jobs.named_mut(id).filter(|job| job.is_live()));
        let stopped = job.map(|job| {
            job.end(End::Stopped(stop.clone().shortened()), shared.now);
            shared.count(Count::Stop(id.clone(), job.pool.clone(), cause));
            job.clone()
        });
        if let Some(job) = stopped.as_ref().filter(|_| cause == Cause::TooLong) {
            self.note_too_long(job, &stop, shared);
        }
        if cause == Cause::Refusal {
            self.place_waiting_jobs(shared);
        }
        self.reads.outdate();
        self.update(shared);
        // An evaluator that has used no attempt is replaced at once if there is money, and otherwise once its attempt has ended.
        if let Some(job) = stopped.filter(|job| cause.lets_resume() && job.failure().is_none() && job.is_evaluator())
            && let Some(pool) = self.pool_for(job.round, &job.task, &shared.settings)
            && let again = [Proposal { task: job.task.clone(), pool: pool.clone(), estimate: job.allowance.usd }]
            && let Ok(&[allowance]) = self.allowances(&again, true, shared).as_deref()
        {
            self.history.jobs.0.push(Job::waiting(job.round, job.attempt, job.task, pool, allowance, shared.now));
            self.update(shared);
        }
    }

    /// The job has audited nothing, so it waits for the pool again and uses up no attempt.
    fn turn_away(&mut self, pool: &PoolName, refused: Refused, shared: &mut Shared) {
        let Some(job) = self.history.jobs.named_mut(&refused.job) else { return };
        job.refusals += 1;
        job.singled_out += u32::from(shared.pools.singles_out(pool, &refused, job.turned_away_at.replace(shared.now)));
        shared.count(Count::TurnedAway(pool.clone(), refused.stop.cause));
        if job.singled_out >= MAX_SINGLED_OUT {
            return self.stop(&refused.job, OwnStop::SingledOut(&refused.stop).into(), shared);
        }
        tell_pool(pool, &refused, shared);
        self.queue_again(&refused.job, shared);
    }

    fn queue_again(&mut self, id: &JobId, shared: &mut Shared) {
        let Some(job) = self.history.jobs.named_mut(id) else { return };
        job.state = JobState::Waiting { since: shared.now };
        self.place_waiting_jobs(shared);
        self.reads.outdate();
        self.update(shared);
    }

    /// What the worker could not use, if the stop is one that another worker might not have met.
    fn lacking_access(&self, stop: &Stop, pool: &PoolName, pulse: &Pulse) -> Option<Access> {
        match stop.cause {
            Cause::Checkout if pulse.is_cut_off => Some(Access::Repository(self.subject.repo.clone())),
            cause if cause.needs_the_operator() || (cause.is_the_pools() && pulse.is_cut_off) => {
                Some(Access::Pool(pool.clone()))
            }
            _ => None,
        }
    }

    /// A job that has got this far takes its worker off the bench.
    pub(super) fn note_access(
        &self,
        claim: &Claim,
        pool: &PoolName,
        started_at: Timestamp,
        pulse: &Pulse,
        shared: &mut Shared,
    ) {
        shared.pools.workers.restore(claim.worker, started_at, |access| match access {
            Access::Repository(repo) => pulse.has_fetched && *repo == self.subject.repo,
            Access::Pool(name) => pulse.has_begun && name == pool,
        });
    }
}

fn tell_pool(pool: &PoolName, refused: &Refused, shared: &mut Shared) {
    if let Some(outage) = shared.pools.refused(pool, refused, &shared.settings, shared.now) {
        shared.tell(Notice::Outage(pool.clone(), outage));
    }
}
