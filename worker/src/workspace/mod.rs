//! A worker's disposable cache, and the files in it that each job gets.

mod checkouts;
pub(crate) mod overlay;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, ensure};
use brake1_common::{
    git::{Credential, Git, Mirrors, Patch, free_bytes},
    ids::ReviewId,
    instrument::{AttachedContent, Attachment},
    wire::{Grant, Task},
};
use tempfile::TempDir;
use tokio::{fs, process::Command, sync::OnceCell};

use self::checkouts::{Checkout, Checkouts};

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
        Ok(Self { source, checkouts: Checkouts::new(root.join(CHECKOUTS)), jobs_dir, has_overlays: OnceCell::new() })
    }

    pub(crate) async fn prepare(&self, review: &ReviewId, grant: &Grant, needs: Needs) -> anyhow::Result<JobFiles> {
        fs::create_dir_all(&self.jobs_dir)
            .await
            .with_context(|| format!("cannot create {}", self.jobs_dir.display()))?;
        let scratch = tempfile::Builder::new().prefix("job-").tempdir_in(&self.jobs_dir)?;
        let mut files =
            JobFiles { dir: scratch.path().join("checkout"), scratch, overlay: None, repository: None, checkout: None };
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
                mirrors.holding(&grant.repo, grant.credential.as_ref().or(own), &[&grant.baseline.head]).await?
            }
        };
        attach(&instrument.attachments, &git, &files.attachments_dir()).await?;
        files.repository = Some(git.clone());
        if needs == Needs::Objects {
            return Ok(files);
        }

        let checkout = self.checkouts.of(&grant.repo, review, &git, &grant.baseline.head).await?;
        if needs == Needs::SharedCheckout {
            files.dir = checkout.dir.clone();
        } else if *self.has_overlays.get_or_init(|| overlay::is_allowed(files.scratch.path())).await {
            let layers = files.scratch.path().join("layers");
            overlay::prepare(&layers, &checkout.dir)?;
            (files.dir, files.overlay) = (checkout.dir.clone(), Some(layers));
        } else {
            let mut copy = Command::new("cp");
            copy.arg("-Rp").args([&checkout.dir, &files.dir]).process_group(0).kill_on_drop(true);
            let copied = copy.output().await?;
            ensure!(copied.status.success(), "cannot copy the checkout: {}", String::from_utf8_lossy(&copied.stderr));
        }
        files.checkout = Some(checkout);
        Ok(files)
    }
}

async fn attach(attachments: &[Attachment], git: &Git, dir: &Path) -> anyhow::Result<()> {
    if attachments.is_empty() {
        return Ok(());
    }
    fs::create_dir(dir).await?;
    let mut objects = git.objects()?;
    for Attachment { name, content } in attachments {
        ensure!(!name.contains('/'), "{name:?} is not a file name");
        let text = match content {
            AttachedContent::Text(text) => text.clone(),
            AttachedContent::Patch(file) => {
                let Patch { title, hunks, .. } = Patch::read(&mut objects, file).await?;
                format!("=== {title}\n{hunks}")
            }
        };
        fs::write(dir.join(name), text).await?;
    }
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

    fn attachments_dir(&self) -> PathBuf {
        self.scratch().join("attachments")
    }

    /// The folder of attachments exists only if the prompt names any.
    pub fn attachments(&self) -> Option<PathBuf> {
        Some(self.attachments_dir()).filter(|dir| dir.exists())
    }

    /// The name is matched against the folder's entries, so that it cannot lead to any other file.
    pub fn attachment(&self, name: &str) -> Option<PathBuf> {
        let mut attached = std::fs::read_dir(self.attachments_dir()).ok()?.flatten();
        attached.find(|file| file.file_name() == name).map(|file| file.path())
    }

    pub fn repository(&self) -> Option<&Git> {
        self.repository.as_ref()
    }

    pub async fn remove(self) {
        remove_tree(self.scratch()).await;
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
