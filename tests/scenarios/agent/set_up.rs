//! Which endpoint a pool talks to, and with which key.

use std::fs;

use brake1_testing::{API_KEY, Mode, Setup, World};

use super::lone;

fn without_its_key(world: &World) {
    let config = fs::read_to_string(world.path("config.toml")).unwrap();
    fs::write(world.path("config.toml"), config.replace("api_key_env", "# api_key_env")).unwrap();
}

#[test]
fn anthropic_key_is_all_the_configuration_that_a_review_needs() {
    let mut world = World::new(Mode::Embedded);
    let env = [("BRAKE1_CONFIG", ""), ("ANTHROPIC_API_KEY", API_KEY), ("ANTHROPIC_BASE_URL", &world.model.url)];
    world.setup.env = env.map(|(name, value)| (name.into(), value.into())).into();
    world.model.assert_billed(&world.review(0)["usage"]);
    let headers = &world.model.jobs()[0].headers;
    assert_eq!([&headers["x-api-key"], &headers["anthropic-version"]], [API_KEY, "2023-06-01"]);
    assert!(headers["user-agent"].to_str().unwrap().starts_with("brake1/"));
}

#[test]
fn anthropic_pool_without_a_key_says_so() {
    let world = World::new(lone("anthropic"));
    without_its_key(&world);
    world.run(&["review"]).fails_with(&["set ANTHROPIC_API_KEY"]);
}

#[test]
fn openai_pool_sends_only_the_key_that_it_names() {
    let env = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"].map(|name| (name.into(), "meant-for-another".into())).into();
    let world = World::new(Setup { env, ..lone("openai") });
    world.review(0);
    without_its_key(&world);
    world.repo.push("a.txt", "four\n");
    world.review(0);
    let jobs = world.model.jobs();
    assert_eq!(jobs[0].headers["authorization"], format!("Bearer {API_KEY}"));
    assert!(!jobs[1].headers.contains_key("authorization") && !jobs[1].headers.contains_key("x-api-key"));
}

#[test]
fn effort_is_passed_on_in_each_protocols_terms() {
    for (kind, pointer) in [
        ("anthropic", "/output_config/effort"),
        ("openai", "/reasoning_effort"),
        ("openai-responses", "/reasoning/effort"),
    ] {
        for (pool, effort) in
            [("effort = 'medium'", Some("medium")), ("", Some("high")), ("model = 'gpt-6.2-sol'", None)]
        {
            let world = World::new(Setup { pool: pool.into(), ..lone(kind) });
            world.review(0);
            assert_eq!(world.model.jobs()[0].request.pointer(pointer).and_then(|sent| sent.as_str()), effort);
        }
    }
}
