//! A budget holds money only for what may have been spent, and blames only the budget that blocks.

use std::time::Duration;

use brake1_testing::{Job, Mode, Reply, Setup, World, wait_until};
use serde_json::Value;

fn budgets(world: &World) -> Value {
    world.run(&["pools"]).json(0)["budgets"].clone()
}

/// The scripted prompts are so short that no request of theirs can cost more.
const REQUEST_USD: f64 = 0.5;

#[track_caller]
fn assert_within_a_request_a_job(world: &World, jobs: usize) {
    wait_until("nothing is reserved", || budgets(world)[0]["reserved_usd"] == 0.0);
    let (counted, billed) = (budgets(world)[0]["spent_usd"].as_f64().unwrap(), world.model.billed().usd());
    assert!(billed <= counted && counted <= billed + REQUEST_USD * jobs as f64, "${counted} for ${billed}");
}

#[test]
fn jobs_of_a_server_that_is_killed_hold_a_request_each() {
    let mut world = World::new(Setup { lease: "2s", ..Mode::Serve.with_kind("anthropic") });
    world.model.script(|_| Reply::Hold);
    world.run(&["review", "--no-wait"]).exits(3);
    for _ in 0..2 {
        world.model.wait_until_holding(3);
        world.scheduler = None;
        world.model.wait_until_holding(0);
        world.start_scheduler();
    }
    world.model.script(Job::clean);
    world.review(0);
    assert_within_a_request_a_job(&world, 6);
}

#[test]
fn jobs_that_pushes_cancel_before_the_first_byte_hold_a_request_each() {
    let world = World::new(Mode::Serve.with_kind("anthropic"));
    world.model.set_latency(Duration::from_mins(1));
    for push in 1..=4 {
        world.repo.push("a.txt", &format!("{push}\n"));
        world.run(&["review", "--no-wait"]).exits(3);
        wait_until("the provider is asked", || world.model.jobs().len() >= push);
    }
    world.model.set_latency(Duration::ZERO);
    world.repo.push("a.txt", "last\n");
    world.review(0);
    assert_within_a_request_a_job(&world, 4);
}

#[test]
fn rounds_that_wait_for_a_paused_pool_keep_no_money_from_another() {
    let mut world = World::new(Mode::Serve.with_config("[[budgets]]\nusd = 15.1"));
    world.setup.pool =
        format!("[pools.other]\nkind = 'anthropic'\nbase_url = '{}'\napi_key_env = 'MODEL_KEY'", world.model.url);
    world.restart_scheduler();
    world.run(&["pause", "default", "--as-human"]).exits(0);
    (0..3).for_each(|number| world.start_review_of(&format!("waiting-{number}")));

    world.repo.git(&["switch", "--quiet", "--create", "release", "main"]);
    world.repo.push("brake1.toml", "pool = 'other'\n");
    world.repo.git(&["switch", "--quiet", "--create", "healthy"]);
    world.repo.push("a.txt", "healthy\n");
    world.run(&["review", "--base", "release"]).exits(0);

    world.run(&["resume", "default", "--as-human"]).exits(0);
    wait_until("all have passed", || World::metric(&world.metrics_url, &["brake1_reviews", "passed"]) == 4);
}

#[test]
fn only_the_budget_that_blocks_counts_a_review_as_waiting() {
    let config = "[[budgets]]\nusd = 0.3\n[[budgets]]\nwindow = 'month'\nusd = 5000.0";
    let world = World::new(Mode::Serve.with_config(config));
    world.model.script(|_| Reply::Hold);
    ["one", "two"].into_iter().for_each(|branch| world.start_review_of(branch));
    let budgets = budgets(&world);
    assert_eq!([&budgets[0]["waiting_reviews"], &budgets[1]["waiting_reviews"]], [1, 0], "{budgets}");
}
