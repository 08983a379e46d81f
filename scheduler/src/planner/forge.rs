//! Where changes live. A forge names a review's refs and tells where they stand.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use async_trait::async_trait;
use brake1_common::{
    git::{Credential, Git},
    ids::Sha,
};

use super::wanted::{PullName, Wanted};
use crate::rules::{
    reads::{Position, Pull, Read, Subject},
    review::News,
};

pub struct Forges {
    pub branches: Arc<dyn Forge>,
    pub pulls: Option<Arc<dyn Forge>>,
}

/// A pull request from a branch of the repository itself.
pub struct BranchPull {
    pub name: PullName,
    pub subject: Subject,
    pub target: String,
    pub is_open: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "GitHub says that there is no such pull request; if it was not deleted, check brake1's access to the repository"
)]
pub struct Missing;

/// The forge has failed while a plan was made. Its words may tell of the operator's systems, as a policy's fault does not.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(super) struct ForgeFailed(pub anyhow::Error);

impl Forges {
    pub(super) fn of(&self, is_pull_request: bool) -> anyhow::Result<&dyn Forge> {
        let forge = if is_pull_request { self.pulls.as_deref() } else { Some(&*self.branches) };
        forge.context("this server has no [github] in its configuration")
    }
}

#[async_trait]
pub trait Forge: Send + Sync {
    /// What someone means, by its lasting names. The target is still blank.
    async fn subject(&self, wanted: &Wanted) -> anyhow::Result<Subject>;

    /// All the URLs by which this forge knows the repository at `url`. There are none if it is not this forge's.
    fn urls(&self, _url: &str) -> Vec<String> {
        Vec::new()
    }

    async fn pulls_from(&self, _url: &str, _branch: &str) -> anyhow::Result<Vec<BranchPull>> {
        Ok(Vec::new())
    }

    /// The names under which the subject may have a review: a branch's former names and tip, or a commit's branches.
    async fn other_names(&self, _subject: &Subject) -> anyhow::Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether the branch that now has the subject's name has ever stood at `head`, as far as the forge can tell.
    async fn has_been_at(&self, _subject: &Subject, _head: &Sha) -> anyhow::Result<bool> {
        Ok(true)
    }

    /// The name that the branch has now, if it was renamed after it stood at `head`.
    async fn renamed_to(&self, _subject: &Subject, _head: &Sha) -> anyhow::Result<Option<String>> {
        Ok(None)
    }

    /// The lasting name of the ref that someone gave as the base, or of the default branch.
    async fn target(&self, subject: &Subject, given: Option<&str>) -> anyhow::Result<String>;

    /// Reads the refs afresh. None if the branch is gone, and the error `Missing` if it only seems so.
    async fn locate(&self, subject: &Subject, last: Option<&Position>) -> anyhow::Result<Option<Position>>;

    /// As `locate`, where it will do that the refs were read up to `max_age` ago.
    async fn locate_within(
        &self,
        subject: &Subject,
        last: Option<&Position>,
        _max_age: Duration,
    ) -> anyhow::Result<Option<Position>> {
        self.locate(subject, last).await
    }

    /// A repository that holds the commits of a position.
    async fn git(&self, subject: &Subject, position: &Position) -> anyhow::Result<Git>;

    /// Reads CI and the commands in comments. A plain git repository has neither.
    async fn news(&self, _read: &Read, _position: &Position) -> anyhow::Result<News> {
        Ok(News::default())
    }

    /// Whether a pull request that is no longer open was merged. None if the forge no longer shows it.
    async fn was_merged(&self, _subject: &Subject) -> anyhow::Result<Option<bool>> {
        Ok(Some(false))
    }

    /// What a pull request says that it is meant to do.
    async fn intent(&self, _subject: &Subject, pull: &Pull) -> anyhow::Result<String> {
        Ok(pull.text.to_string())
    }

    /// What a grant carries for fetching. Without one, a worker uses what it has.
    async fn workers_credential(&self, _subject: &Subject) -> anyhow::Result<Option<Credential>> {
        Ok(None)
    }
}
