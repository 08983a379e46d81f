//! Who gets to see the pages, and whose forms count.

use brake1_testing::{Mode, Visit, World};

on_servers!(session_outlives_its_scheduler_and_ends_at_sign_out);

fn session_outlives_its_scheduler_and_ends_at_sign_out(mode: Mode) {
    let mut world = World::new(mode);
    let mut lead = Visit::signed_in(&world, "human");
    let (csrf, cookies) = (lead.csrf(), lead.cookies);
    world.restart_scheduler();
    let mut lead = Visit::new(&world);
    lead.cookies = cookies;
    lead.get("/").says(200, &["Sign out"]);
    let mut copy = lead.clone();
    lead.post("/sign-out", &[("csrf", "another's")]).says(403, &[]);
    assert!(lead.post("/sign-out", &[("csrf", &csrf)]).header("set-cookie").contains("Max-Age=0"));
    assert_eq!([lead.get("/").code, copy.get("/").code], [401; 2]);
}

#[cfg(feature = "services")]
#[test]
fn session_begins_through_a_standby_and_outlives_a_failover() {
    let mut world = World::new(brake1_testing::Setup { lease: "3s", ..Mode::Fleet.into() });
    world.url.clear();
    world.write_config();
    let mut standby = brake1_testing::Process::spawn(&mut world.bare(&["scheduler"]));
    world.url = standby.wait_for_log("API on ");
    standby.wait_for_log("standing by");
    let mut lead = Visit::signed_in(&world, "human");
    let csrf = lead.csrf();
    lead.post("/pools/default", &[("order", "pause"), ("csrf", &csrf)]).says(303, &[]);
    world.scheduler = None;
    brake1_testing::wait_until("the standby has taken over", || lead.get("/").text.contains("was paused"));
    assert_eq!(lead.csrf(), csrf);
    lead.submit("/pools/default", &[("order", "resume")]).says(303, &[]);
}

#[test]
fn pages_need_a_token_and_tell_a_stranger_nothing() {
    let world = World::new(Mode::Serve);
    let review = format!("/reviews/{}", world.review(0)["id"].as_str().unwrap());
    for path in ["/", &review, "/spend"] {
        assert_eq!([None, Some("wrong"), Some("viewer-secret")].map(|token| world.get(path, token).0), [401, 401, 200]);
    }
    let mut stranger = Visit::new(&world);
    stranger.get("/reviews/unknown").says(401, &["/sign-in?next=%2Freviews%2Funknown"]);
    assert!(!stranger.sign_in("almost-right", "/").says(401, &["token is unknown"]).text.contains("almost-right"));

    let mut lead = Visit::signed_in(&world, "human");
    let page = lead.get("/");
    assert!(page.header("content-security-policy").starts_with("default-src 'none'; script-src 'self'"));
    assert_eq!(page.header("cache-control"), "no-store");
    assert_eq!(lead.get("/api/v1/reviews").code, 401, "the API takes no cookie");
    lead.get("/reviews/unknown").says(404, &["There is no review unknown"]);
}

#[test]
fn cookie_is_strict_and_secure_behind_https_and_holds_no_token() {
    let world = World::new(Mode::Serve);
    let cookie = |header: Option<_>| {
        let mut visit = Visit::new(&world);
        visit.headers.extend(header);
        visit.sign_in("human-secret", "/").header("set-cookie").to_owned()
    };
    let plain = cookie(None);
    assert!(
        plain.ends_with("; HttpOnly; SameSite=Strict; Path=/; Max-Age=43200") && !plain.contains("secret"),
        "{plain}"
    );
    for header in [("origin", "https://gate.example"), ("x-forwarded-proto", "https, http")] {
        assert!(cookie(Some(header)).contains("; Secure"));
    }
}

#[test]
fn sign_in_leads_to_no_other_site() {
    let world = World::new(Mode::Serve);
    let lands = |next| Visit::new(&world).sign_in("viewer-secret", next).header("location").to_owned();
    for own in ["/reviews/pr-1-2", "/spend?repo=acme%2F*"] {
        assert_eq!(lands(own), own);
    }
    for other in ["//a.example", "https://a.example", "/\\a.example", "/\t/a.example", "/reviews/..//a", "/?\nx: y", ""]
    {
        assert_eq!(lands(other), "/", "{other}");
    }
    assert_eq!(Visit::signed_in(&world, "viewer").get("/sign-in?next=//a.example").header("location"), "/");
}

#[test]
fn form_from_elsewhere_does_nothing() {
    let world = World::new(Mode::Serve);
    let (mut lead, pause) = (Visit::signed_in(&world, "human"), ("order", "pause"));
    for csrf in [String::new(), Visit::signed_in(&world, "author").csrf(), Visit::signed_in(&world, "human").csrf()] {
        lead.post("/pools/default", &[pause, ("csrf", &csrf)]).says(403, &["nothing was done"]);
    }
    for site in ["cross-site", "same-site"] {
        lead.headers = vec![("sec-fetch-site", site)];
        lead.submit("/pools/default", &[pause]).says(403, &["another site"]);
    }
    let mut proxied = Visit::new(&world);
    proxied.headers = vec![("authorization", "Bearer human-secret")];
    assert_eq!(proxied.post("/pools/default", &[pause]).code, 403);
    assert_eq!(world.run(&["pools"]).json(0)["pools"][0]["state"], "open");
    assert_eq!(Visit::new(&world).post("/sign-in", &[("token", "human-secret")]).code, 403);
}
