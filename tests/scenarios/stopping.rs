//! `stop` cancels a review's jobs, loses no whole turn, and holds the review until the next `review`.

use brake1_testing::{Mode, Reply, Setup, World, wait_until};
use serde_json::json;

in_every_mode!(stop_holds_the_review_and_the_next_review_goes_on_from_its_turns);

fn stop_holds_the_review_and_the_next_review_goes_on_from_its_turns(mode: Mode) {
    let world = World::new(mode.with_kind("anthropic"));
    world.model.script(|job| if job.turn == 0 { Reply::Tool("list", json!({})) } else { Reply::Hold });
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);

    let stopped = world.run(&["stop", "--reason", "It is the wrong branch."]).json(0);
    assert_eq!((&stopped["state"], &stopped["stopped"]), (&json!("paused"), &json!(true)));
    assert!(stopped["reason"].as_str().unwrap().contains(": It is the wrong branch."), "{stopped}");
    assert!(stopped["next"].as_str().unwrap().starts_with("brake1 review"));
    assert_eq!(review.finish().json(3)["stopped"], true);
    world.model.wait_until_holding(0);
    assert_eq!(world.run(&["status", "--wait"]).json(3)["jobs"].as_array().unwrap().len(), 3);
    world.run(&["stop"]).fails_with(&["nothing to stop"]);

    world.model.script(|job| job.clean());
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
    assert_eq!(world.model.jobs().iter().filter(|job| job.turn == 0).count(), 3);
    world.run(&["stop"]).fails_with(&["nothing to stop"]);
}

#[test]
fn push_does_not_end_a_stop() {
    let world = World::new(Mode::Serve);
    world.model.script(|_| Reply::Hold);
    world.run(&["review", "--no-wait"]).exits(3);
    world.model.wait_until_holding(3);
    world.run(&["stop"]).exits(0);

    let head = world.repo.push("a.txt", "other\n");
    let status = world.run(&["status", "--wait"]).json(3);
    assert_eq!(
        (&status["head"], &status["stopped"], status["rounds"].as_array().unwrap().len()),
        (&json!(head), &json!(true), 1)
    );
}

#[test]
fn response_that_is_cancelled_in_mid_stream_has_its_output_estimated_and_held() {
    for kind in ["anthropic"].into_iter().chain(cfg!(feature = "services").then_some("claude-code")) {
        let config = "floor = 1\n[policy]\nevaluators = 1\n[[budgets]]\nusd = 100".into();
        let world = World::new(Setup { config, ..Mode::Embedded.with_kind(kind) });
        world.model.script(|_| Reply::Stall(30_000));
        world.run(&["review", "--no-wait"]).exits(3);
        wait_until("the response has begun", || world.run(&["status"]).json(3)["usage"]["output"] == 1);

        let status = world.run(&["stop"]).json(0);
        world.model.assert_billed(&status["usage"]);
        // 30,000 bytes are taken for 10,000 tokens, at $10 a million.
        let guess = status["jobs"][0]["uncounted_microusd"].as_u64().unwrap_or_default();
        assert!((99_000..101_000).contains(&guess), "{kind}: {guess}");
        let spent = world.run(&["pools"]).json(0)["budgets"][0]["spent_usd"].as_f64().unwrap();
        assert!(
            (spent - status["usage"]["usd"].as_f64().unwrap() - guess as f64 / 1e6).abs() < 1e-6,
            "{kind}: {spent}"
        );
    }
}

#[test]
fn stop_does_not_leave_the_review_to_its_fastest_evaluators() {
    let world = World::new(Mode::Embedded.with_config("[policy]\nevaluators = 5"));
    world.model.script(|job| if job.slot > 3 { Reply::Hold } else { job.clean() });
    world.run(&["review", "--no-wait"]).exits(3);
    world.status_when("three have answered", |status| status["rounds"][0]["verdicts"] == 3);
    world.run(&["stop"]).exits(0);

    world.model.script(|job| job.finds("a.txt", 3, "three", "wrong"));
    assert_eq!(world.review(1)["rounds"][0]["verdicts"], 5);
}
