//! A finding that returns after it was settled goes to a human.

use brake1_testing::{Job, Mode, Reply, World};
use serde_json::json;

in_every_mode!(
    repeat_escalates_and_only_a_human_rules_on_it,
    distinct_gives_the_finding_back_to_the_author,
    human_who_accepts_a_repeat_overturns_the_rejection,
    answer_with_unknown_ids_is_a_stop,
    check_outlives_a_push_and_hides_findings_until_it_answers,
);

fn repeats(finding: &str, settled: &str) -> Reply {
    Reply::Answer(json!({ "recurrences": [{ "finding": finding, "repeats": settled }] }))
}

/// F1 is raised and rejected. The second round will raise F2, and `check` will answer for it.
fn after_a_rejection(mode: Mode, check: impl Fn(&Job) -> Reply + Send + Sync + 'static) -> World {
    let world = World::new(mode);
    world.model.script(move |job| match (job.is_recurrence, job.round, job.slot) {
        (true, ..) => check(job),
        (_, 1, 1) => job.finds("a.txt", 3, "three", "three is a crowd"),
        (_, 2, 1) => job.finds("a.txt", 3, "three", "三つは多すぎる"),
        _ => job.clean(),
    });
    world.review(1);
    assert!(world.model.jobs().iter().all(|job| !job.is_recurrence), "nothing is settled yet");
    world.run(&["reject", "F1", "--reason", "we need three"]).exits(0);
    world
}

fn repeat_escalates_and_only_a_human_rules_on_it(mode: Mode) {
    let world = after_a_rejection(mode, |_| repeats("F2", "F1"));
    let status = world.review(4);
    assert_eq!(status["findings"][1]["repeats"], "F1");
    world.model.assert_billed(&status["usage"]);
    let check = world.model.jobs().pop().unwrap();
    // The check is not told which models raised a finding.
    let mut settled = status["findings"][0].clone();
    assert!(settled.as_object_mut().unwrap().shift_remove("models").is_some());
    assert_eq!((&check.request["findings"][0]["id"], &check.request["settled"][0]), (&json!("F2"), &settled));
    assert!(["three is a crowd", "we need three", "三つは多すぎる"].iter().all(|text| check.prompt.contains(text)));
    assert!(!check.prompt.contains("+three") && check.request["context"].is_null());
    assert!(
        world.run_plain(&["status"]).exits(4).stdout.split_once("F2 repeats F1[").unwrap().1.contains("we need three")
    );

    world.run(&["reject", "F2", "--reason", "as before"]).fails_with(&["needs a human"]);
    world.run(&["accept", "all"]).fails_with(&["no finding waits"]);
    world.repo.push("a.txt", "pushed\n");
    world.review(4);
    world.run(&["reject", "F2", "--reason", "as before", "--as-human"]).exits(0);
    world.review(0);
}

fn distinct_gives_the_finding_back_to_the_author(mode: Mode) {
    let world = after_a_rejection(mode, |_| repeats("F2", "F1"));
    world.review(4);
    world.run(&["distinct", "F2"]).fails_with(&["needs a human"]);
    world.run(&["distinct", "F1", "--as-human"]).fails_with(&["not escalated as a repeat"]);
    assert_eq!(world.run(&["distinct", "F2", "--as-human"]).json(0)["state"], "needs_author");
    world.run(&["reject", "F2", "--reason", "also by design"]).exits(0);
    world.review(0);
}

fn answer_with_unknown_ids_is_a_stop(mode: Mode) {
    let world = after_a_rejection(mode, |job| match job.attempt {
        1 => repeats("F2", "F7"),
        2 => repeats("F1", "F2"),
        3 => Reply::Answer(json!({})),
        _ => job.clean(),
    });
    assert_eq!(world.review(4)["pending"], json!(["F2"]), "whoever may override sees what is unchecked");
    world.run(&["reject", "F2", "--reason", "as before"]).fails_with(&["still to be checked"]);
    world.run(&["retry", "--as-human"]).exits(0);
    assert_eq!(world.review(1)["findings"][1]["repeats"], json!(null));
    assert_eq!(world.model.seats().len(), 6);
}

fn check_outlives_a_push_and_hides_findings_until_it_answers(mode: Mode) {
    let world = after_a_rejection(mode, |_| Reply::Hold);
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(1);
    world.repo.push("a.txt", "pushed\n");
    assert_eq!(world.run(&["status"]).json(3)["findings"].as_array().unwrap().len(), 1);
    world.model.script(|_| repeats("F2", "F1"));
    review.finish().exits(4);
    assert_eq!(world.model.jobs().len(), 7);
}

fn human_who_accepts_a_repeat_overturns_the_rejection(mode: Mode) {
    let world = after_a_rejection(mode, |_| repeats("F2", "F1"));
    world.repo.set_policy("on_standing_rejections = 'hold'");
    world.review(4);
    world.run(&["accept", "F2", "--as-human"]).exits(0);
    world.repo.push("a.txt", "fixed\n");
    let passed = world.review(0);
    assert_eq!(
        (&passed["reason"], &passed["findings"][0]["overturned_by"]),
        (&json!("round 3 came back clean"), &json!("F2"))
    );
    let prompt = world.model.jobs().pop().unwrap().prompt;
    assert!(prompt.contains("that were accepted") && !prompt.contains("that were rejected"));
}

#[test]
fn evaluators_are_not_told_to_check_an_acceptance_whose_repeat_a_human_rejected() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| match job.round {
        _ if job.is_recurrence => repeats("F2", "F1"),
        1 | 2 => job.finds("a.txt", 3, "three", "a crowd"),
        _ => job.clean(),
    });
    world.review(1);
    world.run(&["accept", "F1"]).exits(0);
    world.repo.push("b.txt", "no real fix\n");
    world.review(4);
    world.run(&["reject", "F2", "--reason", "three is fine", "--as-human"]).exits(0);
    world.review(0);
    let prompt = world.model.jobs().pop().unwrap().prompt;
    assert!(prompt.contains("that were rejected") && !prompt.contains("that were accepted"));
}
