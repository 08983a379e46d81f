//! Plain git repositories that a server reads by URL.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use brake1_common::{
    git::{Git, Mirrors, RefKind},
    ids::Sha,
};

use super::{check_ref_name, plain_subject, position, unmoved};
use crate::{
    config::{Globs, SchedulerConfig, spellings},
    planner::{Forge, Wanted},
    rules::reads::{Position, Subject},
    view::words::short_name,
};

#[derive(Debug, thiserror::Error)]
#[error("this server may not read {0}; the operator can add it to `repos` under [scheduler]")]
pub struct NotAllowed(pub(crate) String);

pub struct RemoteRepos {
    allowed: Globs,
    mirrors: std::sync::Arc<Mirrors>,
}

impl RemoteRepos {
    pub fn new(config: &SchedulerConfig, mirrors: std::sync::Arc<Mirrors>) -> Self {
        Self { allowed: config.repos.clone(), mirrors }
    }

    /// The URL is checked at every use, so that a repository which the operator has taken off the list is left alone.
    fn check(&self, url: &str) -> anyhow::Result<()> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let user = rest.split('/').next().and_then(|authority| authority.rsplit_once('@')).map(|(user, _)| user);
        // A URL is stored and shown. Over HTTP even a bare user name is commonly a token.
        let holds_secret = user.is_some_and(|user| user.contains(':') || scheme.starts_with("http"));
        ensure!(!holds_secret, "the repository's URL holds a credential; give that to git on the server instead");
        // Each of these lets a URL match a glob and yet lead somewhere else.
        let escapes = url.split('/').any(|part| matches!(part, "." | ".."))
            || url.contains(|c: char| c.is_control() || "%?#\\".contains(c))
            || url.starts_with('-');
        ensure!(!escapes && url.len() <= 2048 && self.allowed.matches(url), NotAllowed(url.to_owned()));
        Ok(())
    }

    /// The commits that `names` stand for. All the reviews of a repository share its listings.
    async fn resolve<const N: usize>(
        &self,
        url: &str,
        names: [&str; N],
        max_age: Duration,
    ) -> anyhow::Result<[Option<Sha>; N]> {
        self.check(url)?;
        names.iter().try_for_each(|name| check_ref_name(name))?;
        let mut commits = names.map(|name| name.parse::<Sha>().ok());
        // A branch comes before a tag, so that pushing a tag cannot change what a review is of.
        for kind in [RefKind::Branches, RefKind::Tags, RefKind::Any] {
            let unknown = commits.iter_mut().zip(names).filter(|(commit, _)| commit.is_none());
            let unknown = Vec::from_iter(unknown.filter_map(|(commit, name)| Some((commit, kind.full_name(name)?))));
            if !unknown.is_empty() {
                let refs = self.mirrors.refs(url, None, kind, max_age).await?;
                unknown.into_iter().for_each(|(commit, name)| *commit = refs.get(&name).cloned());
            }
        }
        Ok(commits)
    }
}

#[async_trait]
impl Forge for RemoteRepos {
    async fn subject(&self, wanted: &Wanted) -> anyhow::Result<Subject> {
        let repo = spellings(&wanted.repo).find(|url| self.allowed.matches(url)).unwrap_or_else(|| wanted.repo.clone());
        self.check(&repo)?;
        Ok(plain_subject(repo, wanted.head.clone().context("name the branch to review with --head")?))
    }

    async fn target(&self, Subject { repo, branch, .. }: &Subject, given: Option<&str>) -> anyhow::Result<String> {
        if let Some(given) = given {
            return Ok(given.to_owned());
        }
        let default = self.mirrors.default_branch(repo).await?;
        let default = default.with_context(|| format!("{repo} names no default branch; give one with --base"))?;
        // In a repository with a working tree that is whichever branch is checked out, often the one to review.
        let name = short_name(branch);
        ensure!(
            name != short_name(&default),
            "{name} is the default branch of {repo} itself; name its target with --base"
        );
        Ok(default)
    }

    async fn locate(&self, subject: &Subject, last: Option<&Position>) -> anyhow::Result<Option<Position>> {
        self.locate_within(subject, last, Duration::ZERO).await
    }

    async fn locate_within(
        &self,
        subject: &Subject,
        last: Option<&Position>,
        max_age: Duration,
    ) -> anyhow::Result<Option<Position>> {
        let Subject { repo, branch, target, .. } = subject;
        let [head, tip] = self.resolve(repo, [branch, target], max_age).await?;
        let Some(head) = head else { return Ok(None) };
        let tip =
            tip.with_context(|| format!("unknown ref {target} in {repo}; name a branch or a full SHA with --base"))?;
        if let Some(position) = unmoved(last, &head, &tip) {
            return Ok(Some(position));
        }
        let git = self.mirrors.holding(repo, None, &[&head, &tip]).await?;
        position(&git, subject, head, tip).await.map(Some)
    }

    async fn git(&self, subject: &Subject, position: &Position) -> anyhow::Result<Git> {
        self.check(&subject.repo)?;
        self.mirrors.holding(&subject.repo, None, &[&position.baseline.head, &position.tip]).await
    }
}
