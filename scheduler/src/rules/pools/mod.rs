//! All pools together: which job goes on which queue, and what a pool's answers do to it for every worker at once.

mod admission;
mod bench;
mod head_start;
mod outage;
mod workers;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use brake1_common::{
    answer::{Cause, Stop},
    ids::{JobId, PoolName},
    pool::PoolKind,
};
use jiff::Timestamp;

pub use self::{
    admission::*,
    bench::*,
    head_start::*,
    outage::{Outage, PauseId},
    workers::*,
};
use super::retiming::Retiming;
use crate::config::Settings;

/// The provider's buckets refill within a minute.
const LONGEST_EASING: Duration = Duration::from_mins(1);
/// So many of a command's brief refusals in a row are asked again before its pool pauses, after this long unless the
/// provider names a time.
const REFUSALS_IN_PLACE: u32 = 2;
const WAIT_IN_PLACE: Duration = Duration::from_millis(500);
/// A job that benched workers keep taking is published again after this long, doubling up to a second or so.
const FIRST_BOUNCE: Duration = Duration::from_millis(5);
const MOST_DOUBLINGS_OF_A_BOUNCE: u32 = 8;

/// A job as the pools list it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveJob {
    pub id: JobId,
    pub pool: PoolName,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting(WaitingJob),
    Running { since: Timestamp },
}

#[derive(Debug, Default)]
pub struct Pools {
    pools: BTreeMap<PoolName, Admission>,
    pub workers: Workers,
    /// The outages of these pools are to be stored.
    pub changed: BTreeSet<PoolName>,
    has_new_pause: bool,
}

impl Pools {
    pub fn new(outages: Vec<(PoolName, Outage)>) -> Self {
        let mut pools = Self::default();
        outages.into_iter().for_each(|(pool, outage)| pools.of(&pool).outage = Some(outage));
        pools
    }

    pub fn get(&self, pool: &PoolName) -> Option<&Admission> {
        self.pools.get(pool)
    }

    fn of(&mut self, pool: &PoolName) -> &mut Admission {
        self.pools.entry(pool.clone()).or_default()
    }

    pub fn outage(&self, pool: &PoolName) -> Option<&Outage> {
        self.get(pool)?.outage.as_ref()
    }

    /// The pool on whose queue the job is.
    pub fn queued_on(&self, job: &JobId) -> Option<&PoolName> {
        self.pools.iter().find(|(_, pool)| pool.queued.contains_key(job)).map(|(name, _)| name)
    }

    /// Replaces the jobs that are listed for one review. Returns those that are no longer listed.
    pub fn relist(&mut self, listed: &mut Vec<LiveJob>, current: Vec<LiveJob>, now: Timestamp) -> Vec<LiveJob> {
        let is_same = |one: &LiveJob, other: &LiveJob| one.id.number == other.id.number && one.pool == other.pool;
        let gone: Vec<_> = listed.extract_if(.., |old| !current.iter().any(|new| is_same(old, new))).collect();
        gone.iter().for_each(|job| self.restage(job, Some(&job.stage), None, now));
        for job in current.iter().filter(|job| !listed.contains(job)) {
            let before = listed.iter().find(|old| is_same(old, job));
            self.restage(job, before.map(|old| &old.stage), Some(&job.stage), now);
        }
        *listed = current;
        gone
    }

    /// A job that still waits keeps its spot on a queue.
    fn restage(
        &mut self,
        LiveJob { id, pool, .. }: &LiveJob,
        from: Option<&Stage>,
        to: Option<&Stage>,
        now: Timestamp,
    ) {
        match to {
            Some(Stage::Running { .. }) => self.workers.heard.insert(id.clone(), now),
            _ => self.workers.heard.remove(id),
        };
        if let Some(queue) = self.pools.values_mut().map(|pool| &mut pool.queued).find(|queue| queue.contains_key(id)) {
            if let Some((Stage::Waiting(job), queued)) = to.zip(queue.get_mut(id)) {
                return queued.job.clone_from(job);
            }
            queue.remove(id);
        }
        let pool = self.of(pool);
        match from {
            Some(Stage::Waiting(job)) => pool.remove(job),
            Some(Stage::Running { .. }) => drop(pool.running.remove(id)),
            None => {}
        }
        match to {
            Some(Stage::Waiting(job)) => pool.add(job.clone()),
            Some(Stage::Running { since }) => drop(pool.running.insert(id.clone(), *since)),
            None => {}
        }
    }

