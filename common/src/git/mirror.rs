//! A disposable cache of remote repositories, one bare repository for each URL.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Context as _;
use tokio::sync::Mutex;

use super::{CacheBound, Credential, Git};
use crate::ids::{Digest, Sha};

/// Trimming is spaced out, since measuring a large cache takes a while.
const TRIM_INTERVAL: Duration = Duration::from_mins(1);
const LISTING_DEADLINE: Duration = Duration::from_mins(1);

pub struct Mirrors {
    root: PathBuf,
    /// Each mirror takes one fetch at a time, so that jobs that need the same commit download it once.
    /// Every user of a mirror keeps a reference to its lock, which shows that the mirror is in use.
    fetching: Mutex<HashMap<String, Arc<Mutex<()>>>>,
    /// The bound is paired with the time when it is next enforced.
    bound: Option<(CacheBound, Mutex<Instant>)>,
}

impl Mirrors {
    pub fn new(root: PathBuf) -> Self {
        Self { root, fetching: Mutex::default(), bound: None }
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

    /// The matching refs come as `ls-remote` prints them, with the symbolic ones spelled out.
    pub async fn remote_refs(
        &self,
        url: &str,
        credential: Option<&Credential>,
        patterns: &[&str],
    ) -> anyhow::Result<String> {
        tokio::fs::create_dir_all(&self.root)
            .await
            .with_context(|| format!("cannot create {}", self.root.display()))?;
        // The root is no repository, and naming it as one keeps out the settings of any repository around it.
        let outside = Git::bare(self.root.clone()).signed_in(url, credential);
        let args = [&["ls-remote", "--symref", "--", url], patterns].concat();
        let listed = tokio::time::timeout(LISTING_DEADLINE, outside.text(&args)).await;
        listed.context("no answer in a minute").flatten().with_context(|| format!("cannot read {url}"))
    }

    /// The mirror of `url` is fetched into only if it lacks one of these commits or their history.
    pub async fn holding(&self, url: &str, credential: Option<&Credential>, commits: &[&Sha]) -> anyhow::Result<Git> {
        let name = Digest::of([url]).short().to_owned();
        let lock = self.fetching.lock().await.entry(name.clone()).or_default().clone();
        let fetching = lock.lock().await;
        let mirror = Git { _in_use: Some(lock.clone()), ..Git::bare(self.root.join(format!("{name}.git"))) };
        if mirror.has_pinned(commits).await? {
            return Ok(mirror);
        }
        let mut fetched = mirror.fetch(url, credential, commits).await;
        if let Err(error) = &fetched
            && mirror.is_damaged(error).await
        {
            tracing::warn!("{} is damaged, and is fetched anew", mirror.dir.display());
            tokio::fs::remove_dir_all(&mirror.dir).await?;
            fetched = mirror.fetch(url, credential, commits).await;
        }
        drop(fetching);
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

    async fn fetch(&self, url: &str, credential: Option<&Credential>, commits: &[&Sha]) -> anyhow::Result<()> {
        if !self.dir.join("objects").exists() {
            tokio::fs::create_dir_all(&self.dir).await?;
            let format = commits.first().map_or("--object-format=sha1", |sha| sha.object_format());
            Git::sealed(&self.dir).run(&["init", "--quiet", "--bare", "--template=", format]).await?;
        }
        for commit in commits {
            // No other git writes here, so a lock is one that a killed fetch left.
            tokio::fs::remove_file(self.dir.join(pin(commit) + ".lock")).await.ok();
        }
        let options = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", "--", url];
        let mut refspecs: Vec<_> = commits.iter().map(|sha| format!("+{sha}:{}", pin(sha))).collect();
        refspecs.dedup();
        let args: Vec<_> = options.into_iter().chain(refspecs.iter().map(String::as_str)).collect();
        self.signed_in(url, credential).run(&args).await.map(drop)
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
