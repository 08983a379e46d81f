//! Runs the real brake1 binary on scratch repositories, with a cleared environment and a scripted model on loopback.

mod browser;
mod chat;
mod chat_completions;
mod github;
mod messages_api;
mod messages_rules;
mod model;
mod openapi;
mod own_service;
mod plan;
mod process;
mod prometheus;
mod prompt_cache;
mod proxy;
mod repo;
mod responses_api;
mod sdk_types;
mod services;
mod streaming;
mod tls_proxy;
mod visit;
mod world;

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use self::{
    browser::{Browser, Key},
    chat::Chat,
    github::{Access, Auth, OnGitHub, PERSONAL_TOKEN, Pull, SIGN_IN_KEYS, WEBHOOK_SECRET},
    model::{Bill, Job, Model, Reply},
    openapi::OpenApi,
    own_service::OwnService,
    plan::plan,
    process::{Process, Run, is_alive, peak_megabytes},
    prometheus::Prometheus,
    prompt_cache::tokens_in,
    proxy::Proxy,
    repo::Repo,
    sdk_types::assert_fits_the_sdk,
    services::{amqp_url, claude, delete_queue, github_descriptions, publish, purge, queue_length, redis_url},
    tls_proxy::TlsProxy,
    visit::{Answer, Visit},
    world::{API_KEY, Mode, Setup, World},
};

/// For the fakes. Scenarios themselves are plain blocking code.
static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Generous, since it only ever ends a test that has failed.
const DEADLINE: Duration = Duration::from_secs(90);

/// A port on loopback that refuses connections, and that nothing else can take while this is held.
pub fn closed_port() -> tokio::net::TcpSocket {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// Waits until `check` has a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

/// For a program that cannot pick a port of its own. It is below the range that the system hands out.
pub fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| 10_000 + (uuid::Uuid::new_v4().as_u128() % 10_000) as u16);
    candidates.take(100).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