    /// The jobs to publish now: those that there is room for, and those that stayed unclaimed for a lease.
    pub fn admit(&mut self, settings: &Settings, now: Timestamp) -> Vec<(PoolName, JobId)> {
        let mut admitted = Vec::new();
        for (name, pool) in &mut self.pools {
            for (id, queued) in pool.queued.iter_mut().filter(|(_, job)| job.publish_at <= now) {
                queued.publish_at = now + settings.lease;
                admitted.push((name.clone(), id.clone()));
            }
        }
        let mut fill = |pools: &mut Self, name: &PoolName, home: &PoolName| {
            let outage = pools.outage(name).cloned();
            for _ in 0..pools.of(name).room(settings.pools[name].concurrency, now) {
                let Some(job) = pools.of(home).take_next(outage.as_ref(), now) else { return };
                admitted.push((name.clone(), job.id.clone()));
                let queued = QueuedJob { job, home: home.clone(), publish_at: now + settings.lease, bounces: 0 };
                pools.of(name).queued.insert(queued.job.id.clone(), queued);
            }
        };
        // Every pool serves its own jobs before it stands in for another.
        settings.pools.keys().for_each(|home| fill(self, home, home));
        for home in settings.pools.keys() {
            let chain = || settings.with_fallbacks(home).map(|(name, _)| name);
            for (failed, fallback) in chain().zip(chain().skip(1)) {
                if !self.of(failed).is_down() {
                    break;
                }
                fill(self, fallback, home);
            }
        }
        admitted
    }

    /// A benched worker has taken the job off the queue. The broker deals in turn, so the next copy goes to another.
    pub fn publish_again(&mut self, job: &JobId, now: Timestamp) {
        if let Some(queued) = self.pools.values_mut().find_map(|pool| pool.queued.get_mut(job)) {
            queued.publish_at = now + FIRST_BOUNCE * (1 << queued.bounces.min(MOST_DOUBLINGS_OF_A_BOUNCE));
            queued.bounces += 1;
        }
    }

