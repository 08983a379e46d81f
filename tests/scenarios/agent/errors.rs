//! Each way in which a provider refuses or fails, and what is counted of it.

use std::time::Duration;

use brake1_testing::{API_KEY, Mode, Model, Reply, Setup, World};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{clean, first_stop, in_turn, lone, read};

with_each_provider!(
    trouble_in_mid_conversation_is_waited_out_in_place,
    what_will_not_soon_pass_stops_the_job_and_pauses_the_pool,
    retries_have_an_end,
    what_waiting_cannot_mend_is_an_error,
    redirect_is_not_followed,
    key_that_a_provider_repeats_is_not_shown,
    unreachable_provider_pauses_the_pool,
    limit_that_is_nearly_used_up_slows_the_job_and_its_pool,
);

fn error(status: u16, error: Value) -> Reply {
    Reply::Http(status, json!({ "type": "error", "error": error }).to_string())
}

fn typed(status: u16, kind: &str, message: &str) -> Reply {
    error(status, json!({ "type": kind, "message": message }))
}

fn rate_limit(seconds: &str) -> Reply {
    typed(429, "rate_limit_error", "Too many requests").with_headers(&[("retry-after", seconds)])
}

fn stream(events: &[Value]) -> Reply {
    Reply::Http(200, events.iter().map(|event| format!("data: {event}\n\n")).collect())
}

/// Returns the status.
#[track_caller]
fn assert_turned_away(kind: &'static str, refusal: Reply, cause: &str) -> Value {
    let world = World::new(lone(kind));
    let tries = if cause == "overloaded" { 3 } else { 1 };
    in_turn(&world, vec![refusal.clone(); tries]);
    let status = world.review_until_paused();
    let seen = (&status["pause"]["cause"], &status["jobs"][0]["state"], &status["usage"]["usd"]);
    assert_eq!(seen, (&json!(cause), &json!("waiting"), &json!(0.0)), "{refusal:?}");
    assert_eq!(world.model.jobs().len(), tries, "{refusal:?}");
    status
}

#[test]
fn each_refusal_of_anthropic_pauses_the_pool_and_uses_no_attempt() {
    let invalid = |message| typed(400, "invalid_request_error", message);
    let monthly_cap = json!({ "error_code": "enforced_spend_limit_reached" });
    for (refusal, cause) in [
        (error(429, json!({ "type": "rate_limit_error", "message": "No", "details": monthly_cap })), "spend_limit"),
        (invalid("You have reached your specified API usage limits."), "spend_limit"),
        (invalid("You have reached your specified workspace API usage limits."), "spend_limit"),
        (invalid("Your credit balance is too low to access the API."), "spend_limit"),
        (typed(402, "billing_error", "Payment failed"), "spend_limit"),
        (typed(409, "conflict_error", "Conflict"), "overloaded"),
        (typed(500, "api_error", "Internal error"), "overloaded"),
        (typed(504, "timeout_error", "Timed out"), "overloaded"),
        (typed(529, "overloaded_error", "Overloaded"), "overloaded"),
        (typed(503, "not_yet_invented", "New"), "overloaded"),
        (Reply::Http(502, "<html>Bad gateway</html>".into()), "overloaded"),
        (stream(&[json!({ "type": "error", "error": { "type": "overloaded_error" } })]), "overloaded"),
        (stream(&[json!({ "type": "error", "error": { "type": "rate_limit_error" } })]), "rate_limit"),
    ] {
        assert_turned_away("anthropic", refusal, cause);
    }
}

#[test]
fn an_openai_429_is_told_apart_by_its_type_and_its_code() {
    for (kind, code, cause) in [
        ("requests", "rate_limit_exceeded", "rate_limit"),
        ("tokens", "slow_down", "rate_limit"),
        ("insufficient_quota", "", "spend_limit"),
        ("", "insufficient_quota", "spend_limit"),
        ("", "credit_balance_exhausted", "spend_limit"),
        ("", "organization_usage_limit_exceeded", "spend_limit"),
        ("", "organization_spend_limit_exceeded", "spend_limit"),
        ("", "project_spend_limit_exceeded", "spend_limit"),
        ("", "api_key_spend_limit_exceeded", "spend_limit"),
    ] {
        assert_turned_away("openai", error(429, json!({ "type": kind, "code": code, "message": "No" })), cause);
    }
}

