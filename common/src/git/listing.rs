//! Where the refs of a remote repository stand. All who ask at about the same time share one request.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, anyhow};
use quick_cache::sync::Cache;
use tokio::sync::Mutex;

use super::{Credential, Git, Mirrors};
use crate::ids::Sha;

const DEADLINE: Duration = Duration::from_mins(1);
const LISTINGS_KEPT: usize = 2_000;

/// Git can ask a server for only its branches or only its tags. Any other pattern brings every ref, and is applied here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RefKind {
    Branches,
    Tags,
    Any,
}

/// Commits by the full names of their refs. A tag stands for its commit.
pub type Refs = HashMap<String, Sha>;

/// The last listing, with the time when it was asked for. A failure is shared too, so that a host that hangs is waited for once.
type Last = Option<(Instant, Result<Arc<Refs>, String>)>;

pub(super) struct Listings(Cache<(String, RefKind), Arc<Mutex<Last>>>);

impl Default for Listings {
    fn default() -> Self {
        Self(Cache::new(LISTINGS_KEPT))
    }
}

impl RefKind {
    /// What a name that someone has given is called in a listing of this kind, if it can be in one.
    pub fn full_name(self, name: &str) -> Option<String> {
        let prefixes = [(Self::Branches, "refs/heads/"), (Self::Tags, "refs/tags/")];
        if name == "HEAD" || name.starts_with("refs/") {
            let kind =
                prefixes.iter().find(|(_, prefix)| name.starts_with(prefix)).map_or(Self::Any, |(kind, _)| *kind);
            return (kind == self).then(|| name.to_owned());
        }
        prefixes.iter().find(|(kind, _)| *kind == self).map(|(_, prefix)| format!("{prefix}{name}"))
    }
}

impl Mirrors {
    /// The listing was asked for at most `max_age` before this call, and is never older than one that was returned before.
    pub async fn refs(
        &self,
        url: &str,
        credential: Option<&Credential>,
        kind: RefKind,
        max_age: Duration,
    ) -> anyhow::Result<Arc<Refs>> {
        let called_at = Instant::now();
        let last = self.listings.0.get_or_insert_with(&(url.to_owned(), kind), || anyhow::Ok(Arc::default()))?;
        let mut last = last.lock().await;
        let (asked_at, listed) = match last.clone().filter(|(asked_at, _)| *asked_at + max_age >= called_at) {
            Some(recent) => recent,
            None => {
                let flags: &[_] = match kind {
                    RefKind::Branches => &["--heads"],
                    RefKind::Tags => &["--tags"],
                    RefKind::Any => &[],
                };
                let (asked_at, listed) = (Instant::now(), self.ls_remote(url, credential, flags, &[]).await);
                (asked_at, listed.map(|listed| Arc::new(read(&listed))).map_err(|error| format!("{error:#}")))
            }
        };
        *last = Some((asked_at, listed.clone()));
        listed.map_err(|why| anyhow!(why))
    }

    /// The full name of the default branch, if the repository names one.
    pub async fn default_branch(&self, url: &str) -> anyhow::Result<Option<String>> {
        let listed = self.ls_remote(url, None, &["--symref"], &["HEAD"]).await?;
        Ok(listed.lines().find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD")).map(str::to_owned))
    }

    async fn ls_remote(
        &self,
        url: &str,
        credential: Option<&Credential>,
        flags: &[&str],
        patterns: &[&str],
    ) -> anyhow::Result<String> {
        tokio::fs::create_dir_all(&self.root)
            .await
            .with_context(|| format!("cannot create {}", self.root.display()))?;
        // The root is no repository, and naming it as one keeps out the settings of any repository around it.
        let outside = Git::bare(self.root.clone()).signed_in(url, credential);
        let args = [&["ls-remote"], flags, &["--", url], patterns].concat();
        let listed = tokio::time::timeout(DEADLINE, outside.text(&args)).await;
        listed.context("no answer in a minute").flatten().with_context(|| format!("cannot read {url}"))
    }
}

/// The line of a tag's commit follows that of the tag itself, and replaces it.
fn read(listed: &str) -> Refs {
    let lines = listed.lines().filter_map(|line| line.split_once('\t'));
    lines.filter_map(|(sha, name)| Some((name.trim_end_matches("^{}").to_owned(), sha.parse().ok()?))).collect()
}
