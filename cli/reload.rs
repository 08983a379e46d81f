//! SIGHUP: a service reads its configuration again, and takes all that it can of it or nothing.

use std::{convert::Infallible, path::PathBuf};

use brake1_scheduler::config::{Config, ConfigFile};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{args::Global, dirs};

/// From its creation on, SIGHUP no longer ends the process.
pub struct Reloads {
    signal: Signal,
    /// A default file that has gone is an error, and no reason to take the built-in configuration.
    file: Option<PathBuf>,
}

impl Reloads {
    pub fn listen(global: &Global) -> std::io::Result<Self> {
        Ok(Self { signal: signal(SignalKind::hangup())?, file: dirs::config_file(global) })
    }

    /// `apply` must change nothing unless it succeeds.
    pub async fn follow(mut self, started: &Config, apply: impl Fn(&Config) -> anyhow::Result<()>) -> Infallible {
        let mut in_force = started.clone();
        while self.signal.recv().await.is_some() {
            let new = ConfigFile::read(self.file.as_deref()).and_then(|file| Ok(file.parse()?.timed_as(started)));
            let new = match new.and_then(|new| apply(&new).map(|()| new)) {
                Ok(new) => new,
                Err(error) => {
                    tracing::error!("not reloaded, so the old configuration stays in force: {error:#}");
                    continue;
                }
            };
            let keys = |since: &Config, is_reloaded: bool| {
                let keys = new.differences(since).into_iter().filter(|key| Config::is_reloaded(key) == is_reloaded);
                Some(Vec::from_iter(keys).join(", ")).filter(|keys| !keys.is_empty())
            };
            if let Some(keys) = keys(started, false) {
                tracing::warn!("these keys take a restart, and keep their old values until then: {keys}");
            }
            tracing::info!(
                "reloaded the configuration; changed: {}",
                keys(&in_force, true).as_deref().unwrap_or("no key")
            );
            in_force = new;
        }
        std::future::pending().await
    }
}
