//! How a review comes to be: new, inherited from another, or restored from what was saved of it.

use brake1_common::ids::ReviewId;
use jiff::Timestamp;

use super::{
    Conversation, Escalations, Funding, History, Length, Passes, Planning, Readiness, RecurrenceCheck, Review, Shared,
    Standing,
};
use crate::rules::reads::{Position, Subject};

/// All of a review that must survive a restart, apart from its history.
#[derive(Hash)]
pub struct Saved {
    pub id: ReviewId,
    pub subject: Subject,
    pub opened_at: Timestamp,
    pub inherits: Option<ReviewId>,
    pub heir: Option<ReviewId>,
    pub position: Position,
    pub is_closed: bool,
    pub is_stopped: bool,
    pub standing: Option<Standing>,
    pub escalations: Escalations,
    pub planning: Planning,
    pub readiness: Readiness,
    pub passes: Passes,
    pub length: Length,
    pub funding: Funding,
    pub recurrence_check: Option<RecurrenceCheck>,
    pub conversation: Conversation,
}

/// Copies the fields that `Saved` and `Review` share into one of them.
macro_rules! copied {
    ($into:ident { $($own:tt)* } from $from:ident) => {
        copied!($into { $($own)* } from $from: id subject opened_at inherits heir position is_closed is_stopped standing
            escalations planning readiness passes length funding recurrence_check conversation)
    };
    ($into:ident { $($own:tt)* } from $from:ident: $($field:ident)*) => {
        $into { $($field: Clone::clone(&$from.$field),)* $($own)* }
    };
}

impl Review {
    pub fn save(&self) -> Saved {
        copied!(Saved {} from self)
    }

    pub fn restore(saved: &Saved, history: History) -> Self {
        let (reads, reservation, claims, listed_jobs, update_at) = Default::default();
        copied!(Review { history, reads, reservation, claims, listed_jobs, update_at } from saved)
    }

    pub(in crate::rules) fn new(id: ReviewId, subject: Subject, position: Position, now: Timestamp) -> Self {
        let (inherits, heir, is_closed, standing, escalations, planning, readiness) = Default::default();
        let (is_stopped, passes, length, funding, recurrence_check, conversation) = Default::default();
        let saved = Saved {
            id,
            subject,
            opened_at: now,
            inherits,
            heir,
            position,
            is_closed,
            is_stopped,
            standing,
            escalations,
            planning,
            readiness,
            passes,
            length,
            funding,
            recurrence_check,
            conversation,
        };
        Self::restore(&saved, History::default())
    }

    /// Returns the new review, which then starts with this one's findings, escalations and spend.
    pub(in crate::rules) fn hand_down(&mut self, new: Self, shared: &mut Shared) -> Self {
        let (Self { id, subject, position, .. }, mut heir) = (new, Self::restore(&self.save(), self.history.clone()));
        heir.close(shared.now);
        heir.history.jobs.disown(shared.now);
        heir.leave_standing();
        (heir.readiness.approved, heir.passes.last, heir.conversation) = Default::default();
        // A pull request can be reopened. A branch lives on in its pull request, and must not be paid for beside it.
        if self.subject.pull.is_none() {
            (self.heir, self.recurrence_check) = (Some(id.clone()), None);
            self.close(shared.now);
            self.history.jobs.cancel(shared.now, |_| true);
            self.update(shared);
        }
        Self { id, subject, position, inherits: Some(self.id.clone()), ..heir }
    }

    /// The pull request is open again, and its branch has been reviewed meanwhile, starting from this review.
    pub(in crate::rules) fn take_back(&mut self, of_branch: &mut Self, shared: &mut Shared) {
        let new = Self::new(self.id.clone(), self.subject.clone(), self.position.clone(), shared.now);
        let heir = of_branch.hand_down(new, shared);
        let Self { inherits, conversation, reads, reservation, .. } = std::mem::replace(self, heir);
        (of_branch.inherits, self.conversation, self.reads, self.reservation) =
            (inherits, conversation, reads, reservation);
    }
}
