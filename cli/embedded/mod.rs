//! Reviews with no server: the same scheduler and worker, on this machine and on SQLite.

mod attach;
mod background;
mod channel;
mod state_dirs;

use std::{
    cell::OnceCell,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow, bail, ensure};
use async_trait::async_trait;
use brake1_common::{
    git::{Git, Mirrors},
    ids::{Digest, PoolName, ReviewId, Sha},
    link::SchedulerLink,
};
use brake1_scheduler::{
    config::{Config, ConfigFile, GithubConfig, Role},
    forge::{git::LocalRepo, github::GitHub},
    planner::{DryRun, Forge, Forges, Found, Named, Planner, PolicyFile, PolicyInForce, PullName, Wanted},
    report::{Query, Report},
    rules::{
        PoolOrder,
        reads::{Skip, Subject},
        review::{Actor, Move, MoveKind, Refusal},
    },
    store::{SqliteStore, Store, StoredReview},
    view::{Overview, Status, Transcripts, WantedJobs, words::short_name},
    writer::{Error, Handle, Listing, Scope, Writer},
};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::{background::Order, channel::Background, state_dirs::StateDirs};
pub use self::{background::run_in_background, channel::detach_if_asked};
use crate::{
    args::{Global, Which},
    commands::Reviews,
    dirs::{self, LockedDir},
    follow::follow,
    show,
};

/// Reading local refs is cheap, and the sooner a new commit is seen the less is spent on the old one.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// No webhook reaches a laptop.
const PULL_REQUEST_INTERVAL: Duration = Duration::from_secs(15);
const NO_OTHER_REPOSITORY: &str = "--repo needs --server; to use a repository on this machine, name it with -C DIR";
const LOCK_TRIES: u32 = 40;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(50);

/// All that a command has read from its flags and their files. Its background process is given the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    config: ConfigFile,
    trial_policy: Option<PolicyFile>,
    dir: OsString,
    pull: Option<PullName>,
    posts: bool,
}

pub struct Embedded {
    setup: Setup,
    config: Config,
    origin: Origin,
    dirs: StateDirs,
    planner: Arc<Planner>,
    /// The commit that the command has named, if it has named no branch.
    commit: OnceCell<Sha>,
}

enum Origin {
    Local(Arc<LocalRepo>),
    Pull { github: Arc<GitHub>, config: Box<GithubConfig>, mirrors: Arc<Mirrors> },
}

/// The directory of one store.
#[derive(Clone, Copy)]
enum Home<'a> {
    Unlocked(&'a Path),
    Locked(&'a LockedDir),
}

impl Home<'_> {
    /// Reading needs no lock, and leaves no file where there was none.
    fn store(self) -> anyhow::Result<Arc<dyn Store>> {
        Ok(Arc::new(match self {
            Self::Unlocked(dir) if !dir.join(dirs::DATABASE).exists() => SqliteStore::empty()?,
            Self::Unlocked(dir) => SqliteStore::open(&dir.join(dirs::DATABASE))?,
            Self::Locked(dir) => SqliteStore::open(&dir.path.join(dirs::DATABASE))?,
        }))
    }
}

