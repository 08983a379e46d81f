//! One checkout for each commit that is in use, shared by all of its jobs and never written by one.

use std::{
    collections::HashMap,
    ffi::OsStr,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use brake1_common::{
    git::Git,
    ids::{Digest, ReviewId, Sha},
};
use tokio::{fs, sync::Mutex};

const CHECKOUTS_TOTAL: &str = "brake1_worker_checkouts_total";

const KEPT_FOR: Duration = Duration::from_hours(1);
const KEPT_IN_A_REPOSITORY: usize = 8;

/// A symlink is checked out as a plain file that names its target, so that it leads nowhere.
const CONFIG: &str = "
[core]
symlinks = false
fsmonitor = false
hooksPath = /dev/null
fsync = none
[gc]
auto = 0
[checkout]
workers = 0
";

/// These attributes outrank the change's own: every file is its blob, byte for byte, and no filter runs.
const ATTRIBUTES: &str = "* -text -ident -filter !eol !working-tree-encoding !diff\n";

pub struct Checkout {
    pub dir: PathBuf,
    commit: Sha,
    /// A checkout that an earlier run left belongs to no review.
    made_for: Option<(ReviewId, Instant)>,
}

impl Checkout {
    /// A review keeps its checkout for a while, since a further attempt or round may need the same commit.
    fn is_spare_for(&self, review: &ReviewId) -> bool {
        self.made_for.as_ref().is_none_or(|(own, at)| own == review || at.elapsed() > KEPT_FOR)
    }
}

type OfOneRepo = Arc<Mutex<Option<Vec<Arc<Checkout>>>>>;

pub struct Checkouts {
    root: PathBuf,
    repos: Mutex<HashMap<String, OfOneRepo>>,
}

impl Checkouts {
    pub fn new(root: PathBuf) -> Self {
        metrics::describe_counter!(CHECKOUTS_TOTAL, "Commits that this worker has checked out.");
        metrics::counter!(CHECKOUTS_TOTAL).increment(0);
        Self { root, repos: Mutex::default() }
    }

    /// A checkout stays at its commit for as long as a reference to it lives.
    pub async fn of(&self, repo: &str, review: &ReviewId, source: &Git, commit: &Sha) -> anyhow::Result<Arc<Checkout>> {
        let repo_dir = self.root.join(Digest::of([repo]).short());
        let lock = self.repos.lock().await.entry(repo.to_owned()).or_default().clone();
        let mut known = lock.lock().await;
        let checkouts = match &mut *known {
            Some(checkouts) => checkouts,
            None => known.insert(recover(&repo_dir, source).await?),
        };
        // Someone may have cleared the cache under a running worker.
        checkouts.retain(|checkout| marker(&checkout.dir).exists());
        if let Some(checkout) = checkouts.iter().find(|checkout| checkout.commit == *commit) {
            return Ok(checkout.clone());
        }

        source.fetch_missing_blobs(commit).await?;

        // Moving an idle checkout writes only the files that differ.
        let is_full = checkouts.len() >= KEPT_IN_A_REPOSITORY;
        let can_move =
            |checkout: &Arc<Checkout>| Arc::strong_count(checkout) == 1 && (is_full || checkout.is_spare_for(review));
        let (dir, from) = match checkouts.iter().position(can_move).map(|idle| checkouts.remove(idle)) {
            Some(idle) => {
                fs::remove_file(marker(&idle.dir)).await?;
                (idle.dir.clone(), Some(idle.commit.clone()))
            }
            None => (create(&repo_dir, source, commit).await?, None),
        };
        if let Err(error) = read_tree(&dir, from.as_ref(), commit).await {
            super::remove_tree(&dir).await;
            return Err(error.context(format!("cannot check out {}", commit.short())));
        }
        remove_rgignores(&dir).await?;
        fs::write(dir.join(".git/HEAD"), format!("{commit}\n")).await?;
        fs::write(marker(&dir), commit.as_str()).await?;
        metrics::counter!(CHECKOUTS_TOTAL).increment(1);

        let checkout =
            Arc::new(Checkout { dir, commit: commit.clone(), made_for: Some((review.clone(), Instant::now())) });
        checkouts.push(checkout.clone());
        Ok(checkout)
    }
}

/// Given the old commit, git skips the files that stay the same. That commit may have been pruned, though.
async fn read_tree(dir: &Path, from: Option<&Sha>, to: &Sha) -> anyhow::Result<()> {
    let (git, read) = (Git::sealed(dir), ["read-tree", "--reset", "-u"]);
    if let Some(from) = from
        && git.run(&[&read[..], &[from.as_str(), to.as_str()]].concat()).await.is_ok()
    {
        return Ok(());
    }
    git.run(&[&read[..], &[to.as_str()]].concat()).await.map(drop)
}

/// Nothing outranks a change's own `.rgignore`, which could hide any file from an evaluator that uses ripgrep.
async fn remove_rgignores(dir: &Path) -> anyhow::Result<()> {
    let paths = Git::sealed(dir).run(&["ls-files", "-z", "--", ":(glob,icase)**/.rgignore"]).await?;
    for path in paths.split(|byte| *byte == 0).map(|path| dir.join(OsStr::from_bytes(path))) {
        if path.is_file() {
            fs::remove_file(path).await?;
        }
    }
    Ok(())
}

/// The marker is written last and removed first, so a checkout without it was cut short.
fn marker(dir: &Path) -> PathBuf {
    dir.join(".git/brake1-commit")
}

/// The checkouts that an earlier run finished are used again, and the rest are removed.
async fn recover(repo_dir: &Path, source: &Git) -> anyhow::Result<Vec<Arc<Checkout>>> {
    let mut checkouts = Vec::new();
    for entry in std::fs::read_dir(repo_dir).into_iter().flatten() {
        let dir = entry?.path();
        match fs::read_to_string(marker(&dir)).await.ok().and_then(|commit| commit.parse().ok()) {
            Some(commit) => {
                borrow_objects(&dir, source).await?;
                checkouts.push(Arc::new(Checkout { dir, commit, made_for: None }));
            }
            None => super::remove_tree(&dir).await,
        }
    }
    Ok(checkouts)
}

/// Each checkout is a repository of its own, so that an evaluator's git does not find one around it.
async fn create(repo_dir: &Path, source: &Git, commit: &Sha) -> anyhow::Result<PathBuf> {
    let dir = repo_dir.join(&uuid::Uuid::new_v4().simple().to_string()[..8]);
    fs::create_dir_all(dir.join(".git/info")).await.with_context(|| format!("cannot create {}", dir.display()))?;
    Git::sealed(&dir).run(&["init", "--quiet", "--template=", commit.object_format()]).await?;
    let config = dir.join(".git/config");
    fs::write(&config, fs::read_to_string(&config).await? + CONFIG).await?;
    fs::write(dir.join(".git/info/attributes"), ATTRIBUTES).await?;
    borrow_objects(&dir, source).await?;
    Ok(dir)
}

async fn borrow_objects(dir: &Path, source: &Git) -> anyhow::Result<()> {
    let objects = source.run(&["rev-parse", "--path-format=absolute", "--git-path", "objects"]).await?;
    let shallow = Path::new(OsStr::from_bytes(objects.trim_ascii_end())).with_file_name("shallow");
    if shallow.exists() {
        fs::copy(shallow, dir.join(".git/shallow")).await?;
    }
    Ok(fs::write(dir.join(".git/objects/info/alternates"), objects).await?)
}
