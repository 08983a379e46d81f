//! Limits on the rate and size of requests.

use std::{
    io::{BufRead as _, BufReader, Write as _},
    net::TcpListener,
    time::{Duration, Instant},
};

use brake1_testing::{Mode, Process, Visit, World};
use serde_json::json;

#[test]
fn flood_of_unknown_tokens_is_refused_and_locks_nobody_out() {
    let mut world = World::new(Mode::Serve);
    let (mut flood, mut browser, mut lead) = (Visit::new(&world), Visit::new(&world), Visit::new(&world));
    flood.headers = vec![("authorization", "Bearer guessed-value")];
    browser.get("/sign-in");
    let started = Instant::now();
    let guesses = Vec::from_iter((0..100).map(|number| {
        let (mut flood, mut browser) = (flood.clone(), browser.clone());
        std::thread::spawn(move || {
            if number % 2 == 0 { flood.get("/api/v1/pools") } else { browser.post("/sign-in", &[("token", "guess")]) }
        })
    }));
    let answers = Vec::from_iter(guesses.into_iter().map(|guess| guess.join().unwrap()));
    assert!(started.elapsed() >= Duration::from_secs(1), "a wrong token is slowed");
    let refusal = answers.into_iter().find(|answer| answer.code != 401).unwrap();
    assert_eq!(refusal.says(429, &["too many unknown", "try again in 1 s"]).header("retry-after"), "1");

    assert_eq!(world.get("/api/v1/pools", Some("viewer-secret")).0, 200);
    assert_eq!(lead.sign_in("human-secret", "/").code, 303);
    let scheduler = world.scheduler.as_mut().unwrap();
    scheduler.wait_for_log("refusing requests");
    assert!(!scheduler.log().contains("guessed-value"));
}

#[test]
fn form_over_the_size_limit_is_refused() {
    let world = World::new(Mode::Serve);
    Visit::new(&world).sign_in(&"x".repeat(70_000), "/").says(413, &["64 KiB"]);
}

#[test]
fn command_waits_out_a_rate_limit_unless_it_is_endless() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let refusal = |seconds| (format!("429 Too Many\r\nretry-after: {seconds}"), r#"{"error": "over its limit"}"#);
    let server = std::thread::spawn(move || {
        [refusal(1), ("200 OK".into(), "[]"), refusal(u64::MAX)].map(|(status, body)| {
            let (mut stream, asked_at) = (listener.accept().unwrap().0, Instant::now());
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}").unwrap();
            asked_at
        })
    });
    let world = World::new(Mode::Embedded);
    let list = || Process::spawn(world.bare(&["list", "--json", "--server", &url]).env("BRAKE1_TOKEN", "any")).finish();
    assert_eq!(list().json(0), json!([]));
    list().fails_with(&["over its limit"]);
    let [first, second, _] = server.join().unwrap();
    assert!(second - first >= Duration::from_secs(1));
}
