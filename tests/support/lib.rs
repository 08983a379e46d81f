//! Runs the real brake1 binary on scratch repositories, with a cleared environment and a scripted model on loopback.

mod github;
mod messages_api;
mod model;
mod process;
mod proxy;
mod repo;
mod services;
mod world;

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use self::{
    github::{Access, Auth, OnGitHub, PERSONAL_TOKEN, Pull},
    model::{Job, Model, Reply},
    process::{Process, Run, is_alive},
    proxy::Proxy,
    repo::Repo,
    services::{amqp_url, claude, github_descriptions, publish, purge, queue_length, redis_url},
    world::{API_KEY, Mode, Setup, World},
};

/// For the fakes. Scenarios themselves are plain blocking code.
static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Generous, since it only ever ends a test that has failed.
const DEADLINE: Duration = Duration::from_secs(90);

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
