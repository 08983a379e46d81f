//! Signing in and out, as it is done in an organisation.

use brake1_testing::{Auth, Browser, Mode, OnGitHub, Process, SIGN_IN_KEYS, TlsProxy, World};
use serde_json::json;

use super::{follow_link, lead_on, page_of};

#[test]
fn link_to_a_finding_leads_through_github_a_tls_proxy_and_a_standby_and_outlives_a_failover() {
    let mut hub = OnGitHub::with(Mode::Fleet, Auth::App, &format!("{SIGN_IN_KEYS}sweep = '1h'\nsettle = '0s'"), |_| {});
    let (proxy, world) = (TlsProxy::start(), &mut hub.world);
    (world.setup.scheduler, world.setup.lease) = (format!("public_url = '{}'\n", proxy.url), "4s");
    world.restart_scheduler();
    let writer = std::mem::take(&mut world.url);
    world.write_config();
    let mut standby = Process::spawn(&mut world.bare(&["scheduler"]));
    proxy.lead_to(&standby.wait_for_log("API on "));
    standby.wait_for_log("standing by");
    world.url = writer;
    world.model.script(|job| if job.round == 1 { job.finds("a.txt", 3, "three", "A crowd.") } else { job.clean() });
    hub.open(|pull| pull.body = "Two is too few.".into());
    hub.wait_for_check("failure", "needs a ruling");

    let link = hub.github.state().check_runs.last().unwrap()["details_url"].as_str().unwrap().to_owned();
    hub.github.state().at_the_browser = "lead";
    let browser = Browser::start();
    follow_link(&browser, &format!("{link}#F1"));
    browser.wait_for("h1", "Sign in");
    browser.click(".button");
    browser.wait_for(":target .is-added", "three");
    assert_eq!(
        ["h1", "#purpose .said", ".who"].map(|selector| browser.text(selector)),
        ["acme/app#1", "Count to three", "lead"]
    );

    browser.type_into("#F1 textarea", "We need three.");
    hub.world.scheduler = None;
    standby.wait_for_log("holding the lease");
    browser.click("#F1 [value=reject]");
    browser.wait_for("#standing", "Round 2 came back clean");
    hub.wait_for_check("success", "1 rejection left standing");
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
fn signing_out_takes_the_reviews_off_every_tab() {
    let world = World::new(Mode::Serve);
    let browser = lead_on(&world, &format!("{}/transcripts", page_of(&world.review(0))));
    browser.wait_for("h1", "Transcripts");
    browser.in_another_tab(|| {
        browser.go(&world.url);
        browser.click("[action='/sign-out'] button");
        browser.wait_for("h1", "Sign in");
    });
    browser.wait_for("h1", "Sign in");
}
