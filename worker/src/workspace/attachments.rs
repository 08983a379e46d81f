//! The files that prompts name. They are drawn up once for all the jobs that have the same ones.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::ensure;
use brake1_common::{
    git::Git,
    ids::Digest,
    instrument::{Attachment, Baseline, Instrument},
};
use tokio::{
    fs,
    sync::{Mutex, OnceCell},
};

pub struct Attachments {
    root: PathBuf,
    folders: Mutex<HashMap<Digest, Arc<Folder>>>,
}

/// A folder stays for as long as a job has a reference to it.
pub struct Folder {
    pub dir: PathBuf,
    is_written: OnceCell<()>,
}

impl Attachments {
    pub fn new(root: PathBuf) -> Self {
        Self { root, folders: Mutex::default() }
    }

    /// The folder's name follows from what it holds, so that the slots whose prompts name it still share a cache.
    pub async fn of(&self, instrument: &Instrument, baseline: &Baseline, git: &Git) -> anyhow::Result<Arc<Folder>> {
        let key = Digest::of([serde_json::to_vec(&(baseline, &instrument.attachments, instrument.is_part))?]);
        let dir = self.root.join(key.short());
        let folder = self
            .folders
            .lock()
            .await
            .entry(key)
            .or_insert(Arc::new(Folder { dir, is_written: OnceCell::new() }))
            .clone();
        folder.is_written.get_or_try_init(|| write(instrument, baseline, git, &folder.dir)).await?;
        Ok(folder)
    }

    pub async fn remove_unused(&self) {
        let mut folders = self.folders.lock().await;
        let unused: Vec<_> = folders.extract_if(|_, folder| Arc::strong_count(folder) == 1).collect();
        for (_, folder) in unused {
            super::remove_tree(&folder.dir).await;
        }
    }
}

async fn write(instrument: &Instrument, baseline: &Baseline, git: &Git, dir: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(dir).await?;
    let mut objects = git.objects()?;
    let patches = if instrument.is_part { Attachment::for_parts(git, baseline).await? } else { Vec::new() };
    for attachment @ Attachment { name, .. } in instrument.attachments.iter().chain(&patches) {
        ensure!(!name.contains('/'), "{name:?} is not a file name");
        fs::write(dir.join(name), attachment.text(&mut objects).await?).await?;
    }
    Ok(())
}
