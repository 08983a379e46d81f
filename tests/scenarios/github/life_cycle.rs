//! What can happen to a pull request.

use brake1_testing::{Auth, Mode, OnGitHub, Reply, wait_until};
use serde_json::json;

use super::{hub, one_finding_at_first, with_a_finding};

#[test]
fn draft_spends_nothing_until_it_is_marked_ready() {
    let hub = hub();
    hub.open(|pull| pull.draft = true);
    hub.wait_for_check("pending", "draft");
    assert!(hub.world.model.jobs().is_empty());
    hub.edit(1, "ready_for_review", |pull| pull.draft = false);
    hub.wait_for_check("success", "");
    assert_eq!(hub.world.model.jobs().len(), 3);
}

#[test]
fn draft_mark_and_stop_command_cancel_the_jobs_and_use_no_attempt() {
    let hub = hub();
    let model = &hub.world.model;
    model.script(|_| Reply::Hold);
    hub.open(|_| {});
    model.wait_until_holding(3);
    hub.edit(1, "converted_to_draft", |pull| pull.draft = true);
    hub.wait_for_check("pending", "draft");
    model.wait_until_holding(0);

    hub.edit(1, "ready_for_review", |pull| pull.draft = false);
    model.wait_until_holding(3);
    hub.comment(1, "agent", "/brake1 stop");
    hub.wait_for_check("pending", "it was stopped by agent; `/brake1 review` goes on");
    model.wait_until_holding(0);

    model.script(|job| job.clean());
    hub.comment(1, "agent", "/brake1 review");
    hub.wait_for_check("success", "round 1 came back clean");
    assert!(model.jobs().len() == 9 && model.jobs().iter().all(|job| job.attempt == 1));
}

#[test]
fn carried_pass_waits_for_the_ci_of_its_own_head() {
    let hub = hub();
    hub.open(|_| {});
    hub.wait_for_check("success", "");
    hub.hold_webhooks();
    let head = hub.world.repo.commit("Run CI again");
    hub.push_ref("HEAD", "refs/pull/1/head");
    hub.edit(1, "synchronize", |pull| pull.head = head);
    hub.ci_run("tests", None);
    hub.release_webhooks_backwards_and_twice();
    hub.wait_for_check("pending", "first CI");

    hub.ci_run("tests", Some("success"));
    hub.wait_for_check("success", "carried from round 1");
    assert_eq!(hub.world.model.jobs().len(), 3);
}

#[test]
fn passed_head_that_is_force_pushed_away_is_pending_again() {
    let hub = hub();
    hub.open(|_| {});
    hub.wait_for_check("success", "");
    hub.world.model.script(|_| Reply::Hold);
    hub.world.repo.git(&["reset", "--quiet", "--hard", "main"]);
    hub.push(1, "rewritten\n");
    hub.wait_for_check("pending", "Evaluating");
}

#[test]
fn only_listed_authors_are_reviewed() {
    let hub = hub();
    hub.set_policy("authors = ['@Agent']");
    hub.open(|pull| (pull.author, pull.branch) = ("lead".into(), "by-hand".into()));
    hub.wait_for_check("success", "Skipped");
    hub.world.repo.push("b.txt", "by an agent");
    hub.open(|_| {});
    hub.wait_for_check("success", "Passed");
    assert_eq!(hub.world.model.jobs().len(), 3);
}

#[test]
fn advisory_mode_never_blocks() {
    for (auth, result) in [(Auth::App, "neutral"), (Auth::Token, "success")] {
        let hub = OnGitHub::new(Mode::Serve, auth);
        hub.set_policy("mode = 'advisory'");
        hub.world.model.script(one_finding_at_first);
        hub.open(|_| {});
        hub.wait_for_check(result, "Advisory. 1 finding to consider");
        hub.wait_for_comments(1);
        let state = hub.github.state();
        assert!(
            state.check_runs.iter().all(|run| run["conclusion"] == "neutral")
                && state.statuses.iter().all(|status| status["state"] == "success")
        );
    }
}

