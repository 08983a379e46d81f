//! Which review a new one inherits from: the last one of the same branch, unless its change was merged.

use brake1_common::ids::{Digest, ReviewId};

use super::{
    Planner,
    naming::{Stores, stored},
};
use crate::{
    rules::{
        Opening,
        reads::{Position, Pull, PullId, Subject, Trial},
        review::Review,
    },
    store::{Table, Write},
};

/// A review to open or continue, and a note to store in the same commit, by which its branch leads to it.
pub struct Found {
    pub opening: Opening,
    pub note: Option<Write>,
}

impl Planner {
    /// The first review of a pull request.
    pub async fn first_of_pull(
        &self,
        subject: Subject,
        position: Position,
        stores: Stores<'_>,
    ) -> anyhow::Result<Found> {
        let (mut predecessor, mut note) = (None, None);
        if let Some((id, pull)) = subject.pull.zip(position.pull.as_ref()) {
            let key = format!("source-{}-{}", id.repo, Digest::of([&pull.source]).short());
            let mut last = None;
            for store in stores {
                last = last.or(store.record::<u64>(Table::Notes, &key).await?);
            }
            let last = last.filter(|last| *last != id.number);
            let last = last.map(|number| Subject { pull: Some(PullId { number, ..id }), ..subject.clone() });
            predecessor = self.predecessor_of_pull(last, pull, stores).await?;
            note = Some(Write::put(Table::Notes, &key, &id.number));
        }
        let opening = Opening { id: subject.review_id(), subject, position, trial: Trial::default(), predecessor };
        Ok(Found { opening, note })
    }

    async fn predecessor_of_pull(
        &self,
        last: Option<Subject>,
        pull: &Pull,
        stores: Stores<'_>,
    ) -> anyhow::Result<Option<ReviewId>> {
        let of_pull = self.unless_merged(last, stores).await?;
        let of_branch = match pull.own_branch.clone() {
            None => None,
            Some(branch) => {
                let subject = Subject { repo: pull.url.clone(), branch, target: String::new(), pull: None };
                self.review_of_branch(&subject, stores).await?.filter(|review| !review.passes().is_merged)
            }
        };
        // A branch that was reviewed after its last pull request closed has inherited all of that one's review.
        let is_later = |branch: &Review| {
            of_pull
                .as_ref()
                .is_none_or(|pull| branch.inherits() == Some(pull.id()) && branch.active_at() >= pull.active_at())
        };
        Ok(of_branch.filter(is_later).or(of_pull).map(|review| review.id().clone()))
    }

    /// The review of a pull request that is no longer open.
    pub(super) async fn unless_merged(
        &self,
        pull: Option<Subject>,
        stores: Stores<'_>,
    ) -> anyhow::Result<Option<Review>> {
        match pull {
            Some(pull) if self.forge(&pull)?.was_merged(&pull).await? != Some(true) => {
                Ok(stored(stores, &[pull.review_id()]).await?.pop())
            }
            _ => Ok(None),
        }
    }
}
