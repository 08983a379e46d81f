//! Embedded commands other than `review`. They read the forge afresh and start nothing.

use std::sync::Arc;

use brake1_common::ids::ReviewId;
use futures_util::{StreamExt as _, stream};
use jiff::Timestamp;

use crate::{
    handle::Error,
    planner::Planner,
    rules::{Actor, Gate, Move, News, Position, Review, Seen, State, Status},
    store::{Store, Table, Write},
};

const LOOKS_AT_ONCE: usize = 8;

pub struct Offline {
    pub planner: Arc<Planner>,
    pub store: Arc<dyn Store>,
}

impl Offline {
    pub async fn status(&self, id: &ReviewId) -> anyhow::Result<Status> {
        let gate = self.refreshed(self.review(id).await?).await?;
        Ok(gate.status(id, Timestamp::now()).ok_or_else(|| Error::NotFound(id.clone()))?)
    }

    /// The caller must hold the lock on the store.
    pub async fn make(&self, id: &ReviewId, made: Move, actor: &Actor) -> anyhow::Result<Status> {
        let mut gate = self.refreshed(self.review(id).await?).await?;
        let now = Timestamp::now();
        gate.interrupt_running_jobs(now);
        gate.make(id, made, actor, now)?;
        let (review, status) = gate.review(id).zip(gate.status(id, now)).ok_or_else(|| Error::NotFound(id.clone()))?;
        let pools = self.planner.settings().pools.keys().map(|pool| Write::outage(pool, gate.outage(pool)));
        self.store.commit(&Write::review(review).into_iter().chain(pools).collect::<Vec<_>>()).await?;
        Ok(status)
    }

    pub async fn list(&self, with_closed: bool) -> anyhow::Result<Vec<Status>> {
        let mut reviews = self.store.reviews(Table::OpenReviews).await?;
        reviews.extend(self.store.reviews(Table::ClosedReviews).await?);
        let status = async |review: Review| {
            let id = review.id().clone();
            // One review whose base has gone must not hide the others, nor be listed as it last stood.
            let gate = match self.refreshed(review.clone()).await {
                Ok(gate) => gate,
                Err(error) => {
                    let mut gate = self.gate(review).await?;
                    gate.looked(&id, Seen::Unreadable(format!("{error:#}")), News::default(), Timestamp::now());
                    gate
                }
            };
            anyhow::Ok(gate.status(&id, Timestamp::now()))
        };
        let statuses: Vec<_> = stream::iter(reviews).map(status).buffered(LOOKS_AT_ONCE).collect().await;
        let statuses = statuses.into_iter().filter_map(Result::transpose).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(statuses.into_iter().filter(|status| with_closed || status.state != State::Closed).collect())
    }

    async fn review(&self, id: &ReviewId) -> anyhow::Result<Review> {
        Ok(self.store.review(id).await?.ok_or_else(|| Error::NotFound(id.clone()))?)
    }

    async fn gate(&self, review: Review) -> anyhow::Result<Gate> {
        Ok(Gate::new(self.planner.settings().clone(), self.store.outages().await?, vec![review], Timestamp::now()))
    }

    async fn refreshed(&self, review: Review) -> anyhow::Result<Gate> {
        let (id, subject, is_in_doubt) =
            (review.id().clone(), review.subject().clone(), review.needs_policy_in_force());
        let position = self.planner.forge().locate(&subject, Some(review.position())).await?;
        let mut gate = self.gate(review).await?;
        gate.observe(&id, position.clone(), Timestamp::now());
        let is_merged = |position: &Position| position.baseline.head == position.baseline.base;
        if let Some(position) = position.filter(|position| is_in_doubt || is_merged(position)) {
            let earlier = gate.review(&id).map(Review::earlier).unwrap_or_default();
            let plan = self.planner.plan(&subject, position, self.planner.trial(false), earlier, None).await?;
            gate.reconsider(&id, &plan, Timestamp::now());
        }
        Ok(gate)
    }
}
