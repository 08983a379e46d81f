//! The long-running commands: `scheduler`, `worker` and `serve`.

use std::{
    convert::Infallible,
    net::SocketAddr,
    num::NonZeroU16,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use axum::routing::get;
use brake1_common::{
    amqp::{Broker, PoolNames},
    git::{CacheBound, Mirrors},
    ids::PoolName,
    link::{self, WorkerLink},
    telemetry::Metrics,
};
use brake1_scheduler::{
    config::{Config, GithubConfig},
    store::{RedisStore, SqliteStore},
    writer::{Handle, Scope},
};
use brake1_worker::{CHECKOUTS, ReadyPools, Runner, Shutdown, Source, Workspace};
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    args::Global,
    dirs::{self, LockedDir},
    front::{Front, bind},
    reload::Reloads,
    signals::Signals,
};

/// A service listens for its signals first, so that none ends it while it starts.
fn start(global: &Global) -> anyhow::Result<(Signals, Reloads, Config, Metrics)> {
    Ok((Signals::listen()?, Reloads::listen(global)?, dirs::load_config(global)?, Metrics::install()?))
}

pub async fn scheduler(global: &Global) -> anyhow::Result<()> {
    let (signals, reloads, config, metrics) = start(global)?;
    let (broker, pools) = (broker(&config).await?, watch::Sender::new(pool_names(&config)));
    let store = RedisStore::connect(&config.store.url("Redis")?, &config.store.prefix, config.settings.lease).await?;
    for gap in store.durability_gaps().await {
        tracing::warn!("{}, or a crash of Redis can lose verdicts that were paid for", gap.advice);
    }
    let cache = LockedDir::first_free(&dirs::cache_dir(config.scheduler.data_dir.as_deref())?, "scheduler")?;
    let mirrors = mirrors(&cache, config.scheduler.cache_gb, &config);
    let front = Front::bind(&config, mirrors, metrics, Some(store.clone())).await?;
    let reloadable = front.reloadable.clone();
    let reload = |new: &Config| reloadable.reload(new).map(|()| set_pools(&pools, new));
    tokio::select! {
        ended = stand_by_and_write(front, store, &broker, pools.subscribe(), config.settings.lease, signals) => ended,
        never = reloads.follow(&config, reload) => match never {},
    }
}

async fn stand_by_and_write(
    front: Front,
    mut store: RedisStore,
    broker: &Broker,
    pools: PoolNames,
    lease: Duration,
    mut signals: Signals,
) -> anyhow::Result<()> {
    let (own_url, as_standby) = (advertised_url(front.address)?, store.clone());
    let fence = tokio::select! {
        fence = store.acquire_lease(&own_url) => fence,
        never = offer_to_take_over(&as_standby, broker, lease) => match never {},
        () = signals.next() => return Ok(()),
    };
    tracing::info!("holding the lease as {own_url}");
    let ((link, carrier), stop, handle) =
        (broker.link_scheduler(pools, fence), CancellationToken::new(), front.handle.clone());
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
        () = until_a_standby_would_do_better(&handle, &store, lease) => {
            Err(anyhow!("this scheduler cannot reach RabbitMQ and a standby can, so it lets go of the lease"))
        }
        never = stop_at_signal => never,
    };
    store.release_lease().await;
    let_finish(carrier).await?;
    result
}

async fn offer_to_take_over(store: &RedisStore, broker: &Broker, lease: Duration) -> Infallible {
    loop {
        tokio::time::sleep(lease / 3).await;
        if broker.takes_messages().await {
            store.offer_to_take_over().await;
        }
    }
}

/// When RabbitMQ is down for all, the writer stays, so that requests are still answered. An offer from before that, or one
/// that comes just before the writer hears again, does not last for a whole lease.
async fn until_a_standby_would_do_better(handle: &OnceLock<Handle>, store: &RedisStore, lease: Duration) {
    // Beats are added up, so that the time for which this process was frozen does not count.
    let (beat, mut cut_off_for) = (link::beat_interval(lease), Duration::ZERO);
    while cut_off_for <= lease {
        tokio::time::sleep(beat).await;
        let should_stay = handle.get().is_none_or(Handle::hears_its_queue) || !store.has_standby().await;
        cut_off_for = if should_stay { Duration::ZERO } else { cut_off_for + beat };
    }
}

