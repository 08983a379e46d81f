//! Stops, pauses and interruptions: what is bought again, and what never is.

use std::sync::atomic::{AtomicUsize, Ordering};

use brake1_testing::{Mode, Reply, Setup, World};
use nix::sys::signal::Signal;
use serde_json::json;

in_every_mode!(
    budget_stop_of_two_verdicts_costs_exactly_two_more_jobs,
    moved_head_is_never_queued_again,
    push_during_a_pause_starts_nothing_for_the_old_head,
    third_short_attempt_escalates_and_retry_keeps_the_verdicts,
    push_does_not_end_an_escalation,
    turned_away_jobs_use_no_attempt,
    changed_instrument_retires_the_verdicts_in_hand,
    floor_in_hand_does_not_wait_for_a_paused_pool,
);

fn budget_stop_of_two_verdicts_costs_exactly_two_more_jobs(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| if job.attempt == 1 && job.slot > 1 { Reply::stop("spend_limit") } else { job.clean() });
    let status = world.review(0);
    assert_eq!(world.model.seats(), [(1, 1, 1), (1, 1, 2), (1, 1, 3), (1, 2, 2), (1, 2, 3)]);
    assert_eq!((&status["rounds"][0]["attempts"], &status["rounds"][0]["verdicts"]), (&json!(2), &json!(3)));
    world.model.assert_billed(&status["usage"]);
}

fn moved_head_is_never_queued_again(mode: Mode) {
    let world = World::new(Setup { retry_delay: "0s", ..mode.into() });
    let old = world.repo.head();
    world.model.script(|job| if job.round == 1 { Reply::Hold } else { job.clean() });
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);
    world.repo.push("a.txt", "pushed\n");
    world.model.script(|job| if job.round == 1 && job.slot > 1 { Reply::stop("spend_limit") } else { job.clean() });
    assert_eq!(review.finish().json(0)["rounds"][0]["outcome"], "superseded");
    assert_eq!(world.model.jobs().iter().filter(|job| job.head == old).count(), 3);
}

fn push_during_a_pause_starts_nothing_for_the_old_head(mode: Mode) {
    // With this lease the timer would not see the push in time, so only the look before a grant can.
    let world = World::new(Setup { lease: "10m", pool: "concurrency = 1".into(), ..mode.into() });
    let (old, repo) = (world.repo.head(), world.repo.clone());
    world.model.script(move |job| {
        if job.round > 1 {
            return job.clean();
        }
        repo.push("a.txt", "pushed\n");
        Reply::turn_away("spend_limit", Some(0.1))
    });
    world.review(0);
    assert_eq!(world.model.jobs().iter().filter(|job| job.head == old).count(), 1);
}

fn third_short_attempt_escalates_and_retry_keeps_the_verdicts(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| if job.slot == 3 && job.attempt < 6 { Reply::stop("crash") } else { job.clean() });
    let status = world.review(4);
    assert_eq!((&status["rounds"][0]["outcome"], &status["rounds"][0]["attempts"]), (&json!("short"), &json!(3)));
    world.review(4);
    world.run(&["retry"]).fails_with(&["needs a human"]);
    assert_eq!(world.model.jobs().len(), 5);

    world.run(&["retry", "--as-human"]).exits(0);
    let status = world.review(0);
    assert_eq!((status["rounds"].as_array().unwrap().len(), &status["rounds"][0]["attempts"]), (1, &json!(6)));
    assert_eq!(world.model.jobs().len(), 8);
}

fn push_does_not_end_an_escalation(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| if job.round == 1 { Reply::stop("crash") } else { job.clean() });
    world.review(4);
    world.repo.push("a.txt", "pushed\n");
    world.review(4);
    assert_eq!(world.run(&["list", "--needs-human"]).json(0).as_array().unwrap().len(), 1);
    assert_eq!(world.model.jobs().len(), 9);
    world.run(&["retry", "--as-human"]).exits(0);
    assert_eq!(world.review(0)["rounds"][1]["head"], world.repo.head());
}

fn turned_away_jobs_use_no_attempt(mode: Mode) {
    let world = World::new(mode);
    let asked = AtomicUsize::new(0);
    world.model.script(move |job| match asked.fetch_add(1, Ordering::SeqCst) {
        0..12 => Reply::turn_away("rate_limit", Some(0.02)),
        _ => job.clean(),
    });
    let status = world.review(0);
    assert_eq!((&status["rounds"][0]["attempts"], world.model.jobs().len()), (&json!(1), 15));
}

fn changed_instrument_retires_the_verdicts_in_hand(mode: Mode) {
    let world = World::new(mode);
    let repo = world.repo.clone();
    world.model.script(move |job| {
        if (job.attempt, job.slot) != (1, 3) {
            return job.clean();
        }
        repo.on_main(|main| main.write("CLAUDE.md", "A new rule."));
        Reply::stop("crash")
    });
    world.review(0);
    assert_eq!(
        world.model.jobs().iter().filter(|job| job.attempt == 2 && job.context.contains("A new rule.")).count(),
        3
    );
}

