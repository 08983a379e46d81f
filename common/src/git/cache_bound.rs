//! How much of the disk the mirrors and their checkouts may take.

use std::path::{Path, PathBuf};

use walkdir::{WalkDir, os::unix::MetadataExt as _};

/// The cache gives way before its disk is full, whatever its bound.
const SPARE_BYTES: u64 = 500_000_000;

pub fn free_bytes(path: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(path).ok()?;
    (u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())).try_into().ok()
}

#[derive(Clone)]
pub struct CacheBound {
    pub bytes: u64,
    /// Each mirror has a subfolder of checkouts here. They borrow its objects, and so are evicted with it.
    pub checkouts: PathBuf,
}

impl CacheBound {
    fn folders(&self, mirrors: &Path, name: &str) -> [PathBuf; 2] {
        [self.checkouts.join(name), mirrors.join(format!("{name}.git"))]
    }

    /// A survey gives the bytes that must go, and each repository's name and size, longest unused first.
    pub(super) async fn survey(&self, mirrors: &Path) -> (u64, Vec<(String, u64)>) {
        let (bound, mirrors) = (self.clone(), mirrors.to_owned());
        let survey = move || {
            let measure = |entry: std::fs::DirEntry| {
                let name = entry.file_name().to_str()?.strip_suffix(".git")?.to_owned();
                let files = bound.folders(&mirrors, &name).into_iter().flat_map(WalkDir::new).flatten();
                let blocks = files.filter_map(|file| Some(file.metadata().ok()?.blocks()));
                Some((entry.metadata().ok()?.modified().ok()?, name, blocks.sum::<u64>() * 512))
            };
            let mut all: Vec<_> =
                std::fs::read_dir(&mirrors).into_iter().flatten().flatten().filter_map(measure).collect();
            all.sort();
            let total: u64 = all.iter().map(|(.., bytes)| bytes).sum();
            let short_of_room = SPARE_BYTES.saturating_sub(free_bytes(&mirrors).unwrap_or(u64::MAX));
            let excess = total.saturating_sub(bound.bytes).max(short_of_room);
            (excess, all.into_iter().map(|(_, name, bytes)| (name, bytes)).collect())
        };
        tokio::task::spawn_blocking(survey).await.unwrap_or_default()
    }

    /// Each folder is moved aside first, so that a kill leaves no half of one under its name.
    pub(super) async fn evict(&self, mirrors: &Path, name: &str) {
        let aside = mirrors.join("evicted");
        tokio::fs::remove_dir_all(&aside).await.ok();
        for folder in self.folders(mirrors, name) {
            if tokio::fs::rename(folder, &aside).await.is_ok()
                && let Err(error) = tokio::fs::remove_dir_all(&aside).await
            {
                tracing::warn!("cannot remove {}: {error}", aside.display());
            }
        }
    }
}
