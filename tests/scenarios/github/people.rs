//! Signing in with GitHub, and what a person or a limited token then sees.

use brake1_testing::{Auth, Mode, OnGitHub, Reply, SIGN_IN_KEYS, Visit, wait_until};
use serde_json::json;

use super::with_a_finding;

const REVIEW: &str = "/reviews/pr-1-1";

fn hub(sweep: &str) -> OnGitHub {
    let keys = format!("{SIGN_IN_KEYS}operators = ['Ops']\nsettle = '0s'\nsweep = '{sweep}'");
    OnGitHub::with(Mode::Serve, Auth::App, &keys, |state| state.strangers = vec!["stranger", "ops"])
}

#[track_caller]
fn assert_tells_nothing(text: &str) {
    assert!(!["acme/app", "crowd", "feature", "a.txt"].iter().any(|secret| text.contains(secret)), "{text}");
}

#[test]
fn person_gets_nothing_of_a_repository_that_they_cannot_read() {
    let hub = with_a_finding(hub("1h"));
    hub.signed_in("lead").get("/").says(200, &["acme/app#1"]);
    let mut stranger = hub.signed_in("stranger");
    for path in ["/", "/?q=acm", "/?state=needs_author"] {
        assert_tells_nothing(&stranger.get(path).says(200, &[]).text);
    }
    let unknown = stranger.get("/reviews/pr-1-9").text;
    assert_eq!(stranger.get(REVIEW).says(404, &[]).text, unknown.replace("pr-1-9", "pr-1-1"));
    assert_tells_nothing(&stranger.get(&format!("{REVIEW}/transcripts?round=1")).says(404, &[]).text);
    assert_tells_nothing(&stranger.get("/reviews/pr-1-1/file?finding=F1").says(404, &[]).text);
    assert_tells_nothing(&stranger.get("/spend").says(403, &[]).text);
    assert!(!hub.signed_in("ops").get("/spend").says(200, &["acme/app"]).text.contains("acme/app#1"));
    for (path, code) in [(REVIEW, 404), ("/reviews/pr-1-1/look", 404), ("/pools/default", 403)] {
        let answer = stranger.submit(path, &[("move", "accept"), ("findings", "F1"), ("order", "pause")]);
        assert_tells_nothing(&answer.says(code, &[]).text);
    }
    let api = hub.world.get("/api/v1/openapi.json", Some("viewer-secret")).1;
    for path in serde_json::from_str::<serde_json::Value>(&api).unwrap()["paths"].as_object().unwrap().keys() {
        let path = format!("/api/v1{}", path.replace("{id}", "pr-1-1").replace("{name}", "default"));
        assert_eq!([stranger.get(&path).code, stranger.submit(&path, &[]).code], [401; 2], "{path}");
    }
    hub.edit(1, "closed", |pull| pull.is_open = false);
    let mut lead = hub.signed_in("lead");
    wait_until("it is among the closed", || lead.get("/?state=closed").text.contains("acme/app#1"));
    assert_tells_nothing(&stranger.get("/?state=closed").says(200, &["Closed <b>0</b>"]).text);
}

#[test]
fn limited_token_gets_nothing_of_other_repositories_through_any_route() {
    let mut hub = with_a_finding(hub("1h"));
    let config = std::fs::read_to_string(hub.world.path("config.toml")).unwrap();
    let limited = config.replace("'TOKEN_human'", "'TOKEN_human', repos = ['acme/web']");
    std::fs::write(
        hub.world.path("config.toml"),
        limited.replace("'TOKEN_author'", "'TOKEN_author', repos = ['acme/a*']"),
    )
    .unwrap();
    let scheduler = hub.world.scheduler.as_mut().unwrap();
    scheduler.signal(nix::sys::signal::Signal::SIGHUP);
    scheduler.wait_for_log("reloaded the configuration");
    hub.world.run(&["status", "acme/app#1"]).exits(1);

    let api = hub.world.get("/api/v1/openapi.json", Some("viewer-secret")).1;
    for (route, methods) in serde_json::from_str::<serde_json::Value>(&api).unwrap()["paths"].as_object().unwrap() {
        let path = format!("/api/v1{}", route.replace("{id}", "pr-1-1").replace("{name}", "default"));
        let (query, body) = match route.rsplit('/').next().unwrap() {
            "moves" => ("", json!({ "move": "override", "reason": "mine" })),
            "orders" => ("", json!({ "order": "pause" })),
            "review-id" | "policy" => ("?pull=acme/app%231", json!({})),
            _ => ("", json!({ "pull": "acme/app#1" })),
        };
        let get = methods.get("get").map(|_| hub.world.get(&format!("{path}{query}"), Some("human-secret")));
        let post = methods.get("post").map(|_| hub.world.post(&path, "human-secret", body));
        for (code, text) in get.into_iter().chain(post) {
            assert!([403, 404].contains(&code) || text == "[]", "{route}: {code} {text}");
            assert_tells_nothing(&text);
        }
    }
    for query in ["?wait=true", "?after=0"] {
        assert_eq!(hub.world.get(&format!("/api/v1{REVIEW}{query}"), Some("human-secret")).0, 404);
    }
    assert_tells_nothing(&Visit::signed_in(&hub.world, "human").get("/").says(200, &[]).text);
}

