//! A lead rules on findings from the review's page.

use brake1_testing::{Browser, Mode, Reply, Visit, World, wait_until};
use serde_json::json;

use super::{lead_on, page_of, sign_in};

/// The review has a finding on each of the three lines of `a.txt`, and a lead is on its page.
fn with_three_findings() -> (World, Browser) {
    let world = World::new(Mode::Serve);
    let finding =
        |(line, quote)| json!({ "path": "a.txt", "line": line, "quote": quote, "reason": format!("about {quote}") });
    let findings = [(1, "one"), (2, "two"), (3, "three")].map(finding);
    world.model.script(move |job| {
        Reply::Answer(match (job.is_recurrence, job.round, job.slot) {
            (true, ..) => json!({ "recurrences": [] }),
            (_, 1, 1) => job.verdict(&findings),
            _ => job.verdict(&[]),
        })
    });
    let browser = lead_on(&world, &page_of(&world.review(1)));
    (world, browser)
}

fn moves(world: &World) -> usize {
    serde_json::from_str::<serde_json::Value>(&world.run(&["status"]).stdout).unwrap()["moves"]
        .as_array()
        .unwrap()
        .len()
}

/// The page stays as it was read.
fn stop_refreshing(browser: &Browser) {
    browser.click("#refreshing input");
}

