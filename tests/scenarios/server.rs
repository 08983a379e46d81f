//! The API, the metrics and restarts, under `serve` and on a fleet.

use brake1_testing::{Mode, Reply, World, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

on_servers!(
    api_needs_a_token_with_the_right_role,
    only_listed_repositories_are_read,
    branch_is_not_skipped_for_being_its_own_default_target,
    every_reported_token_is_counted_once,
    server_follows_a_push_with_nobody_asking,
    unreadable_repository_is_never_reported_as_passed,
);

fn api_needs_a_token_with_the_right_role(mode: Mode) {
    let world = World::new(mode);
    let wanted = json!({ "repo": world.repo.url(), "head": "feature", "base": "main" });
    assert_eq!(
        [None, Some("wrong"), Some("viewer-secret")].map(|token| world.get("/api/v1/reviews", token).0),
        [401, 401, 200]
    );
    assert_eq!(
        [world.get("/api/v1/other", None).0, world.get("/healthz", None).0, world.get("/metrics", None).0],
        [401, 200, 404]
    );
    assert_eq!(world.post("/api/v1/reviews", "viewer-secret", &wanted).0, 403);
    assert_eq!(world.post("/api/v1/reviews", "author-secret", "{").0, 400);
    assert_eq!(world.post("/api/v1/reviews", "author-secret", " ".repeat(70_000)).0, 413);
    assert_eq!(world.get("/api/v1/reviews/unknown", Some("viewer-secret")).0, 404);
    assert!(world.model.jobs().is_empty());

    world.model.script(|_| Reply::Hold);
    let id = world.run(&["review", "--no-wait"]).json(3)["id"].clone();
    let (moves, made) =
        (format!("/api/v1/reviews/{}/moves", id.as_str().unwrap()), json!({ "move": "override", "reason": "urgent" }));
    assert_eq!(
        ["viewer-secret", "author-secret", "human-secret"].map(|token| world.post(&moves, token, &made).0),
        [403, 403, 200]
    );
    assert_eq!(world.run(&["status"]).json(0)["moves"][0]["by"], "human");
}

fn only_listed_repositories_are_read(mode: Mode) {
    let world = World::new(mode);
    let url = world.repo.url();
    for repo in [
        format!("{url}/.git"),
        url.replace("/repo.git", "/.."),
        url.replace("/repo", "/%2e%2e%2fx"),
        "ext::sh -c id".into(),
    ] {
        world.run(&["review", "--repo", &repo]).fails_with(&["may not read", "`repos`"]);
    }
    let with_secret = url.replace("file://", "file://user:hunter2@");
    assert!(!world.run(&["review", "--repo", &with_secret]).fails_with(&["credential"]).stderr.contains("hunter2"));
}

fn branch_is_not_skipped_for_being_its_own_default_target(mode: Mode) {
    let world = World::new(mode);
    let checked_out = format!("file://{}", world.repo.dir.display());
    world.run(&["review", "--repo", &checked_out]).fails_with(&["--base"]);
    assert_eq!(world.run(&["review", "--repo", &checked_out, "--base", "main"]).json(0)["state"], "passed");
}

fn every_reported_token_is_counted_once(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| if (job.attempt, job.slot) == (1, 1) { Reply::stop("overloaded") } else { job.clean() });
    let usage = world.review(0)["usage"].clone();
    world.model.assert_billed(&usage);
    let metric = |parts: &[&str]| World::metric(&world.metrics_url, parts);
    let labels = format!("repo=\"{}\",pool=\"default\",model=\"claude-sonnet-5-6\"", world.repo.url());
    for kind in ["input", "output", "cache_read", "cache_write"] {
        assert_eq!(metric(&[&format!("brake1_tokens_total{{{labels},kind=\"{kind}\"}}")]), usage[kind]);
    }
    assert_eq!(["verdict", "stopped"].map(|outcome| metric(&["brake1_cost_microusd_total", outcome])), [5_100, 1_700]);
    assert_eq!(metric(&["brake1_stops_total", "overloaded"]), 1);
}

fn server_follows_a_push_with_nobody_asking(mode: Mode) {
    let world = World::new(brake1_testing::Setup { lease: "3s", ..mode.into() });
    world.review(0);
    let pushed = world.repo.push("a.txt", "pushed\n");
    wait_until("the new head is reviewed", || world.model.jobs().iter().any(|job| job.head == pushed));
    assert_eq!(world.run(&["status", "--wait"]).json(0)["head"], pushed);
}

fn unreadable_repository_is_never_reported_as_passed(mode: Mode) {
    let world = World::new(mode);
    world.review(0);
    let (git_dir, away) = (world.repo.dir.join(".git"), world.path("home/away"));
    std::fs::rename(&git_dir, &away).unwrap();
    world.run(&["status", "--head", "feature"]).fails_with(&["cannot read"]);
    assert_eq!(world.run(&["list"]).json(0)[0]["state"], "paused");
    std::fs::rename(&away, &git_dir).unwrap();
    world.run(&["status"]).exits(0);
    assert_eq!(world.model.jobs().len(), 3);
}

#[test]
fn serve_keeps_its_verdicts_through_a_kill_and_drains_on_sigterm() {
    let mut world = World::new(Mode::Serve);
    world.model.script(|job| if job.slot == 1 { job.clean() } else { Reply::Hold });
    world.run(&["review", "--no-wait"]).exits(3);
    world.model.wait_until_holding(2);
    world.status_when("one verdict is in", |status| status["rounds"][0]["verdicts"] == 1);
    world.scheduler = None;
    world.model.wait_until_holding(0);

    world.start_scheduler();
    world.model.wait_until_holding(2);
    let mut server = world.scheduler.take().unwrap();
    server.signal(Signal::SIGTERM);
    server.wait_for_log("draining");
    world.model.script(|job| job.clean());
    server.finish().exits(0);

    world.start_scheduler();
    assert_eq!(world.run(&["status", "--wait"]).json(0)["rounds"][0]["attempts"], 1);
    assert_eq!(world.model.jobs().len(), 5);
}
