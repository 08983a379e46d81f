//! The repository that an embedded command is run in.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use async_trait::async_trait;
use brake1_common::{
    git::{Git, complaint},
    ids::Sha,
};

use super::{check_ref_name, plain_subject, position, unmoved};
use crate::{
    planner::{Forge, Wanted},
    rules::reads::{Position, Subject},
    view::words::short_name,
};

/// The first of these that exists is taken for the default branch.
const DEFAULT_BRANCHES: [&str; 7] = [
    "refs/remotes/origin/HEAD",
    "refs/heads/main",
    "refs/heads/master",
    "refs/remotes/origin/main",
    "refs/remotes/origin/master",
    "refs/heads/trunk",
    "refs/heads/develop",
];

pub struct LocalRepo {
    git: Git,
    git_dir: PathBuf,
}

impl LocalRepo {
    /// Reviews call the repository this, so that they are the same reviews after the folder has been moved.
    pub const NAME: &str = ".";

    pub async fn open(dir: &Path) -> anyhow::Result<Self> {
        let dir = std::path::absolute(dir)?;
        ensure!(dir.is_dir(), "{} is not a directory; check -C", dir.display());
        let git = Git::discover(&dir);
        let found = git.try_run(&["rev-parse", "--absolute-git-dir"]).await?;
        if !found.status.success() {
            let complaint = complaint(&found);
            ensure!(complaint.contains("not a git repository"), "git cannot open {}: {complaint}", dir.display());
            bail!("{} is not a git repository; run brake1 inside one, or name one with -C DIR", dir.display());
        }
        let git_dir = found.stdout.strip_suffix(b"\n").unwrap_or(&found.stdout);
        Ok(Self { git, git_dir: OsStr::from_bytes(git_dir).into() })
    }

    pub fn repository(&self) -> &Git {
        &self.git
    }

    /// Each worktree has its own state.
    pub fn state_dir(&self) -> PathBuf {
        self.git_dir.join("brake1")
    }

    pub async fn has_uncommitted_work_on(&self, branch: &str) -> anyhow::Result<bool> {
        if !self.lasting_name("HEAD").await.is_ok_and(|current| current == branch) {
            return Ok(false);
        }
        // The branch's attributes could otherwise choose a filter of the user's to run on its files.
        let filters = self.git.try_run(&["config", "--name-only", "--get-regexp", r"^filter\."]).await?;
        let mut args: Vec<String> = Vec::new();
        for key in String::from_utf8_lossy(&filters.stdout).lines() {
            args.extend(["-c".to_owned(), format!("{key}=")]);
        }
        args.extend(
            ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"].map(String::from),
        );
        // It fails in a bare repository, which has no working tree.
        Ok(!self.git.try_run(&args).await?.stdout.is_empty())
    }

    async fn commit(&self, name: &str) -> anyhow::Result<Option<Sha>> {
        let found = self.git.try_run(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).await?;
        match found.status.code() {
            Some(0) => Ok(Some(String::from_utf8_lossy(&found.stdout).trim().parse()?)),
            Some(1) => Ok(None),
            _ => bail!("git cannot read {name}: {}", complaint(&found)),
        }
    }

    /// A ref's full name, which follows later commits, or else the commit that the name stands for now.
    async fn lasting_name(&self, given: &str) -> anyhow::Result<String> {
        check_ref_name(given)?;
        let named = self.git.try_run(&["rev-parse", "--verify", "--symbolic-full-name", given]).await?;
        let full_name = String::from_utf8_lossy(&named.stdout).trim().to_owned();
        if full_name.starts_with("refs/") {
            return Ok(full_name);
        }
        let is_ambiguous = complaint(&named).contains("refname") && complaint(&named).contains("is ambiguous");
        ensure!(!is_ambiguous, "more than one ref is called {given}; give its full name, such as refs/heads/{given}");
        match self.commit(given).await? {
            Some(commit) => Ok(commit.to_string()),
            None if given == "HEAD" => bail!("the current branch has no commits yet; commit the change first"),
            None => bail!("unknown ref {given}; check its spelling with `git branch -a`, or fetch it"),
        }
    }
}

#[async_trait]
impl Forge for LocalRepo {
    async fn subject(&self, wanted: &Wanted) -> anyhow::Result<Subject> {
        Ok(plain_subject(wanted, self.lasting_name(wanted.head.as_deref().unwrap_or("HEAD")).await?))
    }

    async fn target(&self, _subject: &Subject, given: Option<&str>) -> anyhow::Result<String> {
        if let Some(given) = given {
            return self.lasting_name(given).await;
        }
        let list = [&["for-each-ref", "--format=%(refname) %(symref)"], &DEFAULT_BRANCHES[..]].concat();
        let listed = self.git.text(&list).await?;
        let present = |name| listed.lines().find(|line| line.split(' ').next() == Some(name));
        let default = DEFAULT_BRANCHES.into_iter().find_map(present).and_then(|line| line.split_whitespace().last());
        default.map(str::to_owned).context("cannot tell this repository's default branch; name it with --base")
    }

    async fn locate(&self, subject: &Subject, last: Option<&Position>) -> anyhow::Result<Option<Position>> {
        let (head, tip) = tokio::try_join!(self.commit(&subject.branch), self.commit(&subject.target))?;
        let Some(head) = head else { return Ok(None) };
        let target = short_name(&subject.target);
        let tip = tip.with_context(|| format!("the base {target} is gone; name another with `review --base`"))?;
        match unmoved(last, &head, &tip) {
            Some(position) => Ok(Some(position)),
            None => position(&self.git, subject, head, tip).await.map(Some),
        }
    }

    async fn git(&self, _subject: &Subject, _position: &Position) -> anyhow::Result<Git> {
        Ok(self.git.clone())
    }
}
