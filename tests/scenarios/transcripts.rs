//! What each job said, read and cost.

use brake1_testing::{API_KEY, Mode, Reply, Setup, World};
use serde_json::{Value, json};

in_every_mode!(transcript_tells_each_turn_and_which_job_raised_a_finding);

const TOKEN: &str = concat!("ghp", "_", "Zk3vQ8rTn1LwYb7HcXe2MdUa9PfJs4GiO6Rt");

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Only the first evaluator to have read the file raises a finding.
fn with_one_finding(setup: Setup, tool: &'static str, key: &'static str) -> World {
    let (world, first) = (World::new(setup), std::sync::Once::new());
    world.model.script(move |job| {
        let mut reply = if job.turn == 0 { Reply::Tool(tool, json!({ key: "a.txt" })) } else { job.clean() };
        if job.turn > 0 {
            first.call_once(|| reply = job.finds("a.txt", 3, "three", &format!("It leaks {TOKEN} <b>\u{1b}[2J")));
        }
        reply
    });
    world.review(1);
    world
}

fn transcript_tells_each_turn_and_which_job_raised_a_finding(mode: Mode) {
    let world = with_one_finding(mode.with_kind("anthropic"), "read", "path");
    let all = world.run(&["transcript"]).json(0);
    assert_eq!(list(&all["jobs"]).len(), 3);
    for job in list(&all["jobs"]) {
        let in_turns: f64 = list(&job["turns"]).iter().map(|turn| turn["usage"]["usd"].as_f64().unwrap()).sum();
        assert!((in_turns - job["usage"]["usd"].as_f64().unwrap()).abs() < 1e-5, "{job}");
        assert_eq!(
            job["turns"][0]["calls"],
            json!([{ "tool": "read", "input": { "path": "a.txt" }, "bytes": 20, "failed": false }])
        );
    }

    let raising = world.run(&["transcript", "F1"]).json(0);
    let ([job], text) = (list(&raising["jobs"]), raising.to_string()) else { panic!("{raising}") };
    assert!(job["raised"] == json!(["F1"]) && text.contains("It leaks REDACTED") && !text.contains(TOKEN), "{text}");
    assert_eq!(world.run(&["transcript", "--round", "1", "--slot", &job["slot"].to_string()]).json(0), raising);
    let plain = world.run_plain(&["transcript", "F1"]).exits(0).stdout;
    assert!(
        plain.contains("raised F1") && plain.contains("read a.txt (20 bytes)") && !plain.contains('\u{1b}'),
        "{plain}"
    );
    world.run(&["transcript", "F2"]).fails_with(&["there is no finding F2"]);
    world.run(&["transcript", "--round", "2"]).fails_with(&["there is no round 2"]);
    world.run(&["transcript", "--slot", "4"]).fails_with(&["no such job"]);

    if mode != Mode::Embedded {
        let address = format!("/reviews/{}/transcripts?finding=F1", all["review"].as_str().unwrap());
        assert!(world.get(address.split("/transcripts").next().unwrap(), Some("viewer-secret")).1.contains(&address));
        let (code, page) = world.get(&address, Some("viewer-secret"));
        assert!(code == 200 && page.contains("read a.txt") && page.contains("It leaks REDACTED &#60;b&#62;"), "{page}");
        assert_eq!(world.get(&address, None).0, 401);
    }
}

#[cfg(feature = "services")]
#[test]
fn transcript_of_claude_code_has_what_its_events_tell() {
    let world = with_one_finding(Mode::Embedded.with_claude_code(), "Read", "file_path");
    let job = world.run(&["transcript", "F1"]).json(0)["jobs"][0].take();
    let (turns, call) = (list(&job["turns"]), &job["turns"][0]["calls"][0]);
    assert!(turns.len() == 2 && call["tool"] == "Read" && call["bytes"].as_u64() > Some(0), "{job}");
    assert_eq!(turns.iter().map(|turn| turn["usage"]["output"].as_u64().unwrap()).sum::<u64>(), job["usage"]["output"]);

    world.run(&["reject", "F1", "--reason", "no"]).exits(0);
    world.review(0);
    world.repo.under_branch(|main| main.write("other.txt", "one\n"));
    assert_eq!(world.review(0)["carried_from"], Value::Null, "what Claude Code has read cannot be replayed");
}

#[test]
fn transcript_is_shown_only_once_the_findings_of_its_round_are() {
    let world = World::new(Mode::Serve);
    world.model.script(|job| if job.slot == 1 { job.finds("a.txt", 3, "three", "wrong") } else { Reply::Hold });
    world.run(&["review", "--no-wait"]).exits(3);
    world.status_when("one verdict is in", |status| status["rounds"][0]["verdicts"] == 1);
    world.run(&["transcript"]).fails_with(&["only once its findings are"]);

    world.model.script(|job| if job.round == 1 { Reply::Hold } else { job.clean() });
    world.repo.push("a.txt", "other\n");
    world.review(0);
    world.run(&["transcript", "--round", "1"]).fails_with(&["only once its findings are"]);
    assert!(world.run_plain(&["transcript"]).exits(0).stdout.contains("It has no transcript"));
}

#[test]
fn transcript_over_its_limit_or_with_the_pools_key_is_shown_but_not_carried() {
    for (pattern, is_cut) in [("a".repeat(5 << 20), true), (API_KEY.to_owned(), false)] {
        let config = "floor = 1\n[policy]\nevaluators = 1".into();
        let world = World::new(Setup {
            config,
            pool: "max_job_usd = 90\ncontext_tokens = 9000000".into(),
            ..Mode::Embedded.with_kind("anthropic")
        });
        world.model.script(move |job| match job.turn {
            0 if !job.prompt.contains("since the last round") => Reply::Tool("read", json!({ "path": pattern })),
            _ => job.clean(),
        });
        world.review(0);
        let shown = world.run(&["transcript"]).json(0);
        assert!(shown["jobs"][0]["cut"] == is_cut && !shown.to_string().contains(API_KEY));
        world.repo.under_branch(|main| main.write("other.txt", "one\n"));
        assert_eq!(world.review(0)["carried_from"], Value::Null);
    }
}

#[test]
fn credential_that_only_an_answer_quotes_is_masked() {
    let (world, secret) =
        (World::new(Mode::Embedded.with_kind("anthropic")), ["q8Zr3LmN0vXb7", "TkP2wYs9HdF4"].concat());
    let line = format!("api_key = \"{secret}\"");
    world.repo.push("a.txt", &format!("{line}\n"));
    world.model.script(move |job| job.finds("a.txt", 1, &line, "It is a key."));
    world.review(1);
    let shown = world.run(&["transcript", "F1"]).exits(0).stdout;
    assert!(shown.contains("REDACTED") && !shown.contains(&secret), "{shown}");
}