#[test]
fn only_gated_branches_get_the_check_and_retargeting_earns_it_anew() {
    let hub =
        OnGitHub::with(Mode::Serve, Auth::App, "sweep = '1h'\nsettle = '0s'\nbranches = ['main', 'release/*']", |_| {});
    hub.set_policy("mode = 'off'");
    ["refs/heads/mine", "refs/heads/release/1"].into_iter().for_each(|branch| hub.push_ref("main", branch));
    hub.set_policy("");
    hub.world.model.script(|_| Reply::Hold);
    hub.open(|pull| pull.base = "mine".into());
    hub.world.run(&["review", "acme/app#1"]).fails_with(&["does not gate"]);
    assert_eq!(hub.check(&hub.world.repo.head()), None);
    hub.edit(1, "edited", |pull| pull.base = "release/1".into());
    hub.wait_for_check("success", "Skipped");
    hub.edit(1, "edited", |pull| pull.base = "main".into());
    hub.wait_for_check("pending", "Evaluating");
}

#[test]
fn closing_cancels_the_round_and_reopening_keeps_the_history() {
    let hub = hub();
    hub.world.model.script(|job| if job.round == 1 { Reply::Hold } else { job.clean() });
    hub.open(|_| {});
    hub.world.model.wait_until_holding(3);
    hub.edit(1, "closed", |pull| pull.is_open = false);
    hub.world.model.wait_until_holding(0);
    hub.edit(1, "reopened", |pull| pull.is_open = true);
    hub.wait_for_check("success", "round 2");
}

#[test]
fn new_pull_request_from_an_unmerged_branch_inherits_its_findings_and_spend() {
    let hub = with_a_finding(hub());
    let spent = hub.world.run(&["status", "acme/app#1"]).json(1)["usage"].clone();
    hub.edit(1, "closed", |pull| pull.is_open = false);
    hub.world.repo.push("a.txt", "a fresh start\n");
    hub.open(|_| {});
    hub.wait_for_check("failure", "1 finding needs a ruling");
    assert!(hub.wait_for_comments(2)[1].contains("Three is a crowd."));
    assert_eq!(hub.world.run(&["status", "acme/app#2"]).json(1)["usage"], spent);

    hub.edit(2, "closed", |pull| (pull.is_open, pull.is_merged) = (false, true));
    hub.world.model.script(|job| job.clean());
    hub.world.repo.push("a.txt", "the next piece of work\n");
    hub.open(|_| {});
    hub.wait_for_check("success", "round 1");
}

#[test]
fn new_pull_request_inherits_also_when_a_command_finds_it_before_its_webhook() {
    let hub = with_a_finding(hub());
    hub.edit(1, "closed", |pull| pull.is_open = false);
    hub.hold_webhooks();
    hub.world.model.script(|job| job.clean());
    hub.world.repo.push("a.txt", "a fresh start\n");
    hub.open(|_| {});
    assert_eq!(hub.world.run(&["review", "acme/app#2"]).json(1)["pending"], json!(["F1"]));

    // GitHub answers 404 for the second, which is no way out of its findings either.
    hub.edit(2, "closed", |pull| pull.is_open = false);
    hub.github.state().pull(2).number = 99;
    hub.open(|_| {});
    assert_eq!(hub.world.run(&["review", "acme/app#3"]).json(1)["pending"], json!(["F1"]));
}

#[test]
fn shared_head_succeeds_only_when_all_have_passed() {
    let hub = hub();
    hub.open(|_| {});
    hub.wait_for_check("success", "");
    hub.world.model.script(one_finding_at_first);
    hub.open(|pull| pull.branch = "twin".into());
    hub.wait_for_check("failure", "Pull request 2: Needs the author");
    hub.edit(2, "closed", |pull| pull.is_open = false);
    hub.wait_for_check("success", "");
}

