//! An operator finds reviews, sees what stops them, and reads the spend.

use brake1_testing::{Mode, Reply, Setup, World, wait_until};
use serde_json::json;

use super::{lead_on, page_of};

/// Reviews a branch in a copy of the repository, under this owner and name.
fn review_in(world: &World, name: &str, args: &[&str]) {
    let dir = world.path(name);
    world.repo.git(&["clone", "--quiet", "--bare", ".", dir.to_str().unwrap()]);
    let url = format!("file://{}", dir.display());
    world.run(&[&["review", "--repo", &url, "--head", "feature", "--base", "main"], args].concat());
}

fn with_many_repositories(config: &str) -> World {
    World::new(Setup { repos: Some("file://**".into()), ..Mode::Serve.with_config(config) })
}

#[test]
fn closed_review_is_found_by_its_state_and_by_a_search() {
    let world = World::new(Mode::Serve);
    let status = world.review(0);
    let (browser, id) = (lead_on(&world, &page_of(&status)), status["id"].as_str().unwrap());
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.git(&["branch", "--quiet", "-D", "feature"]);
    browser.click("#look button");
    browser.wait_for("#standing", "The branch is gone");
    browser.go(&world.url);
    browser.click("#states [href='/?state=closed']");
    browser.wait_for("#Closed", "feature");
    for (search, found) in
        [("FEAT", 1), ("brake1-test-*/repo", 1), ("other", 0), (&id[..12], 1), (&id[id.len() - 8..], 0)]
    {
        browser.go(&format!("{}/?q={search}", world.url));
        assert_eq!(browser.count("#Closed li"), found, "{search}");
    }
}

#[test]
fn list_is_not_calm_while_the_operator_must_act() {
    let mut world = World::new(Setup { lease: "4s", workers: 1, ..Mode::Fleet.into() });
    world.review(0);
    let browser = lead_on(&world, "/");
    browser.wait_for("#calm", "Nothing needs a human");
    world.model.script(|_| Reply::turn_away("auth", None));
    world.start_review_of("refused");
    browser.wait_for("#pause-default", "Waiting will not mend this");
    assert_eq!(browser.count("#calm"), 0);
    browser.wait_for("#pause-default", "3 jobs");

    world.model.script(|job| job.clean());
    browser.click("#resume-default button");
    browser.wait_for("#calm", "Nothing needs a human");
    world.workers.clear();
    browser.wait_for("#no-worker", "no review can go on");
    assert_eq!(browser.count("#calm"), 0);
}

#[test]
fn pause_keeps_the_search_names_the_fallback_and_is_not_lifted_from_a_stale_page() {
    let pool = "fallback = 'spare'\n[pools.spare]\nkind = 'command'\ncommand = ['true']".into();
    let world = World::new(Setup { pool, ..Mode::Serve.into() });
    world.review(0);
    let browser = lead_on(&world, "/?q=feature");
    browser.click("#holding-default summary");
    assert!(browser.text("#hold-default").contains("The others go to spare"));
    browser.click("#hold-default button");
    browser.wait_for("#pause-default", "was paused by human. Its jobs go to spare.");
    assert_eq!(browser.value("[name=q]"), "feature");

    browser.click("#refreshing input");
    world.run(&["resume", "default", "--as-human"]).exits(0);
    world.run(&["pause", "default", "--reason", "a new key", "--as-human"]).exits(0);
    browser.click("#resume-default button");
    browser.wait_for("#fault", "since your page was read");
    browser.go(&world.url);
    assert!(browser.text("#pause-default").contains("a new key") && browser.count("#calm") == 0);
}

#[test]
fn every_budget_that_is_awaited_is_told_in_words() {
    let world = with_many_repositories("[[budgets]]\nper = 'repo'\nusd = 15.0");
    world.model.script(|_| Reply::Hold);
    for number in 0..4 {
        let name = format!("acme/app-{number}");
        review_in(&world, &name, &["--no-wait"]);
        let url = format!("file://{}", world.path(&name).display());
        world.repo.push("a.txt", &name);
        world.repo.git(&["push", "--quiet", &url, "HEAD:refs/heads/second"]);
        world.run(&["review", "--repo", &url, "--head", "second", "--base", "main", "--no-wait"]).exits(3);
    }
    let browser = lead_on(&world, "/");
    browser.click("#more-budgets summary");
    let text = browser.text("main");
    assert!(
        (0..4).all(|number| text.contains(&format!("budget of $15.00 a day for acme/app-{number}: 1 review"))),
        "{text}"
    );
    assert!(!text.contains("day:"));
}

#[test]
fn both_filters_take_an_owner_or_a_glob_and_keep_their_form_after_a_slip() {
    let world = with_many_repositories("");
    (0..15).for_each(|number| review_in(&world, &format!("acme/app-{number}"), &[]));
    let browser = lead_on(&world, "/spend?repo=acme");
    assert_eq!(browser.count("#repos tbody tr"), 13);
    browser.click("#repos tbody tr:last-child a");
    wait_until("all are shown", || browser.count("#repos tbody tr") == 15);
    browser.go(&format!("{}/?q=acme/*", world.url));
    assert_eq!(browser.count(".rows > li"), 15);
    for (path, fault, field) in [
        ("/spend?since=soon&repo=acme", "is not a day", "repo"),
        ("/spend?repo=acme&since=2999-01-01", "after its last day", "repo"),
        ("/?q=acme&page=two", "is no page number", "q"),
        ("/?q=acme&state=bored", "No review has the state", "q"),
    ] {
        browser.go(&format!("{}{path}", world.url));
        browser.wait_for("#fault", fault);
        assert_eq!(browser.value(&format!("[name={field}]")), "acme");
    }
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
fn sign_out_stays_whole_with_big_text_on_a_phone() {
    let world = World::new(Mode::Serve);
    let browser = lead_on(&world, "/");
    browser.emulate(320, 640, "light");
    browser.eval("document.documentElement.style.fontSize = '200%'");
    let button = browser.eval("document.querySelector('.top button').getBoundingClientRect().toJSON()");
    let [height, right] = ["height", "right"].map(|side| button[side].as_f64().unwrap());
    assert!(height < 90.0 && right <= 320.0, "{button}");
}
