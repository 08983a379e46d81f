//! Stacked pull requests.

use brake1_testing::OnGitHub;

use super::{hub, one_finding_at_first};

fn open_lower(hub: &OnGitHub) -> String {
    hub.push_ref("HEAD", "refs/heads/feature");
    hub.open(|pull| pull.trunk = Some("main"));
    hub.world.repo.head()
}

/// Opens a layer that adds a file, and then joins it to the stack, as GitHub does.
fn open_above(hub: &OnGitHub, below: &str, name: &str) -> String {
    hub.world.repo.git(&["switch", "--quiet", "--create", name, below]);
    hub.world.repo.push(&format!("{name}.txt"), &format!("layer {name}\n"));
    hub.push_ref("HEAD", &format!("refs/heads/{name}"));
    let number = hub.open(|pull| (pull.branch, pull.base) = (name.into(), below.into()));
    hub.edit(number, "stacked", |pull| pull.trunk = Some("main"));
    hub.world.repo.head()
}

#[test]
fn layer_succeeds_only_while_all_below_have_passed_at_the_commit_that_it_builds_on() {
    let hub = hub();
    let first = hub.world.repo.head();
    hub.world.model.script(move |job| if job.head == first { one_finding_at_first(job) } else { job.clean() });
    open_lower(&hub);
    let (middle, top) = (open_above(&hub, "feature", "middle"), open_above(&hub, "middle", "top"));
    for head in [&middle, &top] {
        hub.wait_for_check_on(head, "pending", "`feature`, below this in its stack, has not passed");
    }
    let prompt = hub.world.model.jobs().into_iter().find(|job| job.head == top).unwrap().prompt;
    assert!(prompt.contains("layer top") && !prompt.contains("layer middle"), "a layer is shown its own change");

    hub.comment(1, "agent", "/brake1 reject F1 We need three.");
    hub.wait_for_check_on(&top, "success", "");

    hub.world.repo.git(&["switch", "--quiet", "feature"]);
    hub.hold_webhooks();
    let moved = hub.push(1, "more\n");
    hub.push_ref("HEAD", "refs/heads/feature");
    hub.release_webhooks_backwards_and_twice();
    hub.wait_for_check_on(&moved, "success", "");
    hub.wait_for_check_on(&top, "pending", "`feature` has moved");

    hub.edit(1, "closed", |pull| pull.is_open = false);
    hub.wait_for_check_on(&middle, "pending", "has not passed");
}

#[test]
fn layer_has_the_trunks_policy_and_answers_for_the_rules_that_were_changed_below_it() {
    let hub = hub();
    hub.world.repo.push("brake1.toml", "mode = 'off'");
    hub.world.repo.push("CLAUDE.md", "A rule from below.\n");
    open_lower(&hub);
    let upper = open_above(&hub, "feature", "upper");
    hub.wait_for_check_on(&upper, "success", "round 1 came back clean");
    let job = hub.world.model.jobs().into_iter().find(|job| job.head == upper).unwrap();
    assert!(job.request.to_string().contains("A rule from below."));
    let status = hub.world.run(&["status", "acme/app#2"]).json(0);
    assert_eq!(status["target"], "refs/heads/main");
    assert_eq!(hub.world.run(&["review", "acme/app#2", "--no-apply"]).json(3)["state"], "waiting_approval");
}

#[test]
fn dormant_layer_is_reviewed_for_the_one_above_it() {
    let hub = hub();
    hub.hold_webhooks();
    open_lower(&hub);
    hub.github.state().pull(1).updated_at = "2020-01-01T00:00:00Z".into();
    hub.github.state().held_webhooks = None;
    open_above(&hub, "feature", "upper");
    hub.wait_for_check("success", "");
}

#[test]
fn layer_that_was_pushed_before_the_one_below_it_is_read_again() {
    let hub = hub();
    open_lower(&hub);
    open_above(&hub, "feature", "upper");
    hub.wait_for_check("success", "");
    hub.world.repo.git(&["switch", "--quiet", "feature"]);
    let lower = hub.world.repo.push("a.txt", "more\n");
    hub.world.repo.git(&["rebase", "--quiet", "feature", "upper"]);
    for (number, branch, head) in [(2, "upper", hub.world.repo.head()), (1, "feature", lower)] {
        hub.push_ref(branch, &format!("refs/heads/{branch}"));
        hub.edit(number, "synchronize", |pull| pull.head = head);
        hub.world.run(&["status", &format!("acme/app#{number}")]);
    }
    hub.wait_for_check("success", "");
    assert_eq!(
        hub.world.run(&["status", "acme/app#2"]).json(0)["base"],
        hub.world.repo.git(&["rev-parse", "feature"]).trim()
    );
}
