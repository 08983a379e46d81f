//! A scheduler with all that faces outward: the API, the metrics and GitHub.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context as _;
use axum::Router;
use brake1_common::{git::Mirrors, link::SchedulerLink, telemetry::Metrics};
use brake1_scheduler::{
    config::{Budget, Config, Secret},
    forge::{
        git::RemoteRepos,
        github::{GitHub, Intake, Publisher, SignIn},
    },
    http::{self, Forwarder, Tokens},
    planner::{Forges, Planner},
    store::{RedisStore, Store},
    writer::{self, Handle, Notifier, Scope, Writer},
};
use futures_util::future::OptionFuture;
use secrecy::SecretString;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub async fn bind(address: SocketAddr, what: &str, key: &str) -> anyhow::Result<TcpListener> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; change {key}"))?;
    tracing::info!("{what} on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// The front is set up early, so that a bad address, token or key is told before anything runs. It answers as a standby until then.
pub struct Front {
    pub address: SocketAddr,
    pub reloadable: Reloadable,
    webhook_secret: Option<SecretString>,
    sign_in: Option<Arc<SignIn>>,
    notifier: Option<Arc<Notifier>>,
    retention: Duration,
    forwarder: Forwarder,
    /// There is none until this scheduler is the writer.
    pub handle: Arc<OnceLock<Handle>>,
    parts: JoinSet<anyhow::Result<()>>,
}

/// What a scheduler replaces when it reloads its configuration, as a standby too.
#[derive(Clone)]
pub struct Reloadable {
    planners: watch::Sender<Arc<Planner>>,
    github: Option<Arc<GitHub>>,
    mirrors: Arc<Mirrors>,
    tokens: Tokens,
}

impl Reloadable {
    pub fn reload(&self, config: &Config) -> anyhow::Result<()> {
        let (tokens, planner) =
            (Tokens::read(&config.scheduler.tokens)?, planner(config, &self.mirrors, self.github.clone())?);
        self.tokens.replace_with(&tokens);
        self.github.iter().for_each(|github| github.allow(config.scheduler.repos.clone()));
        self.planners.send_replace(planner);
        Ok(())
    }
}

fn planner(config: &Config, mirrors: &Arc<Mirrors>, github: Option<Arc<GitHub>>) -> anyhow::Result<Arc<Planner>> {
    gaps(config).iter().for_each(|gap| tracing::warn!("{gap}"));
    let (branches, mut config) = (Arc::new(RemoteRepos::new(&config.scheduler, mirrors.clone())), config.clone());
    config.settings.budgets.extend(config.settings.budgets.is_empty().then_some(Budget::DEFAULT));
    Planner::new(config, Forges { branches, pulls: github.map(|github| github as _) }, None).map(Arc::new)
}

/// What a server can start with, but its operator should know.
pub fn gaps(config: &Config) -> Vec<String> {
    let (scheduler, mut gaps) = (&config.scheduler, Vec::new());
    if scheduler.repos.is_empty() || (scheduler.tokens.is_empty() && config.github.is_none()) {
        gaps.push("nothing can be reviewed until [scheduler] has `repos`, and there are `tokens` or a [github]".into());
    }
    if config.settings.budgets.is_empty() {
        let limit = Budget::DEFAULT.limit;
        gaps.push(format!("no budget is configured, so all repositories share one of {limit} a day; add [[budgets]]"));
    }
    for (name, pool) in config.settings.pools.iter().filter(|(_, pool)| pool.price_is_assumed) {
        let model = &pool.model;
        gaps.push(format!(
            "{model} has no known price, so `{name}` is billed as the dearest of its class; set `price`"
        ));
    }
    gaps
}

impl Front {
    pub async fn bind(
        config: &Config,
        mirrors: Arc<Mirrors>,
        metrics: Metrics,
        fleet: Option<RedisStore>,
    ) -> anyhow::Result<Self> {
        let scheduler = &config.scheduler;
        let connect = |github| GitHub::new(github, Some(scheduler.repos.clone()), mirrors.clone()).map(Arc::new);
        let github = config.github.clone().map(connect).transpose()?;
        let webhook_secret = config.github.as_ref().and_then(|github| github.webhook_secret.as_ref());
        let webhook_secret = webhook_secret.map(Secret::read).transpose().context("the webhook has no secret")?;
        let sign_in = github.as_ref().map(SignIn::new).transpose()?.flatten();
        let notifier = |variable| Notifier::from_env(variable, scheduler.public_url.clone()).map(Arc::new);
        let notifier = scheduler.notify_url_env.as_deref().map(notifier).transpose()?;
        let planners = watch::Sender::new(planner(config, &mirrors, github.clone())?);
        let reloadable = Reloadable { planners, github, mirrors, tokens: Tokens::read(&scheduler.tokens)? };

        let api = bind(scheduler.listen, "API", "`listen` under [scheduler]").await?;
        let scraped = bind(scheduler.metrics_listen, "metrics", "`metrics_listen` under [scheduler]").await?;
        let (address, forwarder, handle) =
            (api.local_addr()?, Forwarder::new(fleet)?, Arc::<OnceLock<Handle>>::default());
        let (mut parts, once_writer) = (JoinSet::new(), handle.clone());
        parts.spawn(forwarder.clone().serve(api));
        parts.spawn(metrics.serve(scraped, Router::new(), move || http::refresh_gauges(once_writer.get().cloned())));
        Ok(Self {
            address,
            reloadable,
            webhook_secret,
            sign_in,
            notifier,
            retention: scheduler.retention(),
            forwarder,
            handle,
            parts,
        })
    }

    /// Ends with the first of its parts that does.
    pub async fn run(
        self,
        store: Arc<dyn Store>,
        link: SchedulerLink,
        scope: Scope,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let Reloadable { planners, github, tokens, .. } = self.reloadable;
        let (writer, handle) =
            Writer::load(planners.subscribe(), store.clone(), link, scope, self.notifier.clone()).await?;
        let (mut parts, mut routes) = (self.parts, http::routes(handle.clone(), tokens, self.sign_in));
        parts.spawn(writer.run(stop));
        parts.spawn(writer::keep_archive(handle.clone()));
        parts.spawn(writer::forget_after(handle.clone(), self.retention));
        if let Some(notifier) = self.notifier {
            parts.spawn(notifier.run(store));
        }
        let mut follow_github = OptionFuture::from(None);
        if let Some(github) = github {
            let publisher = Publisher::new(github.clone(), handle.clone());
            let (intake, take_hints) = Intake::start(github, handle.clone(), publisher.clone());
            routes = routes.merge(self.webhook_secret.map(|secret| http::webhook(intake, secret)).unwrap_or_default());
            follow_github = Some(take_hints).into();
            parts.spawn(async move { publisher.run().await });
        }
        self.handle.get_or_init(|| handle);
        self.forwarder.open(routes);
        tokio::select! {
            Some(ended) = parts.join_next() => ended?,
            Some(ended) = follow_github => ended,
        }
    }
}
