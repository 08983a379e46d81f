//! GitHub's REST API for one credential: paced, paged, conditional, and never repeating a request by itself.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::{Context as _, anyhow, bail};
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use brake1_common::{clock, telemetry::set_gauge, text};
use jiff::Timestamp;
use octocrab::{DefaultOctocrabBuilderConfig, NoAuth, NoSvc, NotLayerReady, Octocrab, OctocrabBuilder};
use reqwest::redirect::Policy;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{lock, pace::Pace};

const DEADLINE: Duration = Duration::from_secs(30);
/// A turn that is further off than this is not waited for, so that the caller can get on with other work.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const MOST_REDIRECTS: usize = 5;
const PAGE: usize = 100;
const MAX_PAGES: usize = 200;
const CACHED_FOR: Duration = Duration::from_hours(2);

type Builder = OctocrabBuilder<NoSvc, DefaultOctocrabBuilderConfig, NoAuth, NotLayerReady>;

/// The client follows `HTTPS_PROXY` and `NO_PROXY`. GitHub redirects from a repository's old name, and no redirect
/// may take a credential elsewhere.
pub fn http_client() -> reqwest::Result<reqwest::Client> {
    let on_the_same_host = Policy::custom(|attempt| {
        let (earlier, origin) = (attempt.previous(), attempt.url().origin());
        let follows = earlier.len() <= MOST_REDIRECTS && earlier.iter().all(|url| url.origin() == origin);
        if follows { attempt.follow() } else { attempt.stop() }
    });
    reqwest::Client::builder().timeout(DEADLINE).redirect(on_the_same_host).build()
}

pub struct Api {
    octocrab: Octocrab,
    credential: Option<String>,
    pace: Mutex<Pace>,
    cache: Mutex<HashMap<String, Cached>>,
}

/// An answer that is unchanged costs nothing of the hourly limit.
#[derive(Clone)]
struct Cached {
    etag: HeaderValue,
    json: String,
    used_at: Timestamp,
}

#[derive(Debug, thiserror::Error)]
#[error("GitHub answered {status} ({message})")]
struct Refused {
    status: StatusCode,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("GitHub's rate limit holds until {0:.0}")]
pub struct Limited(pub Timestamp);

pub fn has_status(error: &anyhow::Error, codes: &[u16]) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| codes.contains(&refused.status.as_u16()))
}

impl Api {
    /// `sign` gives the client its credential, and the metrics call that `credential`.
    pub fn connect(
        http: &reqwest::Client,
        url: &str,
        credential: Option<&str>,
        sign: impl FnOnce(Builder) -> Builder,
    ) -> anyhow::Result<Self> {
        let builder = Octocrab::builder().base_uri(url).map_err(|_| anyhow!("`api_url` is not a URL"))?;
        Ok(Self::new(sign(builder).build_with_reqwest(http.clone())?, credential.map(str::to_owned)))
    }

    fn new(octocrab: Octocrab, credential: Option<String>) -> Self {
        Self { octocrab, credential, pace: Mutex::default(), cache: Mutex::default() }
    }

    pub fn for_installation(&self, id: u64) -> anyhow::Result<Self> {
        Ok(Self::new(self.octocrab.installation(id.into())?, Some(format!("installation-{id}"))))
    }

    pub fn has_requests_to_spare(&self) -> bool {
        lock(&self.pace).has_requests_to_spare(clock::steady())
    }

    pub async fn get<T: Serialize + DeserializeOwned>(&self, route: &str) -> anyhow::Result<T> {
        self.wait_for_turn(false).await?;
        let cached = lock(&self.cache).get(route).cloned();
        let mut request = Request::get(route);
        if let Some(cached) = &cached {
            request = request.header(header::IF_NONE_MATCH, &cached.etag);
        }
        let (status, etag, body) =
            self.exchange(request, None).await.with_context(|| format!("cannot read {route}"))?;
        let (etag, body) = match cached.filter(|_| status == StatusCode::NOT_MODIFIED) {
            Some(cached) => (Some(cached.etag), cached.json),
            None => (etag, body),
        };
        let value: T =
            serde_json::from_str(&body).with_context(|| format!("GitHub's answer to {route} is not as documented"))?;
        if let Some(etag) = etag {
            let (mut cache, now) = (lock(&self.cache), clock::steady());
            if cache.len() == cache.capacity() {
                cache.retain(|_, cached| now < cached.used_at + CACHED_FOR);
            }
            cache.insert(route.to_owned(), Cached { etag, json: serde_json::to_string(&value)?, used_at: now });
        }
        Ok(value)
    }

