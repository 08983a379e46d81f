//! Budgets and the ceiling on one review. A scripted verdict costs $0.0017.

use brake1_testing::{Chat, Mode, Reply, Setup, World};
use serde_json::json;

in_every_mode!(
    spent_budget_pauses_a_review_until_midnight,
    push_during_a_round_neither_escalates_nor_spends_the_budget,
    review_escalates_at_its_ceiling_and_retry_grants_as_much_again;
    on servers:
    reviews_that_ask_at_once_share_a_budget_that_covers_one,
    review_that_cannot_run_lets_go_of_its_reservation,
    server_with_no_budget_has_one_and_says_so,
);

fn with_budget(mode: Mode, usd: f64) -> Setup {
    let pool = "max_job_usd = 0.002\nprice = { input = 0, output = 20, cache_read = 0.1, cache_write = 2.5 }".into();
    Setup { pool, ..mode.with_config(&format!("[[budgets]]\nusd = {usd}")) }
}

fn spent_budget_pauses_a_review_until_midnight(mode: Mode) {
    let mut setup = with_budget(mode, 0.01);
    let chat = Chat::of(&mut setup);
    let mut world = World::new(setup);
    world.review(0);
    assert_eq!(world.model.jobs()[0].request["max_usd"], 0.002);
    world.repo.push("a.txt", "more\n");
    world.run(&["review", "--no-wait"]).exits(3);
    let status = world.status_when("it is paused", |status| status["state"] == "paused");
    assert!(status["reason"].as_str().unwrap().starts_with("the budget of $0.01 a day is spent"), "{status}");
    assert!(status["resume_at"].as_str().unwrap().ends_with("T00:00:00Z"));
    assert_eq!((status["rounds"].as_array().unwrap().len(), world.model.jobs().len()), (1, 3));

    world.setup.config = "[[budgets]]\nusd = 0.02".into();
    world.write_config();
    if mode != Mode::Embedded {
        assert!(chat.wait_for(1)[0].contains("budget of $0.01 a day is spent"));
        world.restart_scheduler();
    }
    assert_eq!(world.review(0)["rounds"][1]["attempts"], 1);
    assert_eq!(world.run(&["pools"]).json(0)["budgets"][0]["spent_usd"], 0.0102);
}

fn reviews_that_ask_at_once_share_a_budget_that_covers_one(mode: Mode) {
    let world = World::new(with_budget(mode, 0.0115));
    world.model.script(|_| Reply::Hold);
    for branch in ["one", "two", "three"] {
        world.repo.git(&["branch", branch]);
        world.run(&["review", "--no-wait", "--head", branch]).exits(3);
    }
    world.model.wait_until_holding(3);
    let budget = world.run(&["pools"]).json(0)["budgets"][0].clone();
    assert_eq!((&budget["reserved_usd"], &budget["waiting_reviews"]), (&json!(0.006), &json!(2)));
    world.model.script(|job| job.clean());
    world.run(&["status", "--wait", "--head", "two"]).exits(0);
    let last = world.run(&["status", "--head", "three"]).json(3);
    assert_eq!((&last["state"], &last["jobs"], world.model.jobs().len()), (&json!("paused"), &json!([]), 6));
}

fn review_escalates_at_its_ceiling_and_retry_grants_as_much_again(mode: Mode) {
    // At these prices a round costs $0.30, which is more than its estimate.
    let pool = "price = { input = 1000, output = 0, cache_read = 0, cache_write = 0 }".into();
    let world = World::new(Setup { pool, ..mode.with_config("max_review_usd = 0.75") });
    for (draft, code) in [0, 0, 4].into_iter().enumerate() {
        world.repo.push("a.txt", &format!("draft {draft}\n"));
        world.review(code);
    }
    let status = world.run(&["status"]).json(4);
    assert_eq!((&status["escalation"], &status["usage"]["usd"]), (&json!("review_ceiling"), &json!(0.6)));
    assert_eq!([0, 3].map(|job| world.model.jobs()[job].request["max_usd"].clone()), [0.25, 0.15]);
    world.repo.push("a.txt", "a push ends no escalation\n");
    world.review(4);
    world.run(&["retry", "--as-human"]).exits(0);
    world.review(0);
    assert_eq!(world.model.jobs()[6].request["max_usd"], 0.25);
}

fn server_with_no_budget_has_one_and_says_so(mode: Mode) {
    let mut world = World::new(mode);
    world.scheduler.as_mut().unwrap().wait_for_log("one of $250.00 a day");
    assert_eq!(world.run(&["pools"]).json(0)["budgets"][0]["left_usd"], 250.0);
}