impl Embedded {
    pub async fn open(
        global: &Global,
        which: &Which,
        trial_policy: Option<&Path>,
        posts: bool,
    ) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            let name = path.display().to_string();
            let bytes = std::fs::read(path).with_context(|| format!("cannot read the policy {name}"))?;
            anyhow::Ok(PolicyFile { name, bytes })
        };
        let (config, trial_policy) =
            (ConfigFile::read(dirs::config_file(global).as_deref())?, trial_policy.map(read).transpose()?);
        let dir = global.dir.clone().map_or_else(|| ".".into(), Into::into);
        Self::set_up(Setup { config, trial_policy, dir, pull: which.pull().cloned(), posts }).await
    }

    async fn set_up(setup: Setup) -> anyhow::Result<Self> {
        let mut config = setup.config.parse()?;
        config.settings.watch_interval = config.settings.watch_interval.min(WATCH_INTERVAL);
        config.settings.sweep = config.settings.sweep.min(PULL_REQUEST_INTERVAL);
        // Whoever asks by hand has pushed already, and wants no wait for CI that has ended.
        config.settings.ci_quiet = Duration::ZERO;
        let (origin, forge, dirs): (_, Arc<dyn Forge>, _) = if let Some(pull) = &setup.pull {
            let github_config = GithubConfig { posts: setup.posts, ..config.github.clone().unwrap_or_default() };
            let host = Digest::of([&github_config.git_url]);
            let state_dir = dirs::data_dir(None)?.join("pulls").join(host.short()).join(pull.repo.to_lowercase());
            dirs::create_private(&state_dir)?;
            let mirrors = Arc::new(Mirrors::new(state_dir.join("repos")).with_fetch_timeout(config.fetch_timeout));
            let github = Arc::new(GitHub::new(github_config.clone(), None, mirrors.clone())?);
            (
                Origin::Pull { github: github.clone(), config: Box::new(github_config), mirrors },
                github,
                StateDirs::single(state_dir),
            )
        } else {
            let repo = Arc::new(LocalRepo::open(Path::new(&setup.dir)).await?);
            (Origin::Local(repo.clone()), repo.clone(), StateDirs::of(&repo)?)
        };
        let forges = Forges { branches: forge.clone(), pulls: Some(forge) };
        let planner = Arc::new(Planner::new(config.clone(), forges, setup.trial_policy.clone())?);
        Ok(Self { setup, config, origin, dirs, planner, commit: OnceCell::new() })
    }

    /// The directory whose store has this review. A new review goes in the own one.
    async fn home_of(&self, id: &ReviewId) -> anyhow::Result<PathBuf> {
        if self.dirs.all().count() == 1 {
            return Ok(self.dirs.own.clone());
        }
        let mut homes = Vec::new();
        for dir in self.dirs.all() {
            let stored = Home::Unlocked(&dir).store()?.review(id).await?;
            homes.extend(stored.map(|stored| (stored.review.precedence(), dir)));
        }
        Ok(homes.into_iter().max().map_or_else(|| self.dirs.own.clone(), |(_, dir)| dir))
    }

    fn own(&self) -> Home<'_> {
        Home::Unlocked(&self.dirs.own)
    }

    /// Asks a writer that has the reviews which `load` picks and starts nothing. With the lock, what has changed is
    /// stored if the answer is no error, so a refused move leaves no trace.
    async fn ask<T>(
        &self,
        home: Home<'_>,
        load: impl AsyncFnOnce(&(dyn Store + 'static)) -> anyhow::Result<Vec<StoredReview>>,
        ask: impl AsyncFnOnce(Handle) -> Result<T, Error>,
    ) -> anyhow::Result<T> {
        let (store, has_lock) = (home.store()?, matches!(home, Home::Locked(_)));
        let scope = Scope::Passive { reviews: load(&*store).await?, has_lock };
        let (writer, handle) =
            Writer::load(self.planner.for_good(), store, SchedulerLink::detached(), scope, None).await?;
        let ask_and_save = async {
            let answer = ask(handle.clone()).await?;
            if has_lock {
                handle.save().await?;
            }
            Ok(answer)
        };
        tokio::select! {
            answer = ask_and_save => answer,
            Err(failure) = writer.run(CancellationToken::new()) => Err(failure),
        }
    }

    async fn read_status(&self, home: &Path, id: &ReviewId) -> anyhow::Result<Status> {
        self.ask(Home::Unlocked(home), async |store| one(store, id).await, async |handle| handle.status(id).await).await
    }

    async fn lock(&self, dir: &Path) -> anyhow::Result<LockedDir> {
        for _ in 0..LOCK_TRIES {
            if let Some(dir) = LockedDir::try_take(dir)? {
                return Ok(dir);
            }
            tokio::time::sleep(LOCK_RETRY_DELAY).await;
        }
        Err(self.is_busy(dir))
    }

    fn is_busy(&self, dir: &Path) -> anyhow::Error {
        let is_own = dir == self.dirs.own || dir == self.dirs.cache;
        let place = if is_own { "this worktree" } else { "the worktree where this review began" };
        let (which, flag) = match Background::running_in(dir) {
            Some((_, id)) => (String::new(), format!(" --review {id}")),
            None => (", or for a review that began there".into(), String::new()),
        };
        anyhow!(
            "another `brake1 review` is running in {place}{which}; follow it with `brake1 status --wait{flag}`, or end \
             it with `brake1 stop{flag}`"
        )
    }

    async fn actor(&self, as_human: bool) -> Actor {
        let git = if let Origin::Local(repo) = &self.origin { repo.repository().clone() } else { Git::discover(".") };
        let (role, anonymous) = if as_human { (Role::Human, "human") } else { (Role::Author, "author") };
        let name = git.text(&["config", "user.name"]).await.ok().filter(|name| !name.is_empty());
        Actor { name: name.unwrap_or_else(|| anonymous.to_owned()), role }
    }

    fn stores(&self) -> anyhow::Result<Vec<Arc<dyn Store>>> {
        self.dirs.all().map(|dir| Home::Unlocked(&dir).store()).collect()
    }

    async fn find(&self, named: &Named<'_>) -> anyhow::Result<Found> {
        self.planner.find(named, &[self.own().store()?]).await
    }

    async fn name<'a>(&self, wanted: &'a Wanted) -> anyhow::Result<Named<'a>> {
        let named = self.planner.name(wanted, &self.stores()?).await?;
        named.commit.clone().map(|commit| self.commit.set(commit));
        Ok(named)
    }

    async fn has_uncommitted_work_on(&self, branch: &str) -> anyhow::Result<bool> {
        if let Origin::Local(repo) = &self.origin { repo.has_uncommitted_work_on(branch).await } else { Ok(false) }
    }

    /// Nobody must take a later commit's result for that of the one they named, or a skip for a review of work that
    /// they forgot to commit.
    async fn refuse_if_misleading(&self, status: Status) -> anyhow::Result<Status> {
        if let Some(commit) = self.commit.get().filter(|commit| **commit != status.head) {
            bail!("{} has moved on from {}; run the command again", status.name(), commit.short());
        }
        if status.skipped == Some(Skip::EmptyDiff) && self.has_uncommitted_work_on(&status.branch).await? {
            bail!("{}, and only commits are reviewed; commit your uncommitted changes first", status.reason);
        }
        Ok(status)
    }
}