    /// The times of the jobs themselves follow when their reviews list them again.
    pub(super) fn retime(&mut self, retiming: Retiming) {
        for (name, pool) in &mut self.pools {
            let queued = pool.queued.values_mut().map(|queued| &mut queued.publish_at);
            queued.chain(&mut pool.eased_until).chain(&mut pool.last_good_start).for_each(|time| retiming.past(time));
            if let Some(outage) = &mut pool.outage {
                let before = outage.until;
                outage.retime(retiming);
                self.changed.extend((outage.until != before).then(|| name.clone()));
            }
        }
        self.workers.retime(retiming);
    }

    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let of_pool = |pool: &Admission| {
            let republish = pool.queued.values().map(|queued| queued.publish_at).min();
            [republish, pool.pause(now).and_then(Outage::resume_at), pool.eased_until.filter(|until| now < *until)]
        };
        self.pools.values().flat_map(of_pool).flatten().min()
    }

    /// The outage that ends first, if neither the pool nor any fallback of it would take a job now.
    pub fn stoppage(&self, pool: &PoolName, settings: &Settings, now: Timestamp) -> Option<(&PoolName, &Outage)> {
        let stopped = |name| {
            let (name, pool) = self.pools.get_key_value(name)?;
            Some((name, pool.known_fault(now).filter(|_| pool.room(usize::MAX, now) == 0)?))
        };
        let all: Option<Vec<_>> = settings.with_fallbacks(pool).map(|(name, _)| stopped(name)).collect();
        all?.into_iter().min_by_key(|(_, outage)| outage.resume_at().unwrap_or(Timestamp::MAX))
    }

    /// The jobs that no pool would take, if a pause has begun since this was last asked.
    pub fn newly_stalled(&mut self, settings: &Settings, now: Timestamp) -> Vec<WaitingJob> {
        let has_new_pause = std::mem::take(&mut self.has_new_pause);
        let stopped =
            settings.pools.keys().filter(|home| has_new_pause && self.stoppage(home, settings, now).is_some());
        stopped.filter_map(|home| self.get(home)).flat_map(Admission::waiting).cloned().collect()
    }

    /// Running jobs finish, and no other starts until the pool is resumed.
    pub fn pause(&mut self, pool: &PoolName, why: Stop, now: Timestamp) {
        self.begin_pause(pool, Outage::by_the_operator(why, now));
    }

    /// Ends a pause at once if `should` agrees. The pool still reopens with one probe.
    pub fn resume(&mut self, pool: &PoolName, should: fn(Cause) -> bool, now: Timestamp) {
        if let Some(outage) = self.of(pool).outage.as_mut().filter(|outage| should(outage.stop.cause)) {
            outage.end_pause(now);
            self.changed.insert(pool.clone());
        }
    }

    /// The pool said no to a job. Returns the outage if the operator should hear of it.
    pub fn refused(
        &mut self,
        pool: &PoolName,
        refusal: &Refused,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Outage> {
        let stop = refusal.stop.clone().shortened();
        // brake1's own agent and Claude Code have asked again by themselves.
        let is_command = settings.pools.get(pool).is_some_and(|pool| pool.kind == PoolKind::Command);
        let own = self.of(pool);
        own.refusals_since_a_verdict += 1;
        if is_command && stop.is_brief() && !own.is_down() && own.refusals_since_a_verdict <= REFUSALS_IN_PLACE {
            self.ease_off(pool, stop.retry_after.unwrap_or(WAIT_IN_PLACE.min(settings.retry_delay)), now);
            return None;
        }
        let mut outage = Outage::after(self.outage(pool), &stop, refusal.started_at, settings.retry_delay, now)?;
        outage.last_probe = Some(refusal.job.clone());
        let news = outage.take_news().then(|| outage.clone());
        self.begin_pause(pool, outage);
        news
    }

    /// Whether a job's refusal is its own: others have got through since its last one, and the pool is not flapping.
    pub fn singles_out(&self, pool: &PoolName, refusal: &Refused, last_refused_at: Option<Timestamp>) -> bool {
        let others_got_through =
            last_refused_at.is_some() && self.get(pool).and_then(|pool| pool.last_good_start) >= last_refused_at;
        others_got_through && self.outage(pool).is_none_or(|outage| outage.has_tried_since(refusal.started_at))
    }

    fn begin_pause(&mut self, pool: &PoolName, outage: Outage) {
        (self.of(pool).outage, self.has_new_pause) = (Some(outage), true);
        self.withdraw(pool);
        self.changed.insert(pool.clone());
    }

    /// No worker serves the queue of a pool that a reload has removed.
    pub(super) fn withdraw_from_all_but(&mut self, settings: &Settings) {
        let removed = Vec::from_iter(self.pools.keys().filter(|pool| !settings.pools.contains_key(*pool)).cloned());
        removed.iter().for_each(|pool| self.withdraw(pool));
    }

    /// The jobs on the pool's queue wait again, and a claim of one is refused.
    fn withdraw(&mut self, pool: &PoolName) {
        for QueuedJob { job, home, .. } in std::mem::take(&mut self.of(pool).queued).into_values() {
            self.of(&home).add(job);
        }
    }

    /// A job that started at `started_at` has returned a verdict.
    pub fn got_through(&mut self, name: &PoolName, started_at: Timestamp, settings: &Settings, now: Timestamp) {
        let (concurrency, pool) = (settings.pools.get(name).map_or(1, |pool| pool.concurrency), self.of(name));
        (pool.last_good_start, pool.refusals_since_a_verdict) = (pool.last_good_start.max(Some(started_at)), 0);
        let Some(outage) = pool.outage.as_mut().filter(|outage| outage.has_tried_since(started_at)) else { return };
        let before = (outage.is_down(), outage.width);
        outage.widen(concurrency);
        let may_flap = outage.is_shaky(now) && outage.stop.cause != Cause::OperatorsPause;
        let is_over = outage.width >= concurrency && !may_flap;
        if is_over || before != (false, outage.width) {
            pool.outage.take_if(|_| is_over);
            self.changed.insert(name.clone());
        }
        if before.0 {
            // What all the workers had met is over.
            self.workers.end_waits(|access| matches!(access, Access::Pool(own) if own == name), now);
        }
    }

    /// After a lone short rate limit it is enough that the probe's response begins.
    pub fn response_began(&mut self, pool: &PoolName, started_at: Timestamp, settings: &Settings, now: Timestamp) {
        if self.outage(pool).is_some_and(|outage| outage.is_slight && outage.is_down()) {
            self.got_through(pool, started_at, settings, now);
        }
    }

    pub fn ease_off(&mut self, name: &PoolName, duration: Duration, now: Timestamp) {
        let pool = self.of(name);
        pool.eased_until = pool.eased_until.max(Some(now + duration.min(LONGEST_EASING)));
        self.withdraw(name);
    }
}

/// A pool's no to one job.
pub struct Refused {
    pub job: JobId,
    pub started_at: Timestamp,
    pub stop: Stop,
}
