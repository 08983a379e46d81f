//! Commands in a pull request's comments: who counts as a human there, and who gets a reply.

use brake1_common::instrument::Baseline;

use super::moves::{Move, Refusal};
use crate::{config::Role, rules::reads::Bookmark};

/// Anyone can comment on a public repository, and each reply uses up some of the writes that GitHub allows.
const MAX_REPLIES_TO_OUTSIDERS: usize = 3;
/// A bot may answer each reply with the same mistake.
const MAX_REPLIES_TO_BOTS: usize = 5;

#[derive(Debug)]
pub struct Comment {
    pub id: u64,
    pub login: String,
    pub is_bot: bool,
    pub is_by_opener: bool,
    /// The operator has named this bot as an author. Its comment comes again with each command that an edit adds.
    pub is_by_author_bot: bool,
    pub may_write: bool,
    pub commands: Vec<Result<CommentCommand, Refusal>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CommentCommand {
    Review,
    Help,
    Move(Move),
}

/// The answer to the commands of one comment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommentReply {
    pub comment: u64,
    pub to: String,
    pub is_to_bot: bool,
    pub role: Role,
    pub refusals: Vec<Refusal>,
    pub gives_help: bool,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Conversation {
    pub bookmark: Bookmark,
    /// Any comment after the bookmark was written while this was the baseline.
    pub baseline: Option<Baseline>,
    pub replies: Vec<CommentReply>,
}

impl Role {
    /// Whoever opened a pull request is its author, whatever their rights.
    pub fn on_pull_request(has_opened_it: bool, may_write: bool) -> Self {
        match (has_opened_it, may_write) {
            (true, _) => Self::Author,
            (false, true) => Self::Human,
            (false, false) => Self::Viewer,
        }
    }
}

impl Comment {
    /// No bot is a human.
    pub(super) fn role(&self) -> Role {
        let role = Role::on_pull_request(self.is_by_opener || self.is_by_author_bot, self.may_write);
        if self.is_bot { role.min(Role::Author) } else { role }
    }
}

impl Conversation {
    pub(super) fn reply(&mut self, comment: Comment, refusals: Vec<Refusal>, gives_help: bool) {
        let role = comment.role();
        let count = |is_alike: fn(&&CommentReply) -> bool| self.replies.iter().filter(is_alike).count();
        let deserves_one = match (comment.is_bot, role) {
            (true, Role::Viewer) => false,
            (true, _) => count(|reply| reply.is_to_bot) < MAX_REPLIES_TO_BOTS,
            (false, Role::Viewer) => count(|reply| reply.role == Role::Viewer) < MAX_REPLIES_TO_OUTSIDERS,
            (false, _) => true,
        };
        if deserves_one && (gives_help || !refusals.is_empty()) {
            let (to, is_to_bot) = (comment.login, comment.is_bot);
            self.replies.push(CommentReply { comment: comment.id, to, is_to_bot, role, refusals, gives_help });
        }
    }
}
