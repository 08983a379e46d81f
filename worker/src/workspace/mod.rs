//! A worker's disposable cache, and the files in it that each job gets.

mod attachments;
mod checkouts;
pub(crate) mod overlay;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, ensure};
use brake1_common::{
    git::{Credential, Git, Mirrors, RefKind, Stalled, free_bytes},
    ids::ReviewId,
    wire::{Grant, Task},
};
use tempfile::TempDir;
use tokio::{fs, process::Command, sync::OnceCell};

use self::{
    attachments::{Attachments, Folder},
    checkouts::{Checkout, Checkouts},
};
use crate::Controls;

/// This folder has a subfolder of checkouts for each repository, named after its mirror.
pub const CHECKOUTS: &str = "checkouts";

const LEAST_FREE_BYTES: u64 = 100_000_000;

pub enum Source {
    /// The user's own repository is only ever read.
    Local(Git),
    /// A worker may have a credential of its own, which is sent only to URLs that start with the given prefix.
    Remote(Arc<Mirrors>, Option<(String, Credential)>),
}

pub struct Workspace {
    source: Source,
    checkouts: Checkouts,
    attachments: Attachments,
    jobs_dir: PathBuf,
    has_overlays: OnceCell<bool>,
}

/// An evaluator reads the commit either as git objects or from a checkout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Objects,
    SharedCheckout,
    /// An evaluator that could change the files gets a view of them that no other job sees.
    OwnCheckout,
}

pub(crate) struct JobFiles {
    scratch: TempDir,
    dir: PathBuf,
    overlay: Option<PathBuf>,
    repository: Option<Git>,
    /// This reference keeps the checkout from being moved to another commit while the job runs.
    checkout: Option<Arc<Checkout>>,
    attachments_dir: Option<PathBuf>,
    /// This reference keeps the attachments that jobs share from being removed.
    attached: Option<Arc<Folder>>,
}

impl Workspace {
    /// Only a worker with mirrors reports a full disk, since an embedded one has no peer to leave a job to.
    pub(crate) fn lack_of_room(&self) -> Option<String> {
        let (Source::Remote(mirrors, _), Some(root)) = (&self.source, self.jobs_dir.parent()) else { return None };
        free_bytes(root).filter(|free| *free < LEAST_FREE_BYTES)?;
        // The cache itself may be what fills the disk, and no fetch will come to trim it.
        let mirrors = mirrors.clone();
        tokio::spawn(async move { mirrors.trim().await });
        Some(format!("the disk of {} has less than 100 MB free", root.display()))
    }

    /// No other process may be using `root`.
    pub async fn open(root: &Path, source: Source) -> anyhow::Result<Self> {
        let cannot_create = || format!("cannot create {}", root.display());
        fs::create_dir_all(root).await.with_context(cannot_create)?;
        let root = fs::canonicalize(root).await?;
        // `.rgignore` outranks a change's `.gitignore` and `.ignore`, which would hide tracked files from a search.
        fs::write(root.join(".rgignore"), "!*\n.git\n").await.with_context(cannot_create)?;
        let jobs_dir = root.join("jobs");
        // A killed worker leaves its jobs' files behind.
        remove_tree(&jobs_dir).await;
        let (checkouts, attachments) = (Checkouts::new(root.join(CHECKOUTS)), Attachments::new(jobs_dir.clone()));
        Ok(Self { source, checkouts, attachments, jobs_dir, has_overlays: OnceCell::new() })
    }

