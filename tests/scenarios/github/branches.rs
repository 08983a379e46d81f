//! A branch and its pull requests are one line of reviews.

use brake1_testing::{Auth, Mode, OnGitHub, Reply, Run};
use serde_json::json;

use super::{hub, one_finding_at_first, with_a_finding};

fn on_branch(hub: &OnGitHub, args: &[&str]) -> Run {
    hub.push_ref("HEAD", "refs/heads/feature");
    hub.world.run(&[args, &["--repo", &format!("{}/git/acme/app.git", hub.github.url)]].concat())
}

#[test]
fn branch_means_its_open_pull_request_and_asks_which_of_several() {
    let hub = with_a_finding(OnGitHub::with(Mode::Serve, Auth::App, "settle = '0s'\nbranches = ['*']", |_| {}));
    hub.open(|pull| (pull.from_fork, pull.draft) = (true, true));
    for command in ["review", "status"] {
        assert_eq!(on_branch(&hub, &[command]).json(1)["pull"], "acme/app#1");
    }
    assert_eq!(hub.world.model.jobs().len(), 3);

    hub.push_ref("main", "refs/heads/release");
    hub.open(|pull| (pull.base, pull.draft) = ("release".into(), true));
    on_branch(&hub, &["review"]).fails_with(&["acme/app#1 into main, acme/app#3 into release"]);
    assert_eq!(on_branch(&hub, &["review", "--base", "main"]).json(1)["pull"], "acme/app#1");
}

#[test]
fn findings_go_from_a_branch_to_its_pull_request_and_back() {
    let hub = hub();
    hub.github.state().is_public = true;
    hub.world.model.script(one_finding_at_first);
    let first = on_branch(&hub, &["review"]).json(1)["id"].take();
    hub.world.model.script(|job| job.clean());
    hub.open(|_| {});
    hub.wait_for_check("failure", "1 finding needs a ruling");
    let left = hub.world.run(&["status", "--review", first.as_str().unwrap()]).json(3);
    assert!(left["state"] == "closed" && left["reason"].as_str().unwrap().ends_with("pr-1-1"));

    hub.comment(1, "agent", "/brake1 accept F1");
    hub.wait_for_check("failure", "commit a fix");
    hub.edit(1, "closed", |pull| pull.is_open = false);
    let second = on_branch(&hub, &["review"]).json(1);
    assert!(second["id"] != first && second["findings"][0]["ruling"]["decision"] == "accept");
    assert_eq!(on_branch(&hub, &["reject", "F1", "--reason", "by design"]).json(0)["id"], second["id"]);
    on_branch(&hub, &["review"]).exits(0);
    hub.open(|_| {});
    hub.wait_for_check("success", "1 rejection left standing");
}

#[test]
fn new_pull_request_inherits_an_escalation_on_a_server_and_on_a_laptop() {
    for mode in [Mode::Serve, Mode::Embedded] {
        let hub = OnGitHub::new(mode, Auth::Token);
        hub.hold_webhooks();
        hub.world.model.script(|_| Reply::stop("crash"));
        hub.open(|_| {});
        hub.world.run(&["review", "acme/app#1"]).exits(4);
        hub.edit(1, "closed", |pull| pull.is_open = false);
        hub.world.model.script(|job| job.clean());
        hub.open(|_| {});
        assert_eq!(hub.world.run(&["review", "acme/app#2"]).json(4)["escalation"], json!("round_fell_short"));
    }
}

#[test]
fn reopened_pull_request_takes_back_what_its_branch_has_gained() {
    let mut hub = with_a_finding(hub());
    hub.github.state().is_public = true;
    hub.edit(1, "closed", |pull| pull.is_open = false);
    hub.world.run(&["status", "acme/app#1"]).exits(3);
    assert_eq!(on_branch(&hub, &["status"]).json(3)["state"], "closed");
    on_branch(&hub, &["review"]).exits(1);
    hub.world.model.script(|_| Reply::stop("crash"));
    on_branch(&hub, &["reject", "F1", "--reason", "by design"]).exits(0);
    on_branch(&hub, &["review"]).exits(4);

    hub.world.model.script(|job| job.clean());
    hub.edit(1, "reopened", |pull| pull.is_open = true);
    hub.world.run(&["status", "acme/app#1"]).exits(4);
    hub.world.restart_scheduler();
    assert_eq!(hub.world.run(&["list"]).json(0).as_array().unwrap().len(), 1);
    hub.world.run(&["retry", "acme/app#1", "--as-human"]).exits(0);
    assert_eq!(hub.world.run(&["review", "acme/app#1"]).json(0)["findings"][0]["ruling"]["reason"], "by design");
    assert_eq!(hub.world.run(&["report"]).json(0)["reviews"], 1);
}
