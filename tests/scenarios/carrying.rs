//! A round that has passed also passes a later baseline, if its evaluators would have seen exactly the same there.

use std::fs;

use brake1_testing::{Job, Mode, Reply, Repo, Setup, World};
use serde_json::{Value, json};

in_every_mode!(rebase_is_free_unless_it_changes_what_an_evaluator_read);

fn lone(setup: Setup) -> World {
    World::new(Setup { config: "floor = 1\n[policy]\nevaluators = 1".into(), ..setup })
}

fn reading(world: &World, path: &'static str) {
    world
        .model
        .script(move |job| if job.turn == 0 { Reply::Tool("read", json!({ "path": path })) } else { job.clean() });
}

/// Reviews the branch, and returns the round that was carried.
#[track_caller]
fn carried(world: &World) -> Option<u64> {
    let (before, status) = (world.model.jobs().len(), world.review(0));
    assert_eq!(world.model.jobs().len() == before, status["carried_from"].is_u64(), "{status}");
    status["carried_from"].as_u64()
}

fn rebase_is_free_unless_it_changes_what_an_evaluator_read(mode: Mode) {
    let world = World::new(mode.with_kind("anthropic"));
    let repo = &world.repo;
    repo.under_branch(|main| main.write("read.txt", "one\n"));
    reading(&world, "read.txt");
    let (first, _) = (repo.head(), world.review(0));

    repo.git(&["commit", "--quiet", "--amend", "--no-edit", "--date", "2027-01-02T00:00:00Z"]);
    assert_eq!(carried(&world), Some(1));
    repo.commit("Run CI again");
    assert_eq!(carried(&world), Some(1));
    repo.under_branch(|main| main.write("other.txt", "one\n"));
    assert_eq!(carried(&world), Some(1));
    repo.on_main(|main| main.write("other.txt", "two\n"));
    repo.git(&["merge", "--quiet", "--no-edit", "main"]);
    assert_eq!(carried(&world), Some(1));
    let status = world.run(&["status"]).json(0);
    assert!(
        status["reason"].as_str().unwrap().contains(&format!("carried from round 1 at {}", &first[..8])),
        "{status}"
    );
    assert_eq!((&status["head"], &status["reverified"]), (&json!(repo.head()), &json!(true)));

    repo.under_branch(|main| main.write("read.txt", "two\n"));
    assert_eq!(carried(&world), None);
    repo.git(&["commit", "--quiet", "--amend", "--allow-empty", "--message", "Another"]);
    repo.push("a.txt", "one\ntwo\nthree\nfour\n");
    assert_eq!(carried(&world), None);
}

#[test]
fn later_round_is_carried_with_its_own_findings_and_fix() {
    let world = lone(Mode::Embedded.with_kind("anthropic"));
    world.model.script(|job| job.finds("a.txt", 3, "three", "wrong"));
    world.review(1);
    world.run(&["accept", "F1"]).exits(0);
    world.repo.push("a.txt", "one\ntwo\n3\n");
    reading(&world, "a.txt");
    world.review(0);

    world.repo.under_branch(|main| main.write("other.txt", "one\n"));
    let preview = world.run(&["review", "--dry-run"]).json(0);
    assert!(preview["jobs"] == 0 && preview["reason"].as_str().unwrap().contains("carried from round 2"), "{preview}");
    assert_eq!(carried(&world), Some(2));
}

#[test]
fn round_with_no_transcripts_carries_only_to_the_same_tree_on_the_same_merge_base() {
    let world = World::new(Mode::Embedded);
    world.review(0);
    world.repo.commit("Run CI again");
    assert_eq!(carried(&world), Some(1));
    world.repo.under_branch(|main| main.write("other.txt", "one\n"));
    assert_eq!(carried(&world), None);
}

