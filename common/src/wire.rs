//! The messages between scheduler and workers. Any of them may be lost, repeated or late.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    answer::Answer,
    git::Credential,
    ids::{ClaimId, JobId, PoolName, ReviewId, WorkerId},
    instrument::{Baseline, Finding, Instrument},
    transcript::Transcript,
    usage::{Money, Price, Usage},
    window::Window,
};

/// One worker's hold on one job.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    pub job: JobId,
    pub id: ClaimId,
    pub worker: WorkerId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToScheduler {
    Claim {
        claim: Claim,
        /// The worker found the job on this pool's queue, and so can run it there.
        pool: PoolName,
    },
    Heartbeat(Heartbeat),
    Report(Report),
    /// The scheduler sends this to itself through the broker, to learn that it can still hear.
    Echo {
        sent_at: Timestamp,
    },
}

impl Report {
    /// The report of an evaluator that tells only what it has used.
    pub fn new(claim: Claim, answer: Answer, usage: Option<Usage>) -> Self {
        Self { claim, answer, pulse: Pulse { usage, ..Pulse::default() }, models: Vec::new(), transcript: None }
    }
}

impl ToScheduler {
    /// What a job has spent is to be counted, even if its review has been closed since.
    pub fn reported_review(&self) -> Option<&ReviewId> {
        if let Self::Report(report) = self { Some(&report.claim.job.review) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub worker: WorkerId,
    pub host: String,
    /// How many jobs it can run at once. None are left once it is draining.
    pub places: usize,
    pub jobs: Vec<Progress>,
    #[serde(default)]
    pub pools: Vec<PoolName>,
    /// The worker has read its configuration again so many times, which may have mended a fault.
    #[serde(default)]
    pub reloads: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub claim: Claim,
    pub pulse: Pulse,
}

/// What a running evaluator has let on so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulse {
    /// The usage is cumulative, and unknown until the evaluator has told of any.
    pub usage: Option<Usage>,
    /// The worker has the job's commits.
    #[serde(default)]
    pub has_fetched: bool,
    /// The job has ended because its worker could not reach the repository, or the provider.
    #[serde(default)]
    pub is_cut_off: bool,
    /// The model's first response has begun, so its prompt is in the provider's cache.
    pub has_begun: bool,
    /// The provider's limit is nearly used up, and no job of the pool should start for this long.
    pub ease_off: Option<Duration>,
    /// A guess at the cost of what `usage` lacks.
    pub uncounted: Money,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub claim: Claim,
    pub answer: Answer,
    /// This pulse is the job's last.
    pub pulse: Pulse,
    /// The models that answered, as far as the evaluator tells.
    pub models: Vec<String>,
    /// There is none if the run has finished no turn, or if its evaluator tells of none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transcript: Option<Arc<Transcript>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToWorker {
    pub claim: Claim,
    pub reply: Reply,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Grant(Arc<Grant>),
    Refuse,
    Cancel,
    Stored,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub repo: String,
    /// A GitHub App's credential can only read this repository, and soon expires.
    pub credential: Option<Credential>,
    pub baseline: Baseline,
    pub round: u32,
    pub attempt: u32,
    pub task: Task,
    /// The turns that the job's earlier runs have bought.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Transcript>,
    pub pool: PoolName,
    pub model: String,
    #[serde(default = "Window::unlimited")]
    pub window: Window,
    pub allowance: Money,
    /// What the earlier runs have left of the pool's `max_job_usd`.
    #[serde(default)]
    pub left_if_resumed: Option<Money>,
    pub price: Price,
    pub timeout: Duration,
    /// How long the scheduler waits for a heartbeat.
    pub lease: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Evaluate { slot: u32, instrument: Arc<Instrument> },
    Recurrence { prompt: String, findings: Vec<Finding>, settled: Vec<Finding> },
}

impl Task {
    /// The size of the task's first request.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Evaluate { instrument, .. } => instrument.bytes(),
            Self::Recurrence { prompt, .. } => prompt.len(),
        }
    }
}
