//! Which workers are alive, what each is benched for, and which running jobs have fallen silent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use brake1_common::{
    answer::Stop,
    ids::{JobId, PoolName, ReviewId, WorkerId},
    text::shorten,
    wire::Heartbeat,
};
use jiff::Timestamp;

use super::bench::{Access, Bench};
use crate::{config::Settings, rules::retiming::Retiming};

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct WorkerStatus {
    pub host: String,
    pub places: usize,
    pub jobs: usize,
    pub heard_at: Timestamp,
    #[serde(default)]
    #[schema(required)]
    pub benched: Vec<Bench>,
    /// A worker that names no pools is taken to have them all.
    #[serde(skip)]
    pools: Vec<PoolName>,
    #[serde(skip)]
    reloads: u32,
}

#[derive(Debug, Default)]
pub struct Workers {
    workers: BTreeMap<WorkerId, WorkerStatus>,
    /// When each running job was last heard of.
    pub heard: BTreeMap<JobId, Timestamp>,
    listening: Option<Listening>,
    /// These reviews wait for a worker that can fetch their repository.
    pub awaited_by: BTreeSet<ReviewId>,
    /// Some worker may now do what none could before.
    has_news: bool,
}

/// A run of echoes with no gap in it, neither when they were sent nor when they came back.
#[derive(Clone, Copy, Debug)]
struct Listening {
    since: Timestamp,
    last_sent_at: Timestamp,
    last_heard_at: Timestamp,
}

impl WorkerStatus {
    fn takes_jobs_of(&self, pool: &PoolName) -> bool {
        self.places > 0 && (self.pools.is_empty() || self.pools.contains(pool))
    }

    fn bench_for_pool(&self, pool: &PoolName) -> Option<&Bench> {
        self.benched.iter().find(|bench| matches!(&bench.access, Access::Pool(own) if own == pool))
    }

    fn bench_for_repo(&self, repo: &str) -> Option<&Bench> {
        self.benched.iter().find(|bench| matches!(&bench.access, Access::Repository(own) if own == repo))
    }
}

impl Workers {
    pub fn alive(&self, lease: Duration, now: Timestamp) -> impl Iterator<Item = &WorkerStatus> {
        self.workers.values().filter(move |worker| now < worker.heard_at + lease)
    }

    pub fn hear(&mut self, Heartbeat { worker, host, places, jobs, pools, reloads }: &Heartbeat, now: Timestamp) {
        let own = self.workers.entry(*worker).or_default();
        let is_renewed = *reloads > own.reloads;
        self.has_news |= is_renewed || (own.places == 0 && *places > 0);
        own.benched.retain(|bench| !is_renewed && !bench.has_lapsed(now));
        (own.host, own.places, own.jobs, own.heard_at) = (shorten(host, 255), *places, jobs.len(), now);
        (own.pools, own.reloads) = (pools.clone(), own.reloads.max(*reloads));
    }

    /// Some other worker takes the pool's jobs, and has not failed at them.
    pub fn has_another_for(&self, pool: &PoolName, worker: WorkerId, lease: Duration, now: Timestamp) -> bool {
        let mut others = self.workers.iter().filter(|(id, own)| **id != worker && now < own.heard_at + lease);
        others.any(|(_, other)| other.takes_jobs_of(pool) && other.bench_for_pool(pool).is_none())
    }

    /// Where all workers have failed at a pool, its own pause says when one of them tries again.
    pub fn is_benched(
        &self,
        worker: WorkerId,
        pool: &PoolName,
        repo: Option<&str>,
        lease: Duration,
        now: Timestamp,
    ) -> bool {
        let Some(own) = self.workers.get(&worker) else { return false };
        let waits = |bench: Option<&Bench>| bench.is_some_and(|bench| bench.is_waiting(now));
        waits(repo.and_then(|repo| own.bench_for_repo(repo)))
            || (waits(own.bench_for_pool(pool)) && self.has_another_for(pool, worker, lease, now))
    }

    /// The bench that ends first, if every worker that could take the repository's jobs is benched for it.
    pub fn none_can_fetch(&self, repo: &str, pool: &PoolName, settings: &Settings, now: Timestamp) -> Option<&Bench> {
        let takes_them = |(id, own): &(&WorkerId, &WorkerStatus)| {
            let takes = |name| own.takes_jobs_of(name) && !self.is_benched(**id, name, None, settings.lease, now);
            now < own.heard_at + settings.lease && settings.with_fallbacks(pool).any(|(name, _)| takes(name))
        };
        let benches = self
            .workers
            .iter()
            .filter(takes_them)
            .map(|(_, own)| own.bench_for_repo(repo).filter(|bench| bench.is_waiting(now)));
        benches.collect::<Option<Vec<_>>>()?.into_iter().min_by_key(|bench| bench.until)
    }

