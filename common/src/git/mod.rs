//! The `git` program, used only through plumbing whose output no setting or attribute can bend.

mod cache_bound;
mod change;
mod credential;
mod edits;
pub mod hunks;
mod listing;
mod mirror;
mod objects;
mod patch;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context as _, bail};
use bstr::ByteSlice as _;
use tokio::{io::AsyncReadExt as _, process::Command};

pub use self::{
    cache_bound::{CacheBound, free_bytes},
    change::{ChangedFile, Entry, Mode},
    credential::Credential,
    listing::{RefKind, Refs},
    mirror::{FETCH_TIMEOUT, Mirrors},
    objects::{Blob, Objects},
    patch::Patch,
};
use crate::{ids::Sha, process_group::ProcessGroup};

/// The deadline leaves time for the first fetch of a very large repository.
const DEADLINE: Duration = Duration::from_mins(30);
const PROGRESS_KEPT: usize = 16 << 10;

/// Git sets these variables for its hooks, and they would point a command at the wrong repository or history.
const REPOSITORY_VARIABLES: [&str; 10] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_SHALLOW_FILE",
    "GIT_LITERAL_PATHSPECS",
];

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("git made no progress for {0:?}; check the network, or raise `fetch_timeout`")]
pub struct Stalled(Duration);

#[derive(Clone, Debug)]
pub struct Git {
    dir: PathBuf,
    is_git_dir: bool,
    sealed: bool,
    /// The credential is paired with the only URL that it may be sent to.
    credential: Option<(String, Credential)>,
    /// A mirror is not evicted while this reference to its lock lives.
    _in_use: Option<std::sync::Arc<mirror::Lock>>,
}

impl Git {
    /// Git finds the repository that `dir` is in, and keeps the user's configuration, which says whom to trust.
    pub fn discover(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), is_git_dir: false, sealed: false, credential: None, _in_use: None }
    }

    /// A bare repository of brake1's own keeps the operator's configuration, for its credentials and proxies.
    fn bare(dir: PathBuf) -> Self {
        Self { is_git_dir: true, ..Self::discover(dir) }
    }

    /// A work tree of brake1's own shuts out the user's and the system's configuration.
    pub fn sealed(dir: impl Into<PathBuf>) -> Self {
        Self { sealed: true, ..Self::discover(dir) }
    }

    fn signed_in(&self, url: &str, credential: Option<&Credential>) -> Self {
        Self { credential: credential.map(|credential| (url.to_owned(), credential.clone())), ..self.clone() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn command<S: AsRef<OsStr>>(&self, args: &[S]) -> Command {
        let mut command = Command::new("git");
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        if self.sealed {
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1");
        }
        command.envs(self.credential.iter().flat_map(|(url, credential)| credential.environment(url)));
        command.arg("-C").arg(&self.dir).args(self.is_git_dir.then_some("--git-dir=."));
        command
            .args(["--no-replace-objects", "--no-optional-locks"])
            .args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"])
            // A stalled fetch would block all other work in its repository.
            .args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120"])
            .args(args)
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_GRAFT_FILE", "/dev/null/none"), ("LC_ALL", "C")])
            .stdin(Stdio::null())
            // Git gets its own process group, since the terminal's Ctrl-C would otherwise look like its failure.
            .process_group(0)
            .kill_on_drop(true);
        command
    }

    /// A failing exit status is not an error here, since it means something to some callers.
    pub async fn try_run<S: AsRef<OsStr>>(&self, args: &[S]) -> anyhow::Result<Output> {
        let git = self.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let git = git.context("cannot run git; install it and put it on the PATH")?;
        let group = ProcessGroup::of(&git);
        let output =
            tokio::time::timeout(DEADLINE, git.wait_with_output()).await.context("git did not finish in 30 minutes")?;
        group.release();
        Ok(output?)
    }

    pub async fn run<S: AsRef<OsStr>>(&self, args: &[S]) -> anyhow::Result<Vec<u8>> {
        let output = self.try_run(args).await?;
        if !output.status.success() {
            let verb = args.first().map(|verb| verb.as_ref().to_string_lossy()).unwrap_or_default();
            bail!("git {verb} failed: {}", complaint(&output));
        }
        Ok(output.stdout)
    }

    /// Runs a command that reports its progress, for as long as it does. A large transfer can take any time, and one that
    /// hangs is still noticed.
    async fn run_while_it_progresses(&self, args: &[&str], longest_silence: Duration) -> anyhow::Result<()> {
        let git = self.command(args).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut git = git.context("cannot run git; install it and put it on the PATH")?;
        let (group, mut said, mut stderr) =
            (ProcessGroup::of(&git), Vec::new(), git.stderr.take().context("git has no pipe")?);
        let status = loop {
            let next = async {
                tokio::select! {
                    biased;
                    Ok(1..) = stderr.read_buf(&mut said) => None,
                    status = git.wait() => Some(status),
                }
            };
            if let Some(status) =
                tokio::time::timeout(longest_silence, next).await.map_err(|_| Stalled(longest_silence))?
            {
                break status?;
            }
            said.drain(..said.len().saturating_sub(PROGRESS_KEPT));
        };
        group.release();
        if !status.success() {
            let is_progress =
                |line: &&[u8]| ["objects:", "deltas:", "remote: Total"].iter().any(|word| line.contains_str(word));
            let stderr = bstr::join("\n", said.split(|byte| b"\r\n".contains(byte)).filter(|line| !is_progress(line)));
            bail!("git {} failed: {}", args[0], complaint(&Output { status, stdout: Vec::new(), stderr }));
        }
        Ok(())
    }

    pub async fn text<S: AsRef<OsStr>>(&self, args: &[S]) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(args).await?).trim_end().to_owned())
    }

    /// A commit that no ref leads to may have been collected, or evicted with its mirror.
    pub async fn has_commits(&self, commits: &[&Sha]) -> anyhow::Result<bool> {
        let args = ["rev-list", "--no-walk", "--quiet"].into_iter().chain(commits.iter().map(|sha| sha.as_str()));
        Ok(self.try_run(&Vec::from_iter(args.chain(["--"]))).await?.status.success())
    }

    /// Two commits have no merge base if their histories, as far as they were fetched, do not meet.
    pub async fn merge_base(&self, one: &Sha, other: &Sha) -> anyhow::Result<Option<Sha>> {
        let output = self.try_run(&["merge-base", one.as_str(), other.as_str()]).await?;
        match output.status.code() {
            Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).trim().parse()?)),
            Some(1) => Ok(None),
            _ => bail!("git merge-base failed: {}", complaint(&output)),
        }
    }
}

/// Git's error output is put on one line, so that it fits in a message.
pub fn complaint(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    let lines = said.lines().map(|line| line.trim().trim_start_matches("fatal: ").trim_start_matches("error: "));
    crate::text::join(lines.filter(|line| !line.is_empty()).take(6), " ")
}
