//! What the check on a head may say. That also depends on the other pull requests at that head, and on the layers below
//! it in a stack.

use std::collections::BTreeSet;

use brake1_common::ids::{ReviewId, Sha};
use jiff::Timestamp;

use super::{
    Gate,
    review::{Clearance, Review},
};

/// Why the layers below do not let a layer's check succeed. A layer is named by its branch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StackWait {
    NotPassed(String),
    /// The layer above this one builds on another commit than its head.
    Moved(String),
}

fn own_branch(review: &Review) -> Option<&str> {
    review.position().pull.as_ref()?.own_branch.as_deref()
}

impl Gate {
    /// The open reviews of a head. All of them must pass, so the one that is furthest from that comes first.
    pub fn sharing_head(&self, repo: u64, head: &Sha, now: Timestamp) -> Vec<&Review> {
        let mut sharing: Vec<_> = self.pulls_in(repo).filter(|own| own.position().baseline.head == *head).collect();
        sharing.sort_by_key(|own| (self.clearance(own, now), own.subject().pull.map(|pull| pull.number)));
        sharing
    }

    pub fn clearance(&self, review: &Review, now: Timestamp) -> Clearance {
        let own = review.clearance(&review.state(self.shared(), now));
        if own == Clearance::Cleared && self.stack_wait(review, now).is_some() {
            review.unless_advisory(Clearance::Pending)
        } else {
            own
        }
    }

    /// Every layer below must have passed, at the commit that the next builds on.
    pub fn stack_wait(&self, review: &Review, now: Timestamp) -> Option<StackWait> {
        let (mut layer, mut seen) = (review, BTreeSet::new());
        while let Some(below) = layer.position().below() {
            let is_below = |own: &&Review| {
                own_branch(own) == Some(&below.branch) && own.subject().target == review.subject().target
            };
            let has_passed = |own: &&Review| {
                own.clearance(&own.state(self.shared(), now)) == Clearance::Cleared
                    || (own.standing_pass().is_some() && own.is_briefly_unreadable())
            };
            let mut of_branch = self.pulls_in(layer.subject().pull?.repo).filter(is_below).peekable();
            if of_branch.peek().is_some_and(|own| own.position().baseline.head != layer.position().baseline.base) {
                return Some(StackWait::Moved(below.branch.clone()));
            }
            let is_built_on = |own: &&Review| own.position().baseline.head == layer.position().baseline.base;
            // Pull requests can be made to build on each other in a circle.
            let next = of_branch.filter(is_built_on).find(has_passed).filter(|own| seen.insert(own.id()));
            let Some(next) = next else { return Some(StackWait::NotPassed(below.branch.clone())) };
            layer = next;
        }
        None
    }

    /// The layers whose checks depend on these reviews.
    pub fn layers_above<'a>(&self, ids: impl IntoIterator<Item = &'a ReviewId>) -> BTreeSet<ReviewId> {
        let (mut above, mut unvisited) =
            (BTreeSet::new(), Vec::from_iter(ids.into_iter().filter_map(|id| self.review(id))));
        while let Some(layer) = unvisited.pop() {
            let Some((pull, branch)) = layer.subject().pull.zip(own_branch(layer)) else { continue };
            let builds_on_it = |own: &&Review| own.position().below().is_some_and(|below| below.branch == branch);
            unvisited
                .extend(self.pulls_in(pull.repo).filter(builds_on_it).filter(|own| above.insert(own.id().clone())));
        }
        above
    }
}
