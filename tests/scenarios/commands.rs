//! What the commands print, and how they find their review.

use brake1_testing::{Mode, Process, Reply, World};
use serde_json::json;

in_every_mode!(
    review_remembers_its_base,
    deleted_branch_closes_its_review_and_keeps_its_history,
    next_command_can_be_pasted
);

fn review_remembers_its_base(mode: Mode) {
    let world = World::new(mode);
    world.repo.git(&["branch", "release"]);
    let release = world.repo.head();
    world.repo.push("b.txt", "on top\n");
    world.run(&["review", "--base", "release"]).exits(0);
    world.repo.push("b.txt", "further\n");
    assert_eq!(world.review(0)["base"], release);
    assert_eq!(world.run(&["review", "--base", "main"]).json(0)["rounds"].as_array().unwrap().len(), 3);
}

fn deleted_branch_closes_its_review_and_keeps_its_history(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| job.finds("a.txt", 3, "three", "a crowd"));
    let (status, head) = (world.review(1), world.repo.head());
    let id = status["id"].as_str().unwrap();
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.git(&["branch", "--quiet", "-D", "feature"]);
    assert_eq!(world.run(&["status", "--review", id]).json(3)["state"], "closed");
    assert_eq!(
        (world.run(&["list"]).json(0), &world.run(&["list", "--all"]).json(0)[0]["id"]),
        (json!([]), &status["id"])
    );
    world.repo.git(&["switch", "--quiet", "--create", "feature", &head]);
    assert_eq!(world.review(1)["findings"], status["findings"]);
    assert_eq!(world.model.jobs().len(), 3);
}

fn next_command_can_be_pasted(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| job.finds("a.txt", 3, "three", "a crowd"));
    world.repo.git(&["switch", "--quiet", "main"]);
    let next = world.run(&["review", "--head", "feature"]).json(1)["next"].clone();
    let words = shlex::split(next.as_str().unwrap()).unwrap();
    let args: Vec<_> = words[1..].iter().map(String::as_str).collect();
    Process::spawn(world.bare(&args).env("BRAKE1_TOKEN", "author-secret")).finish().exits(0);
    assert_eq!(world.run(&["list"]).json(0)[0]["findings"][0]["ruling"]["decision"], "accept");
}

#[test]
fn piped_output_is_plain_and_a_models_text_stays_text() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| match (job.attempt, job.slot) {
        (1, 3) => Reply::Raw(json!({ "stopped": { "cause": "odd\u{1b}[31m", "message": "no\nusage" } }).to_string()),
        (_, 1) => job.finds("a.txt", 1, "two\nthree", "Clears \u{1b}[2J the screen.\npassed: \u{202e}forged"),
        (_, 2) => job.finds("b\u{7}.txt", 12, "not there", "Invented."),
        _ => job.clean(),
    });
    let runs = [
        world.run_plain(&["review"]).exits(1),
        world.run_plain(&["status"]).exits(1),
        world.run_plain(&["list"]).exits(0),
    ];
    assert!(runs.iter().all(|run| !run.stderr.contains('\u{1b}')));
    insta::assert_snapshot!(runs.map(|run| run.stdout).join("-----\n"));
}

#[test]
fn list_reads_each_head_afresh() {
    let world = World::new(Mode::Embedded);
    world.review(0);
    assert_eq!(world.run(&["list"]).json(0)[0]["state"], "passed");
    world.repo.push("a.txt", "unreviewed\n");
    assert_eq!(world.run(&["list"]).json(0)[0]["state"], "evaluating");
}

#[test]
fn demo_needs_no_key_and_says_that_it_is_scripted() {
    let world = World::new(Mode::Embedded);
    let told = Process::spawn(&mut world.bare(&["demo"]));
    let status = world.run(&["demo"]).json(0);
    assert_eq!((&status["scripted"], &status["rounds"][0]["attempts"]), (&json!(true), &json!(2)));
    assert_eq!((&status["findings"][0]["verified"], &status["rounds"][1]["outcome"]), (&json!(true), &json!("clean")));
    assert_eq!(
        (&status["findings"][0]["also"][0]["line"], &status["findings"][1]["severity"]),
        (&json!(7), &json!("minor"))
    );
    let story = told.finish().exits(0).stdout;
    assert!(
        ["scripted", "simulated", "F1[major]", "raised by 2 of 3", "1 finding deferred", "passed: round 2"]
            .iter()
            .all(|text| story.contains(text)),
        "{story}"
    );
    assert!(world.model.jobs().is_empty() && !world.repo.dir.join(".git/brake1").exists());
}

#[test]
fn branch_named_as_its_own_base_does_not_skip_later_commits() {
    let world = World::new(Mode::Embedded);
    assert_eq!(world.run(&["review", "--base", "HEAD"]).json(0)["state"], "skipped");
    world.repo.push("a.txt", "unreviewed\n");
    world.run(&["status"]).exits(3);
    assert_eq!(world.review(0)["state"], "passed");
}

#[test]
fn merged_branch_is_not_listed_as_unreviewed() {
    let world = World::new(Mode::Embedded);
    world.review(0);
    world.repo.git(&["branch", "--force", "main"]);
    assert_eq!(world.run(&["list"]).json(0)[0]["state"], "skipped");
}
