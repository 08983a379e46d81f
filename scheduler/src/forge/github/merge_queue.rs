//! A merge queue waits for the check on commits of its own, on branches whose names tell the pull request.

use brake1_common::ids::{ReviewId, Sha};

use super::{Intake, Repo, models::GitRef};
use crate::{planner::Forge as _, rules::reads::PullId, view::Posting};

const PREFIX: &str = "gh-readonly-queue/";

/// A branch called `gh-readonly-queue/<target>/pr-<number>-<the commit that it is built on>`.
struct Group {
    review: ReviewId,
    target: String,
    built_on: Option<Sha>,
    commit: Sha,
}

impl Group {
    fn named(repo: u64, branch: &str, commit: Sha) -> Option<Self> {
        let name = branch.strip_prefix("refs/heads/").unwrap_or(branch).strip_prefix(PREFIX)?;
        let (target, rest) = name.rsplit_once("/pr-")?;
        let (number, built_on) = rest.split_once('-')?;
        let review = PullId { repo, number: number.parse().ok()? }.review_id();
        Some(Self { review, target: format!("refs/heads/{target}"), built_on: built_on.parse().ok(), commit })
    }
}

impl Intake {
    /// GitHub has signed for it, so the commit is the queue's.
    pub(super) async fn announce_group(&self, repo: &Repo, branch: &str, commit: Sha) -> anyhow::Result<()> {
        if let Some(group) = Group::named(repo.id, branch, commit)
            && self.queued(&group).await?.is_some()
        {
            self.publisher.add_group(group.review, group.commit);
        }
        Ok(())
    }

    /// A name shows nothing, since anyone who can push may be able to take it. So a branch that a sweep finds must
    /// hold just its pull request, merged onto the target or onto another such branch that has passed.
    pub(super) async fn sweep_groups(&self, repo: &Repo) -> anyhow::Result<()> {
        let route = format!("/repos/{}/git/matching-refs/heads/{}", repo.name, PREFIX.trim_end_matches('/'));
        let refs: Vec<GitRef> = self.github.api(repo.installation)?.get(&route).await?;
        let mut left: Vec<_> =
            refs.into_iter().filter_map(|at| Group::named(repo.id, &at.name, at.object.sha)).collect();
        let mut passed = Vec::new();
        while !left.is_empty() {
            let stands_on_another =
                |group: &Group| left.iter().any(|other| Some(&other.commit) == group.built_on.as_ref());
            let group = left.remove(left.iter().position(|group| !stands_on_another(group)).unwrap_or(0));
            let Some(queued) = self.queued(&group).await? else { continue };
            if self.publisher.has_group(&group.review, &group.commit)
                || self.is_genuine(repo, &group, &queued, &passed).await?
            {
                passed.extend(queued.clearance.lets_merge().then(|| group.commit.clone()));
                self.publisher.add_group(group.review, group.commit);
            }
        }
        Ok(())
    }

    /// The open review that a group is for.
    async fn queued(&self, group: &Group) -> anyhow::Result<Option<Posting>> {
        let postings = self.handle.postings(&group.review).await?;
        Ok(postings.into_iter().find(|own| own.status.id == group.review && own.subject.target == group.target))
    }

    async fn is_genuine(&self, repo: &Repo, group: &Group, queued: &Posting, passed: &[Sha]) -> anyhow::Result<bool> {
        let Posting { subject, position: last, .. } = queued;
        let Some((built_on, position)) = group.built_on.as_ref().zip(self.github.locate(subject, Some(last)).await?)
        else {
            return Ok(false);
        };
        let (head, credential) = (&last.baseline.head, self.github.read_credential(repo).await?);
        let commits = [&group.commit, &position.tip, head];
        let git = self.github.mirrors.holding(&subject.repo, Some(&credential), &commits).await?;
        if !passed.contains(built_on)
            && !git.merge_base(built_on, &position.tip).await.is_ok_and(|base| base.as_ref() == Some(built_on))
        {
            return Ok(false);
        }
        let merged = git.text(&["merge-tree", "--write-tree", built_on.as_str(), head.as_str()]).await.ok();
        Ok(merged == Some(git.text(&["rev-parse", &format!("{}^{{tree}}", group.commit)]).await?))
    }
}
