//! The operator's file, which can serve both scheduler and worker, and a repository's policy.

mod axes;
mod budget;
mod github;
mod glob;
pub mod policy;
mod pool_list;
mod repo_url;
mod secret;
mod services;
mod settings;
pub(crate) mod toml_file;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use brake1_common::{
    git::FETCH_TIMEOUT,
    ids::{Digest, PoolName},
    pool::{self, Pool, Usd, WrittenDuration},
    usage::Money,
};
use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use self::{
    budget::*, github::*, glob::Globs, pool_list::PoolList, repo_url::*, secret::*, services::*, settings::Settings,
};
use self::{
    policy::{Defaults, MAX_EVALUATORS, WrittenPolicy},
    toml_file::TomlFile,
};

const SHORTEST_LEASE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    pub apply: Apply,
    pub policy: Defaults,
    pub scheduler: SchedulerConfig,
    pub worker: WorkerConfig,
    pub github: Option<GithubConfig>,
    pub queue: Service,
    pub store: Service,
    /// Relative paths in the file start from here.
    pub dir: PathBuf,
    pub fetch_timeout: Duration,
    /// The file as it was written, to tell what a reload has changed.
    written: toml::Table,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Apply {
    #[default]
    Trusted,
    Never,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenConfig {
    floor: Option<Spanned<usize>>,
    apply: Apply,
    retry_delay: Option<WrittenDuration>,
    lease: Option<Spanned<WrittenDuration>>,
    fetch_timeout: Option<Spanned<WrittenDuration>>,
    max_review_usd: Option<Spanned<Usd>>,
    budgets: Vec<Spanned<Budget>>,
    policy: WrittenPolicy,
    scheduler: SchedulerConfig,
    worker: WorkerConfig,
    github: Option<Spanned<WrittenGithub>>,
    queue: WrittenService,
    store: WrittenService,
    pools: BTreeMap<PoolName, Spanned<Pool>>,
}

/// The operator's file as it was read, so that another process can be given the very same.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConfigFile {
    name: String,
    bytes: Vec<u8>,
    dir: OsString,
}

impl ConfigFile {
    /// With no file, every key has its default.
    pub fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else {
            return Ok(Self { name: "the built-in configuration".into(), bytes: Vec::new(), dir: "/".into() });
        };
        let name = path.display().to_string();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the configuration {name}"))?;
        Ok(Self { name, bytes, dir: std::path::absolute(path)?.parent().map(Into::into).unwrap_or_default() })
    }

    pub fn parse(&self) -> anyhow::Result<Config> {
        Config::parse(&self.name, &self.bytes, self.dir.clone().into())
    }
}

impl Config {
    pub fn parse(name: &str, bytes: &[u8], dir: PathBuf) -> anyhow::Result<Self> {
        let file = TomlFile::new(name, bytes)?;
        let mut written: WrittenConfig = file.parse()?;
        if let Some(floor) = written.floor.as_ref().filter(|floor| !(1..=MAX_EVALUATORS).contains(floor.get_ref())) {
            return Err(file.error_at(floor.span().start, &format!("`floor` must be from 1 to {MAX_EVALUATORS}")));
        }
        if let Some(lease) = written.lease.as_ref().filter(|lease| lease.get_ref().0 < SHORTEST_LEASE) {
            return Err(file.error_at(lease.span().start, "`lease` must be at least 100ms"));
        }
        if let Some(ceiling) = written.max_review_usd.as_ref().filter(|ceiling| ceiling.get_ref().0 == Money(0)) {
            return Err(
                file.error_at(ceiling.span().start, "`max_review_usd` must be above zero, or no round could open")
            );
        }
        if let Some(timeout) = written.fetch_timeout.as_ref().filter(|timeout| timeout.get_ref().0.is_zero()) {
            return Err(
                file.error_at(timeout.span().start, "`fetch_timeout` must be above zero, or no fetch could finish")
            );
        }
        check_fallbacks(&written.pools, &file)?;
        check_budgets(&written.budgets, &file)?;
        if written.pools.is_empty() {
            written.pools.insert(PoolName::default(), Spanned::new(0..0, toml::from_str(pool::unconfigured())?));
        }
        let token_files = written.scheduler.tokens.iter_mut().map(|token| &mut token.file);
        for path in token_files.chain([&mut written.scheduler.data_dir, &mut written.worker.data_dir]).flatten() {
            *path = dir.join(&path);
        }
        let lease = written.lease.map_or(Duration::from_secs(30), |lease| lease.get_ref().0);
        let resolve = |github: &Spanned<WrittenGithub>| {
            let resolved = github.get_ref().resolve(&dir, written.scheduler.public_url.clone());
            resolved.map_err(|fault| file.error_at(github.span().start, fault))
        };
        let github = written.github.as_ref().map(resolve).transpose()?;
        let timing = github.clone().unwrap_or_default();
        let table: toml::Table = file.parse()?;
        let settings = Settings {
            policy_digest: Digest::of(
                ["policy", "apply", "floor"].map(|key| serde_json::json!(table.get(key)).to_string()),
            ),
            sweep: timing.sweep,
            obeys_edits: !timing.author_bots.is_empty(),
            ci_quiet: timing.ci_quiet,
            ci_timeout: timing.ci_timeout,
            floor: written.floor.map_or(3, Spanned::into_inner),
            retry_delay: written.retry_delay.map_or(Duration::from_secs(10), |delay| delay.0),
            lease,
            watch_interval: lease / 6,
            max_review: written.max_review_usd.map_or(Money::from_usd(100.0), |usd| usd.get_ref().0),
            budgets: written.budgets.into_iter().map(Spanned::into_inner).collect(),
            pools: written.pools.into_iter().map(|(name, pool)| (name, pool.into_inner())).collect(),
        };
        Ok(Self {
            policy: Defaults::new(&written.policy, &file, &settings)?,
            settings,
            apply: written.apply,
            scheduler: written.scheduler,
            worker: written.worker,
            github,
            queue: written.queue.or("BRAKE1_AMQP_URL"),
            store: written.store.or("BRAKE1_REDIS_URL"),
            dir,
            fetch_timeout: written.fetch_timeout.map_or(FETCH_TIMEOUT, |timeout| timeout.get_ref().0),
            written: table,
        })
    }

