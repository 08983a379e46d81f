//! A prompt that the provider refuses for its length, or cuts, has given no verdict.

use brake1_testing::{Job, Mode, Reply, Setup, World};
use serde_json::{Value, json};

use crate::parts::{add_folders, shows, with_window};

in_every_mode!(parts_below_their_floor_are_divided_again_and_findings_in_hand_are_kept);

fn tokens(job: &Job) -> usize {
    (job.context.len() + job.prompt.len()) / 4
}

fn error(status: u16, kind: &str, message: &str) -> Reply {
    Reply::Http(status, json!({ "type": "error", "error": { "type": kind, "message": message } }).to_string())
}

fn too_long_for(limit: usize, job: &Job) -> Reply {
    error(400, "invalid_request_error", &format!("prompt is too long: {} tokens > {limit} maximum", tokens(job)))
}

fn unknown_model(kind: &'static str) -> Setup {
    Setup { pool: "model = 'large-1'\nclass = 'sonnet'".into(), ..Mode::Embedded.with_kind(kind) }
}

/// The review passes in its first attempt, and each verdict is on a prompt that the provider took.
#[track_caller]
fn assert_passes_in_parts(world: &World) -> Value {
    let status = world.review(0);
    let round = status["rounds"].as_array().unwrap().last().unwrap();
    assert!(round["parts"].as_u64() > Some(1) && round["attempts"] == 1, "{round}");
    assert_eq!(round["verdicts"].as_u64(), round["parts"].as_u64().map(|parts| parts * 3));
    status
}

fn parts_below_their_floor_are_divided_again_and_findings_in_hand_are_kept(mode: Mode) {
    let world = World::new(mode);
    add_folders(&world, &["api", "web"], 300);
    world.model.script(|job| match (shows(job, "web") && tokens(job) > 64_000, job.slot) {
        (true, 4) => job.finds("web/code.txt", 1, "line 0 of web", "found before the part was divided"),
        (true, _) => Reply::Raw(json!({ "stopped": { "cause": "too_long", "limit": 64_000 } }).to_string()),
        (false, _) => job.clean(),
    });
    let status = world.review(1);
    assert_eq!((&status["rounds"][0]["parts"], &status["rounds"][0]["attempts"]), (&json!(4), &json!(1)));
    let is_in = world.model.jobs().iter().any(|job| job.slot == 4 && tokens(job) > 64_000);
    assert!(
        status["jobs"].as_array().unwrap().iter().all(|job| job["state"] != "stopped" || job["usage"]["usd"] == 0.0)
    );
    assert!(is_in && status["findings"][0]["reasons"][0] == "found before the part was divided");
    assert_eq!(world.model.jobs().iter().filter(|job| shows(job, "api")).count(), 3, "a part at its floor is kept");
}

#[test]
fn limit_that_the_provider_names_becomes_the_reviews_window() {
    let mut world = World::new(Mode::Embedded.with_kind("anthropic"));
    add_folders(&world, &["api", "web"], 160);
    world.model.script(|job| if tokens(job) > 64_000 { too_long_for(64_000, job) } else { job.clean() });
    assert_passes_in_parts(&world);
    world.repo.push("a.txt", "pushed\n");
    assert_passes_in_parts(&world);
    assert_eq!(world.model.jobs().iter().filter(|job| tokens(job) > 64_000).count(), 1);

    world.setup.pool = "context_tokens = 900000".into();
    world.write_config();
    world.model.script(Job::clean);
    world.repo.push("a.txt", "for a larger model\n");
    assert_eq!(world.review(0)["rounds"][2]["parts"], 1);
}

#[test]
fn request_over_the_whole_rate_limit_pauses_nothing() {
    let limit = |remaining| {
        [("anthropic-ratelimit-input-tokens-limit", "30000"), ("anthropic-ratelimit-input-tokens-remaining", remaining)]
    };
    let of_anthropic =
        error(429, "rate_limit_error", "This would exceed the rate limit of 30,000 input tokens per minute");
    let of_openai =
        error(429, "tokens", "Request too large for large-1 on tokens per min (TPM): Limit 30000, Requested 41000");
    for (kind, refusal) in [("anthropic", of_anthropic.clone().with_headers(&limit("30000"))), ("openai", of_openai)] {
        let world = World::new(Setup { retry_delay: "1h", ..Mode::Embedded.with_kind(kind) });
        add_folders(&world, &["api", "web"], 80);
        world.model.script(move |job| if tokens(job) > 30_000 { refusal.clone() } else { job.clean() });
        assert_passes_in_parts(&world);
    }

    let world = World::new(Setup { retry_delay: "1h", ..Mode::Embedded.with_kind("anthropic") });
    add_folders(&world, &["api", "web"], 80);
    world.model.script(move |_| of_anthropic.clone().with_headers(&limit("2000")));
    assert_eq!(world.review_until_paused()["pause"]["cause"], "rate_limit", "waiting can help here");
}

