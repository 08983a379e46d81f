//! What the author is given: one finding for one defect, on the right line, and little else to read.

use brake1_testing::{Job, Mode, Reply, World};
use serde_json::{Value, json};

in_every_mode!(findings_of_one_defect_are_joined_and_a_deferral_is_listed_apart, author_is_offered_no_humans_move);

pub fn raised(line: u32, severity: &str, title: &str) -> Value {
    let quote = ["one", "two", "three"][line as usize - 1];
    json!({ "path": "a.txt", "line": line, "quote": quote, "reason": format!("why: {title}"), "title": title, "severity": severity })
}

pub fn raises(job: &Job, findings: &[Value]) -> Reply {
    if job.is_recurrence { job.clean() } else { Reply::Answer(job.verdict(findings)) }
}

fn findings_of_one_defect_are_joined_and_a_deferral_is_listed_apart(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| match (job.round, job.slot) {
        _ if job.is_recurrence => Reply::Answer(json!({ "recurrences": [], "same": [["F3", "F1"]] })),
        (1, 1) => raises(job, &[raised(1, "minor", "A nit"), raised(3, "major", "The cause")]),
        (1, 2) => raises(job, &[raised(2, "Minor", "Its effect")]),
        _ => job.clean(),
    });
    let status = world.review(1);
    assert_eq!(status["pending"], json!(["F1", "F2"]));
    let facts = ["/title", "/severity", "/line", "/also/0/line", "/raised_by", "/reasons"];
    assert_eq!(
        json!(facts.map(|at| status["findings"][0].pointer(at))),
        json!(["The cause", "major", 3, 2, 2, ["why: The cause", "why: Its effect"]])
    );
    assert!(!status["next"].as_str().unwrap().contains("F2"), "no command rules on all findings at once");
    let shown = |args| world.run_plain(args).exits(1).stdout.contains("why: Its effect");
    assert!(!shown(&["status"]) && shown(&["status", "--reasons"]));

    world.run(&["accept", "F3"]).fails_with(&["F1"]);
    world.run(&["defer", "F2"]).fails_with(&["reason"]);
    world.run(&["defer", "F2", "--reason", "it was there before"]).exits(0);
    world.run(&["accept", "F2"]).exits(2);
    world.run(&["accept", "F1"]).exits(0);
    world.repo.push("a.txt", "one\ntwo\n3\n");
    assert!(world.review(0)["reason"].as_str().unwrap().contains("1 finding deferred"));
    let report = world.run(&["report"]).json(0);
    assert_eq!(
        report["severities"],
        json!([
            { "name": "major", "accepted": 1, "deferred": 0, "rejected": 0 },
            { "name": "minor", "accepted": 0, "deferred": 1, "rejected": 0 },
        ])
    );
    assert_eq!((&report["axes"][0]["deferred"], &report["models"][0]["accepted"]), (&json!(1), &json!(1)));
}

fn author_is_offered_no_humans_move(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|_| Reply::stop("crash"));
    let status = world.review(4);
    assert_eq!((&status["next"], &status["choices"]), (&Value::Null, &json!([])));
    assert!(!world.run_plain(&["status"]).stdout.contains("--as-human"));
    assert_eq!(world.run(&["status", "--as-human"]).json(4)["choices"][0]["move"], "retry");
}

#[test]
fn findings_are_shown_ungrouped_if_their_first_check_fails() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| match job.slot {
        _ if job.is_recurrence => Reply::stop("crash"),
        1 => raises(job, &[raised(3, "major", "One defect"), raised(3, "major", "Another on its line")]),
        _ => job.clean(),
    });
    assert_eq!((world.review(1)["pending"].take(), world.model.jobs().len()), (json!(["F1", "F2"]), 4));
}

#[test]
fn places_as_models_write_them_land_on_the_changed_line() {
    let world = World::new(Mode::Embedded);
    world.repo.under_branch(|main| main.write("b.txt", "return total;\n".repeat(9)));
    world.repo.push(
        "b.txt",
        &format!("{0}more();\nreturn total;\n    return total;\nmore();\n{0}", "return total;\n".repeat(4)),
    );
    world.repo.push("c.txt", &"same\n".repeat(30));
    let places = [
        ("b.txt", json!(1), "return total;"),
        ("c.txt", json!("L12-L14"), "same"),
        ("c.txt", json!([15, 16]), "same"),
        ("c.txt:20", Value::Null, "same"),
        ("`c.txt#L25`", Value::Null, "`same`"),
    ];
    let findings =
        places.map(|(path, line, quote)| json!({ "path": path, "line": line, "quote": quote, "reason": "r" }));
    world.model.script(move |job| raises(job, if job.slot == 1 { &findings } else { &[] }));
    let status = world.review(1);
    let findings = status["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["verified"] == true && finding["severity"] == "major"), "{status:#}");
    let lines = Vec::from_iter(findings.iter().map(|finding| finding["line"].as_u64().unwrap()));
    assert!(matches!(lines[..], [6 | 7, 12, 15, 20, 25]), "{lines:?}");
}

#[test]
fn findings_without_a_quote_keep_their_places_and_a_tried_policy_does_not_escalate() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| job.finds(&format!("a.txt:{}", job.slot), 0, "", "no quote"));
    let findings = world.review(1)["findings"].take();
    assert_eq!(
        json!([0, 1, 2].map(|index| (&findings[index]["path"], &findings[index]["line"]))),
        json!([["a.txt", 1], ["a.txt", 2], ["a.txt", 3]])
    );
    world.repo.write("trial.toml", "escalate_after = 1");
    world.run(&["review", "--policy", "trial.toml"]).exits(1);
}

#[test]
fn secret_is_redacted_from_a_title() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| raises(job, &[raised(3, "major", &format!("It leaks {}", brake1_testing::API_KEY))]));
    let printed = world.run(&["review"]).exits(1).stdout;
    assert!(printed.contains("It leaks") && !printed.contains(brake1_testing::API_KEY), "{printed}");
}

#[test]
fn review_tells_of_uncommitted_work_and_why_a_policy_was_not_tried() {
    let world = World::new(Mode::Embedded);
    world.model.script(|job| job.finds("a.txt", 3, "three", "a crowd"));
    assert_eq!(world.review(1)["uncommitted"], false);
    world.repo.write("trial.toml", "evaluators = 4");
    let status = world.run(&["review", "--brief", "--policy", "trial.toml"]).json(1);
    assert!(
        status["uncommitted"] == true && status["reason"].as_str().unwrap().contains("no round can try the policy")
    );
}
