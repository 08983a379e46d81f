//! The rules of the gate. Nothing here does IO or reads a clock: events and the time go in, and
//! what must happen outside is derived from the state and safe to repeat.

mod admission;
mod attempts;
mod claims;
mod comments;
mod describe;
mod findings;
mod gate;
mod job;
mod looks;
mod moves;
mod passing;
mod plan;
mod pulls;
mod readiness;
mod recurrence;
mod reports;
mod review;
mod round;
mod status;

use std::{collections::BTreeMap, time::Duration};

use brake1_common::{ids::PoolName, pool::Pool};

pub use self::{
    admission::Outage,
    comments::{Bookmark, Comment, CommentReply, Order},
    gate::{Action, Changes, Gate},
    job::Charge,
    looks::{Look, News, Seen},
    moves::{Actor, Move, RecordedMove, Refusal, Role},
    plan::{
        Audit, Confidence, Draft, Intent, Panel, Plan, Position, Pull, PullId, RefusedApply, Skip, Subject, Terms,
        Trial, Work,
    },
    pulls::{Listed, Sheet},
    readiness::{CiCheck, CiState},
    review::Review,
    round::Outcome,
    status::{AxisStatus, JobPhase, JobStatus, Reading, RoundStatus, Spend, State, Status},
};

/// What the operator has decided.
#[derive(Clone, Debug)]
pub struct Settings {
    pub floor: usize,
    pub retry_delay: Duration,
    pub lease: Duration,
    /// How often a review with an open round is checked for a push.
    pub watch_interval: Duration,
    /// How often a pull request that waits for something is read again, in case no webhook tells of it.
    pub sweep: Duration,
    /// How long CI must have been quiet to be called green.
    pub ci_settle: Duration,
    pub ci_timeout: Duration,
    pub pools: BTreeMap<PoolName, Pool>,
}

impl Settings {
    /// How many jobs all pools together may run at once.
    pub fn concurrency(&self) -> usize {
        self.pools.values().fold(0, |sum, pool| sum.saturating_add(pool.concurrency))
    }
}
