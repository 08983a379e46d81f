//! Versioned records, written atomically in batches. No rule lives here.

mod redis;
mod sqlite;

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use brake1_common::ids::{PoolName, ReviewId};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

pub use self::{redis::RedisStore, sqlite::SqliteStore};
use crate::rules::{Outage, Review};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    OpenReviews,
    /// Kept apart so that a scheduler need not load them to start.
    ClosedReviews,
    Outages,
    /// Webhooks that were answered and are still to be followed.
    Hints,
    /// What is known to stand on GitHub, and which pull request last came from each branch.
    Notes,
}

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::OpenReviews => "open_reviews",
            Self::ClosedReviews => "closed_reviews",
            Self::Outages => "outages",
            Self::Hints => "hints",
            Self::Notes => "notes",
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

/// The only failure of a store that trying again cannot mend.
#[derive(Debug, thiserror::Error)]
#[error("this scheduler no longer holds the lease: another has taken over, or Redis has lost its data")]
pub struct Fenced;

#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, table: Table, key: &str) -> anyhow::Result<Option<Vec<u8>>>;

    async fn all(&self, table: Table) -> anyhow::Result<Vec<(String, Vec<u8>)>>;

    /// All of the writes or none, and on disk before it returns.
    async fn commit(&self, writes: &[Write]) -> anyhow::Result<()>;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: FORMAT_VERSION, record }).expect("records hold only strings and numbers")
}

fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> anyhow::Result<T> {
    let damaged = || format!("the stored record {key} is damaged");
    let Versioned::<&RawValue> { version, record } = serde_json::from_slice(bytes).with_context(damaged)?;
    ensure!(version <= FORMAT_VERSION, "the stored record {key} was written by a newer brake1; upgrade this one");
    serde_json::from_str(record.get()).with_context(damaged)
}

impl Write {
    /// Puts a review in the table that it belongs in, and takes it out of the other.
    pub fn review(review: &Review) -> [Self; 2] {
        let mut tables = [Table::OpenReviews, Table::ClosedReviews];
        if review.is_at_rest() {
            tables.reverse();
        }
        let key = review.id().to_string();
        [
            Self { table: tables[0], key: key.clone(), value: Some(encode(review)) },
            Self { table: tables[1], key, value: None },
        ]
    }

    pub fn outage(pool: &PoolName, outage: Option<&Outage>) -> Self {
        Self::record(Table::Outages, pool.as_str(), outage)
    }

    pub(crate) fn record(table: Table, key: &str, record: Option<&impl Serialize>) -> Self {
        Self { table, key: key.to_owned(), value: record.map(encode) }
    }
}

impl dyn Store {
    pub(crate) async fn record<T: DeserializeOwned>(&self, table: Table, key: &str) -> anyhow::Result<Option<T>> {
        self.get(table, key).await?.map(|bytes| decode(key, &bytes)).transpose()
    }

    pub(crate) async fn records<T: DeserializeOwned>(&self, table: Table) -> anyhow::Result<Vec<(String, T)>> {
        self.all(table)
            .await?
            .into_iter()
            .map(|(key, bytes)| decode(&key, &bytes).map(|record| (key, record)))
            .collect()
    }

    pub async fn review(&self, id: &ReviewId) -> anyhow::Result<Option<Review>> {
        match self.record(Table::OpenReviews, id.as_str()).await? {
            None => self.record(Table::ClosedReviews, id.as_str()).await,
            open => Ok(open),
        }
    }

    pub async fn reviews(&self, table: Table) -> anyhow::Result<Vec<Review>> {
        Ok(self.records(table).await?.into_iter().map(|(_, review)| review).collect())
    }

    pub async fn outages(&self) -> anyhow::Result<Vec<(PoolName, Outage)>> {
        self.records(Table::Outages).await?.into_iter().map(|(pool, outage)| Ok((pool.parse()?, outage))).collect()
    }
}