    /// Pages are asked for by number, since an unchanged page does not say whether another now follows it.
    pub async fn list<P: Serialize + DeserializeOwned, T>(
        &self,
        route: &str,
        items: fn(P) -> Vec<T>,
    ) -> anyhow::Result<Vec<T>> {
        let (mut all, joint) = (Vec::new(), if route.contains('?') { '&' } else { '?' });
        for page in 1..=MAX_PAGES {
            all.append(&mut items(self.get(&format!("{route}{joint}per_page={PAGE}&page={page}")).await?));
            if all.len() < page * PAGE {
                return Ok(all);
            }
        }
        bail!("{route} lists more than the limit of {} items", MAX_PAGES * PAGE)
    }

    /// A request that creates or changes content. After an error, nobody knows whether it took effect.
    pub async fn write<T: DeserializeOwned>(&self, method: Method, route: &str, body: &Value) -> anyhow::Result<T> {
        self.wait_for_turn(true).await?;
        self.exchange_json(method, route, body).await
    }

    /// A request with a body that creates no content.
    pub async fn send<T: DeserializeOwned>(&self, method: Method, route: &str, body: &Value) -> anyhow::Result<T> {
        self.wait_for_turn(false).await?;
        self.exchange_json(method, route, body).await
    }

    async fn exchange_json<T: DeserializeOwned>(&self, method: Method, route: &str, body: &Value) -> anyhow::Result<T> {
        let exchanged = self.exchange(Request::builder().method(method).uri(route), Some(body)).await;
        Ok(serde_json::from_str(&exchanged.with_context(|| format!("cannot write to {route}"))?.2)?)
    }

    async fn wait_for_turn(&self, is_write: bool) -> Result<(), Limited> {
        loop {
            let now = clock::steady();
            let Err(turn) = lock(&self.pace).take_turn(is_write, now) else { return Ok(()) };
            if now + LONGEST_WAIT < turn {
                return Err(Limited(turn));
            }
            tokio::time::sleep(now.duration_until(turn).unsigned_abs()).await;
        }
    }

    async fn exchange(
        &self,
        request: axum::http::request::Builder,
        body: Option<&Value>,
    ) -> anyhow::Result<(StatusCode, Option<HeaderValue>, String)> {
        let exchange = async {
            let response = self.octocrab.execute(self.octocrab.build_request(request, body)?).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            octocrab::Result::Ok((status, headers, self.octocrab.body_to_string(response).await?))
        };
        let exchanged =
            tokio::time::timeout(DEADLINE, exchange).await.context("GitHub did not answer in 30 seconds")?;
        // Octocrab's messages end in a backtrace.
        let root_cause = |error: octocrab::Error| {
            anyhow::Error::from(error).root_cause().to_string().lines().next().unwrap_or_default().to_owned()
        };
        let (status, headers, body) =
            exchanged.map_err(|error| anyhow!("cannot reach GitHub ({})", root_cause(error)))?;

        if let Some(remaining) = headers.get("x-ratelimit-remaining").and_then(|left| left.to_str().ok()?.parse().ok())
            && let Some(credential) = &self.credential
        {
            let help = "What is left of GitHub's hourly limit, as it last said.";
            set_gauge("brake1_github_requests_remaining", help, &[("credential", credential)], remaining);
        }
        if let Some(until) = lock(&self.pace).observe(status, &headers, &body, clock::steady()) {
            bail!(Limited(until));
        }
        if !status.is_success() && status != StatusCode::NOT_MODIFIED {
            let said = serde_json::from_str::<Value>(&body).unwrap_or_default();
            bail!(Refused { status, message: text::shorten(said["message"].as_str().unwrap_or("no message"), 300) });
        }
        Ok((status, headers.get(header::ETAG).cloned(), body))
    }
}