#[test]
fn person_has_the_role_that_their_comments_would_have() {
    let hub = with_a_finding(hub("1h"));
    let (overriding, head) = (("move", "override"), hub.world.repo.head());
    let overriding = [overriding, ("reason", "mine"), ("at", &head)];
    let mut reader = hub.signed_in("outsider");
    assert!(!reader.get(REVIEW).says(200, &["Three is a crowd."]).text.contains("Accept F1"));
    reader.submit(REVIEW, &[("move", "accept"), ("findings", "F1")]).says(403, &[]);

    let mut author = hub.signed_in("agent-renamed");
    author.submit(REVIEW, &overriding).says(403, &["needs a human"]);
    author.submit(REVIEW, &[("move", "accept"), ("findings", "F1")]).says(303, &[]);
    hub.signed_in("lead").submit(REVIEW, &overriding).says(303, &[]);
    hub.wait_for_check("success", "overridden by lead");
}

#[test]
fn transcripts_and_failures_take_write_access_and_the_fleet_an_operator() {
    let hub = hub("1h");
    hub.world.model.script(|_| Reply::Answer(json!({ "stopped": { "cause": "crash", "message": "at db.internal" } })));
    hub.open(|_| {});
    hub.wait_for_check("failure", "below its floor");
    let (mut reader, mut lead, mut ops) = (hub.signed_in("outsider"), hub.signed_in("lead"), hub.signed_in("ops"));
    lead.get(REVIEW).says(200, &["db.internal", "/transcripts"]);
    let shown = reader.get(REVIEW).says(200, &["below its floor"]).text + &reader.get("/").text;
    assert!(!shown.contains("db.internal") && !shown.contains("/transcripts"));
    let transcripts = format!("{REVIEW}/transcripts?round=1");
    assert_eq!([lead.get(&transcripts).code, reader.get(&transcripts).code], [200, 403]);

    assert!(!lead.get("/").text.contains("Workers"));
    assert_eq!([lead.get("/spend").code, ops.get("/spend").code], [403, 200]);
    assert_eq!(
        [&mut lead, &mut ops].map(|visit| visit.submit("/pools/default", &[("order", "pause")]).code),
        [403, 303]
    );
}

#[test]
fn access_is_read_again_at_each_move_and_after_a_while() {
    let slow = with_a_finding(hub("1h"));
    let mut lead = slow.signed_in("lead");
    lead.get(REVIEW).says(200, &[]);
    slow.github.state().strangers.push("lead");
    lead.submit(REVIEW, &[("move", "accept"), ("findings", "F1")]).says(404, &[]);

    let hub = with_a_finding(hub("1s"));
    let mut stranger = hub.signed_in("stranger");
    for (is_public, code) in [(true, 200), (false, 404)] {
        hub.github.state().is_public = is_public;
        wait_until("the repository's visibility counts", || stranger.get(REVIEW).code == code);
    }
    hub.github.state().tokens.retain(|token, _| !token.starts_with("ghu_"));
    wait_until("a withdrawn token ends the session", || stranger.get("/").code == 401);
}

#[test]
fn sign_in_holds_only_for_the_browser_that_began_it_and_until_it_signs_out() {
    let mut hub = hub("1h");
    let mut lead = Visit::new(&hub.world);
    lead.get("/sign-in").says(200, &["Sign in with GitHub"]);
    let back = hub.begin_sign_in(&mut lead, "lead", REVIEW);
    Visit::new(&hub.world).get(&back).says(403, &["did not begin in this browser"]);
    let answer = lead.get(&back);
    assert_eq!(answer.header("location"), REVIEW);
    assert!(answer.header("set-cookie").contains("; Secure") && !answer.header("set-cookie").contains("ghu_"));
    lead.clone().get(&back).says(403, &["did not confirm"]);

    hub.world.restart_scheduler();
    let mut copy = Visit::new(&hub.world);
    copy.cookies = lead.cookies.clone();
    let csrf = copy.csrf();
    hub.github.state().is_down = true;
    lead.post("/sign-out", &[("csrf", &csrf)]).says(303, &[]);
    assert_eq!(copy.get("/").code, 401);
}
