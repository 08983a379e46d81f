//! How a conversation ends: stop reasons, mended answers, and the allowance.

use brake1_testing::{Mode, Reply, Setup, World};
use serde_json::{Value, json};

use super::{clean, first_stop, in_turn, last_said, lone, read};

with_each_provider!(
    malformed_answer_gets_one_request_to_mend_it,
    fenced_answer_needs_no_mending,
    finding_is_taken_amid_prose_and_a_clean_answer_is_asked_for_again,
    finding_that_was_drafted_beside_a_call_is_kept_or_withdrawn,
    no_finding_is_lost_in_reading_or_mending_an_answer,
    axis_that_was_left_out_is_asked_for_once,
    lower_model_gives_no_verdict,
    evaluator_near_its_allowance_is_told_to_conclude,
    unfinished_axis_is_a_stop_and_never_clean,
    allowance_is_overshot_by_one_request_at_most,
    job_ends_at_its_timeout,
);

in_every_mode!(tokens_equal_the_bill_through_the_whole_loop, cancelled_job_is_counted_once);

fn tokens_equal_the_bill_through_the_whole_loop(mode: Mode) {
    for kind in ["anthropic", "openai", "openai-responses"] {
        let world = World::new(mode.with_kind(kind));
        world.model.script(|job| match job.turn {
            _ if job.is_recurrence => Reply::Answer(json!({ "recurrences": [{ "finding": "F2", "repeats": "F1" }] })),
            0 => read("a.txt"),
            _ => job.finds("a.txt", 1, "three", "a crowd"),
        });
        let finding = &world.review(1)["findings"][0];
        assert_eq!((&finding["line"], &finding["raised_by"]), (&json!(3), &json!(3)));
        assert!(last_said(&world).contains(r"3\tthree"));

        world.run(&["reject", "F1", "--reason", "by design"]).exits(0);
        world.model.assert_billed(&world.review(4)["usage"]);
        let check = world.model.jobs().pop().unwrap();
        assert!(check.is_recurrence && check.request["tools"].is_null());
    }
}

fn cancelled_job_is_counted_once(mode: Mode) {
    let world = World::new(mode.with_kind("anthropic"));
    world.model.script(|job| match job.turn {
        _ if job.prompt.contains("+pushed") => job.clean(),
        0 => read("a.txt"),
        _ => Reply::Hold,
    });
    let review = world.spawn(&["review"]);
    world.status_when("running jobs show their usage", |status| status["usage"]["output"] == 3 * 401);
    world.repo.push("a.txt", "pushed\n");
    assert_eq!(review.finish().json(0)["jobs"][0]["state"], "cancelled");
    world.model.wait_until_holding(0);
    world.model.assert_billed(&world.run(&["status"]).json(0)["usage"]);
}

#[track_caller]
fn assert_stops(world: &World, cause: &str, requests: usize) -> Value {
    let status = first_stop(world);
    assert_eq!((&status["jobs"][0]["stop"]["cause"], world.model.jobs().len()), (&json!(cause), requests), "{status}");
    world.model.assert_billed(&status["usage"]);
    status
}

#[test]
fn clean_answer_under_a_bad_stop_reason_is_no_verdict() {
    let anthropic = ["max_tokens", "refusal", "model_context_window_exceeded", "not_yet_invented"];
    let openai = ["length", "content_filter", "function_call"];
    for (kind, reasons) in [
        ("anthropic", &anthropic[..]),
        ("openai", &openai),
        ("openai-responses", &["max_output_tokens", "content_filter", "other"]),
    ] {
        for reason in reasons {
            let world = World::new(lone(kind));
            in_turn(&world, [Reply::Answer(clean()).ends(reason)]);
            let cause = match *reason {
                "model_context_window_exceeded" => "too_long",
                "refusal" | "content_filter" => "refusal",
                _ => "invalid_answer",
            };
            assert_stops(&world, cause, 1);
        }
    }
}

#[test]
fn paused_turn_goes_on_and_a_stop_sequence_ends_it() {
    let world = World::new(lone("anthropic"));
    in_turn(&world, [Reply::Text("So far").ends("pause_turn"), Reply::Answer(clean()).ends("stop_sequence")]);
    world.model.assert_billed(&world.review(0)["usage"]);
    assert_eq!(world.model.jobs()[1].request["messages"][1]["content"][1]["text"], "So far");
}

