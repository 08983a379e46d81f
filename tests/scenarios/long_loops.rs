//! Many rounds: what evaluators and the author are given stays small, and someone hears of it.

use brake1_testing::{Chat, Job, Mode, Reply, Setup, World};
use serde_json::{Value, json};

use crate::findings::{raised, raises};

in_every_mode!(minor_findings_pass_after_the_strict_rounds);

/// Accepts what is pending, and commits an edit to another file.
fn answer(world: &World, round: usize) {
    world.run(&["accept", "all"]).exits(0);
    world.repo.push("fix.txt", &format!("fix {round}\n"));
}

fn last_prompt(world: &World) -> String {
    world.model.jobs().into_iter().rfind(|job| !job.is_recurrence).unwrap().prompt
}

fn minor_findings_pass_after_the_strict_rounds(mode: Mode) {
    let world = World::new(mode);
    world.repo.set_policy("strict_rounds = 1");
    world.model.script(|job| match (job.round, job.slot) {
        (2, 2) => raises(job, &[raised(1, "major", "Grave")]),
        _ => raises(job, &[raised(3, "minor", "A nit")]),
    });
    world.review(1);
    answer(&world, 1);
    assert_eq!(world.review(1)["pending"], json!(["F2", "F3"]), "a minor finding blocks beside a major one");
    answer(&world, 2);
    let status = world.review(0);
    assert!(status["findings"][3]["passed_as_minor"] == true && status["reverified"] == true);
    assert!(world.run_plain(&["review"]).exits(0).stdout.contains("A nit"));
    assert_eq!(world.review(0)["jobs"], status["jobs"]);

    world.repo.on_main(|main| {
        main.git(&["merge", "--quiet", "--no-edit", "feature"]);
        main
    });
    world.repo.push("b.txt", "another change\n");
    assert_eq!(world.review(1)["pending"], json!(["F5"]), "a new change has its own strict rounds");
    assert!(!last_prompt(&world).contains("# What is new since"));
}

#[test]
fn long_review_is_told_of_once_and_escalates_where_the_policy_says() {
    let mut setup = Setup::from(Mode::Serve);
    let chat = Chat::of(&mut setup);
    let world = World::new(setup);
    world.repo.set_policy("escalate_after = 5");
    world.model.script(|job| raises(job, &[raised(3, "major", "Again")]));
    for round in 1..5 {
        assert_eq!(world.review(1)["long"], round == 4);
        answer(&world, round);
    }
    assert!(world.run_plain(&["list"]).stdout.contains("long"));
    assert_eq!(world.review(4)["escalation"], "long_loop");
    let told = chat.wait_for(2);
    assert!(
        told.len() == 2 && told[0].contains("4 rounds with findings") && told[1].contains("needs a human"),
        "{told:?}"
    );
    world.run(&["retry", "--as-human"]).exits(0);
    answer(&world, 5);
    assert_eq!(world.review(1)["pending"], json!(["F6"]));
}

#[test]
fn later_round_is_shown_the_fix_and_no_rebase() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| match job.round {
        1 => job.finds("a.txt", 3, "three", "a crowd"),
        2 if job.slot == 1 => job.finds("fix.txt", 1, "fix 1", "in the fix"),
        2 => job.finds("a.txt", 1, "one", "elsewhere"),
        _ => job.clean(),
    });
    let fix = |world: &World| last_prompt(world).split_once("# What is new since").map(|(_, fix)| fix.to_owned());
    world.review(1);
    assert_eq!(fix(&world), None);
    answer(&world, 1);
    world.repo.under_branch(|main| main.write("theirs.txt", "of the target\n"));
    world.review(1);
    assert!(
        fix(&world).is_some_and(|fix| fix.contains("+fix 1") && !fix.contains("+three") && !fix.contains("theirs"))
    );

    world.run(&["reject", "F2", "F3", "--reason", "by design"]).exits(0);
    world.repo.under_branch(|main| main.write("theirs.txt", "more of the target\n"));
    world.review(0);
    assert!(fix(&world).is_some_and(|fix| fix.contains("has not edited") && !fix.contains("theirs")));
    assert_eq!(world.run(&["report"]).json(0)["rounds"][1]["in_fix_share"], 0.5);
}

#[test]
fn forty_rounds_grow_neither_the_brief_json_nor_much_the_prompt() {
    let wordy = |job: &Job| -> Reply {
        let finding = |line| {
            let mut finding = raised(line, "major", "A title of the length that a model gives to one of its findings");
            finding["reason"] = json!("A reason as long as a model writes it. ".repeat(30));
            finding
        };
        raises(job, &[1, 2, 3].map(finding))
    };
    let world = World::new(Mode::Embedded);
    world.model.script(wordy);
    let mut sizes = Vec::new();
    for round in 1..=40 {
        let brief = world.run(&["review", "--brief"]).exits(1).stdout;
        // Ids, counts and costs get more digits, and nothing else grows.
        let fixed = brief.replace("\"long\": true", "\"long\": false");
        sizes.push((fixed.replace(|c: char| c.is_ascii_hexdigit(), "").len(), last_prompt(&world).len()));
        let pending = serde_json::from_str::<Value>(&brief).unwrap()["pending"].take();
        world.run(&["reject", pending[0].as_str().unwrap(), "--reason", &"It is meant so. ".repeat(40)]).exits(0);
        answer(&world, round);
    }
    assert!(sizes[11].0 <= sizes[0].0 && sizes[39].1 < sizes[0].1 + 50_000, "{sizes:?}");
}

#[test]
fn edits_beside_those_of_the_target_and_its_work_that_a_merge_drops_are_shown_as_the_fix() {
    let world = World::new(Mode::Embedded);
    let text = |first: &str, middle: &str, last: &str| [first, middle, last].join(&"filler\n".repeat(20));
    world.repo.under_branch(|main| main.write("b.txt", text("", "", "")));
    world.repo.push("b.txt", &text("", "own\n", ""));
    world.review(0);
    world.repo.under_branch(|main| main.write("b.txt", text("unlock\n", "", "")));
    world.repo.push("b.txt", &text("unlock\n", "own\n", "unlock\n"));
    world.repo.on_main(|main| main.write("guard.txt", "guard\n"));
    world.repo.git(&["merge", "--quiet", "--no-edit", "--strategy=ours", "main"]);
    world.review(0);
    let fix = last_prompt(&world).split_once("# What is new since").unwrap().1.to_owned();
    assert!(fix.matches("+unlock").count() == 1 && fix.contains("-guard") && !fix.contains("+own"), "{fix}");
}
