//! The loop after findings: rulings, the next round, caps and a human's moves.

use brake1_testing::{Job, Mode, Reply, World};
use serde_json::json;

in_every_mode!(
    accepted_finding_needs_a_new_draft_and_is_checked_again,
    rejected_findings_rerun_the_same_head_and_stand_in_the_pass,
    push_alone_answers_nothing,
    command_with_one_bad_id_changes_nothing,
    rejection_is_final_and_an_acceptance_is_until_the_next_round,
    spent_cap_passes_one_draft_unverified,
    held_pass_waits_for_a_human,
    override_passes_one_baseline,
);

/// Two findings in the first round, and none after.
fn two_findings(job: &Job) -> Reply {
    match (job.round, job.slot) {
        (1, 1) => job.finds("a.txt", 1, "one", "odd number"),
        (1, 2) => job.finds("a.txt", 3, "three", "a crowd"),
        _ => job.clean(),
    }
}

fn with_two_findings(mode: Mode, policy: &str) -> World {
    let world = World::new(mode);
    world.repo.set_policy(policy);
    world.model.script(two_findings);
    world.review(1);
    world
}

fn accepted_finding_needs_a_new_draft_and_is_checked_again(mode: Mode) {
    let world = with_two_findings(mode, "");
    world.run(&["accept", "f1,F2", "--reason", "fair"]).exits(0);
    world.review(1);
    let ruled_on = world.repo.head();
    world.repo.commit("An empty commit");
    world.review(1);
    assert_eq!(world.model.seats().len(), 3);

    world.repo.push("a.txt", "fixed\n");
    let status = world.review(0);
    assert_eq!((&status["reverified"], &status["findings"][1]["ruling"]["decision"]), (&json!(true), &json!("accept")));
    let made = &status["moves"][0];
    assert_eq!(
        (&made["findings"], &made["reason"], &made["head"]),
        (&json!(["F1", "F2"]), &json!("fair"), &json!(ruled_on))
    );
    assert!(made["by"].is_string() && made["time"].is_string());
    let prompt = world.model.jobs().pop().unwrap().prompt;
    assert!(
        prompt.split_once("that were accepted").unwrap().1.contains("a crowd") && !prompt.contains("were rejected")
    );
}

fn rejected_findings_rerun_the_same_head_and_stand_in_the_pass(mode: Mode) {
    let world = with_two_findings(mode, "");
    world.run(&["reject", "F1", "F2", "--reason", "by design"]).exits(0);
    let status = world.review(0);
    assert_eq!(status["rounds"][1]["head"], status["rounds"][0]["head"]);
    assert!(status["reason"].as_str().unwrap().contains("2 rejections left standing (F1 F2)"));
    assert!(world.model.jobs().pop().unwrap().prompt.split_once("that were rejected").unwrap().1.contains("by design"));
}

fn push_alone_answers_nothing(mode: Mode) {
    let world = with_two_findings(mode, "");
    world.repo.push("a.txt", "fixed\n");
    world.run(&["accept", "F1"]).exits(0);
    assert_eq!(world.review(1)["pending"], json!(["F2"]));
    world.run(&["accept", "all"]).exits(0);
    world.review(0);
}

fn command_with_one_bad_id_changes_nothing(mode: Mode) {
    let world = with_two_findings(mode, "");
    world.run(&["accept", "F1", "F9"]).fails_with(&["no finding F9"]);
    world.run(&["accept", "F1", "second"]).fails_with(&["\"second\" is not a finding id"]);
    world.run(&["reject", "F1"]).fails_with(&["needs a reason"]);
    world.run(&["reject", "F1", "--reason", " "]).fails_with(&["needs a reason"]);
    let status = world.run(&["status"]).json(1);
    assert_eq!((&status["pending"], &status["moves"]), (&json!(["F1", "F2"]), &json!([])));
}

fn rejection_is_final_and_an_acceptance_is_until_the_next_round(mode: Mode) {
    let world = with_two_findings(mode, "");
    world.run(&["accept", "all"]).exits(0);
    world.run(&["reject", "F1", "--reason", "on second thought"]).exits(0);
    world.run(&["accept", "F1"]).fails_with(&["final"]);
    world.run(&["reject", "F1", "--reason", "a better one"]).fails_with(&["its reason stands"]);
    world.repo.push("a.txt", "fixed\n");
    world.review(0);
    world.run(&["reject", "F2", "--reason", "too late"]).fails_with(&["moved on"]);
}

fn spent_cap_passes_one_draft_unverified(mode: Mode) {
    let world = with_two_findings(mode, "max_rounds = 1");
    world.run(&["accept", "all"]).exits(0);
    world.review(1);
    world.repo.push("a.txt", "fixed\n");
    assert_eq!(world.review(0)["reverified"], false);
    assert_eq!(world.model.seats().len(), 3);

    world.repo.push("a.txt", "a later draft\n");
    assert_eq!(world.review(0)["reverified"], true);
    assert_eq!(world.model.seats().len(), 6);
}

fn held_pass_waits_for_a_human(mode: Mode) {
    let world = with_two_findings(mode, "on_standing_rejections = 'hold'");
    world.run(&["reject", "F1,F2", "--reason", "by design"]).exits(0);
    world.review(4);
    world.run(&["reject", "F1,F2", "--reason", "by design"]).exits(0);
    world.run(&["reject", "F1", "--reason", "the author is right", "--as-human"]).exits(0);
    assert_eq!(world.review(4)["pending"], json!(["F2"]));
    world.run(&["reject", "F2", "--reason", "here too", "--as-human"]).exits(0);
    world.review(0);
    assert_eq!(world.model.seats().len(), 6);
}