async fn one(store: &(dyn Store + 'static), id: &ReviewId) -> anyhow::Result<Vec<StoredReview>> {
    Ok(Vec::from_iter(store.review(id).await?))
}

#[async_trait(?Send)]
impl Reviews for Embedded {
    async fn wanted(&self, which: &Which) -> anyhow::Result<Wanted> {
        ensure!(which.repo.is_none(), NO_OTHER_REPOSITORY);
        let head = match which.id() {
            Some(id) => {
                let missing = || Error::Refused(Refusal::NoSuchReview(id.clone()));
                let stored = Home::Unlocked(&self.home_of(id).await?).store()?.review(id).await?;
                Some(stored.ok_or_else(missing)?.review.subject().branch.clone())
            }
            None => which.head.clone(),
        };
        Ok(Wanted { pull: which.pull().cloned(), repo: LocalRepo::NAME.to_owned(), head, ..Wanted::default() })
    }

    async fn id(&self, which: &Which) -> anyhow::Result<ReviewId> {
        if let Some(id) = which.id() {
            return Ok(id.clone());
        }
        let wanted = self.wanted(which).await?;
        let Named { subject: Subject { branch, .. }, existing, .. } = self.name(&wanted).await?;
        let none = || {
            format!("{} has no review; `brake1 review` starts one, and `brake1 list` shows others", short_name(&branch))
        };
        Ok(existing.with_context(none)?.id().clone())
    }

    async fn review(&self, wanted: &Wanted, no_wait: bool) -> anyhow::Result<Status> {
        let named = self.name(wanted).await?;
        let Found { opening, .. } = self.find(&named).await?;
        let (is_trial, has_commits) = (opening.trial.policy.is_some(), !opening.position.is_in_target());
        let order = Order { setup: self.setup.clone(), wanted: wanted.clone(), review: opening.id, no_wait };
        let warn = async {
            let uncommitted = self.has_uncommitted_work_on(&opening.subject.branch).await.ok();
            if has_commits && uncommitted == Some(true) {
                show::warning("there are uncommitted changes, and only commits are reviewed");
            }
            uncommitted
        };
        let (uncommitted, status) = tokio::join!(warn, self.run_review(&order, &opening.position.baseline.head));
        let mut status = Status { uncommitted, ..status? };
        let ran_nothing = named.existing.is_some_and(|review| review.history().jobs.len() == status.jobs.len());
        if is_trial && ran_nothing && !status.pending.is_empty() {
            status.reason += "; no round can try the policy until then, but --dry-run shows what it would ask";
        }
        self.refuse_if_misleading(status).await
    }

    async fn status(&self, id: &ReviewId, wait: bool) -> anyhow::Result<Status> {
        let home = self.home_of(id).await?;
        let mut status = self.read_status(&home, id).await?;
        if wait {
            // Only a background process moves it on, so without one there is nothing to wait for.
            let nobody_runs_it = |_: &Status| Background::running_in(&home).is_none_or(|(_, review)| review != *id);
            let changed = async |_: &Status| {
                tokio::time::sleep(WATCH_INTERVAL / 2).await;
                self.read_status(&home, id).await
            };
            follow(status, nobody_runs_it, changed).await?;
            status = self.read_status(&home, id).await?;
            if let Some(lock) = LockedDir::try_take(&home)? {
                attach::warn_of_a_failure(&lock).await;
            }
        }
        self.refuse_if_misleading(status).await
    }

    async fn list(&self, listing: Listing) -> anyhow::Result<Vec<Status>> {
        // The branch of a closed review may be back.
        let load = async |store: &(dyn Store + 'static)| {
            Ok([store.open_reviews().await?, Listing::All.closed(store).await?].into_iter().flatten().collect())
        };
        let mut statuses = Vec::new();
        for dir in self.dirs.all() {
            self.ask(Home::Unlocked(&dir), load, async |handle| {
                handle.read_all().await.and(handle.list(listing, |one| statuses.push(one)).await)
            })
            .await?;
        }
        Ok(statuses)
    }

    async fn report(&self, query: &Query) -> anyhow::Result<Report> {
        ensure!(query.repo.is_none(), NO_OTHER_REPOSITORY);
        self.ask(self.own(), <dyn Store>::open_reviews, async |handle| {
            handle.read_all().await.and(handle.report(query).await)
        })
        .await
    }

    async fn overview(&self) -> anyhow::Result<Overview> {
        self.ask(self.own(), <dyn Store>::open_reviews, async |handle| handle.overview().await).await
    }

    async fn order(&self, pool: &PoolName, order: PoolOrder) -> anyhow::Result<Overview> {
        let (lock, actor) = (self.lock(&self.dirs.own).await?, self.actor(true).await);
        // The order needs no review, so one that is damaged cannot keep a pool from being paused.
        let give = async |handle: Handle| handle.order(pool.clone(), order, actor).await;
        self.ask(Home::Locked(&lock), async |_| Ok(Vec::new()), give).await?;
        self.overview().await
    }

    async fn make(&self, id: &ReviewId, made: Move, as_human: bool) -> anyhow::Result<Status> {
        let (actor, home) = (self.actor(as_human).await, self.home_of(id).await?);
        if made.kind() == MoveKind::Stop {
            if let Some(status) = self.stop_in_background(id, (made.clone(), actor.clone())).await? {
                return Ok(status);
            }
        } else if let Some((other, review)) = Background::running_in(&home)
            && review != *id
            && !other.has_caller()
        {
            attach::wait_for_another(other, &review).await;
        }
        let lock = self.lock(&home).await?;
        self.ask(
            Home::Locked(&lock),
            async |store| one(store, id).await,
            async |handle| handle.make(id, made, actor).await,
        )
        .await
    }

    async fn dry_run(&self, wanted: &Wanted) -> anyhow::Result<DryRun> {
        self.planner.dry_run(&self.name(wanted).await?, &self.stores()?).await
    }

    async fn transcripts(&self, id: &ReviewId, wanted: WantedJobs) -> anyhow::Result<Transcripts> {
        let ask = async |handle: Handle| handle.transcripts(id, wanted).await;
        self.ask(Home::Unlocked(&self.home_of(id).await?), async |store| one(store, id).await, ask).await
    }

    async fn policy(&self, wanted: &Wanted) -> anyhow::Result<PolicyInForce> {
        self.planner.policy_in_force(&self.name(wanted).await?).await
    }
}
