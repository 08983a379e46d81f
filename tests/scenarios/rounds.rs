//! What a round asks, and what it makes of the answers.

use brake1_testing::{Mode, Reply, Setup, World};
use serde_json::json;

in_every_mode!(
    clean_round_passes_and_is_not_bought_again,
    one_finding_in_three_verdicts_blocks,
    passed_head_that_is_replaced_is_pending_again,
    push_supersedes_the_round_and_cancels_its_jobs,
    findings_on_a_replaced_head_count_for_nothing,
    findings_stay_hidden_until_the_round_closes,
    axis_added_during_a_clean_round_is_asked_before_a_pass,
);

fn clean_round_passes_and_is_not_bought_again(mode: Mode) {
    let world = World::new(mode);
    let status = world.review(0);
    assert_eq!((&status["state"], &status["head"]), (&json!("passed"), &json!(world.repo.head())));
    assert_eq!(status["base"], world.repo.git(&["rev-parse", "main"]));
    assert_eq!((&status["rounds"][0]["outcome"], &status["rounds"][0]["verdicts"]), (&json!("clean"), &json!(3)));
    world.model.assert_billed(&status["usage"]);
    assert_eq!(status["usage"]["usd"], 0.0051);

    world.repo.on_main(|main| main.write("elsewhere.txt", "the target moves on"));
    world.review(0);
    world.run(&["status"]).exits(0);
    assert_eq!(world.model.seats(), [(1, 1, 1), (1, 1, 2), (1, 1, 3)]);
    let jobs = world.model.jobs();
    assert!(jobs.iter().all(|job| (&job.prompt, &job.context) == (&jobs[0].prompt, &jobs[0].context)));
    assert_eq!(jobs[0].axes, ["defects", "requirement", "rules"]);
    assert_eq!(jobs[0].request["model"], "claude-sonnet-5-6");
}

fn one_finding_in_three_verdicts_blocks(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| if job.slot == 2 { job.finds("a.txt", 3, "three", "too many") } else { job.clean() });
    let status = world.review(1);
    assert_eq!((&status["findings"][0]["id"], &status["findings"][0]["raised_by"]), (&json!("F1"), &json!(1)));
    assert_eq!(status["rounds"][0]["axes"][0]["reading"], "partial");
    assert_eq!(status["rounds"][0]["axes"][1]["reading"], "consistent");
    assert!(status["next"].as_str().unwrap().starts_with("brake1 accept F1"));
    world.run(&["status"]).exits(1);
}

fn passed_head_that_is_replaced_is_pending_again(mode: Mode) {
    let world = World::new(mode);
    world.review(0);
    world.model.script(|_| Reply::Hold);
    world.repo.git(&["commit", "--quiet", "--amend", "--message", "Reworded"]);
    assert_eq!(world.run(&["status"]).json(3)["head"], world.repo.head());
    world.model.script(|job| job.clean());
    assert_eq!(world.review(0)["rounds"][1]["head"], world.repo.head());
}

fn push_supersedes_the_round_and_cancels_its_jobs(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| if job.round == 1 && job.slot > 1 { Reply::Hold } else { job.clean() });
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(2);
    world.status_when("one verdict is in", |status| status["rounds"][0]["verdicts"] == 1);
    let pushed = world.repo.push("a.txt", "pushed\n");

    let status = review.finish().json(0);
    world.model.wait_until_holding(0);
    assert_eq!((&status["rounds"][0]["outcome"], &status["rounds"][1]["head"]), (&json!("superseded"), &json!(pushed)));
    assert_eq!(world.model.jobs().len(), 6);
    world.model.assert_billed(&status["usage"]);
}

fn findings_on_a_replaced_head_count_for_nothing(mode: Mode) {
    let world = World::new(mode);
    let repo = world.repo.clone();
    world.model.script(move |job| {
        if (job.round, job.slot) == (1, 3) {
            repo.push("a.txt", "pushed\n");
        }
        if job.round == 1 { job.finds("a.txt", 3, "three", "stale") } else { job.clean() }
    });
    let status = world.review(0);
    assert_eq!((&status["rounds"][0]["outcome"], &status["findings"]), (&json!("superseded"), &json!([])));
}

fn findings_stay_hidden_until_the_round_closes(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| if job.slot == 3 { Reply::Hold } else { job.finds("a.txt", 3, "three", "early word") });
    let review = world.spawn(&["review"]);
    let status = world.status_when("two verdicts are in", |status| status["rounds"][0]["verdicts"] == 2);
    assert!(!status.to_string().contains("early word"));
    world.model.script(|job| job.clean());
    assert_eq!(review.finish().json(1)["findings"][0]["raised_by"], 2);
}

