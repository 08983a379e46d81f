//! A failure that other workers may not share keeps only its own worker from those jobs, with growing waits.

use std::time::Duration;

use brake1_common::{answer::Stop, ids::PoolName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::outage::growing_wait;

/// A bench that no job has tried for this long says nothing of the worker any more.
const LAPSES_AFTER: Duration = Duration::from_hours(1);

/// What a worker can lack while another has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Pool(PoolName),
    Repository(String),
}

/// A bench lasts until a job of its worker has used what was lacking.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Bench {
    #[serde(rename = "for")]
    pub access: Access,
    pub stop: Stop,
    pub failed_at: Timestamp,
    /// The worker gets one such job from this time on.
    pub until: Timestamp,
    pub failures: u32,
}

impl Bench {
    pub(super) fn wait(&mut self, retry_delay: Duration, now: Timestamp) {
        self.until = now + growing_wait(retry_delay, self.failures.saturating_sub(1));
    }

    pub(super) fn is_waiting(&self, now: Timestamp) -> bool {
        now < self.until
    }

    pub(super) fn has_lapsed(&self, now: Timestamp) -> bool {
        self.until + LAPSES_AFTER < now
    }
}
