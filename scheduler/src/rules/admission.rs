//! Which of a pool's waiting jobs may go on the queue, and how a pool that says no is waited for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use brake1_common::{answer::Stop, ids::JobId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::job::{Job, JobState};

const LONGEST_OWN_WAIT: Duration = Duration::from_mins(15);
/// A probe costs nothing, so even a provider that names next month is asked again daily.
const LONGEST_NAMED_WAIT: Duration = Duration::from_hours(24);

/// The last time that a pool said no. It lasts until the pool is back at its full width.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    pub(super) stop: Stop,
    pub(super) until: Timestamp,
    /// Refusals in a row, which make the waits grow.
    strikes: u32,
    /// How many jobs may run once the wait is over: one probe, then twice as many with each verdict.
    width: usize,
}

/// Only the outage is stored. The rest is an index of the reviews' jobs.
#[derive(Debug, Default)]
pub(super) struct Lane {
    pub outage: Option<Outage>,
    /// Longest waiting first. A job that is turned away goes to the back, so the next probe is another.
    waiting: BTreeSet<(Timestamp, JobId)>,
    /// With the time at which each was last published.
    queued: BTreeMap<JobId, Timestamp>,
    /// With the time at which each started.
    running: BTreeMap<JobId, Timestamp>,
    /// The latest start of a job that went on to return a verdict.
    last_good_start: Option<Timestamp>,
}

/// What a lane needs to know of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Waiting(Timestamp),
    Running(Timestamp),
}

impl Place {
    pub fn of(job: &Job) -> Option<Self> {
        match &job.state {
            JobState::Waiting { since } => Some(Self::Waiting(*since)),
            JobState::Running(run) => Some(Self::Running(run.started_at)),
            JobState::Ended { .. } => None,
        }
    }
}

impl Lane {
    pub fn enter(&mut self, job: JobId, place: Place) {
        match place {
            Place::Waiting(since) => drop(self.waiting.insert((since, job))),
            Place::Running(since) => drop(self.running.insert(job, since)),
        }
    }

    pub fn leave(&mut self, job: JobId, place: Place) {
        match place {
            Place::Waiting(since) => {
                self.queued.remove(&job);
                self.waiting.remove(&(since, job));
            }
            Place::Running(_) => drop(self.running.remove(&job)),
        }
    }

    pub fn pause(&self, now: Timestamp) -> Option<&Outage> {
        self.outage.as_ref().filter(|outage| now < outage.until)
    }

    pub fn reopen(&mut self, now: Timestamp) {
        if let Some(outage) = &mut self.outage {
            outage.until = now;
        }
    }

    pub fn is_queued(&self, job: &JobId) -> bool {
        self.queued.contains_key(job)
    }

    pub fn waiting_jobs(&self) -> impl Iterator<Item = &JobId> {
        self.waiting.iter().map(|(_, job)| job)
    }

    pub fn got_through_since(&self, time: Timestamp) -> bool {
        self.last_good_start.is_some_and(|start| start >= time)
    }

    /// The jobs to publish now: those that there is room for, and those that stayed unclaimed for a lease.
    pub fn admit(&mut self, concurrency: usize, lease: Duration, now: Timestamp) -> Vec<JobId> {
        if self.pause(now).is_some() {
            return Vec::new();
        }
        let mut room = concurrency.saturating_sub(self.running.len());
        if let Some(outage) = &self.outage {
            let since_reopening = self.running.values().filter(|started| **started >= outage.until).count();
            room = room.min(outage.width.saturating_sub(since_reopening));
        }
        let unclaimed = self.queued.iter().filter(|(_, published)| **published + lease <= now).map(|(job, _)| job);
        let new = self.waiting_jobs().filter(|job| !self.is_queued(job)).take(room.saturating_sub(self.queued.len()));
        let jobs: Vec<JobId> = unclaimed.chain(new).cloned().collect();
        self.queued.extend(jobs.iter().map(|job| (job.clone(), now)));
        jobs
    }

    pub fn next_deadline(&self, lease: Duration, now: Timestamp) -> Option<Timestamp> {
        let republish = || self.queued.values().min().map(|published| *published + lease);
        self.pause(now).map(|outage| outage.until).or_else(republish)
    }

    /// The pool said no to a job that started at `started`.
    pub fn refuse(&mut self, stop: &Stop, started: Timestamp, retry_delay: Duration, now: Timestamp) {
        let named = stop.retry_after.filter(|wait| !wait.is_zero()).map(|wait| now + wait.min(LONGEST_NAMED_WAIT));
        // Jobs that were under way together all meet the same refusal, which is one strike and not several.
        if let Some(outage) = self.outage.as_mut().filter(|outage| started < outage.until) {
            if named.is_none_or(|until| until <= outage.until) {
                return;
            }
            outage.strikes = outage.strikes.saturating_sub(1);
        }
        let strikes = self.outage.as_ref().map_or(0, |outage| outage.strikes);
        let wait =
            retry_delay.max(Duration::from_millis(50)).saturating_mul(1 << strikes.min(16)).min(LONGEST_OWN_WAIT);
        // The clock's low digits are as good as random here, and keep the rules a function of their input.
        let jitter = wait * (now.subsec_microsecond().unsigned_abs() % 250) / 1000;
        // A provider that keeps naming no time at all must not keep a worker spawning.
        let least = now + Duration::from_millis(10 << strikes.min(7));
        let until = named.map_or(now + wait + jitter, |named| named.max(least));
        self.outage = Some(Outage { stop: stop.clone(), until, strikes: strikes + 1, width: 1 });
        self.queued.clear();
    }

    /// A job that started at `started` returned a verdict.
    pub fn succeed(&mut self, started: Timestamp, concurrency: usize) {
        self.last_good_start = self.last_good_start.max(Some(started));
        if let Some(outage) = self.outage.as_mut().filter(|outage| started >= outage.until) {
            (outage.strikes, outage.width) = (0, outage.width * 2);
            self.outage.take_if(|outage| outage.width >= concurrency);
        }
    }
}