fn axis_added_during_a_clean_round_is_asked_before_a_pass(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|_| Reply::Hold);
    let review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);
    world.repo.set_policy("[[axes]]\nid = 'locks'\nquestion = 'Which lock is held too long?'");
    world.model.script(|job| job.clean());
    review.finish().exits(0);
    assert_eq!(world.model.jobs().iter().filter(|job| job.axes == ["locks"]).count(), 3);
}

#[test]
fn quotes_are_looked_up_and_overlapping_findings_become_one() {
    let world = World::new(Mode::Embedded);
    world.repo.push("a.txt", "one\nalpha\nbeta\ngamma\n");
    world.model.script(|job| {
        let finding =
            |path, line, quote, reason| json!({ "path": path, "line": line, "quote": quote, "reason": reason });
        Reply::Answer(job.verdict(&match job.slot {
            1 => vec![finding("a.txt", 29, "alpha\nbeta", "first"), finding("a.txt", 2, "invented", "made up")],
            2 => vec![finding("b/a.txt", 3, "beta\ngamma", "second")],
            _ => vec![finding("./a.txt", 1, "two", "was needed"), finding("../../etc/passwd", 1, "root", "outside")],
        }))
    });
    let status = world.review(1);
    let brief = |f: &serde_json::Value| {
        json!([f["path"], f["line"], f["verified"], f["removed"], f["raised_by"], f["reasons"]])
    };
    assert_eq!(
        status["findings"].as_array().unwrap().iter().map(brief).collect::<Vec<_>>(),
        [
            json!(["../../etc/passwd", 1, false, false, 1, ["outside"]]),
            json!(["a.txt", 2, true, false, 2, ["first", "second"]]),
            json!(["a.txt", 2, true, true, 1, ["was needed"]]),
            json!(["a.txt", 2, false, false, 1, ["made up"]]),
        ]
    );
}

#[test]
fn only_a_whole_answer_from_a_strong_enough_model_is_a_verdict() {
    let axis = |id| json!({ "id": id, "basis": "read", "findings": [] });
    let whole = json!({ "axes": [axis("defects"), axis("requirement"), axis("rules")] }).to_string();
    for (output, is_verdict) in [
        (format!("Here it is:\n```json\n{whole}\n```\n"), true),
        (format!("\u{feff}{}\r\n", whole.replace("defects", "Defects")), true),
        (whole[..whole.len() - 9].to_owned(), false),
        (String::new(), false),
        ("I cannot help with that.".to_owned(), false),
        (format!("{whole}\n{whole}"), false),
        (whole.replace("rules", "other"), false),
        (whole.replacen("read", " ", 1), false),
        (whole.replacen("findings", "finding", 1), false),
        (whole.replacen('{', r#"{"model":"claude-haiku-5-5","#, 1), false),
        (whole.replacen('{', r#"{"stopped":{"cause":"refusal"},"#, 1), false),
        (whole.replacen("read", &"x".repeat(3 << 20), 1), false),
    ] {
        let world = World::new(Setup {
            retry_delay: "0s",
            ..Mode::Embedded.with_config("floor = 1\n[policy]\nevaluators = 1")
        });
        let shown = output.chars().take(200).collect::<String>();
        world.model.script(move |_| Reply::Raw(output.clone()));
        assert_eq!(world.run(&["review"]).code, Some(if is_verdict { 0 } else { 4 }), "{shown}");
    }
}

#[test]
fn verdict_of_a_program_that_fails_does_not_count_but_its_usage_does() {
    let world = World::new(Mode::Embedded.with_script("relay; echo 'disk on fire' >&2; exit 1"));
    let status = world.review(4);
    assert!(status["reason"].as_str().unwrap().contains("disk on fire"));
    world.model.assert_billed(&status["usage"]);
}

#[test]
fn finding_on_an_axis_that_was_not_asked_is_kept() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| {
        let mut verdict = job.verdict(&[]);
        let extra = json!({ "id": "security", "findings": [{ "path": "a.txt", "quote": "three", "reason": "leak" }] });
        verdict["axes"].as_array_mut().unwrap().push(extra);
        Reply::Answer(verdict)
    });
    assert_eq!(world.review(1)["findings"][0]["axis"], "security");
}
