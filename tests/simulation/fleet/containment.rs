//! A broken worker or a clock that is set delays nobody.

use std::time::Duration;

use brake1_common::answer::Cause;
use jiff::SignedDuration;

use super::{Fleet, SECOND, START, Scenario, YEAR, oracle::Oracle};

fn busy() -> Scenario {
    Scenario {
        pulls: (0..48).map(|pull| pull % 3).collect(),
        opened_within: SECOND * 600,
        unrest: Duration::from_mins(15),
        ..Scenario::default()
    }
}

fn last_pass(oracle: &Oracle) -> Duration {
    START.duration_until(*oracle.passed.values().max().unwrap()).unsigned_abs()
}

#[test]
fn broken_worker_uses_no_attempt_and_is_tried_ever_more_rarely() {
    let cannot_fetch = Scenario { defect: |worker, _| (worker == 2).then_some(Cause::Checkout), ..busy() };
    let wrong_key = Scenario { defect: |worker, _| (worker == 2).then_some(Cause::Auth), ..busy() };
    for scenario in [cannot_fetch, wrong_key] {
        let oracle = Fleet::run(Scenario { workers: 3, ..scenario });
        assert!(oracle.runs.iter().all(|run| run.grant.attempt == 1) && !oracle.seen.contains("pool paused"));
        let tries = oracle.runs.iter().filter(|run| run.billed.tokens() == 0).count();
        assert!(oracle.seen.contains("broken worker") && tries < 40, "{tries}");
        assert!(last_pass(&oracle) < last_pass(&Fleet::run(busy())) + SECOND * 120);
        assert_eq!(oracle.notices.len(), 1, "{:?}", oracle.notices);
    }
}

#[test]
fn steps_of_the_clock_change_nothing() {
    let grants = |clock_steps| {
        let oracle = Fleet::run(Scenario { clock_steps, ..busy() });
        (oracle.runs.iter().all(|run| run.grant.attempt == 1), last_pass(&oracle).as_secs() / 120)
    };
    let unstepped = grants(Vec::new());
    for step in [SignedDuration::from_hours(-1), YEAR] {
        assert_eq!(grants(vec![(SECOND * 200, step)]), unstepped, "{step:#}");
    }
}

#[test]
fn daily_budget_renews_after_the_clock_was_a_year_ahead() {
    let oracle = Fleet::run(Scenario {
        config: "[pools.default]\nkind = 'claude-code'\n[[budgets]]\nusd = 120.0".into(),
        clock_steps: vec![(SECOND * 100, YEAR), (SECOND * 200, -YEAR)],
        ..busy()
    });
    assert!(oracle.seen.contains("budget spent") && last_pass(&oracle) > Duration::from_hours(24));
}
