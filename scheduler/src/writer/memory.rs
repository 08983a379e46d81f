//! Which reviews are in memory. One at rest leaves once it is stored, and is read back when an event names it.

use std::sync::Arc;

use brake1_common::{ids::ReviewId, link::Inbound, wire::ToScheduler};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use tokio::task::JoinSet;

use super::requests::Request;
use crate::{
    report,
    rules::{Command, Gate, review::Review},
    store::{Store, StoredReview, Table, Write, Written},
};

#[expect(clippy::large_enum_variant, reason = "nearly every event is a message, which a box would only slow")]
pub(super) enum Event {
    Inbound(Inbound),
    Request(Request),
}

/// The reviews that the store has just been asked for, each with why it could not be read if it could not.
pub(super) type Recalled = HashMap<ReviewId, Option<String>>;
type Recall = Vec<(ReviewId, Option<Result<StoredReview, String>>)>;

#[derive(Default)]
pub(super) struct Memory {
    /// What the store has of each review, once the batch of that number is committed.
    written: HashMap<ReviewId, (Written, u64)>,
    resting: HashSet<ReviewId>,
    /// These events name a review that is not in memory.
    deferred: Vec<Event>,
    /// One recall runs at a time, and nothing else brings a review in, so what it returns cannot be out of date.
    pub recall: JoinSet<Recall>,
}

impl Event {
    fn reviews(&self) -> impl Iterator<Item = &ReviewId> {
        let (messages, reviews) = match self {
            Self::Inbound(inbound) => (&inbound.messages[..], &[][..]),
            Self::Request(request) => (&[][..], &request.reviews[..]),
        };
        messages.iter().filter_map(ToScheduler::reported_review).chain(reviews)
    }
}

impl Memory {
    pub fn take_in(&mut self, StoredReview { review, written }: StoredReview) -> Review {
        self.written.insert(review.id().clone(), (written, 0));
        review
    }

    /// The writes that store what has changed of the review, in this batch.
    pub fn store(&mut self, review: &Review, batch: u64, now: Timestamp) -> Vec<Write> {
        let (written, last_batch) = self.written.entry(review.id().clone()).or_default();
        let writes = written.update(review, report::summary, now);
        if !writes.is_empty() {
            *last_batch = batch;
        }
        self.resting.extend(review.is_at_rest().then(|| review.id().clone()));
        writes
    }

    /// The writes that delete the review. A batch puts before it deletes, so it cannot do both to one review.
    pub fn forget(&mut self, review: &Review, batch: u64) -> Option<Vec<Write>> {
        let (written, last_batch) = self.written.get_mut(review.id()).filter(|(_, last)| *last < batch)?;
        *last_batch = batch;
        Some(written.forget(review))
    }

    pub fn release(&mut self, gate: &mut Gate, committed: u64, now: Timestamp) {
        // An event that names two reviews would never find both in memory, if one left while the other was read.
        let awaited: HashSet<_> = self.deferred.iter().flat_map(Event::reviews).collect();
        self.resting.retain(|id| {
            let must_stay = awaited.contains(id) || self.written.get(id).is_some_and(|(_, batch)| *batch > committed);
            if !must_stay && gate.apply(Command::Release(id.clone()), now).is_ok() && gate.review(id).is_none() {
                self.written.remove(id);
            }
            must_stay
        });
    }

    pub fn restore(&mut self, gate: &mut Gate, recall: Recall, now: Timestamp) -> Recalled {
        let restore = |(id, found): (ReviewId, Option<Result<_, String>>)| {
            self.resting.extend(found.is_some().then(|| id.clone()));
            let restored = found.map(|found| Ok(gate.apply(Command::Restore(Box::new(self.take_in(found?))), now)));
            (id, restored.and_then(Result::err))
        };
        recall.into_iter().map(restore).collect()
    }

    /// Returns those of these events and the earlier ones that can be taken now. The rest wait for a recall.
    pub fn ready(
        &mut self,
        mut events: Vec<Event>,
        gate: &Gate,
        recalled: &Recalled,
        store: &Arc<dyn Store>,
    ) -> Vec<Event> {
        let is_missing = |id: &ReviewId| gate.review(id).is_none() && !recalled.contains_key(id);
        events.splice(..0, self.deferred.drain(..));
        self.deferred.extend(events.extract_if(.., |event| event.reviews().any(is_missing)));
        if self.recall.is_empty() && !self.deferred.is_empty() {
            let ids: HashSet<_> =
                self.deferred.iter().flat_map(Event::reviews).filter(|id| gate.review(id).is_none()).collect();
            self.recall.spawn(recall(store.clone(), ids.into_iter().cloned().collect()));
        }
        events
    }
}

async fn recall(store: Arc<dyn Store>, ids: Vec<ReviewId>) -> Recall {
    let why = |error: &anyhow::Error| format!("{error:#}");
    match store.reviews(Table::ClosedReviews, &Vec::from_iter(ids.iter().map(ReviewId::as_str))).await {
        Ok(found) => {
            ids.into_iter().zip(found.into_iter().map(|found| Some(found?.map_err(|error| why(&error))))).collect()
        }
        Err(error) => ids.into_iter().map(|id| (id, Some(Err(why(&error))))).collect(),
    }
}
