//! The scheduler's gauges, which are read off the writer at each scrape.

use std::time::Duration;

use brake1_common::{answer::Cause, telemetry::set_gauge as set, text::name_of, usage::Money};
use jiff::Timestamp;

use crate::{
    view::{Overview, Phase, PoolState},
    writer::Handle,
};

/// Prometheus gives up on a scrape after ten seconds.
const OVERVIEW_DEADLINE: Duration = Duration::from_secs(3);

/// A standby has no handle.
pub async fn refresh_gauges(handle: Option<Handle>) {
    let is_writer = handle.is_some();
    set("brake1_scheduler_writer", "1 on the scheduler that holds the lease.", &[], is_writer.into());
    let Some(handle) = handle else { return };
    let overview = tokio::time::timeout(OVERVIEW_DEADLINE, handle.overview()).await.ok().and_then(Result::ok);
    let is_ready = handle.ready().is_ok() && overview.is_some();
    set("brake1_scheduler_ready", "1 while its store takes writes and its queue delivers.", &[], is_ready.into());
    overview.iter().for_each(show);
}

fn show(Overview { pools, budgets, workers, reviews }: &Overview) {
    for pool in pools {
        let name = ("pool", pool.name.as_str());
        for state in [PoolState::Open, PoolState::Paused, PoolState::Ramping, PoolState::PausedByOperator] {
            let help = "1 for the state that the pool is in.";
            set("brake1_pool_state", help, &[name, ("state", &name_of(state))], (pool.state == state).into());
        }
        for cause in Cause::of_pools() {
            let is_why = pool.pause.as_ref().is_some_and(|stop| stop.cause == cause);
            let help = "1 from a refusal with this cause until a job has got through.";
            set("brake1_pool_paused", help, &[name, ("cause", &name_of(cause))], is_why.into());
        }
        for (state, jobs) in [("waiting", pool.waiting), ("queued", pool.queued), ("running", pool.running)] {
            set("brake1_jobs", "Jobs that have not ended.", &[name, ("state", state)], jobs as f64);
        }
        set("brake1_pool_concurrency", "How many jobs the pool may run at once.", &[name], pool.concurrency as f64);
        let wait = pool.waiting_since.map_or(0.0, |since| since.duration_until(Timestamp::now()).as_secs_f64());
        set("brake1_oldest_wait_seconds", "The longest that any job has been waiting to start.", &[name], wait);
    }
    for budget in budgets {
        let labels = [("budget", budget.name.as_str()), ("repo", budget.repo.as_deref().unwrap_or("*"))];
        for (name, help, usd) in [
            ("brake1_budget_limit_microusd", "The budget.", budget.limit_usd),
            ("brake1_budget_spent_microusd", "What ended jobs have cost or hold in this window.", budget.spent_usd),
            ("brake1_budget_reserved_microusd", "The allowances of jobs that wait or run.", budget.reserved_usd),
            ("brake1_budget_left_microusd", "What is neither spent nor reserved.", budget.left_usd),
        ] {
            set(name, help, &labels, Money::from_usd(usd).0 as f64);
        }
        let help = "Reviews under this budget that wait for money.";
        set("brake1_budget_waiting_reviews", help, &labels, budget.waiting_reviews as f64);
    }
    for state in Phase::of_open_reviews() {
        let count = reviews.get(&state).copied().unwrap_or(0);
        set("brake1_reviews", "Open reviews.", &[("state", &name_of(state))], count as f64);
    }
    set("brake1_workers", "Workers heard from within a lease.", &[], workers.len() as f64);
    let benched = workers.iter().filter(|worker| !worker.benched.is_empty());
    let help = "Workers that are kept from a pool or a repository, for a fault that may be their own.";
    set("brake1_workers_benched", help, &[], benched.count() as f64);
    let places = workers.iter().map(|worker| worker.places as f64).sum::<f64>().abs();
    set("brake1_worker_places", "How many jobs those workers can run at once.", &[], places);
}