    /// The keys whose values differ, such as `budgets`, `pools.spare` or `scheduler.listen`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let [own, others] = [self, other].map(Self::by_key);
        let keys: BTreeSet<_> = own.keys().chain(others.keys()).collect();
        keys.into_iter().filter(|key| own.get(*key) != others.get(*key)).cloned().collect()
    }

    fn by_key(&self) -> BTreeMap<String, &toml::Value> {
        let mut values = BTreeMap::new();
        for (key, value) in &self.written {
            match value.as_table().filter(|_| ["scheduler", "worker", "pools"].contains(&key.as_str())) {
                Some(table) => values.extend(table.iter().map(|(inner, value)| (format!("{key}.{inner}"), value))),
                None => drop(values.insert(key.clone(), value)),
            }
        }
        values
    }

    /// Whether a running service can take a new value of this key.
    pub fn is_reloaded(key: &str) -> bool {
        let keys = [
            "floor",
            "apply",
            "retry_delay",
            "max_review_usd",
            "budgets",
            "policy",
            "scheduler.repos",
            "scheduler.tokens",
        ];
        keys.contains(&key) || key.starts_with("pools.")
    }

    /// This configuration, with the timing that the service was started with.
    pub fn timed_as(mut self, started: &Self) -> Self {
        let Settings { lease, watch_interval, sweep, obeys_edits, ci_quiet, ci_timeout, .. } = started.settings;
        self.settings = Settings { lease, watch_interval, sweep, obeys_edits, ci_quiet, ci_timeout, ..self.settings };
        self
    }
}

fn check_fallbacks(pools: &BTreeMap<PoolName, Spanned<Pool>>, file: &TomlFile) -> anyhow::Result<()> {
    for (name, pool) in pools {
        let (mut chain, mut last) = (vec![name], pool);
        while let Some(next) = &last.get_ref().fallback {
            let fault = |fault: String| file.error_at(last.span().start, &fault);
            let is_circle = chain.contains(&next);
            chain.push(next);
            if is_circle {
                let circle = brake1_common::text::join(&chain, ", then ");
                return Err(fault(format!("the fallbacks lead in a circle ({circle}); remove one `fallback`")));
            }
            last = pools
                .get(next)
                .ok_or_else(|| fault(format!("the fallback `{next}` is no pool; add [pools.{next}]")))?;
        }
    }
    Ok(())
}

fn check_budgets(budgets: &[Spanned<Budget>], file: &TomlFile) -> anyhow::Result<()> {
    let mut seen = Vec::new();
    for budget in budgets {
        let key = (budget.get_ref().label(), budget.get_ref().per);
        if seen.contains(&key) {
            let fault = "another budget has the same `repos`, `per` and `window`; keep the one that should hold";
            return Err(file.error_at(budget.span().start, fault));
        }
        seen.push(key);
    }
    Ok(())
}
