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
    /// The git directory of this worktree, and the one that all worktrees share.
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
}

struct ReflogEntry {
    branch: String,
    commit: Sha,
    former_name: Option<String>,
    is_creation: bool,
}

impl LocalRepo {
    /// Reviews call the repository this, so that they are the same reviews after the folder has been moved.
    pub const NAME: &str = ".";

    pub async fn open(dir: &Path) -> anyhow::Result<Self> {
        let dir = std::path::absolute(dir)?;
        ensure!(dir.is_dir(), "{} is not a directory; check -C", dir.display());
        let git = Git::discover(&dir);
        let (found, up) = tokio::try_join!(
            git.try_run(&["rev-parse", "--absolute-git-dir"]),
            git.try_run(&["rev-parse", "--show-cdup"])
        )?;
        if !found.status.success() {
            let complaint = complaint(&found);
            ensure!(complaint.contains("not a git repository"), "git cannot open {}: {complaint}", dir.display());
            bail!("{} is not a git repository; run brake1 inside one, or name one with -C DIR", dir.display());
        }
        let git_dir = PathBuf::from(OsStr::from_bytes(found.stdout.strip_suffix(b"\n").unwrap_or(&found.stdout)));
        let common_dir = match std::fs::read(git_dir.join("commondir")) {
            Ok(relative) => git_dir.join(OsStr::from_bytes(relative.trim_ascii_end())).canonicalize()?,
            Err(_) => git_dir.clone(),
        };
        // A checkout may remove the folder that the command was run in while its jobs go on.
        let top = dir.join(OsStr::from_bytes(up.stdout.trim_ascii_end())).canonicalize()?;
        Ok(Self { git: Git::discover(top), git_dir, common_dir })
    }

    pub fn repository(&self) -> &Git {
        &self.git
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

    /// The tip of the target. Where that lacks commits that the head has from its copy on a remote, it is that
    /// copy's, since those commits are other people's and merged already.
    async fn tip(&self, target: &str, head: &Sha, local: Option<Sha>, remotes: Vec<Sha>) -> anyhow::Result<Sha> {
        let gone = || format!("the base {} is gone; name another with `review --base`", short_name(target));
        let mut tip = local.with_context(gone)?;
        for remote in remotes {
            if remote != tip
                && let (Some(base), Some(theirs)) =
                    tokio::try_join!(self.git.merge_base(&tip, head), self.git.merge_base(&remote, head))?
                && base != theirs
                && self.git.merge_base(&base, &theirs).await? == Some(base)
            {
                tip = remote;
            }
        }
        Ok(tip)
    }

    /// The commits of a branch's copies on `origin` and on `upstream`, the usual name of what a fork was made from.
    async fn remote_tips(&self, target: &str) -> anyhow::Result<Vec<Sha>> {
        let name = target.strip_prefix("refs/heads/").or(target.strip_prefix("refs/remotes/origin/"));
        let Some(name) = name else { return Ok(Vec::new()) };
        let copies = ["origin", "upstream"].map(|remote| format!("refs/remotes/{remote}/{name}"));
        let listed =
            self.git.text(&["for-each-ref", "--format=%(refname) %(objectname)", &copies[0], &copies[1]]).await?;
        let listed = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(listed
            .filter(|(name, _)| copies.iter().any(|copy| copy == name))
            .filter_map(|(_, sha)| sha.parse().ok())
            .collect())
    }

    /// The reflogs of these branches, newest first.
    async fn reflog(&self, branches: &str) -> anyhow::Result<Vec<ReflogEntry>> {
        let format = "--format=%gD %H %gs";
        let log = self.git.try_run(&["log", "--walk-reflogs", "--no-show-signature", format, branches, "--"]).await?;
        let entry = |line: &str| {
            let (selector, rest) = line.split_once(' ')?;
            let (branch, (commit, message)) =
                (selector.rsplit_once("@{")?.0, rest.split_once(' ').unwrap_or((rest, "")));
            let from = message.strip_prefix("Branch: renamed ").and_then(|names| names.split(' ').next());
            Some(ReflogEntry {
                branch: format!("refs/heads/{}", short_name(branch)),
                commit: commit.parse().ok()?,
                former_name: from.map(str::to_owned),
                is_creation: message.starts_with("branch: Created from"),
            })
        };
        Ok(String::from_utf8_lossy(&log.stdout).lines().filter_map(entry).collect())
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
        Ok(plain_subject(wanted.repo.clone(), self.lasting_name(wanted.head.as_deref().unwrap_or("HEAD")).await?))
    }

    async fn other_names(&self, Subject { branch, .. }: &Subject) -> anyhow::Result<Vec<String>> {
        if branch.parse::<Sha>().is_ok() {
            let current_first =
                ["for-each-ref", "--sort=-HEAD", "--format=%(refname)", "--points-at", branch, "refs/heads"];
            return Ok(self.git.text(&current_first).await?.lines().map(str::to_owned).collect());
        }
        let (tip, reflog) = tokio::try_join!(self.commit(branch), self.reflog(branch))?;
        Ok(reflog.into_iter().filter_map(|entry| entry.former_name).chain(tip.map(|tip| tip.to_string())).collect())
    }

    /// A branch that was only created at `head`, and has gone on, may have taken the name from the one that made it.
    async fn has_been_at(&self, Subject { branch, .. }: &Subject, head: &Sha) -> anyhow::Result<bool> {
        let is_at =
            |log: Vec<ReflogEntry>| log.iter().any(|own| own.commit == *head && (!own.is_creation || log.len() == 1));
        Ok(branch == head.as_str() || is_at(self.reflog(branch).await?))
    }

    async fn renamed_to(&self, subject: &Subject, head: &Sha) -> anyhow::Result<Option<String>> {
        let reflog = self.reflog("--branches").await?;
        // Another branch may have had the same name before, or have it now.
        let at_head = || reflog.iter().filter(|entry| entry.commit == *head);
        if at_head().any(|entry| entry.branch == subject.branch && !entry.is_creation) {
            return Ok(None);
        }
        let mut renames = reflog.iter().filter(|entry| entry.former_name.as_ref() == Some(&subject.branch));
        Ok(renames
            .find(|rename| at_head().any(|entry| entry.branch == rename.branch))
            .map(|rename| rename.branch.clone()))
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
        let Subject { branch, target, .. } = subject;
        let (head, tip, remote_tips) =
            tokio::try_join!(self.commit(branch), self.commit(target), self.remote_tips(target))?;
        let Some(head) = head else { return Ok(None) };
        let tip = self.tip(target, &head, tip, remote_tips).await?;
        match unmoved(last, &head, &tip) {
            Some(position) => Ok(Some(position)),
            None => position(&self.git, subject, head, tip).await.map(Some),
        }
    }

    async fn git(&self, _subject: &Subject, _position: &Position) -> anyhow::Result<Git> {
        Ok(self.git.clone())
    }
}
