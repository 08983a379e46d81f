//! Endpoints as people have them: with headers of their own, without some feature, or behind a gateway.

use brake1_testing::{Job, Mode, Reply, Setup, World};
use serde_json::json;

use super::{in_turn, lone, read};

with_each_provider!(
    rejection_that_any_request_gets_is_the_pools_and_one_of_a_change_is_not,
    thoughts_that_are_rejected_are_left_out_for_the_rest_of_the_job,
);

const NO_WORKSPACE: Reply =
    Reply::Error(400, "invalid_request_error", "anthropic-workspace-id is required for this key");

fn invalid(message: &'static str) -> Reply {
    Reply::Error(400, "invalid_request_error", message)
}

#[test]
fn key_that_needs_a_workspace_says_so_and_works_with_the_header() {
    for kind in ["anthropic"].into_iter().chain(cfg!(feature = "services").then_some("claude-code")) {
        let mut world = World::new(Setup { retry_delay: "1ms", ..lone(kind) });
        world.model.refuse_to_list_models(NO_WORKSPACE);
        world.model.script(|job| match job.headers.get("anthropic-workspace-id") {
            Some(id) if id == "wrkspc_1" => job.clean(),
            _ => NO_WORKSPACE,
        });
        world.run(&["review"]).fails_with(&["headers = { anthropic-workspace-id"]);
        let doctor = world.run_plain(&["doctor"]);
        assert!(doctor.code != Some(0) && doctor.stdout.contains("headers = {"), "{doctor:?}");

        world.setup.pool = "headers = { Anthropic-Workspace-Id = 'wrkspc_1', x-team = 'core' }".into();
        world.write_config();
        assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
    }
}

fn rejection_that_any_request_gets_is_the_pools_and_one_of_a_change_is_not(kind: &'static str) {
    let world = World::new(lone(kind));
    world.model.script(|_| Reply::Error(422, "policy", "This team may not ask"));
    world.run(&["review"]).fails_with(&["This team may not ask", "`headers`"]);

    let world = World::new(Setup { retry_delay: "1ms", ..lone(kind) });
    world.model.script(|job| if job.prompt.contains("+three") { invalid("Not that") } else { job.clean() });
    let status = world.review(4);
    assert_eq!(status["jobs"][2]["stop"]["cause"], "other");
    world.model.assert_billed(&status["usage"]);
}

fn thoughts_that_are_rejected_are_left_out_for_the_rest_of_the_job(kind: &'static str) {
    let has_thoughts = |job: &Job| {
        ["\"thinking\"", "\"reasoning"].iter().any(|word| job.request["messages"].to_string().contains(word))
    };
    let world = World::new(lone(kind));
    world.model.script(move |job| match job.turn {
        _ if has_thoughts(job) => invalid("messages.1.content.0: Invalid `signature` in `thinking` block"),
        0 | 1 => read("a.txt"),
        _ => job.clean(),
    });
    assert_eq!(world.review(0)["jobs"].as_array().unwrap().len(), 1);
    assert_eq!(Vec::from_iter(world.model.jobs().iter().map(has_thoughts)), [false, true, false, false]);
}

#[test]
fn endpoint_that_lacks_a_feature_is_asked_for_it_once() {
    for (kind, model, field, complaint) in [
        ("anthropic", "claude-sonnet-5-6", "\"format\"", "output_config.format: Extra inputs are not permitted"),
        ("anthropic", "claude-sonnet-5-6", "\"ttl\"", "system.0.cache_control.ttl: Extra inputs are not permitted"),
        ("anthropic", "claude-sonnet-5-6", "\"cache_control\"", "This model does not support prompt caching"),
        ("anthropic", "claude-sonnet-4-5", "\"effort\"", "This model does not support the effort parameter."),
        ("openai", "gpt-6.2-sol", "\"stream_options\"", "Unknown field stream_options"),
        ("openai-responses", "gpt-6.2-sol", "\"prompt_cache_", "Unknown parameter: 'prompt_cache_options'."),
        ("openai-responses", "gpt-6.2-sol", "\"include\"", "Unsupported parameter: include"),
    ] {
        let world = World::new(Setup { mode: Mode::Serve, pool: format!("model = '{model}'"), ..lone(kind) });
        let asks_for_it = move |job: &Job| job.request.to_string().contains(field);
        world.model.script(move |job| if asks_for_it(job) { invalid(complaint) } else { job.clean() });
        world.review(0);
        world.repo.push("a.txt", "more\n");
        world.review(0);
        assert_eq!(Vec::from_iter(world.model.jobs().iter().map(asks_for_it)), [true, false, false], "{field}");
    }
}

