//! What a round pays for once, and what later rounds and other changes do not pay for again.

use std::time::Duration;

use brake1_testing::{Mode, Reply, Setup, World};
use serde_json::{Value, json};

use super::{in_turn, lone, read};

in_every_mode!(round_pays_for_its_prompt_once);

const RULE_TOKENS: u64 = 20_000;

fn with_long_rules(setup: Setup) -> World {
    let world = World::new(setup);
    world.repo.under_branch(|main| main.write("rules/z.md", "Count\n\n\n".repeat(RULE_TOKENS as usize / 2)));
    world
}

/// Whether the command had the rules written to the cache.
fn pays_for_the_rules(world: &World, args: &[&str], code: i32) -> bool {
    let before = world.model.billed().cache_write();
    world.run(args).exits(code);
    world.model.billed().cache_write() - before > RULE_TOKENS
}

fn round_pays_for_its_prompt_once(mode: Mode) {
    let world = with_long_rules(mode.with_kind("anthropic"));
    world.model.set_latency(Duration::from_millis(300));
    world.model.assert_billed(&world.review(0)["usage"]);
    let (jobs, bill) = (world.model.jobs(), world.model.billed());
    assert!(jobs.len() == 3 && jobs.iter().all(|job| job.request == jobs[0].request));
    assert_eq!((bill.cache_read, bill.input), (2 * bill.cache_write(), 0));
}

#[test]
fn others_do_not_wait_for_a_first_evaluator_that_fails() {
    let world = World::new(Mode::Embedded.with_kind("anthropic"));
    in_turn(&world, [Reply::Error(400, "invalid_request_error", "Not this one")]);
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 2);
    let jobs = world.model.jobs();
    assert!(jobs[2].asked_at - jobs[0].asked_at < Duration::from_secs(20));
}

#[test]
fn rounds_keep_the_context_for_an_hour_though_they_edit_a_rule() {
    for (pool, expected) in [
        ("", [true, false, false]),
        ("long_cache = 'later-rounds'", [true, true, false]),
        ("long_cache = 'never'", [true, true, true]),
    ] {
        let world = with_long_rules(Setup { pool: pool.into(), ..lone("anthropic") });
        world.model.script(|job| job.finds("rules/a.md", 1, "Draft", "wrong"));
        let paid = [1, 2, 3].map(|round| {
            world.repo.push("rules/a.md", &format!("Draft {round}\n"));
            let paid = pays_for_the_rules(&world, &["review"], 1);
            world.run(&["accept", "all"]).exits(0);
            world.model.skip(Duration::from_mins(10));
            paid
        });
        assert_eq!(paid, expected, "{pool}");
        let reported = world.run(&["status"]).json(1)["usage"]["usd"].as_f64().unwrap();
        assert!((reported - world.model.billed().usd()).abs() < 1e-4, "{pool}");
    }
}

#[test]
fn another_change_to_the_repository_reuses_the_context() {
    let world = with_long_rules(lone("anthropic"));
    assert!(pays_for_the_rules(&world, &["review"], 0));
    world.repo.git(&["switch", "--quiet", "--create", "other", "main"]);
    world.repo.push("b.txt", "something else\n");
    assert!(!pays_for_the_rules(&world, &["review"], 0));
}

#[test]
fn turn_with_many_calls_still_finds_the_conversation_in_the_cache() {
    let world = World::new(lone("anthropic"));
    let many = || Reply::Tools(vec![("read", json!({ "path": "a.txt" })); 30]);
    in_turn(&world, [many(), many(), read("a.txt")]);
    world.review(0);
    let last_request = world.model.jobs().pop().unwrap().request;
    assert_eq!(world.model.billed().cache_write(), brake1_testing::tokens_in(&last_request));
}

#[test]
fn most_edited_files_are_sent_whole_and_the_rest_by_their_hunks() {
    let world = World::new(lone("anthropic"));
    let text = |name: &str, edited: usize, lines: usize| {
        let line = |line| format!("{name} line {line} is {}\n", if line < edited { "new" } else { "as it was" });
        (0..lines).map(line).collect::<String>()
    };
    let files = [
        ("Cargo.lock", 20, 100, false),
        ("long", 9, 5_000, false),
        ("rules/injected.md", 8, 100, false),
        ("a", 7, 1_000, true),
        ("b", 6, 1_000, true),
        ("c", 5, 1_000, true),
        ("sixth", 4, 1_000, false),
        ("short", 3, 50, true),
    ];
    world.repo.under_branch(|main| files.iter().fold(main, |main, file| main.write(file.0, text(file.0, 0, file.2))));
    for (name, edited, lines, _) in files {
        world.repo.push(name, &text(name, edited, lines));
    }
    world.review(0);
    let prompt = &world.model.jobs()[0].prompt;
    for (name, _, lines, is_whole) in files {
        assert!(prompt.contains(&format!("+{name} line 0 is new")), "{name}");
        assert_eq!(prompt.contains(&format!("\n {name} line {} is as it was", lines - 1)), is_whole, "{name}");
        assert_eq!(prompt.contains(&format!("=== {name}: file modified, shown whole\n")), is_whole, "{name}");
    }
}

#[test]
fn dry_run_comes_near_the_bill_of_an_evaluator_that_reads_as_it_assumes() {
    let world = with_long_rules(Mode::Embedded.with_kind("anthropic"));
    world.repo.under_branch(|main| main.write("other.txt", "a line of forty bytes, with its number\n".repeat(400)));
    world.model.script(|job| if job.turn < 3 { read("other.txt") } else { job.clean() });
    let usd = |value: &Value| value.as_f64().unwrap();
    let estimated = usd(&world.run(&["review", "--dry-run"]).json(0)["estimated_usd"]);
    let usage = world.review(0)["usage"].take();
    // The scripted model does not think, so it writes less than the 5,000 tokens that each evaluator is taken to.
    let billed = usd(&usage["usd"]) + (15_000.0 - usd(&usage["output"])) * 10e-6;
    assert!((1.0..1.2).contains(&(estimated / billed)), "{estimated} for {billed}");
}
