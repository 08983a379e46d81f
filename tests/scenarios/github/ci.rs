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
    hub.wait_for_check("pending", "CI has not finished");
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
    hub.wait_for_check("pending", "CI has not finished");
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