fn override_passes_one_baseline(mode: Mode) {
    let world = with_two_findings(mode, "");
    let seen = world.repo.head();
    world.run(&["override", "--reason", "urgent"]).fails_with(&["needs a human"]);
    world.run(&["override", "--as-human"]).fails_with(&["needs a reason"]);
    world.repo.push("a.txt", "slipped in\n");
    world.run(&["override", "--as-human", "--reason", "urgent", "--at", &seen[..8]]).fails_with(&["the head is now"]);
    world.run(&["override", "--as-human", "--reason", "urgent"]).exits(0);
    let status = world.review(0);
    assert_eq!(
        (&status["moves"][0]["head"], &status["moves"][0]["role"]),
        (&json!(world.repo.head()), &json!("human"))
    );

    world.model.script(|_| Reply::Hold);
    world.repo.push("a.txt", "later\n");
    world.run(&["status"]).exits(3);
}

#[test]
fn refused_move_leaves_no_trace_when_embedded() {
    let world = with_two_findings(Mode::Embedded, "");
    world.run(&["override", "--as-human", "--reason", "urgent"]).exits(0);
    world.repo.push("a.txt", "work in progress\n");
    world.run(&["accept", "F9"]).fails_with(&["F9"]);
    world.repo.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    world.run(&["status"]).exits(0);
}

#[test]
fn move_that_cannot_be_stored_when_embedded_tells_the_cause() {
    let world = with_two_findings(Mode::Embedded, "");
    let database = rusqlite::Connection::open(world.repo.dir.join(".git/brake1/brake1.db")).unwrap();
    let trigger = "CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(ABORT, 'no room'); END";
    database.execute_batch(trigger).unwrap();
    let failed = world.run(&["accept", "F1"]).json(2);
    assert_eq!(
        failed["error"].as_str().unwrap().split(": ").take(2).collect::<Vec<_>>(),
        ["the database failed", "no room"]
    );
    assert!(!failed.to_string().contains("keeps trying"));
}

#[test]
fn ruling_starts_nothing_when_embedded() {
    let world = with_two_findings(Mode::Embedded, "");
    let status = world.run(&["reject", "F1 F2", "--reason", "by design"]).json(0);
    assert_eq!((&status["next"], status["rounds"].as_array().unwrap().len()), (&json!("brake1 review"), 1));
    world.run(&["status", "--wait"]).exits(3);
    assert_eq!(world.model.seats().len(), 3);
}

#[test]
fn rejection_that_a_human_overturns_needs_a_fix() {
    let world = with_two_findings(Mode::Embedded, "on_standing_rejections = 'hold'");
    world.run(&["accept", "F1"]).exits(0);
    world.run(&["reject", "F2", "--reason", "by design"]).exits(0);
    world.repo.push("a.txt", "fixed\n");
    world.review(4);
    world.run(&["accept", "F2", "--as-human"]).exits(0);
    world.run(&["reject", "F2", "--reason", "again"]).fails_with(&["needs a human"]);
    world.review(1);
    world.repo.push("a.txt", "fixed again\n");
    world.review(0);
}

#[test]
fn going_back_to_the_faulty_draft_does_not_pass_under_a_cap() {
    let world = with_two_findings(Mode::Embedded, "max_rounds = 1");
    world.run(&["accept", "all"]).exits(0);
    world.repo.push("a.txt", "fixed\n");
    world.review(0);
    world.repo.git(&["revert", "--no-edit", "HEAD"]);
    world.review(1);
}

#[test]
fn cap_does_not_pass_a_draft_that_an_earlier_round_faulted() {
    let world = World::new(Mode::Embedded);
    world.repo.set_policy("max_rounds = 2");
    world.model.script(|job| job.finds("a.txt", 1, "one", &format!("in round {}", job.round)));
    let first = world.repo.head();
    for _ in 0..2 {
        world.review(1);
        world.run(&["accept", "all"]).exits(0);
        world.repo.push("b.txt", &world.repo.head());
    }
    world.repo.git(&["reset", "--quiet", "--hard", &first]);
    assert_eq!(world.review(1)["rounds"][2]["head"], first);
}

#[test]
fn cap_covers_one_head_even_after_its_pass_was_put_in_question() {
    let world = with_two_findings(Mode::Embedded, "max_rounds = 1");
    world.run(&["accept", "all"]).exits(0);
    world.repo.push("CLAUDE.md", "a fix, and a rule");
    world.review(0);
    world.run(&["review", "--no-apply"]).exits(3);
    world.repo.push("a.txt", "a later draft");
    assert_eq!(world.review(0)["reverified"], true);
}

#[test]
fn cap_of_a_trial_policy_passes_nothing_for_a_later_command() {
    let world = with_two_findings(Mode::Embedded, "");
    world.run(&["accept", "all"]).exits(0);
    world.repo.push("a.txt", "fixed");
    std::fs::write(world.path("try.toml"), "max_rounds = 1").unwrap();
    world.run(&["review", "--policy", "../try.toml"]).exits(0);
    world.run(&["status"]).exits(3);
}
