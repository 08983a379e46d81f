//! A disposable cache of remote repositories, one bare repository for each URL.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use tokio::sync::Mutex;

use super::{Credential, Git};
use crate::ids::{Digest, Sha};

const LISTING_DEADLINE: Duration = Duration::from_mins(1);

pub struct Mirrors {
    root: PathBuf,
    /// One fetch at a time for each URL, so that jobs that need the same commit download it once.
    fetching: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

impl Mirrors {
    pub fn new(root: PathBuf) -> Self {
        Self { root, fetching: Mutex::default() }
    }

    /// The refs of the remote that match `patterns`, with the symbolic ones spelled out, as `ls-remote` prints them.
    pub async fn remote_refs(
        &self,
        url: &str,
        credential: Option<&Credential>,
        patterns: &[&str],
    ) -> anyhow::Result<String> {
        tokio::fs::create_dir_all(&self.root)
            .await
            .with_context(|| format!("cannot create {}", self.root.display()))?;
        // Not a repository, so the settings of one that happens to hold the cache do not apply.
        let outside = Git::bare(self.root.clone()).signed_in(url, credential);
        let args = [&["ls-remote", "--symref", "--", url], patterns].concat();
        let listed = tokio::time::timeout(LISTING_DEADLINE, outside.text(&args))
            .await
            .context("no answer in a minute")
            .flatten();
        listed.with_context(|| format!("cannot read {url}"))
    }

    /// The mirror of `url`, with these commits and their history in it.
    pub async fn holding(&self, url: &str, credential: Option<&Credential>, commits: &[&Sha]) -> anyhow::Result<Git> {
        let lock = self.fetching.lock().await.entry(url.to_owned()).or_default().clone();
        let _fetching = lock.lock().await;
        let mirror = Git::bare(self.root.join(format!("{}.git", Digest::of([url]).short())));
        if !mirror.dir.join("objects").exists() {
            tokio::fs::create_dir_all(&mirror.dir).await?;
            let format = commits.first().map_or("--object-format=sha1", |sha| sha.object_format());
            Git::sealed(&mirror.dir).run(&["init", "--quiet", "--bare", "--template=", format]).await?;
        }
        // The ref is written last, so it shows a fetch that finished, which the commit's presence does not.
        let refs: Vec<_> = commits.iter().map(|sha| format!("refs/pinned/{sha}")).collect();
        let verify = ["show-ref", "--verify", "--quiet"].into_iter().chain(refs.iter().map(String::as_str));
        if !mirror.try_run(&verify.collect::<Vec<_>>()).await?.status.success() {
            for name in &refs {
                // No other git writes here, so a lock is one that a killed fetch left.
                tokio::fs::remove_file(mirror.dir.join(format!("{name}.lock"))).await.ok();
            }
            let options = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", "--", url];
            let mut refspecs: Vec<_> = commits.iter().zip(&refs).map(|(sha, name)| format!("+{sha}:{name}")).collect();
            refspecs.dedup();
            let args: Vec<_> = options.into_iter().chain(refspecs.iter().map(String::as_str)).collect();
            mirror.signed_in(url, credential).run(&args).await.with_context(|| format!("cannot fetch from {url}"))?;
        }
        Ok(mirror)
    }
}

impl Sha {
    /// The option that makes `git init` create a repository that can hold this object.
    pub fn object_format(&self) -> &'static str {
        if self.as_str().len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" }
    }
}
