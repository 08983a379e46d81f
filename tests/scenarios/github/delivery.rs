//! Webhooks that go missing, replies that get lost, and a GitHub that is down.

use std::time::{Duration, Instant};

use brake1_scheduler::forge::github::Event;
use brake1_testing::{Auth, Mode, OnGitHub, Reply, github_descriptions, wait_until};
use serde_json::Value;

use super::{hub, one_finding_at_first, with_a_finding};

#[test]
fn polling_alone_carries_a_review() {
    for auth in [Auth::App, Auth::Token] {
        let hub = OnGitHub::with(Mode::Serve, auth, "sweep = '500ms'\nsettle = '0s'", |state| {
            state.held_webhooks = Some(Vec::new())
        });
        hub.ci_run("tests", None);
        hub.world.model.script(one_finding_at_first);
        hub.open(|_| {});
        hub.wait_for_check("pending", "first CI");
        hub.ci_run("tests", Some("success"));
        hub.wait_for_comments(1);
        (0..110).for_each(|_| hub.comment(1, "lead", "Just talk."));
        hub.comment(1, "agent", "/brake1 accept F1");
        hub.push(1, "fixed\n");
        hub.wait_for_check("success", "round 2");
        hub.edit(1, "closed", |pull| pull.is_open = false);
        wait_until("the review is closed", || hub.world.run(&["list"]).json(0) == serde_json::json!([]));
    }
}

#[test]
fn command_takes_effect_once_however_it_is_delivered() {
    let mut hub = with_a_finding(hub());
    hub.hold_webhooks();
    hub.comment(1, "agent", "/brake1 accept F1");
    hub.comment(1, "agent", "/brake1 reject F1 On second thought.");
    hub.release_webhooks_backwards_and_twice();
    hub.wait_for_check("success", "1 rejection left standing");
    hub.wait_for_edit("went on to pass");
    let writes = hub.github.state().writes.len();
    hub.world.scheduler = None;
    hub.world.start_scheduler();
    assert_eq!(hub.world.run(&["status", "acme/app#1"]).json(0)["moves"].as_array().unwrap().len(), 2);
    hub.comment(1, "lead", "/brake1 nonsense");
    hub.wait_for_comments(2);
    assert_eq!(hub.github.state().writes.len(), writes + 1, "a restart posts nothing again");
}

#[test]
fn rounds_comment_ends_up_posted_once_though_replies_are_lost() {
    for auth in [Auth::App, Auth::Token] {
        let hub = OnGitHub::new(Mode::Serve, auth);
        hub.github.state().replies_to_lose = 3;
        let hub = with_a_finding(hub);
        hub.comment(1, "lead", "/brake1 nonsense");
        assert!(hub.wait_for_comments(2)[1].contains("@lead"));
        let state = hub.github.state();
        assert_eq!(
            state.check_runs.len() + state.statuses.iter().filter(|status| status["state"] == "failure").count(),
            1
        );
        // The first may have been slow to arrive, which would bring it nearer to the second.
        let (count, span) = (state.writes.len(), state.writes[state.writes.len() - 1] - state.writes[0]);
        assert!(count >= 3 && span > Duration::from_secs(count as u64 - 1) / 2, "{count} writes in {span:?}");
    }
}

#[test]
fn nothing_passes_and_nothing_is_lost_while_github_is_down_or_limiting() {
    for is_down in [true, false] {
        let hub = hub();
        hub.world.model.script(|_| Reply::Hold);
        hub.open(|_| {});
        hub.world.model.wait_until_holding(3);
        hub.wait_for_check("pending", "Evaluating");
        if is_down {
            hub.github.state().is_down = true;
        } else {
            hub.github.state().limited_until = Some(Instant::now() + Duration::from_secs(12));
        }
        hub.world.model.script(|job| job.clean());
        wait_until("the review waits for GitHub", || hub.world.run(&["list"]).json(0)[0]["state"] == "paused");
        assert_eq!(hub.check(&hub.world.repo.head()).unwrap().0, "pending");
        hub.github.state().is_down = false;
        hub.wait_for_check("success", "round 1");
        assert_eq!(hub.world.model.jobs().len(), 3);
    }
}

#[test]
fn pull_request_opened_while_github_fails_is_found_afterwards() {
    let hub = hub();
    hub.github.state().is_down = true;
    hub.open(|_| {});
    wait_until("the event is given up", || hub.world.scheduler.as_ref().unwrap().log().contains("next sweep"));
    hub.github.state().is_down = false;
    hub.wait_for_check("success", "");
}

#[test]
fn webhook_needs_its_signature_and_a_repository_that_is_allowed() {
    let hub = hub();
    let event =
        r#"{"action": "opened", "pull_request": {"number": 1}, "repository": {"id": 5, "full_name": "other/app"}}"#;
    let secret = &hub.world.setup.env[2].1;
    assert_eq!(
        [(event, "wrong"), ("payload=x", secret), (event, secret)].map(|(body, secret)| hub.post_webhook(
            "pull_request",
            body,
            secret
        )),
        [401, 400, 202]
    );
    hub.world.run(&["review", "other/app#1"]).fails_with(&["may not read"]);
    assert!(hub.github.state().reads.iter().all(|read| !read.contains("other/app")));
}

#[test]
fn every_published_example_payload_parses() {
    let examples: Value =
        serde_json::from_slice(&std::fs::read(github_descriptions().join("api.github.com/index.json")).unwrap())
            .unwrap();
    let mut hinted = std::collections::BTreeSet::new();
    for event in examples.as_array().unwrap() {
        let name = event["name"].as_str().unwrap();
        for example in event["examples"].as_array().unwrap() {
            let hint =
                Event::hint(name, example.to_string().as_bytes()).unwrap_or_else(|error| panic!("{name}: {error}"));
            hinted.extend(hint.map(|_| name));
        }
    }
    assert!(
        ["pull_request", "check_run", "check_suite", "status", "merge_group"].iter().all(|name| hinted.contains(name)),
        "{hinted:?}"
    );
}

#[test]
fn token_that_cannot_be_minted_costs_no_attempt_and_no_money() {
    let mut hub = OnGitHub::new(Mode::Fleet, Auth::App);
    hub.github.state().job_tokens_expire = true;
    hub.world.run(&["pause", "default", "--as-human"]).exits(0);
    hub.open(|_| {});
    hub.wait_for_check("pending", "paused");
    hub.github.state().job_tokens_to_refuse = 1;
    hub.world.run(&["resume", "default", "--as-human"]).exits(0);
    hub.world.scheduler.as_mut().unwrap().wait_for_log("no credential for");
    hub.wait_for_check("success", "");

    let (status, pools) = (hub.world.run(&["status", "acme/app#1"]).json(0), hub.world.run(&["pools"]).json(0));
    assert_eq!((hub.github.state().job_tokens_to_refuse, status["rounds"][0]["attempts"].as_u64()), (0, Some(1)));
    assert_eq!(pools["budgets"][0]["spent_usd"], status["usage"]["usd"]);
}
