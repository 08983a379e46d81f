//! Reads a pull request for the rules: its refs, its intent, its CI and the commands in its comments.

use std::{collections::HashMap, fmt, str::FromStr, time::Duration};

use anyhow::{Context as _, bail, ensure};
use async_trait::async_trait;
use brake1_common::{
    git::{Credential, Git},
    ids::{Digest, Sha},
    text,
};
use jiff::Timestamp;

use super::{
    GitHub, Repo,
    api::{self, Api},
    ci, commands,
    models::{Issue, IssueComment, Permission, PullRequest},
    wording,
};
use crate::{
    forge::{Forge, NotAllowed, position, unmoved},
    planner::Wanted,
    rules::{Actor, Bookmark, Comment, Look, News, Position, Pull, PullId, Refusal, Role, Subject},
};

const MAX_LINKED_ISSUES: usize = 5;
const MAX_ISSUE_BYTES: usize = 20_000;
/// GitHub's times are whole seconds, so something more may yet happen at a time that is this recent.
const SAME_MOMENT: Duration = Duration::from_secs(2);
/// A pull request's ref can lag its push.
const REF_TRIES: u32 = 4;

/// `owner/repo#12`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PullName {
    pub repo: String,
    pub number: u64,
}

impl FromStr for PullName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let is_name = |name: &str| {
            !matches!(name, "" | "." | "..")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let parsed = text.split_once('#').and_then(|(repo, number)| {
            repo.split_once('/').filter(|(owner, name)| is_name(owner) && is_name(name))?;
            Some(Self { repo: repo.to_owned(), number: number.parse().ok()? })
        });
        parsed.context("a pull request is named as owner/repo#12; a branch goes after --head")
    }
}

impl TryFrom<String> for PullName {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<PullName> for String {
    fn from(name: PullName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for PullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.repo, self.number)
    }
}

impl GitHub {
    /// Its target is filled in by the first look.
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

    async fn has_write_access(&self, api: &Api, repo: &str, login: &str) -> anyhow::Result<bool> {
        let route = format!("/repos/{repo}/collaborators/{}/permission", super::inert::url_path(login));
        match api.get::<Permission>(&route).await {
            // Bots and deleted accounts are not users.
            Err(error) if api::has_status(&error, &[404]) => Ok(false),
            found => Ok(matches!(found?.permission.as_str(), "admin" | "write")),
        }
    }

    /// The target's tip, once the pull request's ref has been seen to stand at `head`.
    async fn tip(&self, subject: &Subject, credential: &Credential, head: &Sha) -> anyhow::Result<Sha> {
        for tries in 0..REF_TRIES {
            tokio::time::sleep(Duration::from_millis(250) * tries).await;
            let listed =
                self.mirrors.remote_refs(&subject.repo, Some(credential), &[&subject.branch, &subject.target]).await?;
            let at = |wanted: &str| {
                listed.lines().find_map(|line| line.strip_suffix(wanted)?.strip_suffix('\t')?.parse::<Sha>().ok())
            };
            if at(&subject.branch).as_ref() == Some(head) {
                return at(&subject.target).with_context(|| format!("the target {} is gone", subject.target));
            }
        }
        bail!("GitHub has not yet moved {} to {}", subject.branch, head.short())
    }