    pub(crate) async fn prepare(
        &self,
        review: &ReviewId,
        grant: &Grant,
        needs: Needs,
        controls: &Controls,
    ) -> anyhow::Result<JobFiles> {
        fs::create_dir_all(&self.jobs_dir)
            .await
            .with_context(|| format!("cannot create {}", self.jobs_dir.display()))?;
        let scratch = tempfile::Builder::new().prefix("job-").tempdir_in(&self.jobs_dir)?;
        let (dir, (overlay, repository, checkout, attachments_dir, attached)) =
            (scratch.path().join("checkout"), Default::default());
        let mut files = JobFiles { dir, scratch, overlay, repository, checkout, attachments_dir, attached };
        let Task::Evaluate { instrument, .. } = &grant.task else {
            // A recurrence check sees no files. An empty repository keeps git from finding one around it.
            fs::create_dir(&files.dir).await?;
            Git::sealed(&files.dir).run(&["init", "--quiet", "--template="]).await?;
            return Ok(files);
        };

        let git = match &self.source {
            Source::Local(git) => git.clone(),
            Source::Remote(mirrors, own) => {
                let own =
                    own.as_ref().filter(|(start, _)| grant.repo.starts_with(start)).map(|(_, credential)| credential);
                fetch(mirrors, grant, grant.credential.as_ref().or(own), controls).await?
            }
        };
        controls.note_fetched();
        files.repository = Some(git.clone());
        if needs == Needs::Objects {
            return Ok(files);
        }
        if instrument.is_part || !instrument.attachments.is_empty() {
            let folder = self.attachments.of(instrument, &grant.baseline, &git).await?;
            let dir =
                if needs == Needs::OwnCheckout { files.scratch().join("attachments") } else { folder.dir.clone() };
            if dir != folder.dir {
                copy(&folder.dir, &dir).await?;
            }
            (files.attachments_dir, files.attached) = (Some(dir), Some(folder));
        }

        let checkout = self.checkouts.of(&grant.repo, review, &git, &grant.baseline.head).await?;
        if needs == Needs::SharedCheckout {
            files.dir = checkout.dir.clone();
        } else if *self.has_overlays.get_or_init(|| overlay::is_allowed(files.scratch.path())).await {
            let layers = files.scratch.path().join("layers");
            overlay::prepare(&layers, &checkout.dir)?;
            (files.dir, files.overlay) = (checkout.dir.clone(), Some(layers));
        } else {
            copy(&checkout.dir, &files.dir).await?;
        }
        files.checkout = Some(checkout);
        Ok(files)
    }

    pub(crate) async fn remove(&self, files: JobFiles) {
        remove_tree(files.scratch()).await;
        drop(files);
        self.attachments.remove_unused().await;
    }
}

/// A worker that can still reach the repository, and can fetch the merge base, is not at fault for the head.
async fn fetch(
    mirrors: &Mirrors,
    grant: &Grant,
    credential: Option<&Credential>,
    controls: &Controls,
) -> anyhow::Result<Git> {
    let (url, baseline) = (&grant.repo, &grant.baseline);
    let failure = match mirrors.holding(url, credential, &[&baseline.head]).await {
        Ok(git) => return Ok(git),
        Err(failure) => failure,
    };
    let has_access = !failure.is::<Stalled>()
        && mirrors.refs(url, credential, RefKind::Branches, Duration::ZERO).await.is_ok()
        && mirrors.holding(url, credential, &[&baseline.base]).await.is_ok();
    if has_access {
        controls.note_fetched()
    } else {
        controls.note_cut_off()
    }
    Err(failure)
}

async fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    let copied = Command::new("cp").arg("-Rp").args([from, to]).process_group(0).kill_on_drop(true).output().await?;
    ensure!(copied.status.success(), "cannot copy {}: {}", from.display(), String::from_utf8_lossy(&copied.stderr));
    Ok(())
}

impl JobFiles {
    /// The evaluator runs in this folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn overlay(&self) -> Option<&Path> {
        self.overlay.as_deref()
    }

    /// The job's own files go in this folder, so that they stay out of the checkout.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// There is a folder of attachments only if the prompt names any.
    pub fn attachments(&self) -> Option<&Path> {
        self.attachments_dir.as_deref()
    }

    pub fn repository(&self) -> Option<&Git> {
        self.repository.as_ref()
    }
}

async fn remove_tree(dir: &Path) {
    let denied = |error: &std::io::Error| error.kind() == std::io::ErrorKind::PermissionDenied;
    if fs::remove_dir_all(dir).await.as_ref().is_err_and(denied) {
        // An overlay leaves a folder that nobody may enter, and so may an evaluator.
        Command::new("chmod").args(["-R", "u+rwx"]).arg(dir).output().await.ok();
        if let Err(error) = fs::remove_dir_all(dir).await {
            tracing::warn!("cannot remove {}: {error}", dir.display());
        }
    }
}