#[test]
fn renamed_repository_keeps_its_reviews() {
    let hub = with_a_finding(hub());
    hub.github.state().names.push("acme/renamed".into());
    hub.hold_webhooks();
    hub.comment(1, "agent", "/brake1 reject F1 We need three.");
    // Nothing has told brake1 of the new name.
    let id = hub.world.run(&["list"]).json(0)[0]["id"].clone();
    assert_eq!(
        hub.world.run(&["status", "--wait", "--review", id.as_str().unwrap()]).json(0)["pull"],
        "acme/renamed#1"
    );
    hub.wait_for_check("success", "round 2");
}

#[test]
fn merge_queue_commit_gets_its_pull_requests_result() {
    for (sweep, by_webhook) in [("1h", true), ("1s", false)] {
        let hub = OnGitHub::with(Mode::Serve, Auth::App, &format!("sweep = '{sweep}'\nsettle = '0s'"), |_| {});
        hub.open(|_| {});
        hub.wait_for_check("success", "");
        let (repo, main) = (&hub.world.repo, hub.world.repo.git(&["rev-parse", "main"]));
        // Branches that only look like the queue's: another tree, a base of their own, another target.
        let forged = repo.push("a.txt", "unreviewed\n");
        for name in [format!("main/pr-1-{main}"), format!("main/pr-1-{forged}"), format!("mine/pr-1-{main}")] {
            hub.push_ref("HEAD", &format!("refs/heads/gh-readonly-queue/{name}"));
        }
        repo.git(&["reset", "--quiet", "--hard", "HEAD~"]);
        let sweeps = || hub.github.state().reads.iter().filter(|read| read.contains("matching-refs")).count();
        let before = sweeps();
        wait_until("a sweep has seen them", || by_webhook || sweeps() > before + 1);

        let (queued, branch) = (repo.commit("Merge"), format!("refs/heads/gh-readonly-queue/main/pr-1-{main}"));
        hub.push_ref("HEAD", &branch);
        if by_webhook {
            hub.deliver(
                "merge_group",
                json!({ "action": "checks_requested", "merge_group": { "head_sha": queued, "head_ref": branch } }),
            );
        }
        hub.wait_for_check("success", "round 1");
        assert_eq!((hub.world.model.jobs().len(), hub.check(&forged)), (3, None));
    }
}

#[test]
fn merge_queue_commit_is_forgotten_when_its_pull_request_closes() {
    let hub = OnGitHub::with(Mode::Serve, Auth::App, "sweep = '1h'\nsettle = '0s'", |_| {});
    hub.open(|_| {});
    hub.wait_for_check("success", "");
    let (repo, main) = (&hub.world.repo, hub.world.repo.git(&["rev-parse", "main"]));
    let (queued, branch) = (repo.commit("Merge"), format!("refs/heads/gh-readonly-queue/main/pr-1-{main}"));
    hub.push_ref("HEAD", &branch);
    let group = json!({ "head_sha": queued, "head_ref": branch });
    hub.deliver("merge_group", json!({ "action": "checks_requested", "merge_group": group }));
    hub.wait_for_check("success", "round 1");

    hub.edit(1, "closed", |pull| pull.is_open = false);
    wait_until("the review is closed", || hub.world.run(&["list"]).json(0) == json!([]));
    hub.world.model.script(|job| job.finds("a.txt", 1, "one", "One is lonely."));
    hub.edit(1, "reopened", |pull| pull.is_open = true);
    hub.push(1, "one\n");
    hub.wait_for_comments(1);
    assert_eq!(hub.check(&queued).unwrap().0, "success");
}

#[test]
fn rerun_button_posts_the_result_again_and_buys_nothing() {
    let hub = with_a_finding(hub());
    let runs = || hub.github.state().check_runs.len();
    let before = runs();
    hub.deliver(
        "check_run",
        json!({ "action": "rerequested", "check_run": { "name": "brake1", "head_sha": hub.world.repo.head() } }),
    );
    wait_until("there is a new run", || runs() > before);
    hub.wait_for_check("failure", "1 finding needs a ruling");
    assert_eq!((hub.world.model.jobs().len(), hub.comments().len()), (3, 1));
}

