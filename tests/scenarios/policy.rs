//! Where the policy comes from, and what its keys do.

use brake1_testing::{Mode, Reply, World};
use serde_json::json;

in_every_mode!(
    change_cannot_loosen_its_own_gate,
    invalid_policy_neither_passes_nor_skips,
    skip_lasts_only_as_long_as_its_policy,
    locked_keys_keep_the_operators_value,
    dry_run_shows_what_is_then_sent_and_spends_nothing,
);

fn change_cannot_loosen_its_own_gate(mode: Mode) {
    let world = World::new(mode);
    world.repo.push("brake1.toml", "mode = 'off'\nexempt = ['**']");
    world.repo.set_policy("evaluators = 4");
    assert_eq!((&world.review(0)["state"], world.model.jobs().len()), (&json!("passed"), 4));
}

fn invalid_policy_neither_passes_nor_skips(mode: Mode) {
    let world = World::new(mode);
    for (policy, phrases) in [
        ("mode = 'off'\n\nevaluaters = 3", ["main:brake1.toml:3:", "did you mean `evaluators`?"]),
        ("mode = 'off'\nevaluators = 2", ["main:brake1.toml:2:", "below the floor of 3"]),
        ("pool = 'nowhere'", ["main:brake1.toml:1:", "no pool `nowhere`"]),
    ] {
        world.repo.set_policy(policy);
        assert!(world.run(&["review"]).fails_with(&phrases).json(2)["error"].is_string());
        assert_ne!(world.run(&["status"]).code, Some(0));
    }
    assert!(world.model.jobs().is_empty());
    world.repo.set_policy("");
    world.review(0);
}

fn skip_lasts_only_as_long_as_its_policy(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|_| Reply::Hold);
    world.repo.set_policy("exempt = ['*.txt']");
    assert_eq!(world.review(0)["state"], "skipped");
    world.run(&["status"]).exits(0);
    assert!(world.model.jobs().is_empty());
    world.repo.set_policy("");
    world.run(&["status"]).exits(3);
}

fn locked_keys_keep_the_operators_value(mode: Mode) {
    let world = World::new(mode.with_config("[policy]\nlanguage = 'ja'\nevaluators = 5\nlocked = ['mode']"));
    world.repo.set_policy("mode = 'off'\nevaluators = 4");
    let shown = world.run(&["policy"]).json(0);
    assert_eq!((&shown["policy"]["mode"], &shown["ignored"]), (&json!("enforce"), &json!(["mode"])));
    world.review(0);
    assert_eq!(world.model.jobs().iter().filter(|job| job.prompt.contains("language: ja")).count(), 4);
}

fn dry_run_shows_what_is_then_sent_and_spends_nothing(mode: Mode) {
    let world = World::new(mode);
    let shown = world.run(&["review", "--dry-run"]).json(0);
    assert!(shown["estimated_usd"].as_f64().unwrap() > 0.0 && world.model.jobs().is_empty());
    assert_eq!(world.run(&["list"]).json(0), json!([]));
    world.review(0);
    assert_eq!(shown["panels"][0]["prompt"], world.model.jobs()[0].prompt);
}

#[test]
fn each_fault_in_a_policy_is_named_with_its_line() {
    let world = World::new(Mode::Embedded);
    for (policy, phrase) in [
        ("mode = 'of'", "did you mean `off`?"),
        ("mode = “off”", "straight quotes"),
        ("mode =\u{a0}'off'", "no-break"),
        ("max_rounds = 0", "a number from 1"),
        ("evaluators = 'three'", "invalid type"),
        ("evaluators = 1000", "over the limit"),
        ("exempt = ['a[']", "glob"),
        ("exempt = ['docs\\*']", "backslash"),
        ("locked = ['mode']", "operator"),
        ("axes = []", "1 to 20 axes"),
        ("axes = [{ id = 'typo' }]", "needs a `question`"),
        ("axes = [{ id = 'rules' }, { id = 'rules' }]", "two axes"),
        ("context.rule = []", "did you mean `rules`?"),
    ] {
        std::fs::write(world.path("try.toml"), format!("# a comment\r\n{policy}\r\n")).unwrap();
        world.run(&["review", "--policy", "../try.toml"]).fails_with(&["try.toml:2:", phrase]);
    }
}

#[test]
fn policy_saved_on_windows_reads_as_a_clean_one() {
    let clean = "evaluators = 4\n[[axes]]\nid = 'own'\nquestion = '''\nTwo\nlines?'''\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let world = World::new(Mode::Embedded);
    let shown = [clean.as_bytes(), windows.as_bytes(), &utf16].map(|bytes| {
        world.repo.on_main(|main| main.write("brake1.toml", bytes));
        world.run(&["policy"]).json(0)
    });
    assert_eq!(shown[0]["policy"]["axes"][0]["question"], "Two\nlines?");
    assert!(shown[0] == shown[1] && shown[0] == shown[2]);
}

#[test]
fn trial_policy_lasts_for_one_command_and_says_so() {
    let world = World::new(Mode::Embedded);
    let try_out = |policy: &str| {
        std::fs::write(world.path("try.toml"), policy).unwrap();
        world.run(&["review", "--policy", "../try.toml"]).json(0)
    };
    assert!(try_out("mode = 'off'")["deviations"][0].as_str().unwrap().contains("try.toml"));
    world.run(&["status"]).exits(3);
    try_out("[[axes]]\nid = 'rules'");
    assert_eq!(world.review(0)["deviations"], json!([]));
    assert_eq!(world.model.jobs().len(), 6);
    try_out("[[axes]]\nid = 'rules'");
    assert_eq!(world.model.jobs().len(), 6, "the same question is not paid for twice");
}

