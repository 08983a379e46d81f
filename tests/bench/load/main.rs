//! The whole product under load, with only the model replaced. `docs/benchmarks.md` gives the method.

#[path = "../generated.rs"]
mod generated;
mod provider;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use brake1_testing::{Mode, Repo, Setup, World, peak_megabytes};
use clap::{Parser, ValueEnum};
use serde_json::json;
use tokio::runtime::Runtime;

use self::provider::{Provider, TURNS};

const REPOSITORIES: usize = 4;
const RULES_KB: usize = 150;
/// A changed line brings about 100 bytes of diff with its context, so these are diffs of 5 to 400 KB.
const DIFF_LINES: [usize; 7] = [50, 100, 200, 450, 1_000, 2_000, 4_000];
const CLIENTS: usize = 8;
const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Parser)]
struct Args {
    /// By default, all of them
    cases: Vec<Case>,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    Rate,
    Wide,
    Overloads,
    Idle,
}

/// A scheduler and one worker.
struct Fleet {
    world: World,
    provider: Arc<Provider>,
    repos: Vec<Repo>,
    passed: u64,
}

impl Fleet {
    fn new(runtime: &Runtime, places: usize, turn: Duration, overloads: f64) -> Self {
        let (config, pool) = ("[[budgets]]\nusd = 100000.0".into(), format!("concurrency = {places}"));
        let setup = Mode::Fleet.with_kind("anthropic");
        let mut world = World::new(Setup { config, pool, retry_delay: "10s", lease: "30s", workers: 0, ..setup });
        let provider;
        (provider, world.model.url) = Provider::start(runtime, turn, overloads);
        world.write_config();
        world.start_worker(places);
        let repos = Vec::from_iter((0..REPOSITORIES).map(|number| Repo::init(world.path(&format!("repo-{number}")))));
        repos.iter().for_each(|repo| generated::main_branch(repo, RULES_KB));
        Self { world, provider, repos, passed: 0 }
    }

    /// Makes the branches, asks for all their reviews, and returns the time until the last has passed.
    fn review(&mut self, count: usize, sizes: &[usize]) -> Duration {
        let wanted = Vec::from_iter((self.passed as usize..).take(count).map(|number| {
            let (repo, branch) = (&self.repos[number % self.repos.len()], format!("change-{number}"));
            generated::change(repo, &branch, sizes[number % sizes.len()]);
            json!({ "repo": repo.url(), "head": branch })
        }));
        let (world, started) = (&self.world, Instant::now());
        let ask = |wanted| {
            let (code, reply) = world.post("/api/v1/reviews", "author-secret", wanted);
            assert!(code < 300, "{reply}");
        };
        thread::scope(|scope| {
            for client in 0..CLIENTS {
                let own = wanted.iter().skip(client).step_by(CLIENTS);
                scope.spawn(|| own.for_each(ask));
            }
        });
        self.passed += count as u64;
        while World::metric(&world.metrics_url, &["brake1_reviews", "passed"]) < self.passed {
            assert!(started.elapsed() < PATIENCE, "{}", world.scheduler.as_ref().unwrap().log());
            thread::sleep(Duration::from_millis(250));
        }
        started.elapsed()
    }
}

fn under_load(runtime: &Runtime, reviews: usize, places: usize, turn: Duration, overloads: f64) {
    let mut fleet = Fleet::new(runtime, places, turn, overloads);
    let seconds = fleet.review(reviews, &DIFF_LINES).as_secs_f64();
    let [scheduler, worker] =
        [fleet.world.scheduler.as_ref().unwrap(), &fleet.world.workers[0]].map(|own| peak_megabytes(own.id()));
    println!(
        "{reviews} reviews, {places} places, jobs of {:?}, {:.0}% overloads: {seconds:.1} s, {:.1} rounds a second, \
         {:.0}% of places in use, scheduler {scheduler:.0} MB, worker {worker:.0} MB",
        turn * TURNS as u32,
        overloads * 100.0,
        reviews as f64 / seconds,
        fleet.provider.mean_open() / places as f64 * 100.0,
    );
}

/// One round in a repository that takes 0.6 s to connect to, five times over.
fn beside_idle_reviews(runtime: &Runtime, idle: usize) {
    let mut fleet = Fleet::new(runtime, 12, Duration::ZERO, 0.0);
    fleet.repos.truncate(1);
    fleet.review(idle, &DIFF_LINES[..1]);
    fleet.world.setup.env = fleet.world.remote_behind("sleep 0.6; connect");
    fleet.world.restart_scheduler();
    fleet.world.workers.clear();
    fleet.world.start_worker(12);
    let times = [(); 5].map(|()| format!("{:.1}", fleet.review(1, &DIFF_LINES[..1]).as_secs_f64()));
    println!("one round on a slow remote, beside {idle} idle reviews: {} s", times.join(", "));
}

fn main() {
    let (Args { cases, .. }, runtime) = (Args::parse(), &Runtime::new().unwrap());
    println!("The provider and its model are simulated.");
    for case in if cases.is_empty() { Case::value_variants() } else { &cases } {
        match case {
            Case::Rate => under_load(runtime, 280, 60, Duration::ZERO, 0.0),
            Case::Wide => under_load(runtime, 560, 500, Duration::from_secs(15), 0.0),
            Case::Overloads => {
                [0.0, 0.05].into_iter().for_each(|share| under_load(runtime, 28, 12, Duration::from_secs(2), share));
            }
            Case::Idle => [1, 300].into_iter().for_each(|idle| beside_idle_reviews(runtime, idle)),
        }
    }
}
