//! Reads a pull request for the rules: its refs, its intent, its CI and the commands in its comments.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use async_trait::async_trait;
use brake1_common::{
    git::{Credential, Git, RefKind},
    ids::{Digest, Sha},
};
use jiff::Timestamp;

use super::{
    GitHub, Repo, api, ci,
    conversation::SAME_MOMENT,
    models::{self, PullRequest},
};
use crate::{
    forge::git::{NotAllowed, position, unmoved},
    planner::{BranchPull, Forge, Missing, PullName, Wanted},
    rules::{
        reads::{LayerBelow, Position, Pull, PullId, Read, Subject},
        review::News,
    },
};

const REF_TRIES: u32 = 4;

impl GitHub {
    /// The first read fills in the target.
    pub(super) fn subject_of(&self, repo: &Repo, number: u64) -> Subject {
        let (branch, pull) = (format!("refs/pull/{number}/head"), Some(PullId { repo: repo.id, number }));
        Subject { repo: self.url_of(&repo.name), branch, target: String::new(), pull }
    }

    async fn repo_of(&self, subject: &Subject) -> anyhow::Result<(Repo, u64)> {
        let pull = subject.pull.context("this review is of no pull request")?;
        let mut from_the_end = subject.repo.rsplit('/');
        let (name, owner) = from_the_end.next().zip(from_the_end.next()).context("the repository has no name")?;
        Ok((self.repo(pull.repo, &format!("{owner}/{name}")).await?, pull.number))
    }

    /// None if the pull request was deleted, or brake1 has lost access. If that returns, a sweep opens the review again.
    async fn find(&self, subject: &Subject) -> anyhow::Result<Option<(PullRequest, Repo, u64)>> {
        let read = async {
            let (repo, number) = self.repo_of(subject).await?;
            Ok(Some((self.pull_request(&repo, number).await?, repo, number)))
        };
        read.await.or_else(|error| if api::has_status(&error, &[404, 410, 451]) { Ok(None) } else { Err(error) })
    }

    pub(super) async fn pull_request(&self, repo: &Repo, number: u64) -> anyhow::Result<PullRequest> {
        let pull: PullRequest =
            self.api(repo.installation)?.get(&format!("/repos/{}/pulls/{number}", repo.name)).await?;
        // After a rename the old name leads to the new, until someone gives it to another repository.
        ensure!(
            pull.base.repo.as_ref().is_some_and(|base| base.id == repo.id),
            "{} is now another repository",
            repo.name
        );
        Ok(pull)
    }

    /// The tips of these branches. The API can lag a push, so a branch of the repository itself must be seen to stand
    /// at `head`.
    async fn tips(
        &self,
        url: &str,
        credential: &Credential,
        branches: [&str; 2],
        own_branch: Option<&str>,
        head: &Sha,
    ) -> anyhow::Result<[Sha; 2]> {
        let branch = own_branch.map(|name| format!("refs/heads/{name}")).unwrap_or_default();
        for tries in 0..REF_TRIES {
            tokio::time::sleep(Duration::from_millis(250) * tries).await;
            let refs = self.mirrors.refs(url, Some(credential), RefKind::Branches, Duration::ZERO).await?;
            if refs.get(&branch).is_none_or(|at| at == head) {
                let tip = |name| {
                    refs.get(&format!("refs/heads/{name}")).with_context(|| format!("the target {name} is gone"))
                };
                return Ok([tip(branches[0])?.clone(), tip(branches[1])?.clone()]);
            }
        }
        bail!("GitHub still names {} as the head, though {branch} has moved", head.short())
    }

    /// Where a head stands against its target's tip, or against the branch below it in a stack, given with its tip.
    async fn position_on(
        &self,
        subject: &Subject,
        credential: &Credential,
        head: Sha,
        tip: Sha,
        below: Option<(String, Sha)>,
        last: Option<&Position>,
    ) -> anyhow::Result<(Position, Option<LayerBelow>)> {
        let is_on_the_same = |last: &&Position| last.below().map(|own| (own.branch.clone(), own.tip.clone())) == below;
        if let Some(known) = unmoved(last.filter(is_on_the_same), &head, &tip) {
            let below = known.below().cloned();
            return Ok((known, below));
        }
        let commits = Vec::from_iter([&head, &tip].into_iter().chain(below.as_ref().map(|(_, tip)| tip)));
        let git = self.mirrors.holding(&subject.repo, Some(credential), &commits).await?;
        let on_target = position(&git, subject, head.clone(), tip).await?;
        let Some((branch, tip)) = below else { return Ok((on_target, None)) };
        let baseline = position(&git, subject, head, tip.clone()).await?.baseline;
        let below = LayerBelow { branch, tip, stack_base: on_target.baseline.base };
        Ok((Position { baseline, ..on_target }, Some(below)))
    }
}

#[async_trait]
impl Forge for GitHub {
    async fn subject(&self, wanted: &Wanted) -> anyhow::Result<Subject> {
        let PullName { repo: name, number } = wanted.pull.as_ref().context("name a pull request, as owner/repo#12")?;
        ensure!(wanted.base.is_none(), "a pull request has a base of its own; drop --base");
        ensure!(self.may_read(name), NotAllowed(self.url_of(name)));
        let installation = self.installation_on(name).await?;
        let pull = match self.api(installation)?.get::<PullRequest>(&format!("/repos/{name}/pulls/{number}")).await {
            Err(error) if api::has_status(&error, &[404]) => {
                bail!("{name}#{number} does not exist, or the credential cannot see it")
            }
            pull => pull?,
        };
        let base = pull.base.repo.context("the pull request has no repository")?;
        let repo = Repo { id: base.id, name: base.full_name, installation };
        self.remember(repo.clone());
        Ok(self.subject_of(&repo, *number))
    }

