//! Which review a new pull request inherits from: that of the last one from the same branch, unless it was merged.

use brake1_common::ids::Digest;

use super::{
    handle::{Handle, unavailable},
    requests::Error,
};
use crate::{
    rules::{
        Opening,
        reads::{PullId, Subject},
    },
    store::{Table, Write},
};

impl Handle {
    /// Calls `open` with the predecessor filled in, and then notes this pull request as its branch's last.
    pub(crate) async fn open_as_heir<T, F: Future<Output = Result<T, Error>>>(
        &self,
        opening: Opening,
        open: impl FnOnce(Box<Opening>) -> F,
    ) -> Result<T, Error> {
        let mut opening = Box::new(opening);
        let Some((id, pull)) = opening.subject.pull.zip(opening.position.pull.as_ref()) else {
            return open(opening).await;
        };
        let key = format!("source-{}-{}", id.repo, Digest::of([&pull.source]).short());
        let last = self.store.record::<u64>(Table::Notes, &key).await.map_err(unavailable)?;
        if let Some(last) = last.filter(|last| *last != id.number) {
            let last = Subject { pull: Some(PullId { number: last, ..id }), ..opening.subject.clone() };
            let was_merged = async { self.planner.forge(&last)?.was_merged(&last).await };
            opening.predecessor = (!was_merged.await.map_err(Error::Invalid)?).then(|| last.review_id());
        }
        let opened = open(opening).await?;
        self.store.commit(&[Write::put(Table::Notes, &key, &id.number)]).await.map_err(unavailable)?;
        Ok(opened)
    }
}