#[test]
fn reply_that_failed_its_schema_is_discarded_with_its_calls() {
    let void = |reply: Reply| reply.ends("schema_enforcement_failed");
    let world = World::new(lone("anthropic"));
    in_turn(&world, [void(read("a.txt")), void(Reply::Answer(clean()))]);
    assert_stops(&world, "invalid_answer", 2);
    assert_eq!(world.model.jobs()[0].request, world.model.jobs()[1].request);
}

#[test]
fn calls_are_run_though_a_server_says_stop() {
    let world = World::new(lone("openai"));
    in_turn(&world, [read("a.txt").ends("stop")]);
    world.review(0);
    assert!(last_said(&world).contains("three"));
}

fn malformed_answer_gets_one_request_to_mend_it(kind: &'static str) {
    for malformed in [Reply::Text("Looks fine."), Reply::Text(r#"{"axes": [{"id": "defects"}]}"#), Reply::Text("")] {
        let world = World::new(lone(kind));
        in_turn(&world, [malformed.clone()]);
        world.model.assert_billed(&world.review(0)["usage"]);
        assert_eq!(last_said(&world).contains("could not be read"), !matches!(malformed, Reply::Text("")));

        let world = World::new(lone(kind));
        in_turn(&world, [malformed.clone(), malformed]);
        assert_stops(&world, "invalid_answer", 2);
    }
}

fn fenced_answer_needs_no_mending(kind: &'static str) {
    let world = World::new(lone(kind));
    in_turn(&world, [Reply::Raw(format!("<think>Is it {{}}?</think>\n```json\n{}\n```", clean()))]);
    world.review(0);
    assert_eq!(world.model.jobs().len(), 1);
}

fn no_finding_is_lost_in_reading_or_mending_an_answer(kind: &'static str) {
    let mut found = clean();
    found["axes"][0]["findings"] =
        serde_json::json!([{ "path": "a.txt", "line": 3, "quote": "three", "reason": "odd" }]);
    let (clean, found) = (clean().to_string(), found.to_string());
    for text in [
        found[..found.len() - 2].to_owned(),
        found.replace("defects", "bugs"),
        format!("```json\n{clean}\n```\nCorrection: {found}"),
        format!("{},{}", &found[..found.len() - 1], &clean[1..]),
    ] {
        let world = World::new(lone(kind));
        in_turn(&world, [Reply::Raw(text)]);
        assert!(world.review(1)["findings"][0]["reasons"][0].as_str().unwrap().contains("odd"));
        assert_eq!(world.model.jobs().len(), 3);
    }
}

fn without_the_last_axis() -> Reply {
    let mut answer = clean();
    answer["axes"].as_array_mut().unwrap().pop();
    Reply::Answer(answer)
}

fn axis_that_was_left_out_is_asked_for_once(kind: &'static str) {
    let world = World::new(lone(kind));
    in_turn(&world, [without_the_last_axis(), without_the_last_axis()]);
    assert_stops(&world, "invalid_answer", 2);
    assert!(last_said(&world).contains("`rules`") && world.model.jobs()[1].request["tool_choice"].is_null());
}

fn lower_model_gives_no_verdict(kind: &'static str) {
    let world = World::new(lone(kind));
    in_turn(&world, [Reply::AnswerAs("claude-haiku-5-5", clean())]);
    assert_stops(&world, "lower_model", 1);
}

/// Each response costs $0.40 of the $6. The model reads until it is told to conclude, and then gives `last`.
fn reading_on(kind: &'static str, last: Reply) -> World {
    let pool = "max_job_usd = 6.0\nprice = { input = 0, output = 1000 }".into();
    let world = World::new(Setup { pool, ..lone(kind) });
    world.model.script(move |job| {
        if job.request["messages"].to_string().contains("Call no more tools") { last.clone() } else { read("a.txt") }
    });
    world
}

fn evaluator_near_its_allowance_is_told_to_conclude(kind: &'static str) {
    let usd = reading_on(kind, Reply::Answer(clean())).review(0)["usage"]["usd"].as_f64().unwrap();
    assert!((1.0..6.0).contains(&usd), "{usd}");
}

fn unfinished_axis_is_a_stop_and_never_clean(kind: &'static str) {
    for last in [without_the_last_axis(), read("a.txt"), Reply::Text("I did not finish.")] {
        assert_stops(&reading_on(kind, last), "budget", 4);
    }
}

fn allowance_is_overshot_by_one_request_at_most(kind: &'static str) {
    let small =
        || World::new(Setup { pool: "max_job_usd = 0.0001\nprice = { input = 0, output = 10 }".into(), ..lone(kind) });
    for first in [read("a.txt"), Reply::Text("No JSON")] {
        let world = small();
        in_turn(&world, [first]);
        assert_stops(&world, "budget", 1);
    }
    assert_eq!(small().review(0)["state"], "passed", "a verdict that was paid for counts");
}

fn job_ends_at_its_timeout(kind: &'static str) {
    let world = World::new(Setup { pool: "timeout = '2s'".into(), ..lone(kind) });
    in_turn(&world, [read("a.txt"), Reply::Hold]);
    assert_stops(&world, "timeout", 2);
}

#[test]
fn model_that_costs_nothing_still_cannot_go_on_for_ever() {
    let world = World::new(Setup { pool: "price = { input = 0, output = 0 }".into(), ..lone("openai") });
    world.model.script(|_| read("a.txt"));
    assert_stops(&world, "budget", 202);
}

fn with_a_finding() -> Value {
    let mut answer = clean();
    answer["axes"][0]["findings"] = json!([{ "path": "a.txt", "line": 3, "quote": "three", "reason": "odd" }]);
    answer
}

fn finding_is_taken_amid_prose_and_a_clean_answer_is_asked_for_again(kind: &'static str) {
    let world = World::new(lone(kind));
    in_turn(
        &world,
        [Reply::Raw(format!("<think>\n{}\n</think>\n**One** defect: {} Done.", clean(), with_a_finding()))],
    );
    assert_eq!((&world.review(1)["findings"][0]["line"], world.model.jobs().len()), (&json!(3), 1));

    let world = World::new(lone(kind));
    in_turn(&world, [Reply::Raw(format!("Draft: {0} Final: {0}", with_a_finding())), Reply::Answer(with_a_finding())]);
    world.review(1);

    let world = World::new(lone(kind));
    in_turn(&world, [Reply::Raw(format!("{} But line 3 is odd.", clean())), Reply::Answer(with_a_finding())]);
    world.review(1);
    assert!(
        last_said(&world).contains("other text around it") && world.model.jobs()[1].request["tool_choice"].is_null()
    );
}

fn finding_that_was_drafted_beside_a_call_is_kept_or_withdrawn(kind: &'static str) {
    let beside_a_call = |text: String| Reply::Beside(text, read("a.txt").into());
    let draft = || beside_a_call(with_a_finding().to_string());
    let changed = |pointer: &str, value: Value| {
        let mut answer = if pointer.contains("findings") { with_a_finding() } else { clean() };
        *answer.pointer_mut(pointer).unwrap() = value;
        Reply::Answer(answer)
    };
    let saying = |basis: &str| changed("/axes/0/basis", basis.into());
    let elsewhere =
        || changed("/axes/0/findings/0", json!({ "path": "a.txt", "line": 1, "quote": "one", "reason": "no" }));
    // Once its script has run out, the model answers clean.
    let cases = [
        (vec![draft()], 1, 3),
        (vec![draft(), changed("/axes/0/findings/0/quote", "thr".into())], 1, 2),
        (vec![draft(), Reply::Answer(clean()), saying("WITHDRAWN 1: line 3 is as it was asked for")], 0, 3),
        (vec![draft(), Reply::Answer(clean()), saying("NOT WITHDRAWN: 1 still holds.")], 1, 3),
        (
            vec![
                draft(),
                changed(
                    "/axes/0/findings/0",
                    json!({ "path": "a.txt", "line": 3, "quote": "three", "reason": "a typo", "severity": "minor" }),
                ),
                saying("WITHDRAWN 1: it is only a typo"),
            ],
            1,
            3,
        ),
        (vec![draft(), elsewhere(), saying("WITHDRAWN 1: it is fine. WITHDRAWN 2")], 1, 3),
        (vec![draft(), Reply::Raw(format!("No. {}", clean())), Reply::Answer(clean()), saying("WITHDRAWN 1")], 0, 4),
        (vec![Reply::Tool("answer", with_a_finding())], 1, 3),
        (vec![beside_a_call(with_a_finding().to_string().replace("odd", "\"odd"))], 1, 3),
        (vec![Reply::Raw(format!("{} It drops the closing </think>\n{}", with_a_finding(), clean()))], 1, 2),
        (vec![beside_a_call(r#"It returns {"status": 403, "reason": "forbidden"}"#.into())], 0, 2),
    ];
    for (case, (replies, findings, requests)) in cases.into_iter().enumerate() {
        let world = World::new(lone(kind));
        in_turn(&world, replies);
        let found = world.review(findings)["findings"].as_array().unwrap().len();
        assert_eq!((found, world.model.jobs().len()), (findings as usize, requests), "case {case}");
    }
}
