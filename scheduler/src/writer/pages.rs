//! The commands and queries that only the pages use. None of the queries asks the forge where a review stands.

use std::{sync::Arc, time::Duration};

use brake1_common::ids::{Digest, FindingId, PoolName, ReviewId};
use futures_util::future::{BoxFuture, FutureExt as _, Shared};
use jiff::Timestamp;
use quick_cache::sync::Cache;

use super::{
    handle::{Handle, no_such_review, unavailable},
    requests::Error,
};
use crate::{
    planner::WantedCode,
    rules::{
        Command, PoolOrder,
        pools::PauseId,
        review::{Actor, Move, Shown},
    },
    view::{Code, Excerpt, LastSeen, Phase, Row, Rows, Selection, Status},
};

/// A page does not wait for a fetch. It shows the quotes alone, and has the code at its next refresh.
const CODE_DEADLINE: Duration = Duration::from_secs(2);
/// A read that failed is not tried again before this.
const CODE_RETRY: Duration = Duration::from_mins(1);
const PAGES_REMEMBERED: usize = 64;

type Reading = Shared<BoxFuture<'static, Option<Arc<Code>>>>;

/// The code on the pages that were shown last, each with when its read began.
pub(super) struct CodeCache(Cache<Digest, (Timestamp, Reading)>);

impl Default for CodeCache {
    fn default() -> Self {
        Self(Cache::new(PAGES_REMEMBERED))
    }
}

impl Handle {
    pub(crate) async fn make_as_shown(
        &self,
        id: &ReviewId,
        made: Move,
        actor: Actor,
        shown: Shown,
    ) -> Result<Status, Error> {
        self.send_move(id, made.kind(), Command::MoveAsShown(id.clone(), made, actor, shown)).await
    }

    pub(crate) async fn order_as_shown(
        &self,
        pool: PoolName,
        order: PoolOrder,
        actor: Actor,
        shown: Option<PauseId>,
    ) -> Result<(), Error> {
        self.check_fleet()?;
        self.apply(Command::OrderAsShown(pool, order, actor, shown)).await
    }

    pub(crate) async fn last_seen(&self, id: &ReviewId) -> Result<LastSeen, Error> {
        let reach = self.reach.clone();
        let seen = self.query_review(id, move |review, gate, now| LastSeen::of(&reach, review, gate, now)).await?;
        seen.ok_or_else(|| no_such_review(id))
    }

    /// The closed reviews follow the open ones, where they are asked for or searched.
    pub(crate) async fn rows(&self, selection: Selection) -> Result<Rows, Error> {
        let closed = match selection.state == Some(Phase::Closed) || !selection.search.is_empty() {
            true => Some(self.archive().await?.closed(&selection.search, &self.reach)),
            false => None,
        };
        let (reach, count) = (self.reach.clone(), closed.as_ref().map(Vec::len));
        let (mut rows, on_page) =
            self.query(None, move |gate, now| Rows::of(&reach, gate, &selection, count, now)).await?;
        let ids = &closed.unwrap_or_default()[on_page];
        let stored = self.store.reviews_among(ids).await.map_err(unavailable)?;
        let gate = self.gate_of(stored.into_iter().map(|stored| stored.review).collect());
        let reviews =
            ids.iter().filter_map(|id| gate.review(id)).filter(|own| own.is_closed() && self.reach.sees(own.subject()));
        rows.rows.extend(reviews.map(|review| Row::of(review, &gate, Timestamp::now())));
        Ok(rows)
    }

    /// What the change is for, and the code around the findings that wait. It is empty while that cannot be read.
    pub(crate) async fn code(&self, seen: &LastSeen) -> Arc<Code> {
        let (wanted, now) = (WantedCode::on_the_page(seen), Timestamp::now());
        let key = wanted.digest();
        let has_long_failed = |(began_at, reading): &(Timestamp, Reading)| {
            reading.peek().is_some_and(Option::is_none) && *began_at + CODE_RETRY < now
        };
        let reading =
            self.code.0.get(&key).filter(|known| !has_long_failed(known)).map(|(_, reading)| reading).unwrap_or_else(
                || {
                    let planner = self.planner();
                    let read = tokio::spawn(async move {
                        planner
                            .code(&wanted)
                            .await
                            .inspect_err(|error| tracing::warn!("cannot show a review's code: {error:#}"))
                    });
                    let reading = read.map(|read| Some(Arc::new(read.ok()?.ok()?))).boxed().shared();
                    self.code.0.insert(key, (now, reading.clone()));
                    reading
                },
            );
        tokio::time::timeout(CODE_DEADLINE, reading).await.ok().flatten().unwrap_or_default()
    }

    /// The whole file that one of a finding's places is in.
    pub(crate) async fn file(&self, seen: &LastSeen, finding: FindingId, place: usize) -> Option<Excerpt> {
        let code = self.planner().code(&WantedCode::whole_file(seen, finding, place)).await;
        code.inspect_err(|error| tracing::warn!("cannot show a file: {error:#}")).ok()?.places.remove(&(finding, place))
    }
}
