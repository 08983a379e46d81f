//! Where embedded reviews are stored. Each worktree has a store and a lock of its own, so that agents in several can
//! review at once. All the stores are in the common git directory, so that a review outlives its worktree.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use brake1_scheduler::forge::git::LocalRepo;

use crate::dirs::{DATABASE, create_private};

const NAME: &str = "brake1";
const WORKTREES: &str = "worktrees";

pub struct StateDirs {
    /// New reviews are stored here.
    pub own: PathBuf,
    /// Checkouts and the files of jobs go here, and so are removed with their worktree.
    pub cache: PathBuf,
    main: Option<PathBuf>,
}

impl StateDirs {
    pub fn single(dir: PathBuf) -> Self {
        Self { own: dir.clone(), cache: dir, main: None }
    }

    pub fn of(LocalRepo { git_dir, common_dir, .. }: &LocalRepo) -> anyhow::Result<Self> {
        let main = common_dir.join(NAME);
        let of_worktree = |git_dir: &Path| main.join(WORKTREES).join(git_dir.file_name().unwrap_or_default());
        for worktree in folders(&common_dir.join(WORKTREES)) {
            move_store(&worktree.join(NAME), &of_worktree(&worktree))?;
        }
        let own = if git_dir == common_dir { main.clone() } else { of_worktree(git_dir) };
        Ok(Self { own, cache: git_dir.join(NAME), main: Some(main) })
    }

    /// The own directory, and then each other one that has a store.
    pub fn all(&self) -> impl Iterator<Item = PathBuf> {
        let others = self.main.iter().flat_map(|main| [main.clone()].into_iter().chain(folders(&main.join(WORKTREES))));
        [self.own.clone()].into_iter().chain(others.filter(|dir| *dir != self.own && dir.join(DATABASE).exists()))
    }
}

fn folders(dir: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    folders.sort();
    folders
}

/// A store of format 1 is in its worktree's own git directory. One rename moves it with its journal and its lock.
fn move_store(from: &Path, to: &Path) -> anyhow::Result<()> {
    if from.join(DATABASE).exists() && !to.exists() {
        create_private(to.parent().unwrap_or(to))?;
        // Another command may have just done the same.
        let moved = fs::rename(from, to).or_else(|error| if to.exists() { Ok(()) } else { Err(error) });
        moved.with_context(|| format!("cannot move {} to {}", from.display(), to.display()))?;
        fs::remove_dir_all(to.join(brake1_worker::CHECKOUTS)).ok();
    }
    Ok(())
}
