//! A token for git over HTTP.

use std::fmt;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

/// A credential serializes, since a grant carries it, but it never prints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential(String);

impl Credential {
    pub fn new(token: &str) -> Self {
        Self(token.to_owned())
    }

    /// These settings send the token to `url` alone. As variables they are neither on disk nor in a process list.
    pub(super) fn environment(&self, url: &str) -> Vec<(String, String)> {
        let header = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{}", self.0)));
        // The operator's own `GIT_CONFIG_*` settings keep their numbers.
        let index: usize = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0);
        vec![
            ("GIT_CONFIG_COUNT".to_owned(), (index + 1).to_string()),
            (format!("GIT_CONFIG_KEY_{index}"), format!("http.{url}.extraHeader")),
            (format!("GIT_CONFIG_VALUE_{index}"), header),
        ]
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}
