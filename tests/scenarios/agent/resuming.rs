//! A job that is stopped goes on from its last whole turn.

use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use brake1_testing::{Job, Mode, Reply, Setup, World};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{in_turn, lone, read};

with_each_provider!(
    job_that_is_stopped_at_each_of_its_turns_is_billed_the_output_of_an_unbroken_one,
    turns_that_the_provider_refuses_are_given_up_for_one_attempt,
);

const TURNS: usize = 5;
const SPEND_LIMIT: Reply = Reply::Error(400, "invalid_request_error", "You have reached your API usage limits");

fn hasty(setup: Setup) -> Setup {
    Setup { retry_delay: "1ms", ..setup }
}

/// Reads, searches, lists and garbles its answer once, so that every kind of reply is gone through again.
fn reader(job: &Job) -> Reply {
    match job.turn {
        0 => read("a.txt"),
        1 => Reply::Tools(vec![("search", json!({ "pattern": "t" })), ("read", json!({ "path": "missing" }))]),
        2 => Reply::Tool("list", json!({})),
        3 => Reply::Text("{\"axes\": "),
        _ => job.clean(),
    }
}

fn states(status: &Value) -> Vec<&str> {
    status["jobs"].as_array().unwrap().iter().map(|job| job["state"].as_str().unwrap()).collect()
}

fn unbroken_output(kind: &'static str) -> u64 {
    let world = World::new(lone(kind));
    world.model.script(reader);
    world.review(0)["usage"]["output"].as_u64().unwrap()
}

fn job_that_is_stopped_at_each_of_its_turns_is_billed_the_output_of_an_unbroken_one(kind: &'static str) {
    let (world, refused) = (World::new(hasty(lone(kind))), Mutex::new(HashSet::new()));
    world.model.script(move |job| if refused.lock().unwrap().insert(job.turn) { SPEND_LIMIT } else { reader(job) });

    let status = world.review(0);
    assert_eq!(states(&status), ["stopped", "stopped", "stopped", "stopped", "verdict"]);
    assert_eq!(status["rounds"][0]["attempts"], 1);
    assert_eq!(status["usage"]["output"], unbroken_output(kind));
    world.model.assert_billed(&status["usage"]);
    let requests = world.model.jobs();
    assert_eq!(requests.len(), 2 * TURNS);
    assert!(requests.chunks(2).all(|pair| pair[0].request == pair[1].request), "the same bytes are sent again");
}

#[cfg(feature = "services")]
#[test]
fn no_model_turn_is_bought_twice_while_its_worker_lives() {
    let mut world = World::new(Setup { mode: Mode::Fleet, workers: 1, ..lone("anthropic") });
    world.model.script(|_| Reply::Hold);
    let review = world.spawn(&["review"]);
    for turn in 1..TURNS {
        world.model.script(move |job| if job.turn < turn { reader(job) } else { Reply::Hold });
        brake1_testing::wait_until("the next turn is asked for", || {
            world.model.jobs().iter().any(|job| job.turn == turn)
        });
        world.model.wait_until_holding(1);
        let mut worker = world.workers.remove(0);
        worker.signal(Signal::SIGTERM);
        worker.wait_for_log("draining");
        worker.signal(Signal::SIGTERM);
        worker.finish().exits(0);
        world.model.wait_until_holding(0);
        if turn == 2 {
            world.restart_scheduler();
        }
        world.start_worker(1);
    }
    world.model.script(reader);

    let status = review.finish().json(0);
    assert_eq!(status["rounds"][0]["attempts"], 1);
    // The provider bills one token for each response that was cancelled after its start.
    let cancelled = world.model.jobs().len() - TURNS;
    assert_eq!((cancelled, world.model.billed().output), (TURNS - 1, unbroken_output("anthropic") + cancelled as u64));
    assert!(World::metric(&world.metrics_url, &["brake1_turns_resumed_total"]) > 0);
}

#[test]
fn no_review_escalates_under_a_provider_that_flaps_in_mid_job() {
    let (world, asked) = (World::new(hasty(Mode::Serve.with_kind("anthropic"))), AtomicUsize::new(0));
    world
        .model
        .script(move |job| if asked.fetch_add(1, Ordering::SeqCst) % 12 < 3 { SPEND_LIMIT } else { reader(job) });
    let branches = ["one", "two", "three"];
    for branch in branches {
        world.repo.git(&["switch", "--quiet", "--create", branch, "main"]);
        world.repo.push("a.txt", branch);
    }
    for review in branches.map(|branch| world.spawn(&["review", "--head", branch])) {
        assert_eq!(review.finish().json(0)["rounds"][0]["attempts"], 1);
    }
    assert_eq!(world.model.billed().output, 9 * unbroken_output("anthropic"));
}