fn floor_in_hand_does_not_wait_for_a_paused_pool(mode: Mode) {
    let world = World::new(Setup { pool: "concurrency = 1".into(), ..mode.into() });
    world.repo.set_policy("evaluators = 5");
    world.model.script(|job| if job.slot > 3 { Reply::turn_away("spend_limit", Some(3600.0)) } else { job.clean() });
    let status = world.review(0);
    assert_eq!((&status["rounds"][0]["verdicts"], &status["jobs"][4]["state"]), (&json!(3), &json!("cancelled")));
}

#[test]
fn another_model_retires_nothing() {
    let mut world = World::new(Mode::Embedded);
    world.model.script(|job| if job.slot == 3 { Reply::stop("crash") } else { job.clean() });
    world.review(4);
    world.setup.pool = "model = 'claude-opus-5-6'".into();
    world.write_config();
    world.model.script(|job| job.clean());
    world.run(&["retry", "--as-human"]).exits(0);
    let status = world.review(0);
    assert_eq!((world.model.jobs().len(), &status["jobs"][5]["model"]), (6, &json!("claude-opus-5-6")));
    assert_eq!(
        (&status["jobs"][0]["usage"]["usd"], &status["jobs"][5]["usage"]["usd"]),
        (&json!(0.0017), &json!(0.0034))
    );
}

#[test]
fn no_wait_returns_from_a_pause_that_the_next_run_still_honours() {
    let world = World::new(Setup { pool: "concurrency = 1".into(), ..Mode::Embedded.into() });
    world.model.script(|_| Reply::turn_away("spend_limit", Some(3600.0)));
    for _ in 0..2 {
        let status = world.review_until_paused();
        assert_eq!(status["state"], "paused");
        assert!(status["resume_at"].is_string() && status["reason"].as_str().unwrap().contains("spend limit"));
    }
    assert_eq!(world.run(&["status"]).json(3)["state"], "paused");
    assert_eq!(world.model.jobs().len(), 1);
}

#[test]
fn bad_credential_is_an_error_and_not_a_wait() {
    let world = World::new(Setup { retry_delay: "1h", ..Mode::Embedded.into() });
    world.model.script(|_| Reply::turn_away("auth", None));
    world.run(&["review"]).fails_with(&["credential"]);
    world.model.script(|job| job.clean());
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
}

#[test]
fn interrupted_review_goes_on_without_paying_twice() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| if job.slot == 1 { job.clean() } else { Reply::Hold });
    // More often than a round has attempts.
    for signal in [Signal::SIGINT, Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT] {
        let review = world.spawn(&["review"]);
        world.model.wait_until_holding(2);
        world.status_when("one verdict is in", |status| status["rounds"][0]["verdicts"] == 1);
        match signal {
            Signal::SIGINT => review.signal(signal),
            _ => nix::sys::signal::kill(world.background_process().unwrap(), signal).unwrap(),
        }
        review.finish().exits(if signal == Signal::SIGKILL { 2 } else { 3 });
        world.model.wait_until_holding(0);
    }
    world.model.script(|job| job.clean());
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
    assert_eq!(world.model.jobs().iter().filter(|job| job.slot == 1).count(), 1);
}

#[test]
fn evaluator_that_overruns_its_timeout_is_a_stop() {
    let world = World::new(Setup { pool: "timeout = '200ms'".into(), ..Mode::Embedded.with_script("sleep 600") });
    let status = world.review(4);
    assert_eq!((&status["jobs"][0]["stop"]["cause"], &status["jobs"][0]["usage"]), (&json!("timeout"), &json!(null)));
}

#[test]
fn finding_of_a_short_round_is_shown_once_and_needs_a_ruling_even_after_a_push() {
    for is_pushed in [false, true] {
        let world = World::new(Mode::Embedded);
        world
            .model
            .script(|job| if job.slot == 1 { job.finds("a.txt", 3, "three", "a crowd") } else { Reply::stop("crash") });
        assert!(world.run_plain(&["review"]).exits(4).stdout.contains("a crowd"));
        world.model.script(|job| job.clean());
        if is_pushed {
            world.repo.push("a.txt", "pushed\n");
        }
        world.run(&["retry", "--as-human"]).exits(0);
        let status = world.review(1);
        assert_eq!((&status["pending"], &status["findings"][0]["reasons"]), (&json!(["F1"]), &json!(["a crowd"])));
        assert_eq!(status["rounds"][0]["outcome"], if is_pushed { "superseded" } else { "findings" });
    }
}

#[test]
fn answer_below_the_declared_class_is_no_verdict() {
    let pool = "model = 'large-1'\nclass = 'opus'".to_owned();
    let world = World::new(brake1_testing::Setup { pool, ..Mode::Embedded.with_kind("openai") });
    world.model.script(|job| Reply::AnswerAs("claude-sonnet-5-6", job.verdict(&[])));
    assert_eq!(world.review(4)["jobs"][0]["stop"]["cause"], "lower_model");
}
