//! The `[github]` table of the operator's file.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use brake1_common::{git::Credential, pool::WrittenDuration};
use secrecy::ExposeSecret as _;
use serde::Deserialize;

use super::{
    glob::Globs,
    secret::{Secret, secret_in},
    services::PublicUrl,
};

/// The name of brake1's check run, and the context of its commit status.
pub const CHECK_NAME: &str = "brake1";

/// People write a bot's name with or without what GitHub adds to it.
pub fn is_same_login(one: &str, other: &str) -> bool {
    let plain = |login: &str| {
        login.trim().trim_start_matches('@').trim_start_matches("app/").trim_end_matches("[bot]").to_lowercase()
    };
    plain(one) == plain(other)
}

#[derive(Clone, Debug)]
pub struct GithubConfig {
    pub api_url: String,
    pub git_url: String,
    pub auth: GithubAuth,
    /// With no pattern, each repository's default branch is gated.
    pub branches: Globs,
    /// These bots count as the author of every pull request.
    pub author_bots: Vec<String>,
    pub webhook_secret: Option<Secret>,
    pub sign_in: Option<SignInConfig>,
    pub sweep: Duration,
    pub ci_quiet: Duration,
    pub ci_timeout: Duration,
    /// A laptop posts only if asked to. Otherwise commands in comments are meant for someone else.
    pub posts: bool,
    /// The check links to the review's page there.
    pub public_url: Option<PublicUrl>,
}

#[derive(Clone, Debug)]
pub struct SignInConfig {
    pub client_id: String,
    pub client_secret: Secret,
    pub public_url: PublicUrl,
    /// These people see the spend and the pools.
    pub operators: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum GithubAuth {
    App { id: u64, key_file: PathBuf },
    Token { env: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenGithub {
    api_url: Option<String>,
    git_url: Option<String>,
    app_id: Option<u64>,
    private_key_file: Option<PathBuf>,
    token_env: Option<String>,
    #[serde(default)]
    branches: Globs,
    #[serde(default)]
    author_bots: Vec<String>,
    webhook_secret_env: Option<String>,
    webhook_secret_file: Option<PathBuf>,
    client_id: Option<String>,
    client_secret_env: Option<String>,
    client_secret_file: Option<PathBuf>,
    #[serde(default)]
    operators: Vec<String>,
    sweep: Option<WrittenDuration>,
    settle: Option<WrittenDuration>,
    ci_timeout: Option<WrittenDuration>,
}

impl Default for GithubConfig {
    fn default() -> Self {
        Self {
            api_url: "https://api.github.com".into(),
            git_url: "https://github.com".into(),
            auth: GithubAuth::Token { env: "GITHUB_TOKEN".into() },
            branches: Globs::default(),
            author_bots: Vec::new(),
            webhook_secret: None,
            sign_in: None,
            sweep: Duration::from_mins(1),
            ci_quiet: Duration::from_secs(30),
            ci_timeout: Duration::from_hours(6),
            posts: true,
            public_url: None,
        }
    }
}

impl GithubConfig {
    /// Without an App a worker fetches with its own token. Returns the start of the URLs that it is for, and the token.
    pub fn own_credential(&self) -> Option<(String, Credential)> {
        let GithubAuth::Token { env } = &self.auth else { return None };
        Some((format!("{}/", self.git_url), Credential::new(secret_in(env).ok()?.expose_secret())))
    }
}

impl WrittenGithub {
    pub(super) fn resolve(&self, dir: &Path, public_url: Option<PublicUrl>) -> Result<GithubConfig, &'static str> {
        let default = GithubConfig::default();
        let auth = match (self.app_id, &self.private_key_file, &self.token_env) {
            (Some(id), Some(key_file), None) => GithubAuth::App { id, key_file: dir.join(key_file) },
            (None, None, Some(env)) => GithubAuth::Token { env: env.clone() },
            (None, None, None) => default.auth,
            _ => return Err("[github] takes either `app_id` with `private_key_file`, or `token_env`"),
        };
        let url = |written: &Option<String>, default| {
            written.as_ref().map_or(default, |url| url.trim_end_matches('/').to_owned())
        };
        let (api_url, git_url) =
            (url(&self.api_url, default.api_url.clone()), url(&self.git_url, default.git_url.clone()));
        if (api_url == default.api_url) != (git_url == default.git_url) {
            return Err("an Enterprise host needs both `api_url` and `git_url`, or its token would go to github.com");
        }
        let secret = |env: &Option<String>, file: &Option<PathBuf>| match (env, file) {
            (Some(_), Some(_)) => Err("give each secret of [github] either by `…_env` or by `…_file`"),
            _ => Ok(env.clone().map(Secret::Env).or(file.as_ref().map(|file| Secret::File(dir.join(file))))),
        };
        let webhook_secret = secret(&self.webhook_secret_env, &self.webhook_secret_file)?;
        let client_secret = secret(&self.client_secret_env, &self.client_secret_file)?;
        let sign_in = match (self.client_id.clone(), client_secret, public_url.clone(), self.app_id) {
            (None, None, ..) if self.operators.is_empty() => None,
            (Some(client_id), Some(client_secret), Some(public_url), Some(_)) => {
                Some(SignInConfig { client_id, client_secret, public_url, operators: self.operators.clone() })
            }
            _ => {
                return Err("signing in with GitHub takes `app_id`, `client_id`, `client_secret_env` or \
                            `client_secret_file`, and `public_url` under [scheduler]");
            }
        };
        let usual_sweep = if webhook_secret.is_some() { Duration::from_mins(5) } else { default.sweep };
        Ok(GithubConfig {
            api_url,
            git_url,
            auth,
            branches: self.branches.clone(),
            author_bots: self.author_bots.clone(),
            webhook_secret,
            sign_in,
            sweep: self.sweep.map_or(usual_sweep, |sweep| sweep.0).max(Duration::from_millis(100)),
            ci_quiet: self.settle.map_or(default.ci_quiet, |settle| settle.0),
            ci_timeout: self.ci_timeout.map_or(default.ci_timeout, |timeout| timeout.0),
            posts: true,
            public_url,
        })
    }
}
