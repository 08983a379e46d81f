//! When CI counts as green.

use brake1_testing::{Auth, Mode, OnGitHub, wait_until};

use super::hub;

#[test]
fn statuses_and_check_runs_both_count_on_every_page() {
    let hub = hub();
    hub.hold_webhooks();
    (0..120)
        .for_each(|number| hub.ci_run(&format!("shard {number}"), Some(["success", "skipped", "neutral"][number % 3])));
    hub.github.state().held_webhooks = None;
    hub.ci_run("last", Some("cancelled"));
    hub.ci_status("deploy", "pending");
    hub.open(|_| {});
    hub.wait_for_check("pending", "CI failed (last)");
    hub.ci_run("last", Some("success"));
    hub.wait_for_check("pending", "first CI");
    assert!(hub.world.model.jobs().is_empty());
    hub.ci_status("deploy", "success");
    hub.wait_for_check("success", "");
}

#[test]
fn required_checks_are_waited_for_and_others_are_not() {
    let hub = OnGitHub::new(Mode::Serve, Auth::Token);
    hub.set_policy("required_checks = ['tests', 'brake1']");
    hub.ci_run("optional", Some("failure"));
    hub.open(|_| {});
    hub.wait_for_check("pending", "first CI");
    assert_eq!(hub.world.run(&["status", "acme/app#1"]).json(3)["reason"], "CI has not finished (tests)");
    hub.ci_status("tests", "success");
    hub.wait_for_check("success", "");
}

#[test]
fn burst_of_pushes_with_no_ci_buys_one_round() {
    let hub = OnGitHub::with(Mode::Serve, Auth::App, "sweep = '1h'\nsettle = '5s'", |_| {});
    hub.open(|_| {});
    wait_until("it lets CI settle", || hub.world.run(&["list"]).json(0)[0]["state"] == "waiting_ci");
    let [.., last] = ["one", "after", "the", "other"].map(|content| hub.push(1, content));
    hub.wait_for_check("success", "");
    assert_eq!(hub.world.model.jobs().iter().map(|job| &job.head).collect::<Vec<_>>(), [&last; 3]);
}

#[test]
fn ci_that_never_ends_escalates() {
    let hub = OnGitHub::with(Mode::Serve, Auth::App, "sweep = '1h'\nsettle = '0s'\nci_timeout = '1s'", |_| {});
    hub.ci_run("tests", None);
    hub.open(|_| {});
    assert!(hub.wait_for_comments(1)[0].contains("/brake1 retry"));
    hub.wait_for_check("failure", "CI did not finish in time (tests)");
    hub.ci_run("tests", Some("success"));
    hub.world.run(&["status", "acme/app#1"]).exits(4);
    hub.comment(1, "lead", "/brake1 retry");
    hub.wait_for_check("success", "");
}

#[test]
fn job_of_the_same_name_hides_a_failure_only_if_it_began_afterwards() {
    let hub = hub();
    ["failure", "success"].into_iter().for_each(|conclusion| hub.ci_run("tests", Some(conclusion)));
    hub.github.state().check_runs[1]["started_at"] = "2020-01-01T00:00:00Z".into();
    hub.open(|_| {});
    hub.wait_for_check("pending", "CI failed (tests)");
    hub.github.state().check_runs[1]["started_at"] = "2099-01-01T00:00:00Z".into();
    hub.comment(1, "agent", "/brake1 review");
    hub.wait_for_check("success", "");
}

#[test]
fn another_gate_is_named_on_the_check_and_can_be_ignored() {
    let hub = OnGitHub::with(Mode::Serve, Auth::App, "sweep = '1s'\nsettle = '0s'\nci_timeout = '96s'", |_| {});
    hub.ci_run("tests", None);
    ["policy-bot: main", "All checks (main)"].into_iter().for_each(|gate| hub.ci_status(gate, "pending"));
    hub.open(|_| {});
    hub.wait_for_check("pending", "first CI (All checks (main), tests)");
    hub.ci_run("tests", Some("success"));
    hub.wait_for_check("pending", "first CI (All checks (main)),");
    assert!(hub.github.state().check_runs.last().unwrap()["output"]["summary"].to_string().contains("ignored_checks"));
    hub.set_policy("ignored_checks = ['policy-bot*', 'all checks*']");
    hub.wait_for_check("success", "");
}

#[test]
fn ci_that_awaits_approval_is_not_green_with_any_credential() {
    for (auth, denied) in [(Auth::App, vec![]), (Auth::Token, vec!["check-runs", "check-suites"])] {
        let hub = OnGitHub::new(Mode::Serve, auth);
        hub.github.state().denied_to_token = denied;
        hub.github.state().jobless_workflows.insert(hub.world.repo.head(), "action_required");
        hub.open(|_| {});
        hub.wait_for_check("pending", "github-actions, which awaits approval");
        hub.github.state().jobless_workflows.clear();
        hub.ci_run("tests", Some("failure"));
        hub.wait_for_check("pending", "CI failed (tests)");
        assert!(hub.world.model.jobs().is_empty());
    }
}

#[test]
fn token_that_can_read_no_ci_is_told_a_permission_that_it_can_have() {
    let hub = OnGitHub::new(Mode::Embedded, Auth::Token);
    hub.github.state().denied_to_token = vec!["check-runs", "actions"];
    hub.open(|_| {});
    let run = hub.world.run(&["review", "acme/app#1"]);
    assert!(run.stdout.contains("needs to read Actions"), "{}", run.stdout);
}
