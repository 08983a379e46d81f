//! What a review does when the operator's configuration changes under it.

use super::{Job, Review, Shared};

impl Review {
    /// The budgets are new, so the review reserves its money again.
    pub(in crate::rules) fn reload(&mut self, has_new_policy: bool, shared: &mut Shared) {
        self.reservation = Default::default();
        self.reads.forget_plans();
        if has_new_policy {
            self.meet_new_policy();
        }
        let is_under_way = self.history.jobs.iter().any(Job::is_live) || self.funding.wait.take().is_some();
        if is_under_way {
            self.mark_for_plan();
        }
        self.update(shared);
    }

    pub(super) fn meet_new_policy(&mut self) {
        if self.rests_on_policy_alone() {
            self.leave_standing();
        } else if !self.is_decided() {
            self.mark_for_plan();
        }
    }
}