#[test]
fn pool_is_paused_until_the_time_that_the_provider_named() {
    let in_five_hours = Timestamp::now() + SignedDuration::from_hours(5);
    let subscription = typed(429, "rate_limit_error", "No").with_headers(&[
        ("anthropic-ratelimit-unified-status", "rejected"),
        ("anthropic-ratelimit-unified-reset", &in_five_hours.as_second().to_string()),
    ]);
    let workspace = typed(429, "rate_limit_error", "Over the usage limit").with_headers(&[("retry-after", "18000")]);
    for (refusal, cause) in
        [(rate_limit("18000"), "rate_limit"), (subscription, "spend_limit"), (workspace, "spend_limit")]
    {
        let status = assert_turned_away("anthropic", refusal, cause);
        let resume_at: Timestamp = status["resume_at"].as_str().unwrap().parse().unwrap();
        assert!(resume_at.duration_since(in_five_hours).abs() < SignedDuration::from_mins(5), "{resume_at}");
    }
}

#[test]
fn request_that_is_refused_for_itself_stops_only_its_job() {
    for refusal in [typed(400, "invalid_request_error", "messages.0: bad block"), Reply::Http(422, "<html>".into())] {
        let world = World::new(lone("anthropic"));
        in_turn(&world, [refusal]);
        let status = first_stop(&world);
        assert_eq!((&status["jobs"][0]["stop"]["cause"], &status["pause"]), (&json!("other"), &Value::Null));
        world.model.assert_billed(&status["usage"]);
    }
}

fn what_waiting_cannot_mend_is_an_error(kind: &'static str) {
    let world = World::new(lone(kind));
    let page = Reply::Http(200, "<html>".into()).with_headers(&[("content-type", "text/html")]);
    for (refusal, advice) in [
        (typed(401, "authentication_error", "invalid x-api-key"), "API key"),
        (typed(403, "permission_error", "Not allowed"), "API key"),
        (typed(404, "not_found_error", "model: claude-sonnet-5-6"), "`model`"),
        (page, "`base_url`"),
    ] {
        in_turn(&world, [refusal]);
        world.run(&["review"]).fails_with(&[advice]);
    }
}

fn redirect_is_not_followed(kind: &'static str) {
    let (world, elsewhere) = (World::new(lone(kind)), Model::start());
    let location = format!("{}/v1/messages", elsewhere.url);
    in_turn(&world, [Reply::Http(307, String::new()).with_headers(&[("location", &location)])]);
    world.run(&["review"]).fails_with(&["redirect"]);
    assert!(elsewhere.jobs().is_empty());
}

fn key_that_a_provider_repeats_is_not_shown(kind: &'static str) {
    let world = World::new(lone(kind));
    in_turn(&world, [typed(401, "authentication_error", &format!("{API_KEY} is wrong"))]);
    let run = world.run(&["review"]).fails_with(&["[redacted] is wrong"]);
    assert!(!run.stderr.contains(API_KEY) && !run.stdout.contains(API_KEY));
}

fn unreachable_provider_pauses_the_pool(kind: &'static str) {
    let socket = brake1_testing::closed_port();
    let mut world = World::new(lone(kind));
    world.model.url = format!("http://user:password@{}", socket.local_addr().unwrap());
    world.write_config();
    let status = world.review_until_paused();
    assert_eq!((&status["pause"]["cause"], &status["jobs"][0]["state"]), (&json!("overloaded"), &json!("waiting")));
    assert!(!status.to_string().contains("password"));
}

fn trouble_in_mid_conversation_is_waited_out_in_place(kind: &'static str) {
    let world = World::new(lone(kind));
    let at_once = |reply: Reply| reply.with_headers(&[("retry-after", "0")]);
    let advised = typed(400, "new", "Try again").with_headers(&[("x-should-retry", "true"), ("retry-after", "0")]);
    let overloaded = at_once(typed(529, "overloaded_error", "Overloaded"));
    in_turn(&world, [read("a.txt"), Reply::Break, Reply::Cut, rate_limit("1"), overloaded, advised]);
    let status = world.review(0);
    assert_eq!(status["jobs"].as_array().unwrap().len(), 1);
    world.model.assert_billed(&status["usage"]);

    let jobs = world.model.jobs();
    assert!(jobs.len() == 7 && jobs[2..].iter().all(|again| again.request == jobs[1].request));
    assert!(jobs[4].asked_at - jobs[3].asked_at >= Duration::from_secs(1));
}

