//! The fleet at a glance: its pools, budgets, workers and reviews.

use std::collections::BTreeMap;

use brake1_common::{answer::Stop, ids::PoolName, pool::Pool};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    config::Window,
    rules::{
        Gate,
        money::Balance,
        pools::{Admission, Outage, PauseId, WorkerStatus},
        review::{Phase, Shared},
    },
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Overview {
    pub pools: Vec<PoolStatus>,
    pub budgets: Vec<BudgetStatus>,
    pub workers: Vec<WorkerStatus>,
    pub reviews: BTreeMap<Phase, usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PoolStatus {
    pub name: PoolName,
    pub model: String,
    pub state: PoolState,
    /// What the pool last said, until a job has got through.
    pub pause: Option<Stop>,
    pub resume_at: Option<Timestamp>,
    pub fallback: Option<PoolName>,
    pub concurrency: usize,
    /// These jobs are not yet admitted.
    pub waiting: usize,
    /// These jobs are published, and not yet claimed.
    pub queued: usize,
    pub running: usize,
    pub waiting_since: Option<Timestamp>,
    #[serde(skip)]
    pub pause_id: Option<PauseId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PoolState {
    Open,
    Paused,
    Ramping,
    #[serde(rename = "held")]
    PausedByOperator,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct BudgetStatus {
    pub name: String,
    /// The repository is named where each has a budget of its own.
    pub repo: Option<String>,
    pub window: Window,
    pub limit_usd: f64,
    /// This includes `held_usd`.
    pub spent_usd: f64,
    /// What jobs of unknown usage may have spent.
    #[serde(default)]
    #[schema(required)]
    pub held_usd: f64,
    pub reserved_usd: f64,
    pub left_usd: f64,
    pub waiting_reviews: usize,
    pub renewed_at: Timestamp,
}

impl BudgetStatus {
    /// The repositories that the budget is over, unless it is over all.
    pub fn scope(&self) -> Option<&str> {
        self.repo.as_deref().or_else(|| Some(self.name.split_once(':')?.1).filter(|scope| *scope != "*"))
    }
}

impl Overview {
    /// Some jobs will not start until the operator acts.
    pub fn needs_the_operator(&self) -> bool {
        let needs_one = |pool: &PoolStatus| {
            pool.pause_id.is_some() || pool.pause.as_ref().is_some_and(|stop| stop.cause.needs_the_operator())
        };
        self.workers.iter().all(|worker| worker.places == 0 || !worker.benched.is_empty())
            || self.pools.iter().any(needs_one)
    }

    pub fn of(gate: &Gate, now: Timestamp) -> Self {
        let mut reviews = BTreeMap::new();
        for review in gate.reviews().filter(|review| !review.is_closed()) {
            *reviews.entry(Phase::from(&review.state(gate.shared(), now))).or_default() += 1;
        }
        Self::with_counts(reviews, gate.shared(), now)
    }

    pub(super) fn with_counts(reviews: BTreeMap<Phase, usize>, shared: &Shared, now: Timestamp) -> Self {
        let (Shared { settings, pools, budgets, .. }, idle) = (shared, Admission::default());
        let mut workers: Vec<_> = pools.workers.alive(settings.lease, now).cloned().collect();
        workers.sort_by_cached_key(|worker| (worker.benched.is_empty(), worker.host.clone()));
        let pool = |(name, pool)| pool_status(name, pool, pools.get(name).unwrap_or(&idle), now);
        let budget =
            |(balance @ Balance { budget, repo, spent, held, reserved, .. }, waiting_reviews): (&Balance, _)| {
                BudgetStatus {
                    name: budget.label(),
                    repo: repo.clone(),
                    window: budget.window,
                    limit_usd: budget.limit.usd(),
                    spent_usd: spent.usd(),
                    held_usd: held.usd(),
                    reserved_usd: reserved.usd(),
                    left_usd: (budget.limit - *spent - *reserved).usd(),
                    waiting_reviews,
                    renewed_at: budgets.renewed_at(balance),
                }
            };
        let budgets = budgets.balances().iter().zip(budgets.waiting()).map(budget).collect();
        Self { pools: settings.pools.iter().map(pool).collect(), budgets, workers, reviews }
    }
}

fn pool_status(name: &PoolName, pool: &Pool, admission: &Admission, now: Timestamp) -> PoolStatus {
    let jobs = || admission.waiting().chain(admission.queued.values().map(|queued| &queued.job));
    // With no job to try it, nothing says that the provider is still at fault once the wait is over.
    let is_untried = admission.pause(now).is_none() && jobs().next().is_none() && admission.running.is_empty();
    let down = admission.known_fault(now).filter(|outage| !is_untried || outage.stop.cause.needs_the_operator());
    let state = match (down, &admission.outage) {
        (Some(down), _) if down.resume_at().is_none() => PoolState::PausedByOperator,
        (Some(_), _) => PoolState::Paused,
        (None, Some(outage)) if outage.width < pool.concurrency => PoolState::Ramping,
        (None, _) => PoolState::Open,
    };
    PoolStatus {
        name: name.clone(),
        model: pool.model.clone(),
        state,
        pause: down.map(|outage| outage.stop.clone()),
        resume_at: admission.pause(now).and_then(Outage::resume_at),
        fallback: pool.fallback.clone(),
        concurrency: pool.concurrency,
        waiting: admission.waiting().count(),
        queued: admission.queued.len(),
        running: admission.running.len(),
        pause_id: admission.outage.as_ref().and_then(Outage::pause_id),
        waiting_since: jobs().map(|job| job.since).min(),
    }
}
