//! brake1's side: the real scheduler and the real worker, each in a process of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use brake1_common::{amqp::Broker, ids::ReviewId, telemetry::Metrics};
use brake1_scheduler::{
    config::Config,
    planner::{Forges, Planner, Wanted},
    store::RedisStore,
    view::{Phase, Status},
    writer::{Handle, Scope, Writer},
};
use brake1_testing::{amqp_url, redis_url};
use tokio::task::JoinSet;

use crate::{
    Load, Measured,
    no_ops::{NoEvaluator, NoForge},
};

const REPOSITORIES: u64 = 100;
/// Budgets are on, and too large to run out.
const CONFIG: &str =
    "[pools.default]\nkind = 'command'\ncommand = ['unused']\nconcurrency = 4096\n[[budgets]]\nusd = 1e9";

fn config() -> Config {
    Config::parse("the benchmark's configuration", CONFIG.as_bytes(), "/".into()).unwrap()
}

fn one_pool() -> brake1_common::amqp::PoolNames {
    tokio::sync::watch::channel(vec![Default::default()]).1
}

fn broker(prefix: &str) -> Broker {
    Broker::new(&amqp_url().into(), prefix, config().settings.lease).unwrap()
}

pub async fn worker(prefix: &str, load: Load) {
    let (link, carrier) = broker(prefix).link_worker(one_pool(), load.in_flight * 6);
    let _metrics = Metrics::install().unwrap();
    tokio::spawn(carrier);
    tokio::spawn(brake1_worker::serve(link, NoEvaluator, config().settings.lease, Default::default()));
}

#[derive(Clone)]
pub struct Scheduler {
    pub handle: Handle,
    pub store: RedisStore,
    forge: Arc<NoForge>,
}

impl Scheduler {
    pub async fn start(prefix: &str) -> Self {
        let (config, forge) = (config(), Arc::<NoForge>::default());
        let mut store = RedisStore::connect(&redis_url().into(), prefix, config.settings.lease).await.unwrap();
        assert!(store.durability_gaps().await.is_empty());
        let (link, carrier) = broker(prefix).link_scheduler(one_pool(), store.acquire_lease("").await);
        let planner = Arc::new(Planner::new(config, Forges { branches: forge.clone(), pulls: None }, None).unwrap());
        let (writer, handle) =
            Writer::load(planner.for_good(), Arc::new(store.clone()), link, Scope::Fleet, None).await.unwrap();
        let (writer, lease) = (writer.reading_through(forge.clone()), store.clone());
        tokio::spawn(carrier);
        tokio::spawn(async move { lease.keep_lease().await });
        tokio::spawn(async move { writer.run(Default::default()).await.unwrap() });
        Self { handle, store, forge }
    }

    /// A review of a new branch, from its opening until the scheduler has stored its pass.
    pub async fn round(&self) -> Status {
        let name = uuid::Uuid::new_v4();
        let repo = format!("https://forge.invalid/org/{}", name.as_u64_pair().0 % REPOSITORIES);
        let mut status =
            self.handle.open(&Wanted { repo, head: Some(name.to_string()), ..Wanted::default() }).await.unwrap();
        while status.state != Phase::Passed {
            status = self.handle.watch(&status.id, None).await.unwrap();
        }
        assert_eq!((status.rounds[0].verdicts, status.jobs.len()), (3, 3));
        status
    }

    /// As after a merge.
    pub async fn close(&self, branch: String, id: &ReviewId) {
        self.forge.merged.lock().unwrap().insert(branch);
        assert_eq!(self.handle.status(id).await.unwrap().state, Phase::Closed);
    }

    /// Keeps that many rounds under way for as long as `goes_on` says, which hears of each that has ended.
    pub async fn keep_busy(&self, in_flight: usize, closes: bool, goes_on: impl Fn() -> bool + Clone + Send + 'static) {
        let mut loops = JoinSet::new();
        for (scheduler, goes_on) in std::iter::repeat_n((self.clone(), goes_on), in_flight) {
            loops.spawn(async move {
                loop {
                    let Status { id, branch, .. } = scheduler.round().await;
                    if closes {
                        scheduler.close(branch, &id).await;
                    }
                    if !goes_on() {
                        return;
                    }
                }
            });
        }
        loops.join_all().await;
    }

    pub async fn measure(&self, load: Load) -> Measured {
        let from = Instant::now() + Duration::from_secs(load.warm_up);
        let (until, counted) = (from + Duration::from_secs(load.seconds), Arc::new(AtomicU64::new(0)));
        let counter = counted.clone();
        let count = move || {
            counter.fetch_add((from..until).contains(&Instant::now()).into(), Ordering::Relaxed);
            Instant::now() < until
        };
        self.keep_busy(load.in_flight, true, count).await;
        let mut idle_ms = Vec::new();
        while idle_ms.len() < load.idle_rounds {
            let start = Instant::now();
            let Status { id, branch, .. } = self.round().await;
            idle_ms.push(start.elapsed().as_secs_f64() * 1e3);
            self.close(branch, &id).await;
        }
        Measured { rounds_per_second: counted.load(Ordering::Relaxed) as f64 / load.seconds as f64, idle_ms }
    }
}
