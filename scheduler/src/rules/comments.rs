//! Commands in a pull request's comments. Each takes effect once, in the order in which it was written.

use brake1_common::instrument::Baseline;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    moves::{Actor, Move, Refusal, Role},
    review::Review,
};

/// Anyone can comment on a public repository, and each reply uses up some of the writes that GitHub allows.
const MAX_REPLIES_TO_OUTSIDERS: usize = 3;

/// How far a pull request's comments have been read. It is stored with what they changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub last_comment: u64,
    pub written_at: Option<Timestamp>,
    /// The pull request's own time of last change, when they were read.
    pub activity: Option<Timestamp>,
}

#[derive(Debug)]
pub struct Comment {
    pub id: u64,
    pub actor: Actor,
    pub is_bot: bool,
    pub orders: Vec<Result<Order, Refusal>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    Review,
    Move(Move),
}

/// What was wrong with the commands of one comment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommentReply {
    pub comment: u64,
    pub to: String,
    pub role: Role,
    pub refusals: Vec<Refusal>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Conversation {
    pub bookmark: Bookmark,
    /// The baseline when the comments were last read. Any comment found after that was written with it in place.
    baseline: Option<Baseline>,
    pub replies: Vec<CommentReply>,
}

impl Review {
    /// Returns whether any command took effect.
    pub(super) fn hear(&mut self, bookmark: Bookmark, comments: Vec<Comment>, now: Timestamp) -> bool {
        let saw_this_baseline = self.conversation.baseline.as_ref() == Some(&self.position.baseline);
        let (heard_up_to, mut obeyed) = (self.conversation.bookmark.last_comment, false);
        for Comment { id, actor, is_bot, orders } in comments.into_iter().filter(|comment| comment.id > heard_up_to) {
            let mut refusals = Vec::new();
            for order in orders {
                match order.and_then(|order| self.obey(order, &actor, saw_this_baseline, now)) {
                    Ok(()) => obeyed = true,
                    Err(refusal) => refusals.extend((!refusals.contains(&refusal)).then_some(refusal)),
                }
            }
            let replies = &mut self.conversation.replies;
            let to_outsiders = replies.iter().filter(|reply| reply.role == Role::Viewer).count();
            let deserves_one = !is_bot && (actor.role > Role::Viewer || to_outsiders < MAX_REPLIES_TO_OUTSIDERS);
            if deserves_one && !refusals.is_empty() {
                replies.push(CommentReply { comment: id, to: actor.name, role: actor.role, refusals });
            }
        }
        self.conversation.bookmark = bookmark;
        self.conversation.baseline = Some(self.position.baseline.clone());
        obeyed
    }

    fn obey(&mut self, order: Order, actor: &Actor, saw_this_baseline: bool, now: Timestamp) -> Result<(), Refusal> {
        match order {
            _ if actor.role == Role::Viewer => Err(Refusal::Viewer),
            Order::Review => {
                self.replan = true;
                Ok(())
            }
            // Otherwise a push could slip in between a human's look at the change and brake1's at the comment.
            // An author can make two commits that start with the same digits, so only a whole SHA tells them apart.
            Order::Move(Move::Approve { at, .. } | Move::Override { at, .. })
                if !saw_this_baseline && actor.role == Role::Human && at.as_ref().is_none_or(|at| at.len() < 40) =>
            {
                Err(Refusal::MayHaveMoved(self.position.baseline.head.clone()))
            }
            Order::Move(made) => self.make(made, actor, now),
        }
    }
}