fn turns_that_the_provider_refuses_are_given_up_for_one_attempt(kind: &'static str) {
    let world = World::new(hasty(lone(kind)));
    let refusal = Reply::Error(400, "invalid_request_error", "bound to a different conversation");
    in_turn(&world, [read("a.txt"), SPEND_LIMIT, refusal.clone(), refusal]);

    let status = world.review(0);
    assert_eq!(Vec::from_iter(world.model.jobs().iter().map(|job| job.turn)), [0, 1, 1, 1, 0]);
    assert_eq!(status["rounds"][0]["attempts"], 2);
    assert!(status["jobs"][1]["stop"]["message"].as_str().unwrap().starts_with("its earlier turns were refused"));
}

#[test]
fn stop_before_any_new_turn_uses_an_attempt_and_keeps_the_old_turns() {
    let world = World::new(hasty(lone("anthropic")));
    in_turn(&world, [read("a.txt"), SPEND_LIMIT, Reply::Cut, SPEND_LIMIT]);

    assert_eq!(world.review(0)["rounds"][0]["attempts"], 2);
    assert_eq!(Vec::from_iter(world.model.jobs().iter().map(|job| job.turn)), [0, 1, 1, 1, 1]);
}

#[test]
fn allowance_spans_all_the_runs_of_a_job() {
    let pool = "max_job_usd = 0.1\nprice = { input = 0, output = 10 }".into();
    let world = World::new(Setup { pool, ..hasty(lone("anthropic")) });
    let refused = Mutex::new(HashSet::new());
    world.model.script(move |job| match job.request["messages"].to_string().contains("give your answer now") {
        _ if refused.lock().unwrap().insert(job.turn) => SPEND_LIMIT,
        true => job.clean(),
        false => Reply::Thinks(1_500, read("a.txt").into()),
    });

    let status = world.review(0);
    assert!(states(&status).len() > 2 && status["usage"]["usd"].as_f64() < Some(0.1), "{status}");
}

#[test]
fn answer_of_a_weaker_model_in_an_earlier_run_still_counts_against_the_verdict() {
    let world = World::new(hasty(lone("anthropic")));
    in_turn(&world, [Reply::AnswerAs("claude-haiku-5", json!({ "axes": 1 })), SPEND_LIMIT]);
    assert_eq!(world.review(0)["jobs"][1]["stop"]["cause"], "lower_model");
}

#[test]
fn ctrl_c_keeps_the_turns_unless_the_model_or_the_baseline_changes() {
    let another_model = |world: &mut World| {
        world.setup.pool = "model = 'claude-opus-5-6'".into();
        world.write_config();
    };
    let another_commit = |world: &mut World| drop(world.repo.commit("Nothing"));
    for (change, turn) in [(&(|_: &mut World| {}) as &dyn Fn(&mut World), 1), (&another_model, 0), (&another_commit, 0)]
    {
        let mut world = World::new(lone("anthropic"));
        in_turn(&world, [read("a.txt"), Reply::Stall(0)]);
        let review = world.spawn(&["review"]);
        brake1_testing::wait_until("the second turn is asked for", || world.model.jobs().len() == 2);
        review.signal(Signal::SIGINT);
        review.finish().exits(3);

        change(&mut world);
        assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
        assert_eq!(world.model.jobs()[2].turn, turn);
    }
}

#[test]
fn cache_that_has_expired_during_a_pause_does_not_end_the_job() {
    // Three turns add 50,000 bytes each, and writing them to the cache once takes most of the allowance.
    let pool = "max_job_usd = 0.55\nprice = { input = 10, output = 0, cache_read = 0, cache_write = 10 }".into();
    let world = World::new(Setup { pool, ..hasty(lone("anthropic")) });
    world.repo.under_branch(|main| main.write("long.txt", format!("{}\n", "word ".repeat(20)).repeat(500)));
    let (model, refusals) = (world.model.clone(), AtomicUsize::new(0));
    world.model.script(move |job| match job.turn {
        2 if refusals.fetch_add(1, Ordering::SeqCst) == 0 => {
            model.skip(std::time::Duration::from_hours(2));
            SPEND_LIMIT
        }
        0..3 => read("long.txt"),
        _ => job.clean(),
    });

    let status = world.review(0);
    assert_eq!(states(&status), ["stopped", "verdict"]);
    assert!(status["usage"]["usd"].as_f64() > Some(0.55), "{status}");
    assert!(world.model.jobs().iter().all(|job| !job.request.to_string().contains("give your answer now")));
}
