//! GitHub as a forge: pull requests in, one check and a few comments out.

mod api;
mod backlog;
mod branches;
mod ci;
mod commands;
mod conversation;
mod events;
mod examine;
mod forecast;
mod forge;
mod inert;
mod intake;
mod linked_issues;
mod manifest;
mod merge_queue;
mod models;
mod pace;
mod people;
mod publisher;
mod sweep;
mod wording;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Context as _;
use axum::http::Method;
use brake1_common::{
    clock,
    git::{Credential, Mirrors},
};
use jiff::Timestamp;
use octocrab::EncodingKey;
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::json;
use tokio::sync::OnceCell;

use self::api::Api;
pub use self::{
    events::{Event, Hint},
    inert::markdown as inert_markdown,
    intake::Intake,
    manifest::{CreatedApp, NewApp, WEBHOOK_PATH},
    people::{AsPerson, Begun, CALLBACK_PATH, SignIn},
    publisher::Publisher,
};
use crate::config::{GithubAuth, GithubConfig, Globs, secret_in};

/// A grant may wait for a long fetch before its credential is used.
const CREDENTIAL_MARGIN: Duration = Duration::from_mins(20);
const CREDENTIAL_LIFETIME: Duration = Duration::from_hours(1);

/// A repository, by what was last heard of it. Only its id lasts.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Repo {
    pub id: u64,
    pub name: String,
    pub installation: Option<u64>,
}

pub struct GitHub {
    config: GithubConfig,
    /// Someone who reviews a pull request by hand has no such list, and may name any, into any branch.
    allowed: Mutex<Option<Globs>>,
    mirrors: Arc<Mirrors>,
    http: reqwest::Client,
    /// This client acts as the App itself, or with the token.
    root: Arc<Api>,
    token: Option<SecretString>,
    login: OnceCell<String>,
    installations: Mutex<HashMap<u64, Arc<Api>>>,
    repos: Mutex<HashMap<u64, Repo>>,
    /// The last sweep found that anyone can read these. They come with when they last changed.
    public_repos: Mutex<(Vec<Repo>, Option<Instant>)>,
    credentials: tokio::sync::Mutex<HashMap<u64, (Credential, Timestamp)>>,
}

/// No call that can panic is made under a lock here.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

impl GitHub {
    pub fn new(config: GithubConfig, allowed: Option<Globs>, mirrors: Arc<Mirrors>) -> anyhow::Result<Self> {
        let (http, url) = (api::http_client()?, &config.api_url);
        let (root, token) = match &config.auth {
            GithubAuth::Token { env } => {
                let token = secret_in(env).context("GitHub needs a token")?;
                (Api::connect(&http, url, Some("token"), |api| api.personal_token(token.expose_secret()))?, Some(token))
            }
            GithubAuth::App { id, key_file } => {
                let pem = std::fs::read(key_file).with_context(|| format!("cannot read {}", key_file.display()))?;
                let not_a_key =
                    || format!("{} is not the App's private key, in PEM as GitHub gives it", key_file.display());
                let key = EncodingKey::from_rsa_pem(&pem).ok().with_context(not_a_key)?;
                (Api::connect(&http, url, Some("app"), |api| api.app((*id).into(), key))?, None)
            }
        };
        let (login, installations, repos, public_repos, credentials) = Default::default();
        Ok(Self {
            config,
            allowed: Mutex::new(allowed),
            mirrors,
            http,
            root: Arc::new(root),
            token,
            login,
            installations,
            repos,
            public_repos,
            credentials,
        })
    }

    /// The next sweep finds the repositories that are new among these.
    pub fn allow(&self, repos: Globs) {
        *lock(&self.allowed) = Some(repos);
    }

    fn app_id(&self) -> Option<u64> {
        if let GithubAuth::App { id, .. } = self.config.auth { Some(id) } else { None }
    }

