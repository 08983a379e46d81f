//! Commands in a pull request's comments: who counts as a human there, and who gets a reply.

use brake1_common::instrument::Baseline;

use super::moves::{Move, Refusal};
use crate::{config::Role, rules::reads::Bookmark};

/// Anyone can comment on a public repository, and each reply uses up some of the writes that GitHub allows.
const MAX_REPLIES_TO_OUTSIDERS: usize = 3;

#[derive(Debug)]
pub struct Comment {
    pub id: u64,
    pub login: String,
    pub is_bot: bool,
    pub is_by_opener: bool,
    pub may_write: bool,
    pub commands: Vec<Result<CommentCommand, Refusal>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CommentCommand {
    Review,
    Move(Move),
}

/// What was wrong with the commands of one comment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommentReply {
    pub comment: u64,
    pub to: String,
    pub role: Role,
    pub refusals: Vec<Refusal>,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Conversation {
    pub bookmark: Bookmark,
    /// Any comment after the bookmark was written while this was the baseline.
    pub baseline: Option<Baseline>,
    pub replies: Vec<CommentReply>,
}

impl Comment {
    /// Whoever opened the pull request is its author, whatever their rights, and no bot is a human.
    pub(super) fn role(&self) -> Role {
        match (self.is_by_opener, self.may_write, self.is_bot) {
            (false, true, false) => Role::Human,
            (false, false, _) => Role::Viewer,
            _ => Role::Author,
        }
    }
}

impl Conversation {
    pub(super) fn reply(&mut self, comment: Comment, refusals: Vec<Refusal>) {
        let (role, to_outsiders) = (comment.role(), self.replies.iter().filter(|reply| reply.role == Role::Viewer));
        let deserves_one = !comment.is_bot && (role > Role::Viewer || to_outsiders.count() < MAX_REPLIES_TO_OUTSIDERS);
        if deserves_one && !refusals.is_empty() {
            self.replies.push(CommentReply { comment: comment.id, to: comment.login, role, refusals });
        }
    }
}
