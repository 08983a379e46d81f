//! Bad input gets a message that names the cause and the fix, and spends nothing.

use std::{fs, net::TcpListener};

use brake1_testing::{Mode, Process, Run, World};

in_every_mode!(refs_that_give_no_baseline_are_named, context_past_its_limit_is_refused);

fn refs_that_give_no_baseline_are_named(mode: Mode) {
    let world = World::new(mode);
    world.run(&["review", "--base", "mian"]).fails_with(&["unknown ref mian"]);
    world.run(&["review", "--head", "nowhere"]).fails_with(&["unknown ref nowhere"]);
    world.run(&["review", "--head=--output=x"]).fails_with(&["is not the name of a ref"]);
    world.run(&["status"]).fails_with(&["no review", "`brake1 review` starts one"]);
    world.repo.git(&["switch", "--quiet", "--orphan", "alone"]);
    world.repo.push("b.txt", "unrelated");
    world.run(&["review", "--base", "main"]).fails_with(&["no merge base", "--base"]);
    assert!(world.model.jobs().is_empty());
    assert_eq!(world.run(&["list"]).json(0), serde_json::json!([]));
}

fn context_past_its_limit_is_refused(mode: Mode) {
    let world = World::new(mode);
    world.repo.push("CLAUDE.md", &"rule\n".repeat(300_000));
    world.run(&["review"]).fails_with(&["limit of 1 MiB", "[context]"]);
    assert!(world.model.jobs().is_empty());
}

#[test]
fn folder_that_is_no_repository_is_named() {
    let world = World::new(Mode::Embedded);
    let error = world.run(&["review", "-C", "../home"]).fails_with(&["not a git repository", "-C DIR"]).json(2);
    assert!(error["error"].as_str().unwrap().contains("not a git repository"));
    world.run(&["list", "-C", "missing"]).fails_with(&["not a directory"]);
    assert!(world.run(&["review", "--bogus"]).json(2)["error"].as_str().unwrap().contains("--bogus"));
}

#[test]
fn shallow_clone_is_told_how_to_deepen() {
    let world = World::new(Mode::Embedded);
    world.repo.git(&["clone", "--quiet", "--depth=1", "--no-single-branch", &world.repo.url(), "../shallow"]);
    world
        .run(&["review", "-C", "../shallow", "--head", "origin/feature"])
        .fails_with(&["shallow", "git fetch --unshallow"]);
}

#[test]
fn tag_and_branch_of_one_name_are_not_guessed_between() {
    let world = World::new(Mode::Embedded);
    world.repo.git(&["tag", "main"]);
    world.run(&["review", "--base", "main"]).fails_with(&["more than one ref", "refs/heads/main"]);
    assert_eq!(world.review(0)["state"], "passed");
}

#[test]
fn empty_diff_is_a_skip_unless_work_is_uncommitted() {
    let world = World::new(Mode::Embedded);
    world.repo.git(&["reset", "--quiet", "--hard", "main"]);
    assert_eq!(world.review(0)["state"], "skipped");
    world.repo.write("new.txt", "forgotten");
    world.run(&["review"]).fails_with(&["commit"]);
    world.run(&["status"]).fails_with(&["commit"]);
    world.repo.commit("Remember");
    world.repo.write("newer.txt", "forgotten too");
    assert!(world.run(&["review"]).exits(0).stderr.contains("uncommitted"));
}

#[test]
fn change_past_the_file_limit_is_refused() {
    let world = World::new(Mode::Embedded);
    (0..10_000).for_each(|number| _ = world.repo.write(format!("many/{number}"), ""));
    world.repo.commit("Add too much");
    world.run(&["review"]).fails_with(&["10001 files", "limit of 10000"]);
}

fn with_config(world: &World, config: &str, args: &[&str]) -> Run {
    fs::write(world.path("config.toml"), config).unwrap();
    world.run(args)
}

#[test]
fn each_fault_in_the_configuration_is_named_with_its_line() {
    let world = World::new(Mode::Embedded);
    for (config, phrases) in [
        ("\nflor = 1", ["config.toml:2:", "did you mean `floor`?"]),
        ("floor = 0", ["config.toml:1:", "from 1"]),
        ("\n\nlease = 30", ["config.toml:3:", "such as \"30s\""]),
        ("[pools.default]\nkind = 'claude-code'\nmodel = 'claude-haiku-5-5'", ["config.toml:1:", "haiku class"]),
        ("[pools.default]\nkind = 'command'", ["config.toml:1:", "needs `command"]),
        ("[policy]\nlocked = ['mod']", ["config.toml:2:", "cannot lock `mod`"]),
        ("[pools.default]\nkind = 'claude-code'\napi_key = 'sk-typed-inline'", ["config.toml:3:", "api_key_env"]),
    ] {
        assert!(!with_config(&world, config, &["review"]).fails_with(&phrases).stderr.contains("sk-typed"));
    }
    world.run(&["review", "--config", "missing.toml"]).fails_with(&["missing.toml"]);
}

#[test]
fn missing_model_is_named_and_uses_no_attempt() {
    let mut world = World::new(Mode::Embedded);
    // Only git is on this PATH, so the contributor's own Claude Code cannot be found.
    let git =
        std::env::split_paths(&std::env::var_os("PATH").unwrap()).map(|dir| dir.join("git")).find(|git| git.exists());
    std::os::unix::fs::symlink(git.unwrap(), world.path("home/git")).unwrap();
    world.setup.env =
        vec![("PATH".into(), world.path("home").display().to_string()), ("BRAKE1_CONFIG".into(), String::new())];
    for _ in 0..4 {
        world.run(&["review"]).fails_with(&["no model is available", "npm install", "brake1 demo"]);
    }
    world.setup.env.clear();
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
}

#[test]
fn claude_code_without_a_safety_flag_is_refused() {
    let world = World::new(Mode::Embedded.with_script(r#"echo "error: unknown option '--restricted'" >&2; exit 1"#));
    let config = "[pools.default]\nkind = 'claude-code'\ncommand = ['sh', 'evaluator.sh']";
    with_config(&world, config, &["review"]).fails_with(&["--restricted", "upgrade"]);
}

#[test]
fn service_that_is_down_is_named_without_its_password() {
    let world = World::new(Mode::Embedded);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    for service in ["scheduler", "worker"] {
        world.run(&[service]).fails_with(&["set the environment variable BRAKE1_AMQP_URL"]);
        let process =
            Process::spawn(world.bare(&[service]).env("BRAKE1_AMQP_URL", format!("amqp://user:hunter2@{closed}")));
        assert!(!process.finish().fails_with(&["RabbitMQ", &closed]).stderr.contains("hunter2"));
    }
    let client =
        Process::spawn(world.bare(&["list", "--server", &format!("http://{closed}")]).env("BRAKE1_TOKEN", "t"));
    client.finish().fails_with(&["cannot reach", &closed]);
}