    fn urls(&self, url: &str) -> Vec<String> {
        self.name_at(url).map(|name| self.url_prefixes().map(|prefix| prefix + &name).into()).unwrap_or_default()
    }

    async fn pulls_from(&self, url: &str, branch: &str) -> anyhow::Result<Vec<BranchPull>> {
        let Some(name) = self.name_at(url).filter(|name| self.may_read(name)) else { return Ok(Vec::new()) };
        match self.pulls_of_branch(&name, branch).await {
            // Without access to the repository, this server gates none of its pull requests.
            Err(error) if api::has_status(&error, &[404]) && !self.has_heard_of(&name) => Ok(Vec::new()),
            pulls => pulls.with_context(|| format!("cannot tell whether {branch} has a pull request")),
        }
    }

    async fn target(&self, _subject: &Subject, _given: Option<&str>) -> anyhow::Result<String> {
        Ok(String::new())
    }

    async fn locate(&self, subject: &Subject, last: Option<&Position>) -> anyhow::Result<Option<Position>> {
        let read_at = Timestamp::now();
        let (found, repo, number) = self.find(subject).await?.ok_or(Missing)?;
        let target = models::target(&found.base, found.stack.as_ref()).to_owned();
        let base = found.base.repo.context("the pull request has no repository")?;
        let repo = Repo { name: base.full_name, ..repo };
        self.remember(repo.clone());
        if found.state != "open" || !self.may_read(&repo.name) || !self.gates(&target, &base.default_branch) {
            return Ok(None);
        }

        let subject = Subject { target: format!("refs/heads/{target}"), ..self.subject_of(&repo, number) };
        let (head, credential) = (found.head.sha, self.read_credential(&repo).await?);
        let is_own_branch = found.head.repo.is_some_and(|source| source.id == repo.id);
        let own_branch = is_own_branch.then_some(found.head.name.as_str());
        let [tip, base_tip] =
            self.tips(&subject.repo, &credential, [&target, &found.base.name], own_branch, &head).await?;
        let below = (found.base.name != target).then_some((found.base.name, base_tip));
        let (position, below) = self.position_on(&subject, &credential, head.clone(), tip, below, last).await?;
        let (author_id, author) = found.user.map(|user| (Some(user.id), user.login)).unwrap_or_default();
        let known = last.filter(|last| last.baseline.head == head).and_then(|last| last.pull.as_ref());
        let may_write = match known {
            // Only someone with write access can have a branch here, and that is all there is to know of a bot.
            _ if is_own_branch => true,
            Some(known) => known.may_write,
            None => self.has_write_access(&*self.api(repo.installation)?, &repo.name, &author).await?,
        };
        let text = format!("Title: {}\n\n{}", found.title, found.body.unwrap_or_default().replace("\r\n", "\n"));
        let pull = Pull {
            repo_name: repo.name,
            url: subject.repo.clone(),
            target: subject.target.clone(),
            own_branch: is_own_branch.then(|| found.head.name.clone()),
            source: found.head.label.unwrap_or(found.head.name),
            author,
            author_id,
            may_write,
            draft: found.draft,
            labels: found.labels.into_iter().map(|label| label.name).collect(),
            below,
            description: Digest::of([text.trim()]),
            text: text.into(),
            has_comments: found.comments > 0,
            activity: Some(found.updated_at).filter(|at| *at + SAME_MOMENT <= read_at),
        };
        Ok(Some(Position { pull: Some(pull), ..position }))
    }

    async fn git(&self, subject: &Subject, position: &Position) -> anyhow::Result<Git> {
        let (repo, _) = self.repo_of(subject).await?;
        let credential = self.read_credential(&repo).await?;
        self.mirrors
            .holding(&self.url_of(&repo.name), Some(&credential), &[&position.baseline.head, &position.tip])
            .await
    }

    async fn news(&self, read: &Read, position: &Position) -> anyhow::Result<News> {
        let (repo, number) = self.repo_of(&read.subject).await?;
        let pull = position.pull.as_ref().context("this position is of no pull request")?;
        // A command that does not post obeys no comment, and must leave them all to one that does.
        let comments =
            if self.config.posts { Some(self.comments(&repo, number, pull, &read.bookmark).await?) } else { None };
        if !read.wants_ci || pull.draft {
            return Ok(News { comments, ..News::default() });
        }
        let checks = ci::checks(&*self.api(repo.installation)?, &repo.name, &position.baseline.head).await?;
        Ok(News { checks: Some(checks), comments, ..News::default() })
    }

    async fn was_merged(&self, subject: &Subject) -> anyhow::Result<Option<bool>> {
        Ok(self.find(subject).await?.map(|(found, ..)| found.merged_at.is_some()))
    }

    async fn intent(&self, subject: &Subject, pull: &Pull) -> anyhow::Result<String> {
        let (repo, own_number) = self.repo_of(subject).await?;
        self.with_linked_issues(&repo, own_number, pull).await
    }

    async fn workers_credential(&self, subject: &Subject) -> anyhow::Result<Option<Credential>> {
        // A token can do far more than read, so it never leaves this process.
        if self.token.is_some() {
            return Ok(None);
        }
        self.read_credential(&self.repo_of(subject).await?.0).await.map(Some)
    }
}
