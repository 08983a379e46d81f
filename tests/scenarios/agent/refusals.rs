//! A model that declines a task is not asked the same again.

use brake1_testing::{Job, Mode, Reply, World};

fn declines() -> Reply {
    Reply::Text("").ends("refusal")
}

#[test]
fn refusal_goes_to_a_human_at_once_with_its_category() {
    for kind in ["anthropic"].into_iter().chain(cfg!(feature = "services").then_some("claude-code")) {
        let world = World::new(Mode::Embedded.with_kind(kind));
        world.model.script(|_| declines());
        let status = world.review(4);
        let reason = status["reason"].as_str().unwrap();
        assert!(reason.contains("no `fallback`") && reason.contains("(cyber)"), "{reason}");
        assert!(status["jobs"].as_array().unwrap().len() == 3 && status["rounds"][0]["attempts"] == 1, "{status}");

        world.model.script(Job::clean);
        world.run(&["retry", "--as-human"]);
        world.review(0);
    }
}

fn with_a_spare() -> World {
    let mut world = World::new(Mode::Embedded.with_kind("anthropic"));
    world.setup.pool = format!(
        "fallback = 'spare'\n[pools.spare]\nkind = 'openai-responses'\nmodel = 'gpt-6.2-sol'\nbase_url = '{}/v1'",
        world.model.url
    );
    world.write_config();
    world
}

#[test]
fn refusal_goes_to_the_fallback_and_uses_no_attempt() {
    let world = with_a_spare();
    world.model.script(|job| if job.request["model"] == "gpt-6.2-sol" { job.clean() } else { declines() });
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
    assert!(world.model.jobs().len() <= 6);
    assert_eq!(world.run(&["pools"]).json(0)["pools"][0]["state"], "open");
}

#[test]
fn fallback_that_refuses_while_its_pool_is_paused_is_not_asked_for_ever() {
    let world = with_a_spare();
    world.run(&["pause", "default"]).exits(0);
    world.model.script(|_| Reply::Text("").ends("content_filter"));
    assert!(world.review(4)["reason"].as_str().unwrap().contains("content_filter"));
    assert!(world.model.jobs().len() <= 3);
}

#[test]
fn recurrence_check_that_is_refused_goes_to_the_fallback() {
    let world = with_a_spare();
    world.model.script(|job| match job.is_recurrence && job.request["model"] != "gpt-6.2-sol" {
        true => declines(),
        false => job.finds("a.txt", 3, "three", "odd"),
    });
    world.review(1);
    world.run(&["reject", "F1", "--reason", "It is meant."]).exits(0);
    let last = world.review(1)["jobs"].as_array().unwrap().last().unwrap().clone();
    assert_eq!((&last["pool"], &last["slot"], &last["attempt"]), (&"spare".into(), &().into(), &1.into()));
}
