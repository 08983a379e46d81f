//! Reviews on a server, through its HTTP API.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, anyhow};
use async_trait::async_trait;
use brake1_common::{
    git::Git,
    ids::{PoolName, ReviewId},
};
use brake1_scheduler::{
    config::secret_in,
    http::ErrorBody,
    planner::{DryRun, PolicyInForce, Wanted},
    report::{Query, Report},
    rules::{PoolOrder, review::Move},
    view::{Overview, Status, Transcripts, WantedJobs},
    writer::Listing,
};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header::RETRY_AFTER};
use secrecy::{ExposeSecret as _, SecretString};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{
    args::{Global, Which},
    commands::Reviews,
    follow::follow,
};

/// The deadline is longer than the server takes to give up on a fetch.
const DEADLINE: Duration = Duration::from_mins(35);
/// How long a command that follows a review bears with a server that is away, as in a restart, and how long
/// any command waits out a rate limit.
const PATIENCE: Duration = Duration::from_mins(2);

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: SecretString,
    dir: PathBuf,
}

/// A failure that may pass by itself.
#[derive(Debug, thiserror::Error)]
#[error("the scheduler is not available")]
struct Away;

/// A request that was over the rate limit has done nothing, so even a move is safe to repeat.
async fn send_within_rate(request: RequestBuilder) -> reqwest::Result<Response> {
    let start = Instant::now();
    while let Some(copy) = request.try_clone() {
        let response = copy.send().await?;
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let wait = Duration::from_secs(seconds.unwrap_or(1).max(1));
        if response.status() != StatusCode::TOO_MANY_REQUESTS || wait > PATIENCE.saturating_sub(start.elapsed()) {
            return Ok(response);
        }
        tokio::time::sleep(wait).await;
    }
    request.send().await
}

impl Client {
    pub fn new(url: &str, global: &Global) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--server takes a URL such as http://127.0.0.1:8080")?;
        let token = secret_in("BRAKE1_TOKEN").context("--server needs a token")?;
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).timeout(DEADLINE);
        if url.scheme() == "http" {
            // Reading the system's certificates would take longer than the request.
            http = http.tls_certs_only([]);
        }
        let http = http.redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Self { http, url, token, dir: global.dir.clone().unwrap_or_else(|| ".".into()) })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/api/v1/{path}", self.url.as_str().trim_end_matches('/'));
        self.http.request(method, url).bearer_auth(self.token.expose_secret())
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let server = self.url.origin().ascii_serialization();
        let unreachable = |error: reqwest::Error| {
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            anyhow!("cannot reach {server} ({cause}); check --server, and that the scheduler runs").context(Away)
        };
        let response = send_within_rate(request).await.map_err(unreachable)?;
        let (code, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        if code.is_success() {
            return serde_json::from_slice(&body)
                .with_context(|| format!("{server} does not answer as this version of brake1 does"));
        }
        let error = match serde_json::from_slice::<ErrorBody>(&body) {
            Ok(body) => anyhow!(body.error),
            Err(_) => anyhow!("{server} answered {code}; check that --server names brake1's scheduler"),
        };
        Err(if code.is_server_error() { error.context(Away) } else { error })
    }

    async fn follow(&self, status: Status) -> anyhow::Result<Status> {
        let changed = async |status: &Status| {
            let mut give_up_at = None;
            loop {
                let watch =
                    self.request(Method::GET, &format!("reviews/{}", status.id)).query(&[("after", &status.revision)]);
                match self.send(watch).await {
                    Err(error)
                        if error.is::<Away>()
                            && Instant::now() < *give_up_at.get_or_insert(Instant::now() + PATIENCE) =>
                    {
                        tokio::time::sleep(Duration::from_millis(500)).await;
                    }
                    result => return result,
                }
            }
        };
        follow(status, |_| false, changed).await
    }
}

#[async_trait(?Send)]
impl Reviews for Client {
    async fn wanted(&self, which: &Which) -> anyhow::Result<Wanted> {
        if let Some(pull) = which.pull() {
            return Ok(Wanted { pull: Some(pull.clone()), ..Wanted::default() });
        }
        if let Some(id) = which.id() {
            let Status { pull, repo, branch, .. } = self.status(id, false).await?;
            return Ok(Wanted {
                pull: pull.map(TryInto::try_into).transpose()?,
                repo,
                head: Some(branch),
                ..Wanted::default()
            });
        }
        let local = Git::discover(&self.dir);
        let repo = match &which.repo {
            Some(repo) => repo.clone(),
            None => (local.text(&["remote", "get-url", "origin"]).await.ok())
                .context("name the review with --review ID, or with --repo URL and --head REF")?,
        };
        let head = match &which.head {
            Some(head) => Some(head.clone()),
            None => local.text(&["symbolic-ref", "HEAD"]).await.ok(),
        };
        Ok(Wanted { repo, head, ..Wanted::default() })
    }

    async fn id(&self, which: &Which) -> anyhow::Result<ReviewId> {
        if let Some(id) = which.id() {
            return Ok(id.clone());
        }
        self.send(self.request(Method::GET, "review-id").query(&self.wanted(which).await?)).await
    }

    async fn review(&self, wanted: &Wanted, no_wait: bool) -> anyhow::Result<Status> {
        let status = self.send(self.request(Method::POST, "reviews").json(wanted)).await?;
        if no_wait { Ok(status) } else { self.follow(status).await }
    }

    async fn status(&self, id: &ReviewId, wait: bool) -> anyhow::Result<Status> {
        let status = self.send(self.request(Method::GET, &format!("reviews/{id}"))).await?;
        if wait { self.follow(status).await } else { Ok(status) }
    }

    async fn list(&self, listing: Listing) -> anyhow::Result<Vec<Status>> {
        let query = [("all", listing == Listing::All), ("watch", listing == Listing::Watched)];
        self.send(self.request(Method::GET, "reviews").query(&query)).await
    }

    async fn report(&self, query: &Query) -> anyhow::Result<Report> {
        self.send(self.request(Method::GET, "report").query(query)).await
    }

    async fn overview(&self) -> anyhow::Result<Overview> {
        self.send(self.request(Method::GET, "pools")).await
    }

    async fn order(&self, pool: &PoolName, order: PoolOrder) -> anyhow::Result<Overview> {
        self.send(self.request(Method::POST, &format!("pools/{pool}/orders")).json(&order)).await
    }

    async fn make(&self, id: &ReviewId, made: Move, _as_human: bool) -> anyhow::Result<Status> {
        self.send(self.request(Method::POST, &format!("reviews/{id}/moves")).json(&made)).await
    }

    async fn dry_run(&self, wanted: &Wanted) -> anyhow::Result<DryRun> {
        self.send(self.request(Method::POST, "dry-runs").json(wanted)).await
    }

    async fn transcripts(&self, id: &ReviewId, wanted: WantedJobs) -> anyhow::Result<Transcripts> {
        self.send(self.request(Method::GET, &format!("reviews/{id}/transcripts")).query(&wanted)).await
    }

    async fn policy(&self, wanted: &Wanted) -> anyhow::Result<PolicyInForce> {
        self.send(self.request(Method::GET, "policy").query(wanted)).await
    }
}