#[test]
fn exemption_covers_neither_nested_paths_nor_files_moved_into_it() {
    let world = World::new(Mode::Embedded);
    world.repo.git(&["reset", "--quiet", "--hard", "main"]);
    world.repo.set_policy("exempt = ['*.md', './docs/']");
    let state_after = |edit: &dyn Fn()| {
        world.repo.git(&["reset", "--quiet", "--hard", "main"]);
        world.repo.write("docs/deep/guide.txt", "words");
        edit();
        world.repo.commit("Edit");
        world.review(0)["state"].clone()
    };
    assert_eq!(state_after(&|| _ = world.repo.write("README.md", "words")), "skipped");
    assert_eq!(state_after(&|| _ = world.repo.write("src/prompt.md", "words")), "passed");
    assert_eq!(state_after(&|| _ = world.repo.git(&["mv", "a.txt", "docs/a.txt"])), "passed");
}

#[test]
fn custom_axes_are_asked_when_their_paths_change() {
    let world = World::new(Mode::Embedded);
    let migrations = "[[axes]]\nid = 'migrations'\nquestion = 'Which statement locks a table?'\npaths = ['db/**']";
    let asked = || world.run(&["review", "--dry-run"]).json(0)["panels"][0]["axes"].clone();
    world.repo.set_policy(migrations);
    assert_eq!(asked(), json!(["defects", "requirement", "rules"]), "a change that no axis covers is still reviewed");
    world.repo.set_policy(&format!("[[axes]]\nid = 'defects'\n{migrations}"));
    assert_eq!(asked(), json!(["defects"]));
    world.repo.push("db/1/up.sql", "ALTER TABLE t");
    assert_eq!(asked(), json!(["defects", "migrations"]));
}

#[test]
fn split_axes_hold_the_floor_for_each_axis() {
    let world = World::new(Mode::Embedded);
    world.repo.set_policy("split_axes = true");
    world.model.script(|job| if (job.attempt, job.slot) == (1, 5) { Reply::stop("crash") } else { job.clean() });
    assert_eq!(world.review(0)["rounds"][0]["verdicts"], 9);
    let jobs = world.model.jobs();
    assert!(jobs.len() == 10 && jobs.iter().all(|job| job.axes.len() == 1));
    assert_eq!(jobs[9].axes, ["requirement"]);
}

#[test]
fn init_writes_a_policy_that_loads_and_overwrites_none() {
    for (args, language) in [(&["init"][..], "en"), (&["init", "--preset", "liplus"], "ja")] {
        let world = World::new(Mode::Embedded);
        world.run(args).exits(0);
        assert_eq!(world.run(&["policy", "--policy", "brake1.toml"]).json(0)["policy"]["language"], language);
        world.run(args).fails_with(&["exists already"]);
    }
}

#[test]
fn policy_as_printed_is_the_same_policy() {
    let world = World::new(Mode::Embedded);
    world.repo.set_policy(
        "max_rounds = 2\n[[axes]]\nid = 'impression'\n[[axes]]\nid = 'x'\nquestion = 'Why?'\npaths = ['db/']",
    );
    std::fs::write(world.path("printed.toml"), world.run_plain(&["policy"]).exits(0).stdout).unwrap();
    assert_eq!(
        world.run(&["policy", "--policy", "../printed.toml"]).json(0)["policy"],
        world.run(&["policy"]).json(0)["policy"]
    );
}

#[test]
fn earlier_skip_does_not_outlast_a_policy_that_has_become_invalid() {
    let mut world = World::new(Mode::Embedded);
    world.repo.set_policy("mode = 'off'\nevaluators = 3");
    world.review(0);
    world.setup.config = "floor = 4".into();
    world.write_config();
    world.run(&["review"]).fails_with(&["below the floor"]);
}

#[test]
fn skip_loses_no_verdict_of_an_open_round() {
    let world = World::new(brake1_testing::Setup { pool: "concurrency = 1".into(), ..Mode::Embedded.into() });
    let paused = Reply::turn_away("spend_limit", Some(3600.0));
    world.model.script(move |job| if job.slot == 1 { job.finds("a.txt", 3, "three", "kept") } else { paused.clone() });
    world.run(&["review", "--no-wait"]).exits(3);
    world.run(&["resume", "default"]).exits(0);
    std::fs::write(world.path("try.toml"), "mode = 'off'").unwrap();
    world.run(&["review", "--policy", "../try.toml"]).exits(0);
    world.model.script(|job| job.clean());
    assert_eq!(world.review(1)["findings"][0]["reasons"], json!(["kept"]));
}

#[test]
fn pass_by_round_cap_names_the_accepted_findings_whose_quotes_still_stand() {
    let world = World::new(Mode::Embedded);
    world.repo.set_policy("max_rounds = 1");
    world.model.script(|job| job.finds("a.txt", 1, ["one", "two", "three"][job.slot as usize - 1], "wrong"));
    world.review(1);
    world.run(&["accept", "F1", "F3"]).exits(0);
    world.run(&["reject", "F2", "--reason", "by design"]).exits(0);
    world.repo.push("a.txt", "1\ntwo\n  three\n");
    assert!(world.review(0)["reason"].as_str().unwrap().contains("still stand as they were quoted (F3)"));
}
