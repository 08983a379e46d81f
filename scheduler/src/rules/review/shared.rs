//! What all reviews share, and what they ask to have done outside the rules.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use brake1_common::{
    answer::{Cause, Stop},
    ids::{ClaimId, JobId, PoolName, ReviewId, WorkerId},
    transcript::Transcript,
    wire::{Claim, Reply, ToWorker},
};
use jiff::Timestamp;

use super::{
    escalation::{Escalation, EscalationCause},
    round::Outcome,
};
use crate::{
    config::Settings,
    rules::{
        money::{Balance, Budgets, Charge},
        pools::{Access, Bench, Outage, Pools},
        reads::Read,
    },
};

pub struct Shared {
    pub settings: Settings,
    pub pools: Pools,
    pub budgets: Budgets,
    /// The time of the command that is being applied.
    pub now: Timestamp,
    /// A passive gate has no worker. It reads the forge only when asked, and starts no round.
    pub is_passive: bool,
    /// The command that asked for the review has ended, so the work in hand is finished and no round opens.
    pub is_unattended: bool,
    pub changed: BTreeSet<ReviewId>,
    pub actions: Vec<Action>,
}

#[derive(Debug)]
pub enum Action {
    Read(Box<Read>),
    Publish { pool: PoolName, job: JobId },
    Reply(ToWorker),
    KeepTranscript(ClaimId, Arc<Transcript>),
    Tell(Box<Notice>),
    Count(Count),
}

/// The operator is told once of each of these, however many reviews wait.
#[derive(Debug)]
pub enum Notice {
    Escalation(ReviewId, Escalation),
    Long(ReviewId),
    Outage(PoolName, Outage),
    Benched { host: String, bench: Bench },
    SpentBudget { balance: Balance, renewed_at: Timestamp },
}

/// An event for the metrics and the log.
#[derive(Debug)]
pub enum Count {
    Charge(Box<Charge>),
    Stop(JobId, PoolName, Cause),
    TurnedAway(PoolName, Cause),
    Escalation(EscalationCause),
    CarriedPass,
    /// The operator has paused a pool, with this stop, or has resumed it.
    Order {
        pool: PoolName,
        by: String,
        pause: Option<Stop>,
    },
    ResumedTurns(usize),
    Job(PoolName, Duration),
    Round {
        review: ReviewId,
        number: u32,
        outcome: Outcome,
        took: Duration,
    },
}

impl Shared {
    pub fn reply(&mut self, claim: Claim, reply: Reply) {
        self.actions.push(Action::Reply(ToWorker { claim, reply }));
    }

    /// Benches a worker. Returns false if the fault is the pool's own, since no other worker could do better.
    pub(super) fn bench(&mut self, worker: WorkerId, access: Access, stop: &Stop, started_at: Timestamp) -> bool {
        let (workers, lease) = (&mut self.pools.workers, self.settings.lease);
        let is_the_pools =
            matches!(&access, Access::Pool(pool) if !workers.has_another_for(pool, worker, lease, self.now));
        let news = workers.bench(worker, access, stop, started_at, &self.settings, self.now);
        if let Some((host, bench)) = news.filter(|_| !is_the_pools) {
            self.tell(Notice::Benched { host, bench });
        }
        !is_the_pools
    }

    pub fn count(&mut self, count: Count) {
        self.actions.push(Action::Count(count));
    }

    pub fn tell(&mut self, notice: Notice) {
        self.actions.push(Action::Tell(Box::new(notice)));
    }
}