#[test]
fn intent_is_frozen_for_a_round() {
    let hub = hub();
    hub.world.model.script(|job| if job.slot == 1 { Reply::Hold } else { job.clean() });
    hub.open(|pull| pull.body = "At first.".into());
    hub.world.model.wait_until_holding(1);
    hub.edit(1, "edited", |pull| pull.body = "Edited.".into());
    hub.world.model.script(|job| if job.attempt == 1 && job.slot == 1 { Reply::stop("crash") } else { job.clean() });
    hub.wait_for_check("success", "round 1");
    assert_eq!(hub.world.model.jobs().iter().filter(|job| job.prompt.contains("At first.")).count(), 4);
}

#[test]
fn provider_that_wants_payment_leaves_the_check_pending_and_names_the_quota() {
    let hub = hub();
    hub.world.model.script(|_| Reply::turn_away("spend_limit", Some(3600.0)));
    hub.open(|_| {});
    hub.wait_for_check("pending", "spend limit");
    assert!(hub.comments().is_empty());
}

#[test]
fn invalid_policy_leaves_the_check_pending_and_says_where() {
    let hub = hub();
    hub.set_policy("evaluaters = 3");
    hub.open(|_| {});
    hub.wait_for_check("pending", "main:brake1.toml:1");
    hub.set_policy("");
    hub.comment(1, "agent", "/brake1 review");
    hub.wait_for_check("success", "");
}

#[test]
fn advice_turns_into_a_block_when_the_policy_starts_to_enforce() {
    for (policy, result) in [("", "failure"), ("mode = 'typo'", "pending")] {
        let hub = OnGitHub::with(Mode::Serve, Auth::App, "sweep = '1s'\nsettle = '0s'", |_| {});
        hub.set_policy("mode = 'advisory'");
        hub.world.model.script(one_finding_at_first);
        hub.open(|_| {});
        hub.wait_for_check("neutral", "1 finding to consider");
        hub.set_policy(policy);
        hub.wait_for_check(result, "");
    }
}

#[test]
fn what_an_evaluator_said_of_its_failure_is_not_posted() {
    let hub = hub();
    hub.world.model.script(|_| Reply::Raw(json!({ "stopped": { "cause": "x", "message": "account 42" } }).to_string()));
    hub.open(|_| {});
    let comment = hub.wait_for_comments(1).remove(0);
    hub.wait_for_check("failure", "below its floor");
    assert!(!format!("{comment}{:?}", hub.github.state().check_runs).contains("account"));
    assert!(hub.world.run(&["status", "acme/app#1"]).exits(4).stdout.contains("account 42"));
}

#[test]
fn review_of_a_deleted_pull_request_closes_in_time() {
    let mut hub = with_a_finding(hub());
    hub.world.setup.lease = "1s";
    hub.world.restart_scheduler();
    hub.github.state().pull(1).number = 99;
    hub.github.state().pull(1).is_open = false;
    let status = || hub.world.run(&["status", "--review", "pr-1-1"]);
    status().fails_with(&["no such pull request"]);
    brake1_testing::wait_until("the review has closed", || status().stdout.contains(r#""state": "closed""#));
}

#[test]
fn passing_404_costs_no_verdict() {
    let hub = hub();
    hub.world.model.script(|job| if job.slot == 1 { job.clean() } else { brake1_testing::Reply::Hold });
    hub.open(|_| {});
    hub.world.model.wait_until_holding(2);
    hub.github.state().pull(1).number = 99;
    hub.world.run(&["status", "--review", "pr-1-1"]).exits(2);
    hub.github.state().pull(1).number = 1;
    hub.world.model.script(|job| job.clean());
    hub.wait_for_check("success", "round 1");
    assert_eq!(hub.world.model.jobs().len(), 3);
}
