//! `brake1 pools`: pools, budgets and workers, in words.

use brake1_common::{
    text::{first_few, visible},
    usage::Money,
};
use brake1_scheduler::{
    rules::pools::WorkerStatus,
    view::{BudgetStatus, Overview, PoolStatus, words::access},
};

use super::{in_words, local_time, table::titled};

pub fn overview(Overview { pools, budgets, workers, .. }: &Overview) -> String {
    let pool = |pool: &PoolStatus| {
        let why = pool.pause.iter().map(|stop| visible(&stop.to_string()));
        let until = pool.resume_at.map(|at| format!("until {}", local_time(at)));
        let fallback = pool.fallback.as_ref().map(|fallback| format!("falls back to {fallback}"));
        let note = why.chain(until).chain(fallback).collect::<Vec<_>>().join("; ");
        let (running, waiting) = (format!("{} of {}", pool.running, pool.concurrency), pool.waiting + pool.queued);
        [pool.name.to_string(), visible(&pool.model), in_words(pool.state), running, waiting.to_string(), note]
    };
    let budget = |budget: &BudgetStatus| {
        let amounts = [
            budget.limit_usd,
            budget.spent_usd - budget.held_usd,
            budget.held_usd,
            budget.reserved_usd,
            budget.left_usd,
        ];
        let [limit, spent, held, reserved, left] = amounts.map(|usd| Money::from_usd(usd).to_string());
        let name = visible(format!("{} {}", budget.name, budget.repo.as_deref().unwrap_or_default()).trim_end());
        [name, limit, spent, held, reserved, left, budget.waiting_reviews.to_string(), local_time(budget.renewed_at)]
    };
    let worker = |worker: &WorkerStatus| {
        let benched =
            worker.benched.iter().map(|bench| format!("benched for {} ({})", access(&bench.access), bench.stop));
        [
            visible(&worker.host),
            format!("{} of {}", worker.jobs, worker.places),
            visible(&first_few(&Vec::from_iter(benched))),
        ]
    };
    let header = ["budget", "limit", "spent", "held", "reserved", "left", "waiting", "renewed"];
    let tables = [
        titled(["pool", "model", "state", "running", "waiting", ""], pools.iter().map(pool), &[3, 4]),
        titled(header, budgets.iter().map(budget), &[1, 2, 3, 4, 5, 6]),
        titled(["worker", "running", ""], workers.iter().map(worker), &[1]),
    ];
    tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
}
