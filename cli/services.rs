//! The long-running commands: `scheduler`, `worker` and `serve`.

use std::{net::SocketAddr, num::NonZeroU16, sync::Arc, time::Duration};

use anyhow::Context as _;
use axum::routing::get;
use brake1_common::{
    amqp::Broker,
    git::{CacheBound, Mirrors},
    ids::PoolName,
    link::{self, WorkerLink},
    telemetry::Metrics,
};
use brake1_scheduler::{
    config::{Config, GithubConfig},
    store::{RedisStore, SqliteStore},
    writer::Scope,
};
use brake1_worker::{CHECKOUTS, Runner, Shutdown, Source, Workspace};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    args::Global,
    dirs::{self, LockedDir},
    front::{Front, bind},
    signals::Signals,
};

pub async fn scheduler(global: &Global) -> anyhow::Result<()> {
    let (config, mut signals, metrics) = (dirs::load_config(global)?, Signals::listen()?, Metrics::install()?);
    let lease = config.settings.lease;
    let (broker, pools) = broker(&config).await?;
    let mut store = RedisStore::connect(&config.store.url("Redis")?, &config.store.prefix, lease).await?;
    for gap in store.durability_gaps().await {
        tracing::warn!("{}, or a crash of Redis can lose verdicts that were paid for", gap.advice);
    }
    let cache = LockedDir::first_free(&dirs::cache_dir(config.scheduler.data_dir.as_deref())?, "scheduler")?;
    let front = Front::bind(&config, mirrors(&cache, config.scheduler.cache_gb), metrics, Some(store.clone())).await?;
    let own_url = advertised_url(front.address)?;
    let fence = tokio::select! {
        fence = store.acquire_lease(&own_url) => fence,
        () = signals.next() => return Ok(()),
    };
    tracing::info!("holding the lease as {own_url}");
    let (link, carrier) = broker.link_scheduler(pools, fence);

    let stop = CancellationToken::new();
    let schedule = front.run(Arc::new(store.clone()), link, Scope::Fleet, stop.clone());
    let stop_at_signal = async {
        signals.next().await;
        stop.cancel();
        std::future::pending().await
    };
    let carrier = tokio::spawn(carrier);
    let result = tokio::select! {
        result = schedule => result,
        fenced = store.keep_lease() => Err(fenced.into()),
        never = stop_at_signal => never,
    };
    store.release_lease().await;
    let_finish(carrier).await?;
    result
}

pub async fn worker(global: &Global, concurrency: usize) -> anyhow::Result<()> {
    let (config, signals, metrics) = (dirs::load_config(global)?, Signals::listen()?, Metrics::install()?);
    let (broker, pools) = broker(&config).await?;
    let (link, carrier) = broker.link_worker(pools, concurrency);
    let cache = LockedDir::first_free(&dirs::cache_dir(config.worker.data_dir.as_deref())?, "worker")?;
    let runner = runner(&config, &cache, mirrors(&cache, config.worker.cache_gb)).await?;
    let listener =
        bind(config.worker.listen, "worker metrics", "`listen` under [worker], where port 0 picks one").await?;
    let routes = axum::Router::new().route("/healthz", get(async || "ok\n"));

    let mut carrier = tokio::spawn(carrier);
    tokio::select! {
        () = work(link, runner, &config, signals) => {}
        served = metrics.serve(listener, routes, || async {}) => served?,
        carried = &mut carrier => return carried.context("the link to RabbitMQ failed"),
    }
    let_finish(carrier).await
}

/// A carrier ends by itself once its last messages are confirmed, unless the broker is away.
async fn let_finish(carrier: JoinHandle<()>) -> anyhow::Result<()> {
    let finished = tokio::time::timeout(Duration::from_secs(2), carrier).await;
    finished.unwrap_or(Ok(())).context("the link to RabbitMQ failed")
}

pub async fn serve(global: &Global, concurrency: Option<usize>) -> anyhow::Result<()> {
    let (config, signals, metrics) = (dirs::load_config(global)?, Signals::listen()?, Metrics::install()?);
    let path = dirs::data_dir(config.scheduler.data_dir.as_deref())?;
    let in_use = || format!("another `brake1 serve` uses {}; stop it, or set another `data_dir`", path.display());
    let dir = LockedDir::try_take(&path)?.with_context(in_use)?;
    let store = Arc::new(SqliteStore::open(&dir.path.join(dirs::DATABASE))?);
    let mirrors = mirrors(&dir, config.scheduler.cache_gb);
    let runner = runner(&config, &dir, mirrors.clone()).await?;
    let front = Front::bind(&config, mirrors, metrics, None).await?;

    let (scheduler_link, worker_link, carrier) = link::in_process(concurrency.unwrap_or(config.settings.concurrency()));
    let stop = CancellationToken::new();
    let schedule = front.run(store, scheduler_link, Scope::Server, stop.clone());
    let work_then_stop = async {
        tokio::join!(carrier, async {
            work(worker_link, runner, &config, signals).await;
            stop.cancel();
        });
        Ok(())
    };
    tokio::try_join!(schedule, work_then_stop).map(drop)
}

/// Returns the broker with the pools, whose queues it has declared.
pub async fn broker(config: &Config) -> anyhow::Result<(Broker, Vec<PoolName>)> {
    let broker = Broker::new(&config.queue.url("RabbitMQ")?, &config.queue.prefix, config.settings.lease)?;
    let pools: Vec<_> = config.settings.pools.keys().cloned().collect();
    broker.check(&pools).await?;
    Ok((broker, pools))
}

fn mirrors(cache: &LockedDir, gigabytes: NonZeroU16) -> Arc<Mirrors> {
    let bound = CacheBound { bytes: u64::from(gigabytes.get()) * 1_000_000_000, checkouts: cache.path.join(CHECKOUTS) };
    Arc::new(Mirrors::new(cache.path.join("repos")).within(bound))
}

/// Where standbys reach this scheduler. It is not in the configuration, which they share.
fn advertised_url(listening: SocketAddr) -> anyhow::Result<String> {
    let Some(url) = std::env::var("BRAKE1_ADVERTISE_URL").ok().filter(|url| !url.is_empty()) else {
        let by_name = format!("http://{}:{}", nix::unistd::gethostname()?.display(), listening.port());
        return Ok(if listening.ip().is_unspecified() { by_name } else { format!("http://{listening}") });
    };
    let origin = reqwest::Url::parse(&url).ok().map(|url| url.origin()).filter(|origin| origin.is_tuple());
    Ok(origin.context("BRAKE1_ADVERTISE_URL is not a URL such as http://10.0.0.5:8080")?.ascii_serialization())
}

async fn runner(config: &Config, cache: &LockedDir, mirrors: Arc<Mirrors>) -> anyhow::Result<Runner> {
    let workspace = Workspace::open(
        &cache.path,
        Source::Remote(mirrors, config.github.as_ref().and_then(GithubConfig::own_credential)),
    )
    .await?;
    let runner = Runner::new(workspace, &config.settings.pools, &config.dir);
    runner.check_pools()?;
    Ok(runner)
}

/// The first signal drains the worker, and a second stops its jobs too.
async fn work(link: WorkerLink, runner: Runner, config: &Config, mut signals: Signals) {
    let shutdown = Shutdown::default();
    let listen = async {
        signals.next().await;
        tracing::info!("draining: running jobs will finish, unless a second signal stops them");
        shutdown.drain.cancel();
        signals.next().await;
        shutdown.interrupt.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = brake1_worker::serve(link, runner, config.settings.lease, shutdown.clone()) => {}
        () = listen => {}
    }
}
