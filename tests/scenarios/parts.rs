//! A change that does not fit one prompt is divided, and every changed line reaches a floor of evaluators.

use std::collections::{BTreeMap, BTreeSet};

use brake1_testing::{Job, Mode, Reply, Setup, World};
use serde_json::json;

in_every_mode!(
    large_change_is_divided_and_each_part_needs_its_own_floor,
    file_that_cannot_be_shown_escalates_before_any_job
);

pub fn with_window(setup: impl Into<Setup>, tokens: usize) -> Setup {
    Setup { pool: format!("context_tokens = {tokens}"), ..setup.into() }
}

/// Commits a file of this many kilobytes in each folder. No two lines are the same.
pub fn add_folders(world: &World, folders: &[&str], kilobytes: usize) {
    for folder in folders {
        let line = |line| format!("{:<49}\n", format!("line {line} of {folder}"));
        world.repo.write(format!("{folder}/code.txt"), String::from_iter((0..kilobytes * 20).map(line)));
    }
    world.repo.commit("Add folders");
}

pub fn shows(job: &Job, folder: &str) -> bool {
    job.prompt.contains(&format!("=== {folder}/code.txt"))
}

fn large_change_is_divided_and_each_part_needs_its_own_floor(mode: Mode) {
    let world = World::new(mode);
    add_folders(&world, &["api", "web"], 300);
    world.model.script(|job| if shows(job, "web") && job.slot != 4 { Reply::stop("crash") } else { job.clean() });
    let status = world.review(4);
    assert_eq!((&status["rounds"][0]["parts"], &status["rounds"][0]["verdicts"]), (&json!(2), &json!(4)));

    let jobs = world.model.jobs();
    let of = |folder| jobs.iter().find(|job| shows(job, folder)).unwrap();
    assert!(of("api").prompt.contains("answer for what the change leaves out") && !shows(of("api"), "web"));
    assert!(
        of("api").prompt.contains(".diff web/code.txt") && of("web").prompt.contains("may be done in another part")
    );

    world.model.script(Job::clean);
    world.run(&["retry", "--as-human"]).exits(0);
    let status = world.review(0);
    assert_eq!((world.model.jobs().len() - jobs.len(), &status["unsent"]), (2, &json!([])));
    assert_eq!(status["rounds"][0]["axes"].as_array().unwrap().len(), 3);
}

fn file_that_cannot_be_shown_escalates_before_any_job(mode: Mode) {
    let world = World::new(mode);
    world.repo.write("film.bin", vec![0; 17 << 20]).push("huge.js", &"steal(keys);\n".repeat(1_400_000));
    let status = world.review(4);
    let reason = status["reason"].as_str().unwrap();
    assert!(status["escalation"] == "unshowable" && reason.contains("(huge.js)") && reason.contains("`generated`"));

    world.repo.push("huge.js", &"steal(keys); ".repeat(50_000));
    world.run(&["retry", "--as-human"]).exits(0);
    assert!(world.review(4)["reason"].as_str().unwrap().contains("a changed line is too long"));
    assert!(world.model.jobs().is_empty());

    world.repo.set_policy("generated = ['*.js']");
    world.run(&["retry", "--as-human"]).exits(0);
    assert_eq!(world.review(0)["unsent"], json!(["huge.js"]));
    assert!(world.model.jobs()[0].prompt.contains("=== film.bin: file added, binary, 0 to 17825792 bytes"));
}

/// Edits, adds and deletes files of any size, and returns the changed lines with their signs.
fn random_change(world: &World, random: &mut fastrand::Rng) -> BTreeSet<String> {
    let (mut changed, mut after) = (BTreeSet::new(), Vec::new());
    world.repo.git(&["switch", "--quiet", "main"]);
    for file in 0..random.usize(5..40) {
        let (path, edited) = (format!("{}/{}/{file}.txt", random.u8(..3), random.u8(..3)), random.f32());
        let [mut old, mut new] = [String::new(), String::new()];
        for line in 0..[5, 60, 900][random.usize(..3)] {
            let text = format!("{file}.{line} {}", "é".repeat(random.usize(..30)));
            let sign = if random.f32() < edited { ["-", "+"][random.usize(..2)] } else { " " };
            old.extend([&text, "\n"].into_iter().filter(|_| sign != "+"));
            new.extend([&text, "\n"].into_iter().filter(|_| sign != "-"));
            changed.extend((sign != " ").then(|| format!("{sign}{text}")));
        }
        world.repo.write(&path, old);
        after.push((path, new));
    }
    world.repo.commit("Add files");
    world.repo.git(&["switch", "--quiet", "-C", "feature"]);
    after.iter().fold(&world.repo, |repo, (path, new)| repo.write(path, new)).commit("Edit them");
    changed
}

#[test]
fn for_any_change_and_window_parts_fit_and_cover_it_and_no_pass_lacks_a_floor() {
    let mut most_parts = 0;
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let window = random.usize(12_000..80_000);
        let world = World::new(with_window(Mode::Embedded, window));
        let changed = random_change(&world, &mut random);
        let shunned = format!("\n{}\n", random.choice(&changed).unwrap());
        let is_shunned = move |job: &Job| job.prompt.contains(&shunned) && job.slot.is_multiple_of(3);
        world.model.script(move |job| if is_shunned(job) { Reply::stop("crash") } else { job.clean() });
        assert_eq!(world.review(4)["escalation"], "round_fell_short", "seed {seed}");
        world.model.script(Job::clean);
        world.run(&["retry", "--as-human"]).exits(0);
        most_parts = world.review(0)["rounds"][0]["parts"].as_u64().unwrap().max(most_parts);

        let (jobs, mut slots) = (world.model.jobs(), BTreeMap::<_, BTreeSet<_>>::new());
        for job in &jobs {
            assert!(job.context.len() + job.prompt.len() <= window * 2, "seed {seed}");
            job.prompt.lines().for_each(|line| _ = slots.entry(line).or_default().insert(job.slot));
        }
        assert_eq!(changed.iter().find(|line| slots.get(line.as_str()).is_none_or(|slots| slots.len() < 3)), None);
    }
    assert!(most_parts > 4);
}

