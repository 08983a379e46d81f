//! Three tries, then a human. A round and a recurrence check count them the same way.

use std::time::Duration;

use jiff::Timestamp;

use super::job::Job;

const BEFORE_ESCALATION: u32 = 3;

#[derive(Clone, Debug, Hash)]
pub struct Attempts {
    /// Attempts count from 1, and on through a `retry`.
    pub current: u32,
    pub allowed: u32,
}

pub enum Step {
    /// The attempt still has jobs that wait or run.
    Running,
    /// No job failed, yet work is left, so it goes on in the same attempt.
    Continue,
    RetryAt(Timestamp),
    Exhausted,
}

impl Step {
    pub fn retry_at(self) -> Option<Timestamp> {
        if let Self::RetryAt(at) = self { Some(at) } else { None }
    }
}

impl Default for Attempts {
    fn default() -> Self {
        Self { current: 1, allowed: BEFORE_ESCALATION }
    }
}

impl Attempts {
    pub fn step<'a>(&self, jobs: impl Iterator<Item = &'a Job> + Clone, retry_delay: Duration) -> Step {
        if jobs.clone().any(Job::is_live) {
            return Step::Running;
        }
        // A refusal is not tried again where it came from, so it uses no attempt.
        let failures = jobs.filter(|job| job.attempt == self.current && !job.is_refused()).filter_map(Job::failure);
        match failures.map(|(at, _)| at).max() {
            None => Step::Continue,
            Some(_) if self.current >= self.allowed => Step::Exhausted,
            Some(ended) => Step::RetryAt(ended + retry_delay),
        }
    }

    /// The current attempt counts as left.
    pub fn left(&self) -> u32 {
        (self.allowed + 1).saturating_sub(self.current)
    }

    /// No human has renewed the attempts since the job was made.
    pub fn is_since_renewal(&self, job: &Job) -> bool {
        job.attempt + BEFORE_ESCALATION > self.allowed
    }

    pub fn begin_next(&mut self) {
        self.current += 1;
    }

    pub fn renew(&mut self) {
        self.allowed = self.current + BEFORE_ESCALATION;
        self.begin_next();
    }
}