#[test]
fn finding_is_shown_in_its_code_with_the_purpose_and_beside_a_repeat_the_edits() {
    let world = World::new(Mode::Serve);
    let file = |fee: &str, note: &str| {
        format!("{}// All amounts are in cents.\n{}MAX_FEE = {fee}\n{note}", "top\n".repeat(30), "more\n".repeat(7))
    };
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.push("fees.rs", &file("100", ""));
    world.repo.git(&["switch", "--quiet", "--create", "fees"]);
    world.repo.write("fees.rs", file("500", "")).commit("Raise the highest fee\n\nSupport asked for it.");
    world.model.script(|job| match (job.is_recurrence, job.slot) {
        (true, _) => Reply::Answer(json!({ "recurrences": [{ "finding": "F2", "repeats": "F1" }] })),
        (_, 1) => job.finds("fees.rs", 39, "MAX_FEE = 500", "`MAX_FEE` is in **dollars**:\n\n- so it is too high"),
        _ => job.clean(),
    });
    let browser = lead_on(&world, &page_of(&world.review(1)));
    browser.wait_for("#F1 .quote", "All amounts are in cents");
    let shown =
        ["#F1 .is-added.is-quoted", "#F1 .is-removed", "#F1 .reasons strong", "#F1 .reasons li", "#purpose .said"];
    assert_eq!(
        shown.map(|selector| browser.text(selector).trim().to_owned()),
        ["MAX_FEE = 500", "MAX_FEE = 100", "dollars", "so it is too high", "Raise the highest fee"]
    );
    browser.click("#F1 .more");
    browser.wait_for("h1", "fees.rs");
    let numbers =
        browser.eval("[...document.querySelectorAll('.whole-file code')].map((line) => Number(line.dataset.line))");
    assert_eq!(numbers, json!(Vec::from_iter((1..=39).chain([39]))));
    assert_eq!(browser.count("#refreshing:not([hidden])"), 0);

    world.run(&["accept", "F1"]).exits(0);
    world.repo.push("fees.rs", &file("500", "// Checked.\n"));
    world.review(4);
    browser.back();
    browser.wait_for("#F2 .edits .is-added", "// Checked.");
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
fn typed_reason_stays_in_its_own_box_until_its_move_is_made() {
    let (world, browser) = with_three_findings();
    let boxes = || ["F1", "F2", "F3"].map(|id| browser.value(&format!("#{id} textarea")));
    browser.type_into("#F1 textarea", "first");
    browser.type_into("#F2 textarea", "second");
    browser.click("#look button");
    wait_until("both are back", || boxes() == ["first", "second", ""]);
    browser.click("#F1 [value=reject]");
    browser.wait_for("#moves", "first");
    assert_eq!(boxes(), [json!(null), json!("second"), json!("")]);
    browser.back();
    wait_until("each is still in its place", || boxes()[1..] == ["second", ""]);

    let long = "word ".repeat(2_000) + "end";
    browser.click("#F3 textarea");
    browser.paste(&long);
    browser.click("#F3 [value=reject]");
    browser.wait_for("#moves", "word end");
    assert_eq!(world.run(&["status"]).json(1)["findings"][2]["ruling"]["reason"], long);
}

#[test]
fn typed_reason_outlives_its_session() {
    let (world, browser) = with_three_findings();
    stop_refreshing(&browser);
    browser.type_into("#F2 textarea", "not lost");
    browser.eval("fetch('/sign-out', { method: 'POST', body: new URLSearchParams({ csrf: document.querySelector('[name=csrf]').value }) }).then(() => 0)");
    browser.click("#F2 [value=reject]");
    browser.wait_for("main", "You had written: not lost");
    browser.click("main .card a");
    sign_in(&browser);
    assert_eq!((browser.value("#F2 textarea"), moves(&world)), (json!("not lost"), 0));
}

#[test]
fn move_that_is_sent_twice_is_made_once_and_not_refused() {
    let (world, browser) = with_three_findings();
    for (form, kind, made) in [("#F1 form", "reject", 1), ("#override", "override", 2)] {
        let send = format!(
            "(() => {{ const form = document.querySelector('{form}'), body = new URLSearchParams(new FormData(form)); \
             body.set('move', '{kind}'); body.set('reason', 'because'); \
             return Promise.all([0, 1].map(() => fetch(form.action, {{ method: 'POST', body }}).then((answer) => answer.status))); }})()"
        );
        assert_eq!((browser.eval(&send), moves(&world)), (json!([200, 200]), made));
        browser.wait_for("#moves", "because");
    }
}

#[test]
fn stale_ruling_replaces_no_other_and_one_on_another_finding_is_no_obstacle() {
    let (world, browser) = with_three_findings();
    stop_refreshing(&browser);
    world.run(&["accept", "F1", "--as-human"]).exits(0);
    browser.type_into("#F1 textarea", "no defect");
    browser.click("#F1 [value=reject]");
    browser.wait_for("[role=alert]", "has said accept since your page was read");
    assert_eq!(world.run(&["status"]).json(1)["findings"][0]["ruling"]["decision"], "accept");

    stop_refreshing(&browser);
    world.run(&["accept", "F2"]).exits(0);
    browser.click("#F3 [value=accept]");
    browser.wait_for("#moves", "Accept F3");
}

#[test]
fn override_does_not_pass_findings_or_a_base_that_came_after_its_page() {
    let world = World::new(Mode::Serve);
    world.model.script(|_| Reply::Hold);
    let page = page_of(&world.run(&["review", "--no-wait"]).json(3));
    let mut lead = Visit::signed_in(&world, "human");
    world.model.script(|job| job.finds("a.txt", 3, "three", "a crowd"));
    world.review(1);
    let (csrf, head, base) = (lead.csrf(), world.repo.head(), world.repo.git(&["merge-base", "main", "HEAD"]));
    for (shown, refusal) in [
        (format!("{head} {} 0 0 0", base.trim()), "New findings have come"),
        (format!("{head} {head} 0 9 0"), "has another base"),
    ] {
        let fields = [("csrf", &*csrf), ("shown", &shown), ("move", "override"), ("reason", "urgent"), ("at", &head)];
        lead.post(&page, &fields).says(409, &[refusal]);
    }
}

#[test]
fn retry_holds_only_for_the_head_that_was_shown_when_it_was_begun() {
    let world = World::new(Mode::Serve);
    world.model.script(|_| Reply::stop("crash"));
    let browser = lead_on(&world, &page_of(&world.review(4)));
    browser.type_into("#retry textarea", "a flake");
    world.repo.push("a.txt", "slipped in\n");
    world.run(&["status"]).exits(4);
    browser.wait_for("#stale", "The head has moved");
    browser.click("#retry button");
    browser.wait_for("[role=alert]", "The head is now");
    assert_eq!(moves(&world), 0);
}

#[test]
fn refresh_keeps_the_focus_and_typed_text() {
    let (world, browser) = with_three_findings();
    browser.type_into("#F2 textarea", "half");
    world.run(&["accept", "F1"]).exits(0);
    browser.wait_for("#moves", "Accept F1");
    browser.press(&[" a thought"]);
    assert_eq!(browser.value("#F2 textarea"), "half a thought");
}

#[test]
fn refresh_does_not_slip_a_colleagues_move_under_an_override_that_was_begun() {
    let (world, browser) = with_three_findings();
    browser.click("#override-fold summary");
    browser.type_into("#override textarea", "urgent");
    world.run(&["accept", "F1"]).exits(0);
    browser.wait_for("#stale", "since you began this move");
    browser.click("#override button");
    browser.wait_for("[role=alert]", "has said accept since your page was read");
}

#[test]
fn reason_whose_move_a_colleague_has_made_is_still_shown_and_to_nobody_else() {
    let (world, browser) = with_three_findings();
    let page = browser.eval("location.href").as_str().unwrap().to_owned();
    browser.type_into("#F1 textarea", "overtaken");
    browser.type_into("#F2 textarea", "private");
    world.run(&["reject", "F1", "--reason", "by design"]).exits(0);
    browser.go(&page);
    browser.wait_for(".orphan", "for F1: overtaken");
    browser.in_another_tab(|| {
        browser.go(&page);
        browser.click("[action='/sign-out'] button");
    });
    browser.wait_for("h1", "Sign in");
    browser.type_into("#token", &format!("author-secret{}", brake1_testing::Key::ENTER));
    browser.wait_for(".who", "author");
    assert_eq!(browser.value("#F2 textarea"), "");
}

#[test]
fn quote_is_marked_whole_far_into_a_line_and_across_blank_ones() {
    let world = World::new(Mode::Serve);
    world.repo.push("a.txt", &format!("before\n{}the fee\n\n\nis high\nafter\n", "word ".repeat(200)));
    world.model.script(|job| job.finds("a.txt", 2, "the fee\nis high", "odd"));
    let browser = lead_on(&world, &page_of(&world.review(1)));
    browser.wait_for("#F1 .is-quoted", "word the fee");
    assert_eq!(browser.count("#F1 .is-quoted"), 4);
}

#[test]
fn page_follows_a_push_while_nothing_is_typed() {
    let (world, browser) = with_three_findings();
    let pushed = world.repo.push("a.txt", "pushed\n");
    world.run(&["status"]).exits(1);
    browser.wait_for("#head", &pushed[..8]);
    assert_eq!(browser.text("#stale"), "");
}

#[test]
fn long_reason_is_no_headline_and_a_closed_review_asks_for_nothing() {
    let (world, browser) = with_three_findings();
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.git(&["branch", "--quiet", "--move", "feature", "kept"]);
    world.repo.git(&["branch", "--quiet", "-D", "kept"]);
    browser.click("#look button");
    browser.wait_for("#settled", "Closed, with no ruling");
    assert_eq!(browser.count("#pending"), 0);

    let (world, browser) = with_three_findings();
    world.run(&["override", "--as-human", "--reason", &"because ".repeat(500)]).exits(0);
    browser.wait_for("#standing", "Overridden");
    assert!(browser.text("#standing").len() < 250 && browser.text("#moves").len() > 4_000);
}

#[test]
fn money_that_is_held_is_not_called_spent() {
    let world = World::new(Mode::Serve.with_config("max_review_usd = 15.0"));
    world.model.script(|_| Reply::Raw(json!({ "stopped": { "cause": "crash" } }).to_string()));
    let browser = lead_on(&world, &page_of(&world.review(4)));
    browser.wait_for("#standing", "$0.00 spent, $15.00 held");
    assert!(browser.text("#cost").contains("Unknown") && !browser.text("#rounds").contains("$0.00"));
    browser.go(&world.url);
    browser.wait_for(".rows .facts", "cost unknown");
    browser.go(&format!("{}/spend", world.url));
    browser.wait_for("#budgets", "$15.00 held");
    assert!(
        browser.text("#total") == "Unknown" && !(browser.text("#figures") + &browser.text("#repos")).contains("$0.00")
    );
    let report = world.run_plain(&["report"]).stdout;
    assert!(report.contains("an unknown amount in 3 jobs") && !report.contains("$0.00"), "{report}");
}