#[test]
fn prompt_that_the_server_cut_gives_no_verdict() {
    for kept in [12_000, 24_576] {
        let world = World::new(unknown_model("openai"));
        add_folders(&world, &["api", "web"], 55);
        world.model.keep_tokens(kept);
        let status = assert_passes_in_parts(&world);
        assert!(status["jobs"][0]["stop"]["message"].as_str().unwrap().contains(&format!("counted {kept} tokens")));
        world.model.assert_billed(&status["usage"]);
    }
}

#[test]
fn prompt_that_costs_more_than_a_job_may_spend_is_not_sent() {
    let world = World::new(Setup { pool: "max_job_usd = 0.05".into(), ..Mode::Embedded.with_kind("anthropic") });
    add_folders(&world, &["api", "web"], 55);
    assert!(world.review(4)["reason"].as_str().unwrap().contains("`max_job_usd`") && world.model.jobs().is_empty());
}

#[test]
fn window_with_no_room_beside_the_rules_escalates_and_retry_forgets_it() {
    let world = World::new(unknown_model("openai"));
    world.repo.under_branch(|main| main.write("AGENTS.md", "Count with care.\n".repeat(6_000)));
    world.model.keep_tokens(4_096);
    let reason = world.review(4)["reason"].take();
    assert!(["window of 4096 tokens", "`context_tokens`"].iter().all(|text| reason.as_str().unwrap().contains(text)));
    world.model.keep_tokens(u64::MAX);
    world.run(&["retry", "--as-human"]).exits(0);
    assert_eq!(world.review(0)["rounds"][0]["parts"], 1);
}

#[test]
fn third_refusal_in_a_round_escalates_and_no_prompt_is_sent_twice() {
    let world = World::new(Mode::Embedded.with_kind("anthropic"));
    add_folders(&world, &["api", "web"], 160);
    world.model.script(|job| if tokens(job) > 12_000 { Reply::Http(413, "<html>".into()) } else { job.clean() });
    let status = world.review(4);
    assert!(status["escalation"] == "too_long" && status["reason"].as_str().unwrap().contains("`context_tokens`"));
    world.run(&["retry", "--as-human"]).exits(0);
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 2);
    let prompts = Vec::from_iter(world.model.jobs().into_iter().map(|job| job.prompt));
    let refused = Vec::from_iter(prompts.iter().filter(|prompt| prompt.len() > 50_000));
    assert_eq!(std::collections::BTreeSet::from_iter(&refused).len(), refused.len());
}

#[test]
fn smallest_window_of_the_fallbacks_counts() {
    let spare = "fallback = 'spare'\n[pools.spare]\nkind = 'command'\ncommand = ['false']\ncontext_tokens = 40000";
    let world = World::new(Setup { pool: spare.into(), ..Mode::Embedded.into() });
    add_folders(&world, &["api", "web"], 40);
    assert_passes_in_parts(&world);
}

#[test]
fn agent_that_nears_the_window_concludes() {
    let world = World::new(with_window(Mode::Embedded.with_kind("anthropic"), 24_000));
    world.repo.under_branch(|main| main.write("big.txt", "a line of forty bytes, with its line end\n".repeat(9_000)));
    world.model.script(|job| match job.request["messages"].to_string() {
        _ if job.request.to_string().len() / 4 > 24_000 => too_long_for(24_000, job),
        said if said.contains("Call no more tools") => job.clean(),
        _ => Reply::Tool("read", json!({ "path": "big.txt", "lines": if job.turn == 1 { 9_000 } else { 100 } })),
    });
    assert_eq!(world.review(0)["jobs"].as_array().unwrap().len(), 3);
    assert!(world.model.jobs().pop().unwrap().request.to_string().contains("left; ask for less"));
}

#[cfg(feature = "services")]
#[test]
fn claude_codes_parts_are_divided_too_and_their_slots_share_a_cache() {
    let world = World::new(Mode::Embedded.with_claude_code());
    add_folders(&world, &["api", "web"], 100);
    world.model.script(|job| if tokens(job) > 45_000 { too_long_for(60_000, job) } else { job.clean() });
    let parts = assert_passes_in_parts(&world)["rounds"][0]["parts"].as_u64().unwrap() as usize;
    let taken = world.model.jobs().into_iter().filter(|job| tokens(job) <= 45_000).map(|job| job.prompt);
    assert_eq!(std::collections::BTreeSet::from_iter(taken).len(), parts);
}
