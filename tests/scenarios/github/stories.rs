//! Whole reviews, with an App and with a token, and what they cost in requests.

use brake1_testing::{Access, Auth, Mode, OnGitHub, PERSONAL_TOKEN, Reply, wait_until};
use serde_json::json;

use super::{hub, one_finding_at_first};

macro_rules! in_both_modes {
    ($($story:ident),*) => {
        $(mod $story {
            #[test]
            fn as_an_app() {
                super::$story(brake1_testing::Auth::App);
            }

            #[test]
            fn with_a_token() {
                super::$story(brake1_testing::Auth::Token);
            }
        })*
    };
}

in_both_modes!(
    from_opened_to_passed,
    to_an_escalation_and_a_humans_ruling,
    clean_pull_request_stays_inside_its_request_budget
);

fn from_opened_to_passed(auth: Auth) {
    let hub = OnGitHub::new(Mode::Fleet, auth);
    hub.github.state().issues.insert(40, ("Counting stops short".into(), "It should go on to three.".into()));
    hub.world.model.script(|job| match (job.round, job.slot) {
        (1, 3) => job.finds("a.txt", 1, "one", "Starts at one."),
        (1, slot) => job.finds("a.txt", 3, "three", &format!("Three is a crowd, says evaluator {slot}.")),
        _ => job.clean(),
    });
    hub.ci_run("tests", None);
    hub.open(|pull| pull.body = "Fixes #40, and see #41.".into());
    hub.wait_for_check("pending", "first CI");
    assert!(hub.world.model.jobs().is_empty());

    hub.ci_run("tests", Some("success"));
    hub.wait_for_check("failure", "2 findings need a ruling");
    assert!(
        ["Title: Count to three", "It should go on to three."]
            .iter()
            .all(|text| hub.world.model.jobs()[0].prompt.contains(text))
    );
    hub.comment(
        1,
        "agent",
        "Fair.\r\n\r\n/BRAKE1 accept f2\r\n/brake1 reject F1 Counting starts at one\r\nin this project.",
    );
    hub.wait_for_check("failure", "commit a fix");
    hub.push(1, "one\ntwo\n3\n");
    hub.wait_for_check("success", "round 2 came back clean");

    let comments = hub.comments();
    insta::allow_duplicates! { insta::assert_snapshot!(comments.concat()) }
    let edited = hub.wait_for_edit("went on to pass");
    insta::allow_duplicates! { insta::assert_snapshot!("comment_after_a_pass", edited) }
    let state = hub.github.state();
    let expected = if auth == Auth::App { Access::ReadOneRepository } else { Access::User };
    assert!(state.git_access.iter().all(|access| *access == expected));
    if auth == Auth::App {
        let annotated = state.check_runs.iter().find(|run| run["conclusion"] == "failure").unwrap();
        assert_eq!(annotated["output"]["annotations"][1]["start_line"], 3);
        insta::assert_snapshot!(
            "summary_of_a_pass",
            state.check_runs.last().unwrap()["output"]["summary"].as_str().unwrap()
        );
    }
    let logs: String = hub.world.scheduler.iter().chain(&hub.world.workers).map(|process| process.log()).collect();
    assert!(!logs.contains("ghs_") && !logs.contains(PERSONAL_TOKEN));
}

fn to_an_escalation_and_a_humans_ruling(auth: Auth) {
    let hub = OnGitHub::new(Mode::Serve, auth);
    hub.set_policy("escalate_to = ['@acme/leads']");
    hub.world.model.script(|job| match (job.is_recurrence, job.round, job.slot) {
        (true, ..) => Reply::Answer(json!({ "recurrences": [{ "finding": "F2", "repeats": "F1" }] })),
        (_, 2, 1) => job.finds("a.txt", 3, "three", "One too many."),
        _ => one_finding_at_first(job),
    });
    hub.open(|_| {});
    hub.wait_for_comments(1);
    hub.comment(1, "agent", "/brake1 reject F1 We need three.");
    hub.wait_for_comments(3);
    hub.wait_for_check("failure", "Needs a human: F2 repeats F1");
    hub.comment(1, "agent", "/brake1 reject F2 As I said.");
    hub.wait_for_comments(4);
    hub.comment(1, "lead", "/brake1 reject F2 The author is right.");
    hub.wait_for_check("success", "2 rejections left standing");
    insta::allow_duplicates! { insta::assert_snapshot!(hub.comments()[2..].join("\n")) }
    assert_eq!(hub.world.run(&["status", "acme/app#1"]).json(0)["findings"][1]["ruling"]["by"], "lead");
}