fn what_will_not_soon_pass_stops_the_job_and_pauses_the_pool(kind: &'static str) {
    for (refusal, cause) in [
        (rate_limit("3600"), "rate_limit"),
        (typed(402, "billing_error", "Payment failed"), "spend_limit"),
        (typed(500, "api_error", "Broken").with_headers(&[("x-should-retry", "false")]), "overloaded"),
    ] {
        let world = World::new(lone(kind));
        in_turn(&world, [read("a.txt"), refusal]);
        let status = first_stop(&world);
        assert_eq!((&status["jobs"][0]["stop"]["cause"], world.model.jobs().len()), (&json!(cause), 2));
        world.model.assert_billed(&status["usage"]);
    }
}

fn retries_have_an_end(kind: &'static str) {
    let world = World::new(lone(kind));
    in_turn(&world, [read("a.txt")].into_iter().chain(vec![rate_limit("0"); 9]).chain([Reply::Hold]));
    assert_eq!(first_stop(&world)["jobs"][0]["stop"]["cause"], "rate_limit");
}

/// With a limit that is used up and refills in ten seconds, of which brake1 waits two.
fn at_a_limit(kind: &str, reply: Reply) -> Reply {
    let in_ten_seconds = (Timestamp::now() + SignedDuration::from_secs(10)).to_string();
    reply.with_headers(&if kind == "anthropic" {
        [
            ("anthropic-ratelimit-output-tokens-limit", "80000"),
            ("anthropic-ratelimit-output-tokens-remaining", "0"),
            ("anthropic-ratelimit-output-tokens-reset", &in_ten_seconds),
        ]
    } else {
        [
            ("x-ratelimit-limit-tokens", "80000"),
            ("x-ratelimit-remaining-tokens", "0"),
            ("x-ratelimit-reset-tokens", "10s"),
        ]
    })
}

#[track_caller]
fn assert_second_request_waits(world: &World) {
    world.review(0);
    let jobs = world.model.jobs();
    assert!(jobs[1].asked_at - jobs[0].asked_at >= Duration::from_secs(2));
}

fn limit_that_is_nearly_used_up_slows_the_job_and_its_pool(kind: &'static str) {
    let world = World::new(lone(kind));
    world.model.script(move |job| if job.turn == 0 { at_a_limit(kind, read("a.txt")) } else { job.clean() });
    assert_second_request_waits(&world);

    let world = World::new(Mode::Embedded.with_kind(kind));
    world.model.script(move |job| at_a_limit(kind, job.clean()));
    assert_second_request_waits(&world);
}

#[test]
fn restated_counts_replace_the_earlier_and_null_ones_do_not() {
    let world = World::new(lone("anthropic"));
    let start = json!({ "input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 70, "cache_creation_input_tokens": null });
    let restated = json!({ "input_tokens": 9, "output_tokens": 30, "cache_read_input_tokens": null });
    let events = [
        json!({ "type": "message_start", "message": { "usage": start } }),
        json!({ "type": "not_yet_invented", "index": "x" }),
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "text": clean().to_string() } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 20 } }),
        json!({ "type": "message_delta", "delta": {}, "usage": restated }),
    ];
    // Without `message_stop`, the first of the two is paid for and not used.
    in_turn(&world, [stream(&events), stream(&[&events[..], &[json!({ "type": "message_stop" })]].concat())]);
    let usage = &world.review(0)["usage"];
    assert_eq!(["input", "output", "cache_read", "cache_write"].map(|kind| &usage[kind]), [18, 60, 140, 0]);
}

#[test]
fn server_that_tells_no_usage_is_unknown_and_still_held_to_the_allowance() {
    let says =
        |text: String| stream(&[json!({ "choices": [{ "delta": { "content": text }, "finish_reason": "stop" }] })]);
    let world = World::new(lone("openai"));
    in_turn(&world, [says(clean().to_string())]);
    assert_eq!(world.review(0)["jobs"][0]["usage"], Value::Null);

    let world =
        World::new(Setup { pool: "max_job_usd = 0.0001\nprice = { input = 0, output = 10 }".into(), ..lone("openai") });
    in_turn(&world, [says("No JSON".into())]);
    assert_eq!(first_stop(&world)["jobs"][0]["stop"]["cause"], "budget");
}

#[test]
fn lone_overload_is_asked_again_in_place_and_pauses_nothing() {
    let world = World::new(lone("anthropic"));
    in_turn(&world, [typed(529, "overloaded_error", "Overloaded")]);
    assert_eq!(world.review(0)["jobs"].as_array().unwrap().len(), 1);
    assert_eq!(world.model.jobs().len(), 2);
}
