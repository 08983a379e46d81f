//! What a review is of, and what the forge says of it at one moment.

use std::sync::Arc;

use brake1_common::{
    ids::{Digest, ReviewId, Sha},
    instrument::Baseline,
};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub repo: String,
    pub branch: String,
    pub target: String,
    pub pull: Option<PullId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PullId {
    pub repo: u64,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub baseline: Baseline,
    pub tree: Sha,
    /// Policy and context come from this commit, the tip of the target branch.
    pub tip: Sha,
    pub pull: Option<Pull>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pull {
    pub repo_name: String,
    pub url: String,
    pub target: String,
    /// The branch that the pull request comes from, with its owner.
    pub source: String,
    /// The name of that branch, unless it is in a fork.
    pub own_branch: Option<String>,
    pub author: String,
    pub may_write: bool,
    pub draft: bool,
    /// The digest of `text`.
    pub description: Digest,
    /// The title and description are not stored, since every plan comes from a fresh reading.
    pub text: Arc<str>,
    pub has_comments: bool,
    /// When the pull request last changed, unless that is so recent that it could change again under the same time.
    pub activity: Option<Timestamp>,
}

/// What the author has written. A fix changes this, and an empty commit does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contents {
    pub tree: Sha,
    pub description: Option<Digest>,
}

/// A pull request's title, description and linked issues.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Intent {
    pub of: Contents,
    pub text: String,
}

/// How far a pull request's comments have been read. It is stored with what they changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bookmark {
    pub last_comment: u64,
    pub written_at: Option<Timestamp>,
    /// The pull request's own time of last change, when its comments were read.
    pub activity: Option<Timestamp>,
}

impl PullId {
    pub fn review_id(self) -> ReviewId {
        ReviewId::of_pull_request(self.repo, self.number)
    }
}

impl Subject {
    /// The id that the subject's first review gets. A branch's review keeps its id when the branch gets another name.
    pub fn review_id(&self) -> ReviewId {
        self.pull.map_or_else(|| ReviewId::of(&self.repo, &self.branch), PullId::review_id)
    }
}

impl Position {
    /// A pull request can have been given another target since its subject was named.
    pub fn target<'a>(&'a self, subject: &'a Subject) -> &'a str {
        self.pull.as_ref().map_or(&subject.target, |pull| &pull.target)
    }

    pub fn contents(&self) -> Contents {
        Contents { tree: self.tree.clone(), description: self.pull.as_ref().map(|pull| pull.description.clone()) }
    }

    pub fn is_in_target(&self) -> bool {
        self.baseline.head == self.baseline.base
    }
}