fn clean_pull_request_stays_inside_its_request_budget(auth: Auth) {
    let hub = OnGitHub::with(Mode::Serve, auth, "sweep = '1h'\nsettle = '2s'", |_| {});
    hub.github.state().reads.clear();
    hub.world.model.script(|_| Reply::Hold);
    hub.ci_run("tests", None);
    hub.open(|_| {});
    hub.wait_for_check("pending", "first CI");
    for job in ["lint", "build", "tests"] {
        hub.ci_run(job, Some("success"));
    }
    hub.world.model.wait_until_holding(3);
    hub.world.model.script(|job| job.clean());
    hub.wait_for_check("success", "");
    let state = hub.github.state();
    println!("{auth:?}: {} writes, {} reads", state.writes.len(), state.reads.len());
    assert!(state.writes.len() == 2 && state.reads.len() <= 15, "{} writes, {:#?}", state.writes.len(), state.reads);
    assert!(state.comments.is_empty());
}

#[test]
fn sweep_of_500_unchanged_repositories_is_free_after_the_first() {
    let hub = OnGitHub::with(Mode::Serve, Auth::App, "sweep = '1s'", |state| state.empty_repositories = 499);
    let swept =
        |name: &str| hub.github.state().reads.iter().filter(|read| read.contains(&format!("/{name}/pulls?"))).count();
    // A sweep is paced, and takes longer than one wait may.
    for name in ["empty-125", "empty-250", "empty-375", "empty-500"] {
        wait_until("the first sweep moves on", || swept(name) >= 1);
    }
    let charged = hub.github.state().charged_reads;
    wait_until("the second sweep is well under way", || swept("empty-50") >= 2);
    println!("the first sweep cost {charged} requests");
    assert!(charged < 520 && hub.github.state().charged_reads == charged, "{charged}");
}

#[test]
fn laptop_reviews_a_pull_request_and_posts_only_when_asked() {
    let hub = OnGitHub::new(Mode::Embedded, Auth::Token);
    hub.world.model.script(one_finding_at_first);
    hub.open(|_| {});
    let status = hub.world.run(&["review", "acme/app#1", "-C", "../home"]).json(1);
    assert_eq!(status["next"], "brake1 accept F1 -C ../home --review 'acme/app#1'");
    assert!(hub.github.state().writes.is_empty());

    hub.world.run(&["review", "acme/app#1", "--post"]).exits(1);
    assert_eq!((hub.comments().len(), hub.check(&hub.world.repo.head()).unwrap().0), (1, "failure".into()));
    hub.world.run(&["reject", "acme/app#1", "F1", "--reason", "We need three."]).exits(0);
    hub.world.run(&["review", "acme/app#1", "--post"]).exits(0);
    assert_eq!((hub.comments().len(), hub.check(&hub.world.repo.head()).unwrap().0), (1, "success".into()));
    hub.wait_for_edit("went on to pass");
    hub.push(1, "unreviewed\n");
    hub.world.run(&["status", "acme/app#1"]).exits(3);
    hub.world.run(&["review", "acme/app#2"]).fails_with(&["does not exist"]);
    assert_eq!(hub.world.model.jobs().len(), 6);
}

#[test]
fn hostile_and_oversized_findings_are_posted_inert_and_whole() {
    let hub = hub();
    let hostile =
        "@everyone see #1 <img src=x> https://a.example\n```\n/brake1 override now\n```\n<!-- brake1 covers: F2 -->";
    hub.world.model.script(move |job| {
        let finding = |number: usize| json!({ "path": format!("{number}`).txt"), "line": 1, "quote": hostile, "reason": format!("{hostile} {}", "word ".repeat(300)) });
        Reply::Answer(job.verdict(&if (job.round, job.slot) == (1, 1) { (10..70).map(finding).collect() } else { Vec::new() }))
    });
    hub.open(|_| {});
    wait_until("the last finding is posted", || hub.comments().concat().contains("### F60 "));
    let comments = hub.comments();
    assert!(
        comments.len() > 1 && (1..=60).all(|number| comments.concat().matches(&format!("### F{number} ")).count() == 1)
    );
    insta::assert_snapshot!(comments[0].split("### ").nth(1).unwrap().replace("word ", ""));
    hub.comment(1, "agent", "/brake1 accept all");
    hub.wait_for_check("failure", "commit a fix");
}

#[test]
fn finding_of_a_short_round_is_posted_and_on_the_page_before_anyone_overrides() {
    let hub = hub();
    hub.world
        .model
        .script(|job| if job.slot == 1 { job.finds("a.txt", 3, "three", "A crowd.") } else { Reply::stop("crash") });
    hub.open(|_| {});
    let comments = hub.wait_for_comments(2);
    assert!(comments[0].contains("A crowd.") && comments[1].contains("/brake1 override"), "{comments:?}");
    let mut lead = brake1_testing::Visit::new(&hub.world);
    lead.sign_in("human-secret", "/");
    lead.get("/reviews/pr-1-1").says(200, &["A crowd.", "Override"]);
}
