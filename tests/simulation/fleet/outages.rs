//! Outages, budgets and fairness, at an organisation's size.

use std::time::Duration;

use brake1_common::answer::Cause;
use brake1_scheduler::rules::money::day_of;

use super::{Fleet, SECOND, START, Scenario, oracle::Oracle};

const HOUR: Duration = Duration::from_hours(1);
const POOL: &str = "[pools.default]\nkind = 'claude-code'\n";

fn thousand_reviews_with_authors_pushing() -> Scenario {
    Scenario { pulls: (0..1_000).map(|pull| pull % 40).collect(), unrest: HOUR * 6, ..Scenario::default() }
}

/// The oracle has checked the rest at every step.
fn assert_slept_through(oracle: &Oracle) {
    assert_eq!(oracle.escalations.len(), 0);
    assert!(oracle.seen.contains("pool paused") && oracle.seen.contains("superseded") && oracle.kept_verdicts > 0);
    assert_eq!(oracle.notices.len(), 1, "{:?}", oracle.notices);
    oracle.assert_within_caps();
}

#[test]
fn thousand_reviews_sleep_through_a_six_hour_spend_stop() {
    let refusal = |_: &str, time| (HOUR / 12..HOUR * 6 + HOUR / 12).contains(&time).then_some(Cause::SpendLimit);
    let oracle = Fleet::run(Scenario { refusal, restarts: vec![HOUR * 3], ..thousand_reviews_with_authors_pushing() });
    assert_slept_through(&oracle);
    // The waits double from ten seconds to a quarter of an hour, and a pool's width of jobs was under way.
    let refused = oracle.runs.iter().filter(|run| run.was_turned_away()).count();
    assert!((20..=12 + 7 + 24).contains(&refused), "{refused}");
}

#[test]
fn thousand_reviews_sleep_through_a_provider_that_flaps_every_minute() {
    let refusal =
        |_: &str, time: Duration| (time < HOUR * 6 && time.as_secs() / 60 % 2 == 1).then_some(Cause::Overloaded);
    assert_slept_through(&Fleet::run(Scenario { refusal, ..thousand_reviews_with_authors_pushing() }));
}

#[test]
fn fallback_takes_the_jobs_only_while_its_pool_is_down() {
    let oracle = Fleet::run(Scenario {
        config: format!("{POOL}fallback = 'spare'\n[pools.spare]\nkind = 'claude-code'\nconcurrency = 4"),
        pulls: vec![0; 120],
        opened_within: HOUR * 2,
        refusal: |pool, time| (pool == "default" && (HOUR / 2..HOUR).contains(&time)).then_some(Cause::SpendLimit),
        ..Scenario::default()
    });
    let on_spare = || oracle.runs.iter().filter(|run| run.grant.pool.as_str() == "spare").map(|run| run.granted_at);
    assert!(on_spare().count() > 60 && on_spare().all(|at| START + HOUR / 2 < at && at < START + HOUR * 3 / 2));
    assert!(oracle.passed.iter().all(|(pull, at)| *at < oracle.opened_at[pull] + HOUR / 12), "nobody sat it out");
    oracle.assert_within_caps();
}

#[test]
fn budget_holds_with_two_hundred_jobs_racing_across_a_restart_and_a_midnight() {
    for seed in 0..2 {
        let oracle = Fleet::run(Scenario {
            seed,
            config: format!(
                "{POOL}concurrency = 200\n[[budgets]]\nusd = 1000.0\n[[budgets]]\nper = 'repo'\nusd = 400.0"
            ),
            pulls: (0..160).map(|pull| pull % 3).collect(),
            workers: 4,
            places: 50,
            // The first 66 rounds reserve all but $10, and some of them are still running at midnight.
            job_seconds: 60..200,
            opened_after: HOUR * 6 - SECOND * 120,
            restarts: vec![HOUR * 6 - SECOND * 110, HOUR * 6 - SECOND, HOUR * 6 + SECOND],
            ..Scenario::default()
        });
        let racing = oracle.runs.iter().filter(|run| run.granted_at < START + HOUR * 6 - SECOND * 60).count();
        let days: std::collections::BTreeSet<_> = oracle.runs.iter().map(|run| day_of(run.granted_at)).collect();
        assert_eq!((racing, oracle.runs.len(), oracle.escalations.len()), (198, 160 * 3, 0));
        assert!(days.len() > 1 && oracle.runs[..racing].iter().all(|run| run.grant.allowance.usd() == 5.0));
    }
}

#[test]
fn spent_budget_is_told_once_a_day_however_many_wait() {
    let config = format!("{POOL}[[budgets]]\nusd = 250.0");
    let oracle = Fleet::run(Scenario { config, pulls: vec![0; 80], restarts: vec![HOUR * 3], ..Scenario::default() });
    let days: std::collections::BTreeSet<_> = oracle.runs.iter().map(|run| day_of(run.granted_at)).collect();
    assert!(days.len() > 1 && oracle.seen.contains("budget spent"));
    assert_eq!(oracle.notices.len(), days.len() - 1, "{:?}", oracle.notices);
}

#[test]
fn repository_with_a_thousand_pull_requests_does_not_hold_up_anothers_one() {
    for budget in ["", "[[budgets]]\nusd = 2000.0"] {
        let pulls = [vec![0; 1_000], vec![1]].concat();
        let config = format!("{POOL}{budget}");
        let oracle = Fleet::run(Scenario {
            config,
            pulls,
            opened_within: SECOND * 120,
            job_seconds: 5..10,
            ..Scenario::default()
        });
        assert!(oracle.passed[&1_000] < oracle.opened_at[&1_000] + SECOND * 45);
        assert!(oracle.passed.values().filter(|at| **at > oracle.passed[&1_000]).count() > 800);
    }
}

#[test]
fn first_evaluator_goes_ahead_only_until_its_response_begins() {
    let oracle = Fleet::run(Scenario { pulls: vec![0], ..Scenario::default() });
    let behind = |run: usize| oracle.runs[0].granted_at.duration_until(oracle.runs[run].granted_at).unsigned_abs();
    assert!([1, 2].into_iter().all(|run| (SECOND..SECOND * 2).contains(&behind(run))));
}