    async fn comments(
        &self,
        repo: &Repo,
        number: u64,
        pull: &Pull,
        read: &Bookmark,
    ) -> anyhow::Result<(Bookmark, Vec<Comment>)> {
        let (mut bookmark, mut comments) = (Bookmark { activity: pull.activity, ..read.clone() }, Vec::new());
        if !pull.has_comments || !self.config.posts || (pull.activity.is_some() && pull.activity == read.activity) {
            return Ok((bookmark, comments));
        }
        let api = self.api(repo.installation)?;
        let since = read.written_at.map(|at| format!("?since={}", at - SAME_MOMENT)).unwrap_or_default();
        let route = format!("/repos/{}/issues/{number}/comments{since}", repo.name);
        let mut listed: Vec<IssueComment> = api.list(&route, std::convert::identity).await?;
        listed.sort_by_key(|comment| comment.id);

        let mut may_write = HashMap::new();
        for comment in listed.into_iter().filter(|comment| comment.id > read.last_comment) {
            (bookmark.last_comment, bookmark.written_at) = (comment.id, Some(comment.created_at));
            let mut orders = commands::parse(&comment.body);
            let Some(user) = comment.user.filter(|_| !orders.is_empty()) else { continue };
            // With a token, brake1 may share its account with an agent or a person.
            if wording::covered_by(&comment.body).is_some() && user.login == self.login().await? {
                continue;
            }
            if comment.updated_at != comment.created_at {
                // Anyone with write access can edit anyone's comment.
                orders =
                    vec![Err(Refusal::NotNow("this comment was edited, so write its commands in a new one".into()))];
            }
            let (is_bot, is_opener) = (user.kind != "User", user.login == pull.author);
            if !is_opener && !may_write.contains_key(&user.login) {
                may_write.insert(user.login.clone(), self.has_write_access(&api, &repo.name, &user.login).await?);
            }
            let role = match may_write.get(&user.login) {
                Some(true) if !is_bot => Role::Human,
                Some(true) | None => Role::Author,
                Some(false) => Role::Viewer,
            };
            comments.push(Comment { id: comment.id, actor: Actor { name: user.login, role }, is_bot, orders });
        }
        Ok((bookmark, comments))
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

    async fn target(&self, _subject: &Subject, _given: Option<&str>) -> anyhow::Result<String> {
        Ok(String::new())
    }

    async fn locate(&self, subject: &Subject, last: Option<&Position>) -> anyhow::Result<Option<Position>> {
        let (repo, number) = self.repo_of(subject).await?;
        let read_at = Timestamp::now();
        let found = self.pull_request(&repo, number).await?;
        let base = found.base.repo.context("the pull request has no repository")?;
        let repo = Repo { name: base.full_name, ..repo };
        self.remember(repo.clone());
        if found.state != "open" || !self.may_read(&repo.name) || !self.gates(&found.base.name, &base.default_branch) {
            return Ok(None);
        }

        let subject = Subject { target: format!("refs/heads/{}", found.base.name), ..self.subject_of(&repo, number) };
        let (head, credential) = (found.head.sha, self.read_credential(&repo).await?);
        let tip = self.tip(&subject, &credential, &head).await?;
        let author = found.user.map(|user| user.login).unwrap_or_default();
        let known = last.filter(|last| last.baseline.head == head).and_then(|last| last.pull.as_ref());
        let may_write = match known {
            // Only someone with write access can have a branch here, and that is all there is to know of a bot.
            _ if found.head.repo.is_some_and(|source| source.id == repo.id) => true,
            Some(known) => known.may_write,
            None => self.has_write_access(&*self.api(repo.installation)?, &repo.name, &author).await?,
        };
        let text = format!("Title: {}\n\n{}", found.title, found.body.unwrap_or_default().replace("\r\n", "\n"));
        let pull = Pull {
            repo_name: repo.name,
            url: subject.repo.clone(),
            target: subject.target.clone(),
            source: found.head.label.unwrap_or(found.head.name),
            author,
            may_write,
            draft: found.draft,
            description: Digest::of([text.trim()]),
            text,
            has_comments: found.comments > 0,
            activity: Some(found.updated_at).filter(|at| *at + SAME_MOMENT <= read_at),
        };
        let position = match unmoved(last, &head, &tip) {
            Some(position) => position,
            None => {
                position(
                    &self.mirrors.holding(&subject.repo, Some(&credential), &[&head, &tip]).await?,
                    &subject,
                    head,
                    tip,
                )
                .await?
            }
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

    async fn news(&self, look: &Look, position: &Position) -> anyhow::Result<News> {
        let (repo, number) = self.repo_of(&look.subject).await?;
        let pull = position.pull.as_ref().context("this position is of no pull request")?;
        let comments = Some(self.comments(&repo, number, pull, &look.bookmark).await?);
        if !look.wants_ci || pull.draft {
            return Ok(News { checks: None, comments });
        }
        let checks = ci::checks(&*self.api(repo.installation)?, &repo.name, &position.baseline.head).await?;
        Ok(News { checks: Some(checks), comments })
    }

    async fn intent(&self, subject: &Subject, pull: &Pull) -> anyhow::Result<String> {
        let (repo, own_number) = self.repo_of(subject).await?;
        let (api, mut intent) = (self.api(repo.installation)?, pull.text.trim().to_owned());
        for number in
            linked_issues(&pull.text, &repo.name, &pull.url).into_iter().filter(|number| *number != own_number)
        {
            let issue: Issue = match api.get(&format!("/repos/{}/issues/{number}", repo.name)).await {
                Err(error) if api::has_status(&error, &[404, 410]) => continue,
                issue => issue?,
            };
            // An issue that was transferred is answered from its new repository, which the author may not be able to read.
            if issue.pull_request.is_none() && issue.repository_url.ends_with(&format!("/{}", repo.name)) {
                let body = text::shorten(&issue.body.unwrap_or_default(), MAX_ISSUE_BYTES);
                intent +=
                    &format!("\n\nLinked issue #{number}: {}\n\n{}", issue.title, body.replace("\r\n", "\n").trim());
            }
        }
        Ok(intent)
    }

    async fn workers_credential(&self, subject: &Subject) -> anyhow::Result<Option<Credential>> {
        // A token can do far more than read, so it never leaves this process.
        if self.token.is_some() {
            return Ok(None);
        }
        self.read_credential(&self.repo_of(subject).await?.0).await.map(Some)
    }
}

/// The issues of this repository that a description refers to, those that it closes first.
fn linked_issues(description: &str, repo: &str, url: &str) -> Vec<u64> {
    let prefixes = ["#".to_owned(), "gh-".to_owned(), format!("{repo}#"), format!("{url}/issues/")]
        .map(|prefix| prefix.to_lowercase());
    let lower = description.to_lowercase();
    let words: Vec<_> = lower
        .split(|c: char| !c.is_ascii_alphanumeric() && !"#/:._-".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let mut linked = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let digits = prefixes
            .iter()
            .find_map(|prefix| word.strip_prefix(prefix))
            .and_then(|rest| rest.split(['#', '.', ':']).next());
        if let Some(number) = digits.and_then(|digits| digits.parse::<u64>().ok()) {
            let closes = index > 0 && ["clos", "fix", "resolv"].iter().any(|verb| words[index - 1].starts_with(verb));
            linked.push((!closes, number));
        }
    }
    linked.sort_by_key(|(is_only_mentioned, _)| *is_only_mentioned);
    let mut seen = std::collections::HashSet::new();
    linked.into_iter().map(|(_, number)| number).filter(|number| seen.insert(*number)).take(MAX_LINKED_ISSUES).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_repositorys_issues_are_linked() {
        let description = "See (#3), other/app#4 and color #1f2. Fixes: Acme/App#5, GH-6\nhttps://h/acme/app/issues/7#c と#8を直す #3.";
        assert_eq!(super::linked_issues(description, "acme/app", "https://h/acme/app"), [5, 3, 6, 7, 8]);
    }
}
