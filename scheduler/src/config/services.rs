//! What the operator's file says of the scheduler, the workers and the services that they use.

use std::{net::SocketAddr, num::NonZeroU16, path::PathBuf, time::Duration};

use anyhow::{Context as _, bail};
use brake1_common::ids::ReviewId;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::{
    budget::RepoPattern,
    glob::Globs,
    secret::{Secret, secret_in},
};

const CACHE_GB: NonZeroU16 = NonZeroU16::new(20).expect("20 is not zero");

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchedulerConfig {
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub repos: Globs,
    pub tokens: Vec<Token>,
    pub notify_url_env: Option<String>,
    pub public_url: Option<PublicUrl>,
    retention_days: u16,
    pub cache_gb: NonZeroU16,
    pub data_dir: Option<PathBuf>,
}

/// Where people reach the pages.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct PublicUrl(String);

impl TryFrom<String> for PublicUrl {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        let url = reqwest::Url::parse(written.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/");
        url.map(|url| Self(url.origin().ascii_serialization()))
            .ok_or("expected a URL with no path, such as \"https://brake1.example.com\"")
    }
}

impl PublicUrl {
    pub fn with_path(&self, path: &str) -> String {
        format!("{}{path}", self.0)
    }

    pub fn of_review(&self, id: &ReviewId) -> String {
        self.with_path(&format!("/reviews/{id}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Author,
    Human,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// Without this list, the token is for every repository.
    pub repos: Option<Vec<RepoPattern>>,
    env: Option<String>,
    /// A file is read again at each reload, which a process's environment cannot be.
    pub(super) file: Option<PathBuf>,
}

impl Token {
    pub fn secret(&self) -> anyhow::Result<SecretString> {
        match (&self.env, &self.file) {
            (Some(variable), None) => secret_in(variable),
            (None, Some(file)) => Secret::File(file.clone()).read(),
            _ => bail!("give it either `env` or `file`"),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerConfig {
    pub cache_gb: NonZeroU16,
    pub listen: SocketAddr,
    pub data_dir: Option<PathBuf>,
}

/// RabbitMQ or Redis.
#[derive(Clone, Debug)]
pub struct Service {
    url_env: String,
    is_named: bool,
    /// The prefix starts the name of every queue or key, so that installations can share a server.
    pub prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenService {
    url_env: Option<String>,
    prefix: Option<String>,
}

impl Default for SchedulerConfig {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8080).into(),
            metrics_listen: ([127, 0, 0, 1], 9464).into(),
            repos: Globs::default(),
            tokens: Vec::new(),
            notify_url_env: None,
            public_url: None,
            retention_days: 90,
            cache_gb: CACHE_GB,
            data_dir: None,
        }
    }
}

impl SchedulerConfig {
    /// How long a closed review is kept whole.
    pub fn retention(&self) -> Duration {
        Duration::from_hours(24 * u64::from(self.retention_days))
    }
}

impl Default for WorkerConfig {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 9465).into(), data_dir: None, cache_gb: CACHE_GB }
    }
}

impl WrittenService {
    pub fn or(self, url_env: &str) -> Service {
        Service {
            is_named: self.url_env.is_some(),
            url_env: self.url_env.unwrap_or_else(|| url_env.to_owned()),
            prefix: self.prefix.unwrap_or_else(|| "brake1".to_owned()),
        }
    }
}

impl Service {
    pub fn is_configured(&self) -> bool {
        self.is_named || std::env::var_os(&self.url_env).is_some_and(|url| !url.is_empty())
    }

    pub fn url(&self, of: &str) -> anyhow::Result<SecretString> {
        secret_in(&self.url_env).with_context(|| format!("the URL of {of} is missing"))
    }
}