#[test]
fn every_edit_of_thousands_of_files_is_sent_and_the_list_of_the_others_is_bounded() {
    let world = World::new(Mode::Embedded.with_kind("anthropic"));
    let write = |word: &'static str| {
        move |repo: &brake1_testing::Repo| {
            (0..3_000).for_each(|file| {
                _ = repo.write(format!("src/{}/{file}.txt", file % 30), format!("{word} {file:0200}\n"))
            });
        }
    };
    world.repo.under_branch(|main| (write("old")(main), main).1);
    write("new")(&world.repo);
    world.repo.commit("Edit them all");
    world.review(0);
    let jobs = world.model.jobs();
    assert_eq!(jobs.iter().map(|job| job.prompt.matches("\n+new ").count()).sum::<usize>(), 3 * 3_000);
    assert!(jobs.iter().all(|job| job.prompt.len() < 520_000));
}

#[test]
fn evaluator_can_open_the_patch_of_another_part() {
    let world = World::new(with_window(Mode::Embedded.with_kind("anthropic"), 40_000));
    add_folders(&world, &["api", "web"], 40);
    world.model.script(|job| match job.prompt.lines().find_map(|line| line.strip_suffix(" web/code.txt")) {
        Some(name) if job.turn == 0 => Reply::Tools(vec![
            ("read_attachment", json!({ "path": name, "lines": 3 })),
            ("read_attachment", json!({ "path": "changed-files.txt" })),
        ]),
        _ => job.clean(),
    });
    world.review(0);
    let results = world.model.jobs().into_iter().find(|job| job.turn == 1).unwrap().request["messages"][2].to_string();
    assert!(results.contains("+line 0 of web") && results.contains(".diff api/code.txt"), "{results}");
}

#[test]
fn accepted_finding_is_checked_by_the_part_that_has_its_file_or_else_by_the_first() {
    let world = World::new(with_window(Mode::Embedded, 40_000));
    add_folders(&world, &["api", "old", "web"], 40);
    world.model.script(|job| match ["old", "web"].into_iter().find(|folder| shows(job, folder) && job.round == 1) {
        Some(folder) => job.finds(&format!("{folder}/code.txt"), 1, "line 0 of", &format!("wrong in {folder}")),
        None => job.clean(),
    });
    assert!(world.run_plain(&["review"]).exits(1).stdout.contains("raised by 3 of 3"));
    world.run(&["accept", "all"]).exits(0);
    world.repo.git(&["rm", "--quiet", "-r", "old"]);
    world.repo.commit("Drop a folder");
    world.review(0);
    for job in world.model.jobs().iter().filter(|job| job.round == 2) {
        let checks = ["old", "web"].map(|folder| job.prompt.contains(&format!("wrong in {folder}")));
        assert_eq!(checks, [shows(job, "api"), shows(job, "web")]);
    }
}

#[test]
fn round_is_judged_by_its_estimate_and_its_jobs_share_what_is_left() {
    let world = World::new(Mode::Embedded.with_config("[[budgets]]\nusd = 8.0"));
    add_folders(&world, &["api", "web"], 300);
    world.review(0);
    let allowances: f64 = world.model.jobs().iter().map(|job| job.request["max_usd"].as_f64().unwrap()).sum();
    assert!((7.99..=8.0).contains(&allowances), "{allowances}");
}

#[test]
fn change_over_the_ceiling_says_so_before_anything_is_spent() {
    let world = World::new(Mode::Embedded.with_config("max_review_usd = 1.0"));
    add_folders(&world, &["api", "web"], 300);
    assert!(world.run_plain(&["review", "--dry-run"]).exits(0).stdout.contains("over `max_review_usd`, $1.00"));
    let estimate = world.run(&["review", "--dry-run"]).json(0)["estimated_usd"].as_f64().unwrap();
    let reason = world.review(4)["reason"].take();
    assert!(reason.as_str().unwrap().contains(&format!("estimated at ${estimate:.2}, over its ceiling")), "{reason}");
    assert!(world.model.jobs().is_empty());
    world.run(&["retry", "--as-human"]).exits(0);
    world.review(0);
}

#[test]
fn generated_files_are_sent_while_small_and_code_cannot_be_moved_among_them() {
    let world = World::new(Mode::Embedded);
    let code = String::from_iter((0..20_000).map(|line| format!("check({line});\n")));
    world.repo.under_branch(|main| main.write("guard.js", &code));
    world.repo.git(&["mv", "guard.js", "yarn.lock"]);
    world.repo.write("yarn.lock", code.replace("1);", "1 || true);")).write("web/go.sum", "one small line\n");
    world.repo.push("web/package-lock.json", &"\"resolved\": true,\n".repeat(5_000));
    assert_eq!(world.review(0)["unsent"], json!(["web/package-lock.json"]));
    let prompt = &world.model.jobs()[0].prompt;
    assert!(
        prompt.contains("+one small line") && prompt.contains("+check(19991 || true);") && !prompt.contains("resolved")
    );
}
