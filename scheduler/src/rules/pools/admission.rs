//! How many jobs one pool may take, and which of those that wait goes next.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use brake1_common::ids::{JobId, PoolName};
use jiff::Timestamp;

use super::outage::Outage;
use crate::rules::fair_queue::FairQueue;

/// A probe that keeps being turned away may be at fault itself, so this many refusals weigh as much as an attempt.
const REFUSALS_TO_AN_ATTEMPT: i64 = 8;

/// Within a repository, waiting jobs are served in the order of these fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaitingJob {
    /// The job's round has no verdict yet.
    pub starts_afresh: bool,
    pub since: Timestamp,
    pub id: JobId,
    pub repo: Arc<str>,
    /// A job that follows a head start goes before all others.
    pub follows: bool,
    pub attempts_left: u32,
    pub refusals: u32,
}

#[derive(Debug)]
pub struct QueuedJob {
    pub job: WaitingJob,
    /// The job's own pool is another one if this pool stands in as a fallback.
    pub(super) home: PoolName,
    /// The job is published again at this time, unless it has been granted.
    pub(super) publish_at: Timestamp,
    /// So many benched workers have claimed the job.
    pub(super) bounces: u32,
}

/// One pool's outage and jobs. Only the outage is stored; the rest is an index of the reviews' jobs.
#[derive(Debug, Default)]
pub struct Admission {
    pub outage: Option<Outage>,
    /// Rate-limit headers have asked that no job starts before this.
    pub(super) eased_until: Option<Timestamp>,
    followers: BTreeSet<WaitingJob>,
    others: FairQueue<WaitingJob>,
    pub queued: BTreeMap<JobId, QueuedJob>,
    /// When each running job started.
    pub running: BTreeMap<JobId, Timestamp>,
    /// The latest start of a job that went on to return a verdict.
    pub(super) last_good_start: Option<Timestamp>,
    pub(super) refusals_since_a_verdict: u32,
}

impl Admission {
    pub fn waiting(&self) -> impl Iterator<Item = &WaitingJob> {
        self.followers.iter().chain(self.others.iter())
    }

    pub(super) fn add(&mut self, job: WaitingJob) {
        if job.follows {
            self.followers.insert(job);
        } else {
            self.others.insert(&job.repo.clone(), job);
        }
    }

    pub(super) fn remove(&mut self, job: &WaitingJob) {
        if !self.followers.remove(job) {
            self.others.remove(&job.repo, job);
        }
    }

    pub fn pause(&self, now: Timestamp) -> Option<&Outage> {
        self.outage.as_ref().filter(|outage| outage.is_paused(now))
    }

    pub(super) fn is_down(&self) -> bool {
        self.outage.as_ref().is_some_and(Outage::is_down)
    }

    /// The outage, from a refusal until a job has got through or the operator has ended their own pause.
    pub fn known_fault(&self, now: Timestamp) -> Option<&Outage> {
        self.outage.as_ref().filter(|outage| outage.is_down() && !outage.is_resumed(now))
    }

    pub(super) fn room(&self, concurrency: usize, now: Timestamp) -> usize {
        let mut room = concurrency.saturating_sub(self.running.len());
        if let Some(outage) = self.outage.as_ref().filter(|outage| outage.is_down() || outage.width < concurrency) {
            let since_reopening = self.running.values().filter(|started| outage.has_tried_since(**started)).count();
            room = room.min(outage.width.saturating_sub(since_reopening));
        }
        let is_shut = self.pause(now).is_some() || self.eased_until.is_some_and(|until| now < until);
        if is_shut { 0 } else { room.saturating_sub(self.queued.len()) }
    }

    /// Takes the job that should go next to a pool which is in this outage.
    pub(super) fn take_next(&mut self, outage: Option<&Outage>, now: Timestamp) -> Option<WaitingJob> {
        let next = match outage {
            Some(outage) if outage.is_down() => self.waiting().max_by_key(|job| {
                let slack = i64::from(job.attempts_left) * REFUSALS_TO_AN_ATTEMPT - i64::from(job.refusals);
                (outage.last_probe.as_ref() != Some(&job.id), slack, Reverse(*job))
            }),
            // If the pool fails again in mid-job, a last attempt would call in a human.
            Some(outage) if outage.is_shaky(now) => {
                self.waiting().find(|job| job.attempts_left > 1).or_else(|| self.waiting().next())
            }
            _ => self.waiting().next(),
        };
        let next = next?.clone();
        if !self.followers.remove(&next) {
            self.others.serve(&next.repo, &next);
        }
        Some(next)
    }
}