    /// The account whose comments are brake1's own.
    async fn login(&self) -> anyhow::Result<&str> {
        let ask = async || {
            if self.app_id().is_some() {
                return Ok(format!("{}[bot]", self.root.get::<models::App>("/app").await?.slug));
            }
            match self.root.get::<models::User>("/user").await {
                // The token of an Actions workflow has no user.
                Err(error) if api::has_status(&error, &[403]) => Ok("github-actions[bot]".to_owned()),
                user => user.map(|user| user.login),
            }
        };
        Ok(self.login.get_or_try_init(ask).await?)
    }

    fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.config.git_url)
    }

    fn may_read(&self, name: &str) -> bool {
        let url = self.url_of(name);
        lock(&self.allowed)
            .as_ref()
            .is_none_or(|allowed| allowed.matches(&url) || allowed.matches(&format!("{url}.git")))
    }

    /// A branch of the author's own could carry any policy, so only the operator says which are gated.
    fn gates(&self, target: &str, default_branch: &str) -> bool {
        let branches = &self.config.branches;
        lock(&self.allowed).is_none()
            || if branches.is_empty() { target == default_branch } else { branches.matches(target) }
    }

    fn note_public(&self, repos: Vec<Repo>) {
        let mut known = lock(&self.public_repos);
        if known.0 != repos {
            *known = (repos, Some(Instant::now()));
        }
    }

    fn remember(&self, repo: Repo) {
        lock(&self.repos).insert(repo.id, repo);
    }

    /// `last_name` serves until an event or a sweep has told of the repository.
    async fn repo(&self, id: u64, last_name: &str) -> anyhow::Result<Repo> {
        if let Some(repo) = lock(&self.repos).get(&id) {
            return Ok(repo.clone());
        }
        let repo = Repo { id, name: last_name.to_owned(), installation: self.installation_on(last_name).await? };
        self.remember(repo.clone());
        Ok(repo)
    }

    async fn installation_on(&self, name: &str) -> anyhow::Result<Option<u64>> {
        if self.app_id().is_none() {
            return Ok(None);
        }
        match self.root.get::<models::Installation>(&format!("/repos/{name}/installation")).await {
            Err(error) if api::has_status(&error, &[404]) => {
                Err(error.context(format!("the GitHub App is not installed on {name}; install it there")))
            }
            installation => Ok(Some(installation?.id)),
        }
    }

    /// Each installation has a client, since it has its own token and its own limits.
    fn api(&self, installation: Option<u64>) -> anyhow::Result<Arc<Api>> {
        let Some(id) = installation.filter(|_| self.app_id().is_some()) else { return Ok(self.root.clone()) };
        let mut installations = lock(&self.installations);
        if let Some(api) = installations.get(&id) {
            return Ok(api.clone());
        }
        Ok(installations.entry(id).or_insert(Arc::new(self.root.for_installation(id)?)).clone())
    }

    /// An App's credential can only read this repository, and for an hour at most.
    async fn read_credential(&self, repo: &Repo) -> anyhow::Result<Credential> {
        if let Some(token) = &self.token {
            return Ok(Credential::new(token.expose_secret()));
        }
        let mut credentials = self.credentials.lock().await;
        credentials.retain(|_, (_, expires_at)| clock::steady() + CREDENTIAL_MARGIN < *expires_at);
        if let Some((credential, _)) = credentials.get(&repo.id) {
            return Ok(credential.clone());
        }
        let route =
            format!("/app/installations/{}/access_tokens", repo.installation.context("the App is not installed")?);
        let narrowed = json!({ "repository_ids": [repo.id], "permissions": { "contents": "read" } });
        let minted: models::AccessToken = self.root.send(Method::POST, &route, &narrowed).await?;
        let expires_at = clock::steady_at(minted.expires_at).min(clock::steady() + CREDENTIAL_LIFETIME);
        Ok(credentials.entry(repo.id).or_insert((Credential::new(&minted.token), expires_at)).0.clone())
    }
}
