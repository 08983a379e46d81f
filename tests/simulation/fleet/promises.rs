//! Every promise of the gate, while everything around it loses, repeats, delays, reorders and crashes.

use std::{collections::BTreeSet, time::Duration};

use brake1_common::answer::Cause;
use jiff::SignedDuration;

use super::{Fleet, SECOND, Scenario};

const REVIEWS: u64 = 25;

fn storm(seed: u64) -> Scenario {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut pick = |options: &[&'static str]| options[rng.usize(..options.len())];
    let config = [
        pick(&["", "max_review_usd = 30.0"]),
        pick(&["[pools.default]\nkind = 'claude-code'", "[pools.default]\nkind = 'command'\ncommand = ['x']"]),
        pick(&["", "concurrency = 3", "fallback = 'spare'\n[pools.spare]\nkind = 'claude-code'"]),
        pick(&["", "", "[[budgets]]\nusd = 400.0", "[[budgets]]\nper = 'repo'\nusd = 250.0"]),
    ];
    Scenario {
        seed,
        config: config.join("\n"),
        pulls: (0..REVIEWS).map(|pull| pull % 3).collect(),
        opened_within: SECOND * 600,
        job_seconds: 2..20,
        findings: 0.08,
        unrest: Duration::from_mins(15),
        push_every: SECOND * 40,
        has_faults: true,
        refusal: |pool, time| (pool == "default" && (300..360).contains(&time.as_secs())).then_some(Cause::SpendLimit),
        defect: |worker, time| match (worker, time.as_secs()) {
            (0, 100..200) | (_, 700..760) => Some(Cause::Checkout),
            (1, 450..550) => Some(Cause::Auth),
            (_, 560..600) => Some(Cause::Crash),
            _ => None,
        },
        clock_steps: [(150, -3_600), (500, 86_400), (650, -82_800)]
            .map(|(at, step)| (SECOND * at, SignedDuration::from_secs(step)))
            .into_iter()
            .filter(|_| seed % 2 == 1)
            .collect(),
        ..Scenario::default()
    }
}

/// `BRAKE1_SEEDS=7..8` replays one seed, and a longer range asks for a longer run.
#[test]
fn every_promise_holds_after_every_step_and_every_review_ends() {
    let asked = std::env::var("BRAKE1_SEEDS").ok();
    let (from, to) = asked.as_deref().unwrap_or("0..24").split_once("..").unwrap();
    let mut seen = BTreeSet::new();
    for seed in from.parse::<u64>().unwrap()..to.parse().unwrap() {
        seen.extend(Fleet::run(storm(seed)).seen);
    }
    // A run that never gets to these would check nothing.
    let reached = [
        "broken worker",
        "budget spent",
        "fell short",
        "late verdict",
        "pool paused",
        "recurrence",
        "reopened",
        "superseded",
        "worker lost",
    ];
    assert!(asked.is_some() || Vec::from_iter(&seen) == Vec::from_iter(&reached), "{seen:?}");
}

#[test]
fn seed_replays_a_run() {
    let grants = || Vec::from_iter(Fleet::run(storm(3)).runs.into_iter().map(|run| (run.granted_at, run.claim)));
    assert_eq!(grants(), grants());
}