#[test]
fn nothing_is_carried_to_other_terms_or_another_intent() {
    let changes: [fn(&mut World); 6] = [
        |world| world.repo.set_policy("carry = false"),
        |world| world.repo.set_policy("language = 'ja'"),
        |world| world.repo.on_main(|main| main.write("AGENTS.md", "Count in words.")),
        |world| drop(world.repo.git(&["commit", "--quiet", "--amend", "--message", "Count to four"])),
        |world| world.setup.pool = "model = 'claude-opus-5-6'".into(),
        |world| world.setup.config = "floor = 2\n[policy]\nevaluators = 2".into(),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut world = lone(Mode::Embedded.with_kind("anthropic"));
        world.review(0);
        change(&mut world);
        world.write_config();
        world.repo.commit("Run CI again");
        assert_eq!(carried(&world), None, "change {index}");
    }
}

#[test]
fn override_round_cap_and_unfinished_round_are_never_carried() {
    let finds: fn(&Job) -> Reply = |job| job.finds("a.txt", 3, "three", "wrong");
    let is_short: fn(&Job) -> Reply = |job| if job.slot == 1 { Reply::stop("timeout") } else { job.clean() };
    let ways = [
        (finds, 1, &["override", "--as-human", "--reason", "urgent"][..]),
        (finds, 1, &["reject", "F1", "--reason", "no"]),
        (is_short, 4, &["override", "--as-human", "--reason", "urgent"]),
    ];
    for (script, code, then) in ways {
        let world =
            World::new(Mode::Embedded.with_config(if then[0] == "reject" { "[policy]\nmax_rounds = 1" } else { "" }));
        world.model.script(script);
        world.review(code);
        world.run(then).exits(0);
        assert_eq!(world.review(0)["reverified"], false);

        world.model.script(Job::clean);
        world.repo.commit("Run CI again");
        assert_eq!(carried(&world), None);
    }
}

/// All that the last evaluator was sent, without the ids and thoughts that differ in every run.
fn seen(world: &World) -> Value {
    let Job { context, prompt, request, .. } = world.model.jobs().pop().unwrap();
    let blocks =
        request["messages"].as_array().unwrap().iter().flat_map(|message| message["content"].as_array().unwrap());
    let results = Vec::from_iter(blocks.filter(|block| block["type"] == "tool_result").map(|block| &block["content"]));
    let unshown = world.repo.git(&["rev-parse", "main:big.bin", "HEAD:moved.txt"]);
    json!([context, prompt, results, unshown])
}

fn move_the_target(repo: &Repo, random: &mut fastrand::Rng) {
    let paths = [
        "read.txt",
        "base.txt",
        "src/one.rs",
        "src/two.rs",
        "src/new.rs",
        "src/deep/three.rs",
        "docs/a.md",
        "docs/b.md",
        "lib/x.py",
        "lib/*.py",
        "missing.txt",
        "other.txt",
        "other/far.txt",
        "many.txt",
        "a-many.txt",
        "z-many.txt",
        "AGENTS.md",
        "long.txt",
        "unmoved.txt",
    ];
    let path = paths[random.usize(..paths.len())];
    let old =
        fs::read_to_string(repo.dir.join(if path == "unmoved.txt" { "moved.txt" } else { path })).unwrap_or_default();
    let is_the_branchs = matches!(path, "long.txt" | "unmoved.txt");
    let line = ["needle\n", "hay\n", "hay\n", "common\n"][random.usize(..4)];
    repo.under_branch(|main| match random.u8(..5) {
        // A file that the branch edits is rewritten far from that edit.
        _ if is_the_branchs => {
            let old = fs::read_to_string(main.dir.join(path)).unwrap();
            main.write(path, format!("{line}{old}"))
        }
        0 if !old.is_empty() => {
            fs::remove_file(main.dir.join(path)).unwrap();
            main
        }
        1 => main.write(path, format!("{line}{old}")),
        _ => main.write(path, format!("{old}{line}")),
    });
}

