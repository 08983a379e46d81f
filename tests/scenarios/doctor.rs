//! `brake1 doctor`, and the other things that make brake1 easy to run.

use brake1_testing::{API_KEY, Mode, Process, Reply, Setup, World};
use serde_json::Value;

/// Each check as "result name: detail".
#[track_caller]
fn doctor(world: &World, args: &[&str], code: i32) -> Vec<String> {
    let run = Process::spawn(world.bare(&["doctor", "--json"]).args(args)).finish();
    assert!(![API_KEY, "-secret", "hunter2"].iter().any(|secret| run.stdout.contains(secret)), "{}", run.stdout);
    let line = |check: &Value| ["result", "name", "detail"].map(|key| check[key].as_str().unwrap().to_owned());
    run.json(code)
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .map(|[result, name, detail]| format!("{result} {name}: {detail}"))
        .collect()
}

#[track_caller]
fn assert_says(checks: &[String], start: &str, phrase: &str) {
    assert!(checks.iter().any(|check| check.starts_with(start) && check.contains(phrase)), "{checks:#?}");
}

#[test]
fn doctor_checks_only_what_is_configured_and_names_each_fix() {
    let mut world = World::new(Mode::Embedded);
    let checks = doctor(&world, &[], 0);
    assert_says(&checks, "ok pool default", "curl");
    assert!(!checks.iter().any(|check| ["RabbitMQ", "Redis", "GitHub"].iter().any(|name| check.contains(name))));

    world.setup =
        Setup { env: vec![("MODEL_KEY".into(), String::new())], ..Mode::Embedded.with_config("[[budgets]]\nusd = 9") };
    world.setup.env.push(("BRAKE1_AMQP_URL".into(), "amqp://user:hunter2@127.0.0.1:1".into()));
    world.write_config();
    let checks = doctor(&world, &[], 2);
    assert_says(&checks, "failed pool default", "set the environment variable MODEL_KEY");
    assert_says(&checks, "warning budget day:*", "one round runs at a time");
    assert_says(&checks, "failed RabbitMQ", "check that it runs");
    assert!(!doctor(&world, &["--only", "scheduler"], 2).iter().any(|check| check.contains("pool default")));

    std::fs::write(world.path("config.toml"), "flor = 3").unwrap();
    assert_says(&doctor(&world, &[], 2), "failed configuration", "did you mean `floor`?");
}

#[test]
fn doctor_tries_a_key_without_spending() {
    let kinds = ["anthropic", "openai"].into_iter().chain(cfg!(feature = "services").then_some("claude-code"));
    for kind in kinds {
        let mut world = World::new(Mode::Embedded.with_kind(kind));
        assert_says(&doctor(&world, &[], 0), "ok pool default", "takes the key");
        world.setup.env = vec![("MODEL_KEY".into(), "hunter2-is-wrong".into())];
        assert_says(&doctor(&world, &[], 2), "failed pool default", "check the pool's API key");
        assert!(world.model.jobs().is_empty());
    }
}

#[cfg(feature = "services")]
#[test]
fn doctor_finds_a_redis_that_could_lose_verdicts_and_a_permission_that_was_not_granted() {
    let hub = brake1_testing::OnGitHub::new(Mode::Fleet, brake1_testing::Auth::App);
    let checks = doctor(&hub.world, &[], 0);
    ["ok RabbitMQ", "ok Redis", "ok GitHub", "ok webhook"].iter().for_each(|start| assert_says(&checks, start, ""));
    hub.github.state().unaccepted_permission = Some("checks");
    assert_says(&doctor(&hub.world, &[], 2), "failed GitHub", "lacks checks: write");

    let redis = brake1_testing::OwnService::start("redis", |_| "appendfsync everysec".into());
    let world = World::new(Setup { env: vec![redis.env()], ..Mode::Embedded.into() });
    assert_says(&doctor(&world, &[], 2), "failed Redis", "set it to `always`");
}

#[test]
fn json_logs_name_the_review_and_the_job() {
    let world = World::new(Setup { env: vec![("BRAKE1_LOG_FORMAT".into(), "json".into())], ..Mode::Serve.into() });
    world.model.script(|job| if (job.attempt, job.slot) == (1, 2) { Reply::stop("crash") } else { job.clean() });
    let id = world.review(0)["id"].clone();
    let log = world.scheduler.as_ref().unwrap().log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines
            .iter()
            .any(|line| line["span"]["review"] == id && line["span"]["job"] == 2 && line["message"] == "ended: other"),
        "{log}"
    );
    assert!(
        lines.iter().any(|line| line["span"]["review"] == id && line["message"] == "round 1 ended: clean"),
        "{log}"
    );
}

#[test]
fn completions_work_in_bash() {
    let world = World::new(Mode::Embedded);
    let script = world.run_plain(&["completions", "bash"]).exits(0).stdout;
    let ask = "COMP_WORDS=(brake1 ove); COMP_CWORD=1; _brake1 brake1 ove brake1; echo \"${COMPREPLY[@]}\"";
    std::fs::write(world.path("completions"), format!("{script}\n{ask}")).unwrap();
    assert_eq!(
        Process::spawn(std::process::Command::new("bash").arg(world.path("completions"))).finish().stdout,
        "override\n"
    );
}
