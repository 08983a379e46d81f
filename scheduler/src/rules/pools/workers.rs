//! Which workers are alive, and which running jobs have fallen silent.

use std::{collections::BTreeMap, time::Duration};

use brake1_common::{
    ids::{JobId, WorkerId},
    text::shorten,
    wire::Heartbeat,
};
use jiff::Timestamp;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct WorkerStatus {
    pub host: String,
    pub places: usize,
    pub jobs: usize,
    pub heard_at: Timestamp,
}

#[derive(Debug, Default)]
pub struct Workers {
    workers: foldhash::HashMap<WorkerId, WorkerStatus>,
    /// When each running job was last heard of.
    pub heard: BTreeMap<JobId, Timestamp>,
    /// The scheduler could hear without a gap from the first of these echoes to the second.
    listening: Option<(Timestamp, Timestamp)>,
}

impl Workers {
    pub fn alive(&self, lease: Duration, now: Timestamp) -> impl Iterator<Item = &WorkerStatus> {
        self.workers.values().filter(move |worker| now < worker.heard_at + lease)
    }

    pub fn hear(&mut self, Heartbeat { worker, host, places, jobs }: &Heartbeat, now: Timestamp) {
        let status = WorkerStatus { host: shorten(host, 255), places: *places, jobs: jobs.len(), heard_at: now };
        self.workers.insert(*worker, status);
    }

    /// The scheduler's own message has come back, so any heartbeat sent before it has had its chance to arrive.
    /// Returns the jobs that have been silent for a lease of unbroken listening.
    pub fn echo(&mut self, sent_at: Timestamp, lease: Duration, now: Timestamp) -> Vec<JobId> {
        let since = match self.listening {
            Some((_, last)) if sent_at <= last => return Vec::new(),
            Some((since, last)) if sent_at <= last + lease / 2 => since,
            _ => sent_at,
        };
        self.listening = Some((since, sent_at));
        self.workers.retain(|_, worker| now < worker.heard_at + lease);
        let silent = self.heard.iter().filter(|(_, heard)| since.max(**heard) + lease < sent_at);
        silent.map(|(job, _)| job.clone()).collect()
    }
}