#[test]
fn effort_that_the_operator_has_named_is_never_dropped() {
    let world = World::new(Setup { pool: "effort = 'max'".into(), ..lone("anthropic") });
    world.model.script(|_| invalid("output_config.effort: Input should be 'low', 'medium' or 'high'"));
    world.run(&["review"]).fails_with(&["change the pool's `effort`"]);
}

#[test]
fn cloud_that_lists_no_models_is_in_doubt_and_not_at_fault() {
    let world = World::new(lone("anthropic"));
    world.model.refuse_to_list_models(Reply::Http(404, String::new()));
    assert!(world.run_plain(&["doctor"]).exits(0).stdout.contains("lists no models"));
}

#[test]
fn openrouter_gets_its_thoughts_back_and_its_providers_error_is_read() {
    let world = World::new(lone("openai"));
    let raw = json!({ "error": { "message": "Your credit balance is too low" } }).to_string();
    let error = json!({ "error": { "code": 400, "message": "Provider returned error", "metadata": { "raw": raw } } });
    in_turn(&world, [read("a.txt"), Reply::Http(400, error.to_string())]);
    assert_eq!(world.review_until_paused()["pause"]["cause"], "spend_limit");
    assert_eq!(world.model.jobs()[1].request["messages"][2]["reasoning_details"][0]["text"], "Hmm.");
}

#[test]
fn long_prompt_is_counted_at_its_higher_price() {
    let world = World::new(Setup { pool: "model = 'gpt-6.2-sol'".into(), ..lone("openai-responses") });
    world.repo.under_branch(|main| main.write("long.txt", format!("{}\n", "word ".repeat(20)).repeat(600)));
    let reads = || Reply::Tools(vec![("read", json!({ "path": "long.txt" })); 4]);
    world.model.script(move |job| if job.turn < 5 { reads() } else { job.clean() });
    let usd = world.review(0)["usage"]["usd"].as_f64().unwrap();

    // Only the last request is over 272,000 tokens. The scripted bill is at the same prices, for short prompts.
    let turns = world.run(&["transcript"]).json(0)["jobs"][0]["turns"].clone();
    let tokens = |kind: &str| turns[5]["usage"][kind].as_f64().unwrap() / 1e6;
    let surcharge =
        tokens("input") * 2.0 + tokens("cache_read") * 0.1 + tokens("cache_write") * 2.5 + tokens("output") * 5.0;
    assert!((usd - world.model.billed().usd() - surcharge).abs() < 1e-4 && surcharge > 0.25, "{usd}");
}

#[cfg(feature = "services")]
#[test]
fn every_request_fits_the_types_of_its_providers_sdk() {
    for kind in ["anthropic", "openai", "openai-responses"] {
        let world = World::new(Setup {
            pool: "model = 'gpt-6.2-sol'\neffort = 'high'".into(),
            ..Mode::Embedded.with_kind(kind)
        });
        world.model.script(|job| match job.turn {
            _ if job.is_recurrence => job.clean(),
            0 => Reply::Beside("Reading.".into(), Reply::Tools(vec![("list", json!({})), ("read", json!({}))]).into()),
            1 => Reply::Text("{\"axes\": "),
            _ => job.finds("a.txt", 3, "three", "odd"),
        });
        world.review(1);
        world.run(&["reject", "F1", "--reason", "It is meant."]).exits(0);
        world.review(1);
        let jobs = world.model.jobs();
        assert!(jobs.iter().any(|job| job.is_recurrence));
        for Job { mut request, .. } in jobs {
            // The scripted Responses API adds this name, and the other is OpenRouter's extension.
            request.as_object_mut().unwrap().retain(|name, _| name != "messages" || kind != "openai-responses");
            let messages =
                request.get_mut("messages").and_then(|messages| messages.as_array_mut()).into_iter().flatten();
            messages.for_each(|message| drop(message.as_object_mut().unwrap().remove("reasoning_details")));
            brake1_testing::assert_fits_the_sdk(kind, &request);
        }
    }
}
