//! The configuration never holds a secret, and only says where one is.

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use brake1_common::text;
use secrecy::SecretString;

#[derive(Clone, Debug)]
pub enum Secret {
    Env(String),
    File(PathBuf),
}

impl Secret {
    pub fn read(&self) -> anyhow::Result<SecretString> {
        match self {
            Self::Env(variable) => secret_in(variable),
            Self::File(file) => {
                // The name is not repeated, since it may be the secret itself, written here by mistake.
                let bytes = std::fs::read(file).context("cannot read its `file`")?;
                let text = text::decode(&bytes);
                ensure!(!text.trim().is_empty(), "its `file` is empty");
                Ok(text.trim().into())
            }
        }
    }
}

/// Surrounding white space is dropped, as a secret that came from a file tends to end in a newline.
pub fn secret_in(variable: &str) -> anyhow::Result<SecretString> {
    // What is no variable's name may be the secret itself, written here by mistake.
    let is_name = variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(is_name, "the configuration must name an environment variable here, not hold the value");
    let value = std::env::var(variable).unwrap_or_default();
    ensure!(!value.trim().is_empty(), "set the environment variable {variable}");
    Ok(value.trim().into())
}
