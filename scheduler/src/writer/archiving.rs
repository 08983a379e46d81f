//! Keeps the archive up to date. The writer only notes which reviews it has stored, and a reader does the rest.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use brake1_common::ids::ReviewId;
use foldhash::HashSet;
use tokio::sync::{RwLock, RwLockReadGuard};

use super::{
    handle::{Handle, unavailable},
    requests::Error,
};
use crate::{
    report::{self, Archive},
    rules::Gate,
    store::{Closing, Kept, Table},
};

const INTERVAL: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 500;

#[derive(Default)]
pub(super) struct Archiving {
    archive: RwLock<Option<Archive>>,
    /// Nothing is noted until someone has asked for the archive.
    changed: Mutex<Option<HashSet<ReviewId>>>,
}

impl Archiving {
    pub fn note(&self, ids: impl IntoIterator<Item = ReviewId>) {
        if let Some(changed) = &mut *self.changed.lock().unwrap_or_else(PoisonError::into_inner) {
            changed.extend(ids);
        }
    }

    fn take_changed(&self) -> Vec<ReviewId> {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default().drain().collect()
    }
}

/// This never ends. With it, no page has much of the archive to bring up to date.
pub async fn keep_archive(handle: Handle) -> anyhow::Result<()> {
    loop {
        if let Err(error) = handle.archive().await {
            tracing::debug!("cannot bring the archive up to date: {error}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Handle {
    /// The archive, with every change that was stored before this call.
    pub(super) async fn archive(&self) -> Result<RwLockReadGuard<'_, Archive>, Error> {
        // A caller that gives up halfway must not take the noted changes with it.
        let handle = self.clone();
        tokio::spawn(async move { handle.update_archive().await })
            .await
            .map_err(|error| unavailable(error.into()))??;
        let archive = RwLockReadGuard::try_map(self.archiving.archive.read().await, Option::as_ref);
        archive.map_err(|_| Error::Unavailable("the archive is not loaded".into()))
    }

    async fn update_archive(&self) -> Result<(), Error> {
        let (mut archive, mut changed) = (self.archiving.archive.write().await, self.archiving.take_changed());
        let archive = match &mut *archive {
            Some(archive) => archive,
            none => {
                changed = self.ids().await?;
                none.insert(Archive::load(&*self.store).await.map_err(unavailable)?)
            }
        };
        archive.trim();
        for some in changed.chunks(AT_ONCE) {
            self.archive_anew(archive, some).await.inspect_err(|_| self.archiving.note(changed.iter().cloned()))?;
        }
        Ok(())
    }

    async fn archive_anew(&self, archive: &mut Archive, ids: &[ReviewId]) -> Result<(), Error> {
        let mut closed = ids.to_vec();
        let sum_up = move |gate: &Gate, _| {
            let mut open = Vec::new();
            closed.retain(|id| {
                gate.review(id).filter(|own| !own.is_at_rest()).map(|own| open.push(report::summary(own))).is_none()
            });
            (open, closed)
        };
        let (open, closed) = self.query(None, sum_up).await?;
        open.into_iter().for_each(|summary| archive.put(summary));
        let keys = Vec::from_iter(closed.iter().map(ReviewId::as_str));
        for stored in
            self.store.reviews(Table::ClosedReviews, &keys).await.map_err(unavailable)?.into_iter().flatten().flatten()
        {
            archive.put(report::summary(&stored.review));
        }
        for (id, closing) in
            closed.iter().zip(self.store.records_at::<Closing>(Table::Closings, &keys).await.map_err(unavailable)?)
        {
            archive.note_kept(id, closing.map_or(Kept::No, |closing| Kept::ClosedAt(closing.at)));
        }
        Ok(())
    }
}
