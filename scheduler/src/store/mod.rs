//! Versioned records, written atomically in batches. No rule lives here.

mod format_1;
pub mod records;
mod redis;
mod reviews;
mod sqlite;
mod summary;
mod tables;
mod transcripts;

use std::borrow::Cow;

use async_trait::async_trait;
use jiff::civil::Date;

pub use self::{redis::RedisStore, reviews::*, sqlite::SqliteStore, summary::*};

/// About how many records one scan returns.
const PAGE: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    OpenReviews,
    /// Reviews at rest are kept apart, so that a scheduler need not load them to start.
    ClosedReviews,
    /// Each round, job, finding and move of a review is a record here, whether the review is open or closed.
    History,
    /// Each run that has a transcript has it here, under the id of its claim.
    Transcripts,
    Closings,
    Outages,
    /// The ledger has one record for each day and repository. It and the summaries are kept for good.
    Ledger(Month),
    Summaries(Month),
    /// What the operator is still to be told.
    Notices,
    /// Webhooks that were answered and are still to be followed.
    Hints,
    /// What is known to stand on GitHub, which pull request last came from each branch, and which review a renamed
    /// branch has.
    Notes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(i16, i8);

impl Month {
    pub fn of(day: Date) -> Self {
        Self(day.year(), day.month())
    }
}

impl Table {
    fn name(self) -> Cow<'static, str> {
        match self {
            Self::OpenReviews => "open_reviews".into(),
            Self::ClosedReviews => "closed_reviews".into(),
            Self::History => "history".into(),
            Self::Transcripts => "transcripts".into(),
            Self::Closings => "closings".into(),
            Self::Outages => "outages".into(),
            Self::Ledger(Month(year, month)) => format!("ledger:{year}-{month:02}").into(),
            Self::Summaries(Month(year, month)) => format!("summaries:{year}-{month:02}").into(),
            Self::Notices => "notices".into(),
            Self::Hints => "hints".into(),
            Self::Notes => "notes".into(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Write {
    pub table: Table,
    pub key: String,
    /// None deletes the record.
    pub value: Option<Vec<u8>>,
}

/// Some records, and the cursor for more if there may be any.
pub type Scanned = (Vec<(String, Vec<u8>)>, Option<String>);

/// The only failure of a store that trying again cannot mend.
#[derive(Debug, thiserror::Error)]
#[error("this scheduler no longer holds the lease: another has taken over, or Redis has lost its data")]
pub struct Fenced;

#[async_trait]
pub trait Store: Send + Sync {
    /// Reads `keys`, of which there must be some, as they all stand at one moment.
    async fn get(&self, table: Table, keys: &[&str]) -> anyhow::Result<Vec<Option<Vec<u8>>>>;

    /// Reads from the start, or from an earlier scan's cursor. A record that is there throughout comes at least once.
    async fn scan(&self, table: Table, cursor: Option<String>) -> anyhow::Result<Scanned>;

    /// Stores all of the writes or none, on disk, before it returns. Even with none, it fails if this writer is fenced.
    async fn commit(&self, writes: &[Write]) -> anyhow::Result<()>;
}