#[test]
fn round_that_could_never_fit_escalates_and_says_why() {
    let world = World::new(Mode::Embedded.with_config("[[budgets]]\nwindow = 'month'\nusd = 0.2"));
    let reason = world.review(4)["reason"].to_string();
    assert!(reason.contains("must reserve $0.") && reason.contains("budget of $0.20 a month"), "{reason}");
    assert!(world.model.jobs().is_empty());
}

#[test]
fn job_of_unknown_usage_holds_its_allowance_unless_its_pool_is_free() {
    for (price, held) in [("", 15.0), ("price = { input = 0, output = 0 }", 0.0)] {
        let world = World::new(Setup { pool: price.into(), ..Mode::Embedded.with_config("[[budgets]]\nusd = 20") });
        world.model.script(|job| Reply::Raw(job.verdict(&[]).to_string()));
        world.review(0);
        let report = world.run(&["report"]).json(0);
        assert_eq!((&report["unknown_jobs"], &report["held_usd"]), (&json!(3), &json!(held)));
        world.repo.push("a.txt", "more\n");
        assert_eq!(world.run(&["review", "--no-wait"]).json(3)["state"] == "paused", held > 0.0);
    }
}

#[test]
fn round_that_was_reserved_before_another_spent_the_budget_asks_again() {
    let world = World::new(Setup { retry_delay: "1h", ..with_budget(Mode::Embedded, 0.01) });
    world.repo.git(&["branch", "other"]);
    world.model.script(|_| Reply::turn_away("overloaded", None));
    world.review_until_paused();
    world.model.script(|job| job.clean());
    world.run(&["resume", "default"]).exits(0);
    world.run(&["review", "--head", "other"]).exits(0);
    assert!(world.run(&["review", "--no-wait"]).json(3)["reason"].to_string().contains("is spent"));
}

#[test]
fn budget_or_fallback_that_cannot_work_is_refused_at_the_start() {
    let spare = "[pools.spare]\nkind = 'command'\ncommand = ['true']";
    for (config, pool, phrase) in [
        ("[[budgets]]\nusd = -1", "", "config.toml:4: expected an amount"),
        ("[[budgets]]\nusd = 5\nwindow = 'week'", "", "unknown value `week`"),
        ("[[budgets]]\nusd = 5\n[[budgets]]\nusd = 6", "", "another budget has the same"),
        ("[[budgets]]\nusd = 5\nrepos = 'a/*, b/*'", "", "not one glob"),
        ("max_review_usd = 0", "", "above zero"),
        ("", "fallback = 'nowhere'", "`nowhere` is no pool"),
        ("", &format!("fallback = 'spare'\n{spare}\nfallback = 'default'"), "default, then spare, then default"),
        ("", &format!("fallback = 'spare'\n{spare}\nmodel = 'claude-haiku-5-5'"), "haiku class"),
    ] {
        let world = World::new(Setup { pool: pool.into(), ..Mode::Embedded.with_config(config) });
        world.run(&["review"]).fails_with(&[phrase]);
    }
}

fn push_during_a_round_neither_escalates_nor_spends_the_budget(mode: Mode) {
    let stops_slowly = r#"trap 'sleep 0.5; echo "{\"stopped\": {}, \"usage\": {\"input\": 9}}"; exit' INT; relay"#;
    let config = "max_review_usd = 15\n[[budgets]]\nusd = 25".into();
    let world = World::new(Setup { config, ..mode.with_script(stops_slowly) });
    world.model.script(|job| if job.round == 1 { Reply::Hold } else { job.clean() });
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);
    world.repo.push("a.txt", "pushed\n");
    review.finish().exits(0);
    assert!(world.model.jobs()[3].request["max_usd"].as_f64() > Some(4.99));
    assert!(world.scheduler.is_none_or(|scheduler| !scheduler.log().contains("is spent")));
}

fn review_that_cannot_run_lets_go_of_its_reservation(mode: Mode) {
    let world = World::new(mode.with_config("[[budgets]]\nusd = 20"));
    world.run(&["pause", "default", "--as-human"]).exits(0);
    world.run(&["review", "--no-wait"]).exits(3);
    world.repo.git(&["branch", "before-the-typo", "main"]);
    world.repo.git(&["branch", "other"]);
    world.repo.set_policy("evaluators = ");
    world.run(&["resume", "default", "--as-human"]).exits(0);
    world.run(&["review", "--head", "other", "--base", "before-the-typo"]).exits(0);
    world.repo.set_policy("");
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
}

#[test]
fn jobs_of_a_killed_process_hold_the_budget_against_another_branch() {
    let world = World::new(Mode::Embedded.with_config("[[budgets]]\nusd = 15.1"));
    world.model.script(|_| Reply::Hold);
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);
    world.kill_background_process();
    review.finish().fails_with(&["was killed"]);
    world.repo.git(&["branch", "other"]);
    assert!(world.run(&["review", "--head", "other", "--no-wait"]).json(3)["reason"].to_string().contains("is spent"));
}
