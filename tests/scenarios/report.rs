//! `report`, `escaped` and `list --watch`.

use brake1_testing::{Mode, Reply, World};
use serde_json::json;

in_every_mode!(report_tells_what_each_round_cost_and_found, pass_with_reduced_confidence_is_watched_once_merged);

const HOSTILE: &str = "=cmd|'/c calc'!A1;@SUM(1),\"x\"\n\u{1b}[2J";

fn report_tells_what_each_round_cost_and_found(mode: Mode) {
    let world = World::new(mode);
    world.model.script(|job| match (job.round, job.attempt, job.slot) {
        _ if job.is_recurrence => Reply::Answer(json!({ "recurrences": [{ "finding": "F2", "repeats": "F1" }] })),
        (1, 1, 3) => Reply::stop("crash"),
        (1, ..) => job.finds("a.txt", 3, "three", "all see it"),
        (2, _, 1) => job.finds("a.txt", 1, "one", "one sees it"),
        _ => job.clean(),
    });
    world.review(1);
    world.run(&["escaped", "--reason", "too early"]).fails_with(&["never passed"]);
    world.run(&["accept", "F1"]).exits(0);
    world.repo.push("a.txt", "one\n");
    world.review(4);
    world.run(&["distinct", "F2", "--as-human"]).exits(0);
    world.run(&["accept", "F2"]).exits(0);
    world.repo.push("a.txt", "1\n");
    let id = world.review(0)["id"].as_str().unwrap().to_owned();
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.git(&["branch", "--quiet", "-D", "feature"]);
    assert_eq!(world.run(&["escaped", "--review", &id, "--reason", HOSTILE]).json(0)["state"], "closed");

    let report = world.run(&["report"]).json(0);
    world.model.assert_billed(&report["total"]);
    let facts = ["/total/jobs", "/total/usd", "/total/no_verdict_usd", "/total/cache_saved_usd", "/verdicts_carried"];
    assert_eq!(json!(facts.map(|at| report.pointer(at))), json!([11, 0.0187, 0.0017, 0.0605, 2]));
    assert_eq!(
        report["caps"][0],
        json!({
            "max_rounds": 1, "saved_rounds": 2, "saved_usd": 0.0119, "saved_share": 7.0 / 11.0, "missed_accepted": 1,
        })
    );
    let facts = ["/accepted", "/accepted_from_one_evaluator", "/escalations/0/distinct", "/rounds_per_review/max"];
    assert_eq!(json!(facts.map(|at| report.pointer(at))), json!([2, 1, 1, 3.0]));
    assert_eq!(report["escaped"][0]["reason"], HOSTILE);

    let table = world.run_plain(&["report"]).exits(0).stdout;
    assert!(
        table.contains("bought no verdict: $0.0017 (9%)") && table.contains('█') && !table.contains('\u{1b}'),
        "{table}"
    );
    let csv = world.run_plain(&["report", "--csv", "escaped"]).exits(0).stdout;
    assert!(csv.ends_with(",\"'=cmd|'/c calc'!A1;'@SUM(1),\"\"x\"\"\\n\\u{1b}[2J\",true\n"), "{csv}");
    let ledger = world.run_plain(&["report", "--csv"]).exits(0).stdout;
    assert!(ledger.starts_with("day,repo,pool,model,outcome,round,jobs,") && ledger.lines().count() == 5, "{ledger}");

    let yesterday = jiff::Timestamp::now() - std::time::Duration::from_hours(25);
    let earlier = world.run(&["report", "--until", &yesterday.strftime("%F").to_string()]).json(0);
    assert_eq!((&earlier["total"]["jobs"], &earlier["reviews"]), (&json!(0), &json!(0)));
    world.run(&["report", "--since", "2999-01-01"]).fails_with(&["after its last day"]);
    if mode != Mode::Embedded {
        let jobs = |repo| world.run(&["report", "--repo", repo]).json(0)["total"]["jobs"].clone();
        assert_eq!([jobs("*/repo"), jobs("other")], [11, 0]);
    }
}

fn pass_with_reduced_confidence_is_watched_once_merged(mode: Mode) {
    let world = World::new(mode.with_config("apply = 'never'\n[policy]\non_apply_refused = 'reduced-confidence'"));
    world.repo.git(&["branch", "plain"]);
    world.run(&["review", "--head", "plain"]).exits(0);
    world.repo.push("CLAUDE.md", "A new rule.\n");
    let id = world.review(0)["id"].clone();
    assert_eq!(world.run(&["list", "--watch"]).json(0), json!([]));
    world.repo.git(&["branch", "--force", "main", "feature"]);
    world.run(&["status", "--wait"]).exits(0);
    let watched = world.run(&["list", "--watch"]).json(0);
    assert_eq!((watched.as_array().unwrap().len(), &watched[0]["id"]), (1, &id));
    assert_eq!(world.run(&["report"]).json(0)["watch"][0]["review"], id);
}
