//! Which review a new pull request inherits from: that of the last one from the same branch, unless it was merged.

use brake1_common::ids::Digest;

use super::{
    handle::{Handle, unavailable},
    requests::{Error, Request, RequestKind},
};
use crate::{
    rules::{
        Command, Opening,
        reads::{PullId, Subject},
    },
    store::{Table, Write},
};

impl Handle {
    /// Opens the review of a pull request that has none, with its predecessor filled in.
    pub(crate) async fn open_pull_request(&self, id: PullId, mut opening: Opening) -> Result<(), Error> {
        let source = opening.position.pull.as_ref().map(|pull| pull.source.as_str()).unwrap_or_default();
        let key = format!("source-{}-{}", id.repo, Digest::of([source]).short());
        let last = self.store.record::<u64>(Table::Notes, &key).await.map_err(unavailable)?;
        if let Some(number) = last.filter(|last| *last != id.number) {
            let last = Subject { pull: Some(PullId { number, ..id }), ..opening.subject.clone() };
            let was_merged = async { self.planner.forge(&last)?.was_merged(&last).await };
            opening.predecessor = (was_merged.await.map_err(Error::Invalid)? != Some(true)).then(|| last.review_id());
        }
        let (command, note) = (Command::Open(Box::new(opening)), Write::put(Table::Notes, &key, &id.number));
        let reviews = command.reviews();
        self.ask(|answer| Request { reviews, kind: RequestKind::OpenNew { id: id.review_id(), command, note, answer } })
            .await
    }
}
