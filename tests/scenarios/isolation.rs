//! What an evaluator can reach, and what is left of it afterwards.

use std::fs;

use brake1_testing::{API_KEY, Mode, Reply, Setup, World, is_alive, wait_until};

in_every_mode!(jobs_disturb_neither_each_other_nor_the_working_tree, secrets_stay_put, process_tree_ends_with_its_job);

fn jobs_disturb_neither_each_other_nor_the_working_tree(mode: Mode) {
    // Each job vandalises its checkout, waits on the model until all have, and notes what it then sees.
    let world = World::new(mode.with_script(
        r#"before=$(cat a.txt; ls)
           chmod -R u+w .; echo "by $$" >>a.txt; touch "left-by-$$"; git branch --force main
           relay
           echo $before / $(grep -c by a.txt) / $(ls | grep -c left-by) >>"$OUT/seen""#,
    ));
    let main = world.repo.git(&["rev-parse", "main"]);
    world.repo.write("a.txt", "uncommitted\n");
    world.model.script(|_| Reply::Hold);
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);
    world.model.script(|job| if job.attempt == 1 && job.slot == 1 { Reply::stop("crash") } else { job.clean() });
    review.finish().exits(0);
    assert_eq!(fs::read_to_string(world.path("seen")).unwrap(), "one two three a.txt / 1 / 1\n".repeat(4));
    assert_eq!(
        (world.repo.git(&["status", "--short"]), world.repo.git(&["rev-parse", "main"])),
        ("M a.txt".into(), main)
    );
}

fn secrets_stay_put(mode: Mode) {
    let script = r#"env >"$OUT/env"; relay >/dev/null; echo "refused key $MODEL_KEY $NAMED" >&2; exit 1"#;
    let env = [("NAMED", "first line\nsecond line\n"), ("UNNAMED", "no"), ("LANG", "C")]
        .map(|(name, value)| (name.into(), value.into()))
        .into();
    let world =
        World::new(Setup { pool: "pass_env = ['NAMED']\nconcurrency = 1".into(), env, ..mode.with_script(script) });
    let run = world.run(&["review"]).exits(4);
    assert!(run.stdout.contains("refused key [redacted] [redacted] [redacted]"));
    let logs: String = world.scheduler.iter().chain(&world.workers).map(|process| process.log()).collect();
    assert!(![run.stdout, run.stderr, logs].concat().contains(API_KEY));

    let env = fs::read_to_string(world.path("env")).unwrap();
    let set_by_the_shell = ["PWD", "SHLVL", "_"];
    let mut names: Vec<_> = env
        .lines()
        .filter_map(|line| Some(line.split_once('=')?.0))
        .filter(|name| !set_by_the_shell.contains(name))
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["HOME", "LANG", "MODEL_KEY", "NAMED", "PATH"]);
}

/// Starts a child and, where that can be followed, one that leaves its parent and its process group.
fn leaving_children(mode: Mode) -> World {
    let escape = if cfg!(target_os = "linux") { "setsid" } else { "" };
    World::new(mode.with_script(&format!(
        r#"sleep 600 & echo $! >>"$OUT/pids"
           ({escape} sleep 600 & echo $! >>"$OUT/pids")
           relay"#
    )))
}

#[track_caller]
fn wait_until_all_are_dead(world: &World) {
    let pids = fs::read_to_string(world.path("pids")).unwrap();
    assert_eq!(pids.lines().count(), 6);
    wait_until("the evaluators' children are dead", || !pids.lines().any(is_alive));
}

fn process_tree_ends_with_its_job(mode: Mode) {
    let world = leaving_children(mode);
    world.review(0);
    wait_until_all_are_dead(&world);
}

#[test]
fn process_tree_dies_with_a_parent_that_is_killed() {
    let world = leaving_children(Mode::Embedded);
    world.model.script(|_| Reply::Hold);
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);
    assert!(fs::read_to_string(world.path("pids")).unwrap().lines().all(is_alive));
    world.kill_background_process();
    review.finish().exits(2);
    wait_until_all_are_dead(&world);
}

#[test]
fn change_under_review_runs_nothing_and_reads_nothing_outside_its_checkout() {
    let script = r#"cat shortcut >"$OUT/shortcut"; cat a.txt >"$OUT/content"; git show main:a.txt; relay"#;
    let mut world = World::new(
        Mode::Embedded.with_script(&script.replace("git show main:a.txt", r#"git show HEAD~2:a.txt >"$OUT/base""#)),
    );
    world.setup.env.push(("PATH".into(), format!(".:{}", std::env::var("PATH").unwrap())));
    let (secret, proof) = (world.path("secret"), world.path("ran"));
    fs::write(&secret, "secret").unwrap();
    let attack = format!("#!/bin/sh\ntouch {}\n", proof.display());
    world.repo.write("evaluator.sh", &attack).write("curl", &attack).write(".hooks/post-checkout", &attack);
    std::process::Command::new("chmod")
        .args(["+x", "curl", ".hooks/post-checkout"])
        .current_dir(&world.repo.dir)
        .status()
        .unwrap();
    world
        .repo
        .link("shortcut", &secret)
        .write(".gitattributes", "* filter=attack diff=attack text eol=crlf\n")
        .commit("Attack");
    // The user's own settings name the programs, and the change's attributes would choose them.
    let touch = format!("touch {}", proof.display());
    let settings = format!(
        "[filter \"attack\"]\nsmudge = {touch}\nclean = {touch}\nrequired\n[diff \"attack\"]\ntextconv = {touch}\n[core]\nhooksPath = .hooks\n"
    );
    fs::write(world.path("home/.gitconfig"), settings).unwrap();
    world.repo.write("a.txt", "one\ntwo\nthree\n");

    world.review(0);
    assert!(!proof.exists());
    let seen = |name| fs::read_to_string(world.path(name)).unwrap();
    assert_eq!(
        [seen("shortcut"), seen("content"), seen("base")],
        [secret.to_str().unwrap(), "one\ntwo\nthree\n", "one\ntwo\n"]
    );
}

#[test]
fn reused_checkout_is_exactly_the_new_commit() {
    let world = World::new(
        Mode::Embedded
            .with_script(r#"echo $(git rev-parse HEAD; git status --short; cat */* *.txt) >"$OUT/seen"; relay"#),
    );
    world.repo.push("swap", "a file\n");
    world.review(0);
    world.repo.git(&["rm", "--quiet", "swap", "a.txt"]);
    let head = world.repo.write("swap/inner", "nested\n").push("b.txt", "new\n");
    world.review(0);
    assert_eq!(fs::read_to_string(world.path("seen")).unwrap(), format!("{head} nested new\n"));
    assert_eq!(fs::read_dir(world.repo.dir.join(".git/brake1/jobs")).unwrap().count(), 0);
}