/// The truth is what a first round at the new baseline is really sent, on a store of its own.
#[test]
fn pass_is_carried_exactly_when_every_prompt_and_tool_result_is_the_same() {
    let (world, mut random) = (lone(Mode::Embedded.with_kind("anthropic")), fastrand::Rng::with_seed(15));
    let (repo, lines) =
        (&world.repo, |word: &str, count| String::from_iter((0..count).map(|line| format!("{word} {line}\n"))));
    repo.under_branch(|main| {
        ["read.txt", "base.txt", "src/one.rs", "src/two.rs", "docs/a.md", "lib/x.py"]
            .into_iter()
            .for_each(|path| _ = main.write(path, "hay\nneedle\n"));
        main.write("many.txt", lines("common", 2_000))
            .write("long.txt", lines("long", 9_000))
            .write("big.bin", [0; 99]);
        main.write("unmoved.txt", lines("unmoved", 50))
    });
    repo.git(&["mv", "unmoved.txt", "moved.txt"]);
    repo.write("long.txt", lines("long", 9_001)).write("big.bin", [0; 100]).commit("Edit some");
    world.model.script(|job| match job.turn {
        0 => Reply::Tools(vec![
            ("read", json!({ "path": "read.txt", "lines": 1, "line": 1 })),
            ("read", json!({ "path": "missing.txt" })),
            ("read_base", json!({ "path": "base.txt" })),
            ("list", json!({ "path": "docs" })),
        ]),
        1 => Reply::Tools(vec![
            ("search", json!({ "pattern": "needle", "path": "src" })),
            ("search", json!({ "pattern": "hay", "path": "lib/*.py" })),
            ("search", json!({ "pattern": "^common" })),
        ]),
        _ => job.clean(),
    });
    world.review(0);

    let (store, aside, mut then, mut outcomes) =
        (repo.dir.join(".git/brake1"), world.path("aside"), seen(&world), [0; 2]);
    for step in 0..45 {
        move_the_target(repo, &mut random);
        let was_carried = carried(&world).is_some();
        fs::rename(&store, &aside).unwrap();
        world.review(0);
        let now = seen(&world);
        assert_eq!(was_carried, now == then, "step {step}: {}", repo.git(&["show", "--stat", "--patch", "main"]));

        outcomes[usize::from(was_carried)] += 1;
        if was_carried {
            fs::remove_dir_all(&store).and_then(|()| fs::rename(&aside, &store)).unwrap();
        } else {
            fs::remove_dir_all(&aside).unwrap();
            then = now;
        }
    }
    assert!(outcomes.iter().all(|times| *times >= 10), "{outcomes:?}");
}

#[test]
fn pass_does_not_carry_back_to_what_an_accepted_finding_has_faulted() {
    let world = lone(Mode::Embedded.with_kind("anthropic"));
    world.model.script(|job| job.finds("a.txt", 3, "three", "wrong"));
    let (faulted, _) = (world.repo.head(), world.review(1));
    world.run(&["accept", "F1"]).exits(0);
    world.repo.under_branch(|main| main.write("other.txt", "one\n"));
    world.model.script(Job::clean);
    world.review(0);

    world.repo.git(&["reset", "--quiet", "--hard", &faulted]);
    world.model.script(|job| job.finds("a.txt", 3, "three", "wrong"));
    assert!(world.review(1)["carried_from"].is_null());
}

#[test]
fn pass_does_not_carry_past_a_superseded_round_that_raised_something() {
    let world = World::new(Mode::Embedded);
    world.review(0);
    world.repo.git(&["commit", "--quiet", "--amend", "--message", "Another"]);
    world.model.script(|job| if job.slot == 1 { job.finds("a.txt", 3, "three", "wrong") } else { Reply::Hold });
    world.run(&["review", "--no-wait"]).exits(3);
    world.status_when("one has answered", |status| status["rounds"][1]["verdicts"] == 1);
    world.run(&["stop"]).exits(0);

    world.repo.git(&["commit", "--quiet", "--amend", "--message", "Count to three", "--date", "2027-01-02T00:00:00Z"]);
    world.model.script(Job::clean);
    assert_eq!(carried(&world), None);
}
