//! What a review is of, and what the forge says of it at one moment.

use std::{collections::HashSet, sync::Arc};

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
    /// A login can be changed, and this cannot.
    pub author_id: Option<u64>,
    pub may_write: bool,
    pub draft: bool,
    pub labels: Vec<String>,
    /// A layer of a stack, other than the lowest, has the stack's trunk as its `target`.
    pub below: Option<LayerBelow>,
    /// The digest of `text`.
    pub description: Digest,
    /// The title and description are not stored, since every plan comes from a fresh reading.
    pub text: Arc<str>,
    pub has_comments: bool,
    /// When the pull request last changed, unless that is so recent that it could change again under the same time.
    pub activity: Option<Timestamp>,
}

/// The branch that a layer of a stack builds on. The layer's change is what it adds to that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LayerBelow {
    pub branch: String,
    pub tip: Sha,
    /// The commit at which the stack leaves its trunk.
    pub stack_base: Sha,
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
    /// The commands that stand in the comments of the bots that may edit theirs.
    pub commands: Vec<ReadCommand>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReadCommand {
    pub comment: u64,
    pub text: Digest,
}

impl Bookmark {
    /// Notes the commands that a comment now holds, and leaves of them those that it did not hold at the last read.
    pub fn keep_unread(&mut self, comment: u64, commands: &mut Vec<String>) {
        let read = |text: &String| ReadCommand { comment, text: Digest::of([text.trim()]) };
        let before: HashSet<_> = self.commands.extract_if(.., |own| own.comment == comment).collect();
        self.commands.extend(commands.iter().map(read));
        commands.retain(|text| !before.contains(&read(text)));
    }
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

    pub fn below(&self) -> Option<&LayerBelow> {
        self.pull.as_ref()?.below.as_ref()
    }

    pub fn is_in_target(&self) -> bool {
        self.baseline.head == self.baseline.base
    }
}
