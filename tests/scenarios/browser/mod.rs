//! The pages in headless Chromium. The tests in this file work them by keyboard alone.

mod deciding;
mod operating;
mod signing_in;

use brake1_testing::{Browser, Key, Mode, World, wait_until};
use serde_json::json;

use crate::pages::{HOSTILE, escalate};

/// Follows a link from another site, as from a chat or a comment.
fn follow_link(browser: &Browser, url: &str) {
    browser.go(&format!("data:text/html,<a href='{}'>link</a>", url.replace('#', "%23")));
    browser.press(&[Key::TAB, Key::ENTER]);
}

/// A human has signed in, and is on this page.
fn lead_on(world: &World, path: &str) -> Browser {
    let browser = Browser::start();
    browser.go(&format!("{}{path}", world.url));
    sign_in(&browser);
    browser
}

fn sign_in(browser: &Browser) {
    wait_until("the form asks for a token", || browser.has_focus("#token"));
    browser.press(&["human-secret", Key::ENTER]);
    browser.wait_for(".top", "Sign out");
}

fn page_of(status: &serde_json::Value) -> String {
    format!("/reviews/{}", status["id"].as_str().unwrap())
}

/// A human who was called to an escalation has signed in, and is on its page. Returns the address of that.
fn called_in(world: &World) -> (Browser, String) {
    let (browser, url) = (Browser::start(), format!("{}/reviews/{}", world.url, escalate(world)));
    follow_link(&browser, &url);
    sign_in(&browser);
    browser.wait_for("#state", "F2 repeats F1");
    (browser, url)
}

#[test]
fn human_signs_in_settles_an_escalation_and_reads_the_spend() {
    let world = World::new(Mode::Fleet);
    let (browser, url) = called_in(&world);
    assert_eq!(browser.eval("document.cookie"), "");
    follow_link(&browser, &url);
    browser.wait_for("#state", "F2 repeats F1");

    for place in ["#F2 .quote", "#F2 .reasons", "#F2 .ruling", "#round-1", "#moves"] {
        assert!(browser.text(place).contains(HOSTILE), "{place}: {}", browser.text(place));
    }
    assert!(browser.text("#F2 .reasons").trim().ends_with("\\u{202e}"));
    assert_eq!(browser.eval("document.querySelectorAll('main img, main script').length"), 0);

    browser.tab_to("#F2 textarea");
    browser.press(&["as ruled before"]);
    browser.tab_to("#F2 [value=reject]");
    browser.press(&[Key::ENTER]);
    browser.wait_for("#state", "Round 3 came back clean");
    let status = world.run(&["status"]).json(0);
    assert_eq!(
        status["findings"][1]["ruling"],
        json!({ "decision": "reject", "reason": "as ruled before", "by": "human" })
    );

    browser.tab_to("nav [href='/spend']");
    browser.press(&[Key::ENTER]);
    browser.wait_for("#total", &format!("${:.2}", status["usage"]["usd"].as_f64().unwrap()));
    assert!(browser.text("#figures").contains("38,720 tokens in 11 jobs"));
    assert_eq!(browser.eval("document.querySelector('#days .spent').getBBox().height > 100"), true);

    browser.emulate(360, 740, "dark");
    for page in [format!("{}/spend", world.url), url, world.url.clone()] {
        browser.go(&page);
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{page} is too wide");
    }
    browser.tab_to("[action='/sign-out'] button");
    browser.press(&[Key::ENTER]);
    browser.wait_for("h1", "Sign in");
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
fn refresh_keeps_the_head_that_a_human_is_about_to_pass_and_a_move_that_was_begun() {
    let world = World::new(Mode::Serve);
    let (browser, _) = called_in(&world);
    world.run(&["distinct", "F2", "--as-human"]).exits(0);
    browser.wait_for("#state", "1 finding needs a ruling");
    browser.tab_to("#override-fold summary");
    browser.press(&[Key::ENTER, Key::TAB, "the release is today"]);
    browser.wait_for("#override button:enabled", "Override");

    let (shown, pushed) = (world.repo.head(), world.repo.push("a.txt", "slipped in\n"));
    world.run(&["status"]).exits(1);
    browser.wait_for("#stale", &format!("The head has moved to {}", &pushed[..8]));
    assert_eq!(browser.text("#head"), shown[..8]);
    browser.press(&[Key::TAB, Key::ENTER]);
    browser.wait_for("[role=alert]", "You had written: the release is today");
    world.run(&["status"]).exits(1);

    browser.tab_to("#F2 textarea");
    browser.press(&["half a thought"]);
    world.run(&["reject", "F2", "--reason", "by design"]).exits(0);
    browser.wait_for("#stale", "no longer open");
    assert_eq!(browser.eval("document.activeElement.value"), "half a thought");
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
fn list_reorders_itself_around_the_focus_and_tells_when_it_is_out_of_date() {
    let mut world = World::new(Mode::Serve);
    let (browser, _) = called_in(&world);
    let open_empty = |head| {
        world.repo.git(&["branch", head, "main"]);
        world.run(&["review", "--head", head, "--base", "main"]).exits(0);
    };
    open_empty("first");
    browser.go(&world.url);
    browser.tab_to("[id^=row-first] a");
    open_empty("second");
    browser.wait_for("#Passed-or-skipped li", "second");
    assert!(browser.has_focus("[id^=row-first] a"));
    world.scheduler = None;
    browser.wait_for("#stale", "does not answer");
    world.start_scheduler();
    wait_until("the notice has gone", || browser.text("#stale").is_empty());
}