pub async fn worker(global: &Global, concurrency: usize) -> anyhow::Result<()> {
    let (signals, reloads, config, metrics) = start(global)?;
    let pools = watch::Sender::new(pool_names(&config));
    let (link, carrier) = broker(&config).await?.link_worker(pools.subscribe(), concurrency);
    let cache = LockedDir::first_free(&dirs::cache_dir(config.worker.data_dir.as_deref())?, "worker")?;
    let runner = runner(&config, &cache, mirrors(&cache, config.worker.cache_gb, &config)).await?;
    let listener =
        bind(config.worker.listen, "worker metrics", "`listen` under [worker], where port 0 picks one").await?;
    let routes = axum::Router::new().route("/healthz", get(async || "ok\n"));
    let reload = |new: &Config| {
        runner.reload(ready_pools(new)?);
        set_pools(&pools, new);
        Ok(())
    };
    let mut carrier = tokio::spawn(carrier);
    tokio::select! {
        () = work(link, runner.clone(), &config, signals) => {}
        served = metrics.serve(listener, routes, || async {}) => served?,
        carried = &mut carrier => return carried.context("the link to RabbitMQ failed"),
        never = reloads.follow(&config, reload) => match never {},
    }
    let_finish(carrier).await
}

/// A carrier ends by itself once its last messages are confirmed, unless the broker is away.
async fn let_finish(carrier: JoinHandle<()>) -> anyhow::Result<()> {
    let finished = tokio::time::timeout(Duration::from_secs(2), carrier).await;
    finished.unwrap_or(Ok(())).context("the link to RabbitMQ failed")
}

pub async fn serve(global: &Global, concurrency: Option<usize>) -> anyhow::Result<()> {
    let (signals, reloads, config, metrics) = start(global)?;
    let path = dirs::data_dir(config.scheduler.data_dir.as_deref())?;
    let in_use = || format!("another `brake1 serve` uses {}; stop it, or set another `data_dir`", path.display());
    let dir = LockedDir::try_take(&path)?.with_context(in_use)?;
    let store = Arc::new(SqliteStore::open(&dir.path.join(dirs::DATABASE))?);
    let mirrors = mirrors(&dir, config.scheduler.cache_gb, &config);
    let runner = runner(&config, &dir, mirrors.clone()).await?;
    let front = Front::bind(&config, mirrors, metrics, None).await?;

    let (scheduler_link, worker_link, carrier) = link::in_process(concurrency.unwrap_or(config.settings.concurrency()));
    let (stop, reloadable, widen) = (CancellationToken::new(), front.reloadable.clone(), worker_link.widener());
    let reload = |new: &Config| {
        let pools = ready_pools(new)?;
        reloadable.reload(new)?;
        runner.reload(pools);
        widen(concurrency.unwrap_or(new.settings.concurrency()));
        Ok(())
    };
    let schedule = front.run(store, scheduler_link, Scope::Server, stop.clone());
    let work_then_stop = async {
        tokio::join!(carrier, async {
            work(worker_link, runner.clone(), &config, signals).await;
            stop.cancel();
        });
        Ok(())
    };
    tokio::select! {
        ended = async { tokio::try_join!(schedule, work_then_stop) } => ended.map(drop),
        never = reloads.follow(&config, reload) => match never {},
    }
}

/// Returns the broker once the pools' queues are declared.
pub async fn broker(config: &Config) -> anyhow::Result<Broker> {
    let broker = Broker::new(&config.queue.url("RabbitMQ")?, &config.queue.prefix, config.settings.lease)?;
    broker.check(&pool_names(config)).await?;
    Ok(broker)
}

fn pool_names(config: &Config) -> Vec<PoolName> {
    config.settings.pools.keys().cloned().collect()
}

fn set_pools(pools: &watch::Sender<Vec<PoolName>>, config: &Config) {
    pools.send_if_modified(|names| std::mem::replace(names, pool_names(config)) != *names);
}

fn ready_pools(config: &Config) -> anyhow::Result<ReadyPools> {
    ReadyPools::new(&config.settings.pools, &config.dir).checked()
}

fn mirrors(cache: &LockedDir, gigabytes: NonZeroU16, config: &Config) -> Arc<Mirrors> {
    let bound = CacheBound { bytes: u64::from(gigabytes.get()) * 1_000_000_000, checkouts: cache.path.join(CHECKOUTS) };
    Arc::new(Mirrors::new(cache.path.join("repos")).within(bound).with_fetch_timeout(config.fetch_timeout))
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
    Ok(Runner::new(workspace, ready_pools(config)?))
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
