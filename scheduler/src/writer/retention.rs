//! Forgets reviews that have long been closed. The ledger and their summaries stay.

use std::time::Duration;

use brake1_common::{clock, text::count};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    handle::Handle,
    requests::{Request, RequestKind},
};
use crate::store::{Closing, Table, Write};

const INTERVAL: Duration = Duration::from_hours(1);
/// Each review is in memory while it is forgotten.
const REVIEWS_AT_ONCE: usize = 100;
const NOTES_AT_ONCE: usize = 1_000;

/// This never ends.
pub async fn forget_after(handle: Handle, retention: Duration) -> anyhow::Result<()> {
    loop {
        // A clock that is set forward must not have every closed review forgotten.
        if let Err(error) = forget(&handle, Timestamp::now().min(clock::steady()) - retention).await {
            tracing::warn!("cannot forget old reviews now: {error:#}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn forget(handle: &Handle, before: Timestamp) -> anyhow::Result<()> {
    let if_old = |id: String, closing: Closing| id.parse().ok().filter(|_| closing.at < before);
    let old = handle.store.select(Table::Closings, if_old).await?;
    let mut forgotten = 0;
    for ids in old.chunks(REVIEWS_AT_ONCE) {
        forgotten +=
            handle.ask(|answer| Request { reviews: ids.to_vec(), kind: RequestKind::Forget(before, answer) }).await?;
        handle.archiving.note(ids.iter().cloned());
    }
    if forgotten > 0 {
        tracing::info!("forgot {} that closed before {before:.0}", count(forgotten, "review"));
    }
    // A note that is missing only costs a request to GitHub.
    let if_old = |key: String, note: Value| {
        (note["at"].as_str()?.parse::<Timestamp>().ok()? < before).then(|| Write::delete(Table::Notes, &key))
    };
    for deletions in handle.store.select(Table::Notes, if_old).await?.chunks(NOTES_AT_ONCE) {
        handle.store.commit(deletions).await?;
    }
    Ok(())
}