    /// A job that started at `started_at` has failed. Returns the host and its bench if it had none before.
    pub fn bench(
        &mut self,
        worker: WorkerId,
        access: Access,
        stop: &Stop,
        started_at: Timestamp,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<(String, Bench)> {
        let own =
            self.workers.entry(worker).or_insert_with(|| WorkerStatus { heard_at: now, ..WorkerStatus::default() });
        let is_news = own.benched.is_empty();
        let last = own.benched.extract_if(.., |bench| bench.access == access).next();
        // Jobs that were under way together all meet the same fault, which is one failure and not several.
        let failures = last.map_or(1, |last| last.failures + u32::from(started_at >= last.failed_at));
        let mut bench = Bench { access, stop: stop.clone().shortened(), failed_at: now, until: now, failures };
        bench.wait(settings.retry_delay, now);
        own.benched.push(bench.clone());
        is_news.then(|| (own.host.clone(), bench))
    }

    /// A benched worker gets one job at a time, until that has shown whether its fault is over.
    pub fn note_try(&mut self, worker: WorkerId, needs: &[Access], settings: &Settings, now: Timestamp) {
        let benches = self.workers.get_mut(&worker).into_iter().flat_map(|own| &mut own.benched);
        benches.filter(|bench| needs.contains(&bench.access)).for_each(|bench| bench.wait(settings.retry_delay, now));
    }

    /// Ends the benches for what a job has used, unless it started before their last failure.
    pub fn restore(&mut self, worker: WorkerId, started_at: Timestamp, has_used: impl Fn(&Access) -> bool) {
        let Some(own) = self.workers.get_mut(&worker) else { return };
        let is_over = |bench: &mut Bench| started_at >= bench.failed_at && has_used(&bench.access);
        self.has_news |= own.benched.extract_if(.., is_over).count() > 0;
    }

    pub fn end_waits(&mut self, should: impl Fn(&Access) -> bool, now: Timestamp) {
        let benches = self.workers.values_mut().flat_map(|own| &mut own.benched);
        benches.filter(|bench| should(&bench.access)).for_each(|bench| bench.until = bench.until.min(now));
        self.has_news = true;
    }

    /// The reviews that may now have a worker.
    pub fn take_awaiting(&mut self) -> BTreeSet<ReviewId> {
        if std::mem::take(&mut self.has_news) { std::mem::take(&mut self.awaited_by) } else { BTreeSet::new() }
    }

    pub(super) fn retime(&mut self, retiming: Retiming) {
        let listening =
            self.listening.iter_mut().flat_map(|run| [&mut run.since, &mut run.last_sent_at, &mut run.last_heard_at]);
        listening.chain(self.heard.values_mut()).for_each(|time| retiming.past(time));
        for WorkerStatus { heard_at, benched, .. } in self.workers.values_mut() {
            let of_benches = benched.iter_mut().flat_map(|bench| [&mut bench.failed_at, &mut bench.until]);
            of_benches.chain([heard_at]).for_each(|time| retiming.past(time));
        }
    }

    /// The scheduler's own message has come back, so any heartbeat sent before it has had its chance to arrive.
    /// Returns the jobs that have been silent for a lease of unbroken listening.
    pub fn echo(&mut self, sent_at: Timestamp, lease: Duration, now: Timestamp) -> Vec<JobId> {
        let since = match self.listening {
            // It was stamped before the clock was set back.
            _ if sent_at > now => return Vec::new(),
            Some(run) if sent_at <= run.last_sent_at => return Vec::new(),
            Some(run) if sent_at <= run.last_sent_at + lease / 2 && now <= run.last_heard_at + lease / 2 => run.since,
            // Echoes that waited out an outage come back all at once, and may be ahead of the heartbeats that did too.
            _ => now,
        };
        self.listening = Some(Listening { since, last_sent_at: sent_at, last_heard_at: now });
        self.workers.retain(|_, worker| now < worker.heard_at + lease);
        let silent = self.heard.iter().filter(|(_, heard)| since.max(**heard) + lease < sent_at);
        silent.map(|(job, _)| job.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn echoes_that_waited_out_an_outage_give_up_no_job_until_a_lease_after_it() {
        let (lease, at) = (Duration::from_secs(4), |second| Timestamp::constant(second, 0));
        let job = JobId { review: ReviewId::try_from("review".to_owned()).unwrap(), number: 1 };
        let mut workers = Workers { heard: [(job.clone(), at(0))].into(), ..Workers::default() };
        workers.echo(at(0), lease, at(0));
        for sent in 1..=15 {
            assert_eq!(workers.echo(at(sent), lease, at(sent.max(11))), []);
        }
        assert_eq!(workers.echo(at(16), lease, at(16)), [job]);
    }
}
