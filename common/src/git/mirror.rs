//! A disposable cache of remote repositories, one bare repository for each URL.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Context as _;
use tokio::sync::Mutex;

use super::{CacheBound, Credential, Git, Stalled, listing::Listings};
use crate::ids::{Digest, Sha};

/// Trimming is spaced out, since measuring a large cache takes a while.
const TRIM_INTERVAL: Duration = Duration::from_mins(1);
pub const FETCH_TIMEOUT: Duration = Duration::from_mins(2);

/// Whoever has a mirror's lock may fetch into it. The lock tells when a fetch last stalled.
pub(super) type Lock = Mutex<Option<Instant>>;

pub struct Mirrors {
    pub(super) root: PathBuf,
    pub(super) listings: Listings,
    /// A fetch is given up once it has made no progress for this long.
    fetch_timeout: Duration,
    /// Each mirror takes one fetch at a time, so that jobs that need the same commit download it once.
    /// Every user of a mirror keeps a reference to its lock, which shows that the mirror is in use.
    fetching: Mutex<HashMap<String, Arc<Lock>>>,
    /// The bound is paired with the time when it is next enforced.
    bound: Option<(CacheBound, Mutex<Instant>)>,
}

impl Mirrors {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            listings: Listings::default(),
            fetch_timeout: FETCH_TIMEOUT,
            fetching: Mutex::default(),
            bound: None,
        }
    }

    pub fn with_fetch_timeout(self, fetch_timeout: Duration) -> Self {
        Self { fetch_timeout, ..self }
    }

    pub fn within(self, bound: CacheBound) -> Self {
        Self { bound: Some((bound, Mutex::new(Instant::now()))), ..self }
    }

    /// The repositories that have gone unused for longest are evicted until the rest fit.
    pub async fn trim(&self) {
        let Some((bound, due)) = &self.bound else { return };
        let Some(mut due) = due.try_lock().ok().filter(|due| **due <= Instant::now()) else { return };
        let (mut excess, oldest_first) = bound.survey(&self.root).await;
        for (name, bytes) in oldest_first {
            let (lock, is_unused) = {
                let mut fetching = self.fetching.lock().await;
                let lock = fetching.entry(name.clone()).or_default();
                (lock.clone().try_lock_owned(), Arc::strong_count(lock) == 2)
            };
            if excess > 0 && is_unused && lock.is_ok() {
                bound.evict(&self.root, &name).await;
                excess = excess.saturating_sub(bytes);
            }
        }
        *due = Instant::now() + TRIM_INTERVAL;
    }

    /// The mirror of `url` is fetched into only if it lacks one of these commits or their history.
    pub async fn holding(&self, url: &str, credential: Option<&Credential>, commits: &[&Sha]) -> anyhow::Result<Git> {
        let name = Digest::of([url]).short().to_owned();
        let lock = self.fetching.lock().await.entry(name.clone()).or_default().clone();
        let called_at = Instant::now();
        let mirror = Git { _in_use: Some(lock.clone()), ..Git::bare(self.root.join(format!("{name}.git"))) };
        let mut stalled_at = lock.lock().await;
        if mirror.has_pinned(commits).await? {
            return Ok(mirror);
        }
        // All who have waited for a fetch that stalled would otherwise wait as long again, one after the other.
        let has_just_stalled = stalled_at.is_some_and(|at| at > called_at);
        let mut fetched = if has_just_stalled {
            Err(Stalled(self.fetch_timeout).into())
        } else {
            mirror.fetch(url, credential, commits, self.fetch_timeout).await
        };
        if let Err(error) = &fetched
            && mirror.is_damaged(error).await
        {
            tracing::warn!("{} is damaged, and is fetched anew", mirror.dir.display());
            tokio::fs::remove_dir_all(&mirror.dir).await?;
            fetched = mirror.fetch(url, credential, commits, self.fetch_timeout).await;
        }
        if !has_just_stalled && fetched.as_ref().is_err_and(anyhow::Error::is::<Stalled>) {
            *stalled_at = Some(Instant::now());
        }
        drop(stalled_at);
        self.trim().await;
        fetched.map(|()| mirror).with_context(|| format!("cannot fetch from {url}"))
    }
}

/// A pin is written last, so it proves that a fetch finished, which the commit's presence does not.
fn pin(commit: &Sha) -> String {
    format!("refs/pinned/{commit}")
}

impl Git {
    async fn has_pinned(&self, commits: &[&Sha]) -> anyhow::Result<bool> {
        // The folder's time tells when the mirror was last used.
        let touched = std::fs::File::open(&self.dir).and_then(|dir| dir.set_modified(SystemTime::now()));
        let verify =
            ["show-ref", "--verify", "--quiet"].map(String::from).into_iter().chain(commits.iter().copied().map(pin));
        Ok(touched.is_ok() && self.try_run(&verify.collect::<Vec<_>>()).await?.status.success())
    }

    async fn fetch(
        &self,
        url: &str,
        credential: Option<&Credential>,
        commits: &[&Sha],
        timeout: Duration,
    ) -> anyhow::Result<()> {
        if !self.dir.join("objects").exists() {
            tokio::fs::create_dir_all(&self.dir).await?;
            let format = commits.first().map_or("--object-format=sha1", |sha| sha.object_format());
            Git::sealed(&self.dir).run(&["init", "--quiet", "--bare", "--template=", format]).await?;
        }
        for commit in commits {
            // No other git writes here, so a lock is one that a killed fetch left.
            tokio::fs::remove_file(self.dir.join(pin(commit) + ".lock")).await.ok();
        }
        let options = ["fetch", "--progress", "--no-tags", "--no-recurse-submodules", "--update-shallow", "--", url];
        let mut refspecs: Vec<_> = commits.iter().map(|sha| format!("+{sha}:{}", pin(sha))).collect();
        refspecs.dedup();
        // Git tells of no progress while it unpacks a few objects, however large they are, so it keeps every pack.
        let keeps_packs = ["-c", "fetch.unpackLimit=1"];
        let args: Vec<_> = keeps_packs.into_iter().chain(options).chain(refspecs.iter().map(String::as_str)).collect();
        self.signed_in(url, credential).run_while_it_progresses(&args, timeout).await
    }

    /// `git fsck` is slow, so it is not run when the network is what has failed.
    async fn is_damaged(&self, failure: &anyhow::Error) -> bool {
        let is_suspect =
            ["object", "corrupt", "pack", "not a git repository"].iter().any(|word| failure.to_string().contains(word));
        is_suspect && self.try_run(&["fsck", "--no-dangling"]).await.is_ok_and(|fsck| !fsck.status.success())
    }
}

impl Sha {
    /// `git init` needs this option to create a repository that can store the object.
    pub fn object_format(&self) -> &'static str {
        if self.as_str().len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" }
    }
}
