//! Where brake1 keeps things, and the locks that give a directory to one process.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt as _,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use brake1_scheduler::config::{Config, ConfigFile};
use etcetera::{BaseStrategy as _, base_strategy::Xdg};

use crate::args::Global;

pub const DATABASE: &str = "brake1.db";

pub fn load_config(global: &Global) -> anyhow::Result<Config> {
    ConfigFile::read(config_file(global).as_deref())?.parse()
}

/// A file that is named must exist, and the user's own need not.
pub fn config_file(global: &Global) -> Option<PathBuf> {
    config_path(global).filter(|path| named_config(global).is_some() || path.exists())
}

/// Where the configuration is, or would be.
pub fn config_path(global: &Global) -> Option<PathBuf> {
    named_config(global).or_else(|| Some(Xdg::new().ok()?.config_dir().join("brake1/config.toml")))
}

fn named_config(global: &Global) -> Option<PathBuf> {
    global
        .config
        .clone()
        .or_else(|| std::env::var_os("BRAKE1_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from))
}

fn xdg() -> anyhow::Result<Xdg> {
    Xdg::new().context("there is no home directory; set `data_dir` in the configuration")
}

pub fn data_dir(configured: Option<&Path>) -> anyhow::Result<PathBuf> {
    configured.map_or_else(|| Ok(xdg()?.data_dir().join("brake1")), |dir| Ok(dir.to_owned()))
}

pub fn cache_dir(configured: Option<&Path>) -> anyhow::Result<PathBuf> {
    configured.map_or_else(|| Ok(xdg()?.cache_dir().join("brake1")), |dir| Ok(dir.to_owned()))
}

/// The directory is private, since it will have copies of the repositories under review.
pub fn create_private(dir: &Path) -> anyhow::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {}", dir.display()))
}

/// A directory that is this process's alone, until it drops this or dies.
pub struct LockedDir {
    pub path: PathBuf,
    /// A process that is given this file has the directory too.
    pub lock: File,
}

impl LockedDir {
    /// Returns None if another process has the directory.
    pub fn try_take(path: &Path) -> anyhow::Result<Option<Self>> {
        create_private(path)?;
        let take = || {
            let lock = File::create(path.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => Ok(Some(Self { path: path.to_owned(), lock })),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        take().with_context(|| format!("cannot write to {}", path.display()))
    }

    /// The first of `name-1`, `name-2`, ... that is free, so that processes can share a configuration and a machine.
    pub fn first_free(parent: &Path, name: &str) -> anyhow::Result<Self> {
        let mut taken =
            (1..=1024).filter_map(|number| Self::try_take(&parent.join(format!("{name}-{number}"))).transpose());
        taken.next().with_context(|| format!("every cache under {} is in use", parent.display()))?
    }
}
