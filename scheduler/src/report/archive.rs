//! The summaries that pages ask for again and again, in memory: those of the last 90 days, and of every stored review.

use std::sync::Arc;

use brake1_common::ids::ReviewId;
use jiff::{Timestamp, ToSpan as _, civil::Date};

use super::{earliest_day, memoised};
use crate::{
    rules::money::day_of,
    store::{Closing, Kept, Store, Summary, Table},
    view::{Reach, Search},
};

const DAYS: i64 = 90;

pub struct Archive {
    /// The summaries lie side by side, since every report goes through all of them.
    summaries: Vec<Summary>,
    positions: foldhash::HashMap<ReviewId, usize>,
    /// Each repository's name is kept once.
    repos: foldhash::HashSet<Arc<str>>,
    /// Every review that was active on this day or later is here.
    pub(super) since: Date,
}

fn first_day() -> Date {
    day_of(Timestamp::now()).saturating_sub(DAYS.days())
}

fn belongs(summary: &Summary, since: Date) -> bool {
    summary.kept != Kept::No || day_of(summary.active_at) >= since
}

impl Archive {
    /// The store has summaries only of the reviews that have come to rest. The caller adds the others.
    pub async fn load(store: &(dyn Store + 'static)) -> anyhow::Result<Self> {
        let pick = |id: String, closing: Closing| Some((ReviewId::try_from(id).ok()?, closing.at));
        let mut closings = store.select(Table::Closings, pick).await?;
        closings.sort_unstable();
        let (summaries, positions, repos) = Default::default();
        let (mut archive, today) = (Self { summaries, positions, repos, since: first_day() }, day_of(Timestamp::now()));
        // Spare room takes no memory until it is used, while growing would leave a whole copy behind.
        archive.summaries.reserve(2 * closings.len());
        archive.positions.reserve(2 * closings.len());
        let take = |mut summary: Summary| {
            if let Ok(index) = closings.binary_search_by(|(id, _)| id.cmp(&summary.id)) {
                (summary.id, summary.kept) = (closings[index].0.clone(), Kept::ClosedAt(closings[index].1));
            }
            if belongs(&summary, archive.since) {
                archive.put(summary);
            }
        };
        store.summaries(earliest_day(today), today, take).await?;
        Ok(archive)
    }

    pub fn put(&mut self, mut summary: Summary) {
        self.repos.insert(summary.repo.clone());
        summary.repo = self.repos.get(&summary.repo).cloned().unwrap_or(summary.repo);
        match self.positions.get(&summary.id) {
            Some(position) => self.summaries[*position] = summary,
            None => {
                self.positions.insert(summary.id.clone(), self.summaries.len());
                self.summaries.push(summary);
            }
        }
    }

    pub fn note_kept(&mut self, id: &ReviewId, kept: Kept) {
        self.positions.get(id).into_iter().for_each(|position| self.summaries[*position].kept = kept);
    }

    /// Drops what has grown too old, once a day.
    pub fn trim(&mut self) {
        let since = first_day();
        if since > self.since {
            self.since = since;
            self.summaries.retain(|summary| belongs(summary, since));
            self.positions = self.summaries.iter().map(|summary| summary.id.clone()).zip(0..).collect();
        }
    }

    pub(super) fn summaries(&self) -> &[Summary] {
        &self.summaries
    }

    pub(super) fn has(&self, id: &ReviewId) -> bool {
        self.positions.contains_key(id)
    }

    /// The closed reviews that match, the latest first.
    pub fn closed(&self, search: &Search, reach: &Reach) -> Vec<ReviewId> {
        let (mut is_covered, mut found) =
            (memoised(|repo| reach.covers(repo)), Vec::with_capacity(self.summaries.len()));
        for Summary { id, repo, name, source, kept, .. } in &self.summaries {
            if let Kept::ClosedAt(at) = kept
                && is_covered(repo)
                && search.finds(id, [repo, name, source.as_deref().unwrap_or_default()])
            {
                found.push((*at, id));
            }
        }
        found.sort_unstable_by(|one, other| other.cmp(one));
        found.into_iter().map(|(_, id)| id.clone()).collect()
    }
}
