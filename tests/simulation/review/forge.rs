//! One branch as its forge has it: plain, or in a pull request with CI and comments.

use std::sync::Arc;

use brake1_common::{
    ids::{Digest, Sha},
    instrument::{Baseline, Finding},
};
use brake1_scheduler::rules::{
    reads::{Bookmark, Plan, Position, Pull, PullId, Read, Seen, Subject, Terms, Wants},
    review::{CiCheck, CiState, Comment, CommentCommand, Move, News, Reading},
};

use crate::sha;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Branch,
    Pull,
    /// The author of a pull request from a fork has no write access.
    Fork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commenter {
    Opener,
    Maintainer,
    BotWithWriteAccess,
    Outsider,
}

pub struct Forge {
    pub origin: Origin,
    /// The number of the branch's latest pull request.
    pub number: u64,
    pub is_open: bool,
    pub head: Sha,
    pub tree: Sha,
    /// The policy's number is read as a set of switches.
    pub policy: usize,
    pub ci: CiState,
    /// A comment without a move is `/brake1 review`.
    pub comments: Vec<(u64, Commenter, Option<Move>)>,
}

impl Forge {
    pub fn new(origin: Origin, policy: usize) -> Self {
        let (head, tree) = (sha(0), sha(0));
        Self { origin, number: 1, is_open: true, head, tree, policy, ci: CiState::Passed, comments: Vec::new() }
    }

    pub fn subject(&self) -> Subject {
        let pull = (self.origin != Origin::Branch).then_some(PullId { repo: 1, number: self.number });
        Subject { repo: "repo".into(), branch: "feature".into(), target: "main".into(), pull }
    }

    pub fn position(&self) -> Position {
        let pull = self.subject().pull.map(|_| Pull {
            repo_name: "org/repo".into(),
            url: "repo".into(),
            target: "main".into(),
            source: "feature".into(),
            author: "opener".into(),
            may_write: self.origin == Origin::Pull,
            draft: false,
            description: Digest::of([""]),
            text: "".into(),
            has_comments: true,
            activity: None,
        });
        let baseline = Baseline { head: self.head.clone(), base: sha(999) };
        Position { baseline, tree: self.tree.clone(), tip: sha(self.policy), pull }
    }

    pub fn read(&self, read: &Read) -> Reading {
        let seen = match &read.wants {
            _ if !self.is_open || read.subject != self.subject() => return Seen::Gone { is_merged: false }.into(),
            Wants::Plan(request) => Seen::Planned(Arc::new(self.plan(request.earlier.clone()))),
            _ => Seen::At(self.position()),
        };
        if self.origin == Origin::Branch {
            return seen.into();
        }
        // All comments are listed every time, as a read after a crash would list some of them.
        let comments = self.comments.iter().map(|(id, by, made)| Comment {
            id: *id,
            login: format!("{by:?}"),
            is_bot: *by == Commenter::BotWithWriteAccess,
            is_by_opener: *by == Commenter::Opener,
            may_write: *by != Commenter::Outsider && (*by != Commenter::Opener || self.origin == Origin::Pull),
            commands: vec![Ok(made.clone().map_or(CommentCommand::Review, CommentCommand::Move))],
        });
        let bookmark = Bookmark { last_comment: self.comments.last().map_or(0, |last| last.0), ..Bookmark::default() };
        let checks = read.wants_ci.then(|| vec![CiCheck { name: "tests".into(), state: self.ci, changed_at: None }]);
        Reading { seen, news: News { checks, comments: Some((bookmark, comments.collect())) } }
    }

    fn plan(&self, earlier: Vec<Finding>) -> Plan {
        let switch = |bit: usize| self.policy >> bit & 1 == 1;
        let rulings: Vec<_> = earlier.iter().map(|finding| (finding.id, finding.decision())).collect();
        let prompt = format!("{} {} {rulings:?}", switch(0), self.head);
        let max_rounds = (switch(2) && switch(3)).then_some(1 + usize::from(switch(4)));
        let plan =
            brake1_testing::plan(self.position(), earlier, prompt, &["defects", "rules"], 3 + usize::from(switch(1)));
        Plan { terms: Terms { max_rounds, hold_on_rejections: switch(5), ..Terms::default() }, ..plan }
    }
}
