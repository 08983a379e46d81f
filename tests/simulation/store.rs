//! A store in memory, behind the real records and the real reading and writing of them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use brake1_common::ids::ReviewId;
use brake1_scheduler::{
    report,
    rules::{Changes, Gate, Stored, money::Account, review::Review},
    store::{Scanned, Store, StoredReview, Table, Write, Written},
};
use futures_util::FutureExt as _;
use jiff::{Timestamp, civil::Date};

#[derive(Default)]
struct Tables(Mutex<BTreeMap<Table, BTreeMap<String, Vec<u8>>>>);

pub struct SimulatedStore {
    tables: Arc<dyn Store>,
    written: HashMap<ReviewId, Written>,
}

#[async_trait]
impl Store for Tables {
    async fn get(&self, table: Table, keys: &[&str]) -> anyhow::Result<Vec<Option<Vec<u8>>>> {
        let tables = self.0.lock().unwrap();
        Ok(keys.iter().map(|key| tables.get(&table)?.get(*key).cloned()).collect())
    }

    async fn scan(&self, table: Table, _: Option<String>) -> anyhow::Result<Scanned> {
        Ok((self.0.lock().unwrap().get(&table).cloned().into_iter().flatten().collect(), None))
    }

    async fn commit(&self, writes: &[Write]) -> anyhow::Result<()> {
        let mut tables = self.0.lock().unwrap();
        for Write { table, key, value } in writes.iter().cloned() {
            let table = tables.entry(table).or_default();
            match value {
                Some(value) => table.insert(key, value),
                None => table.remove(&key),
            };
        }
        Ok(())
    }
}

fn at_once<T>(call: impl Future<Output = anyhow::Result<T>>) -> T {
    call.now_or_never().unwrap().unwrap()
}

impl SimulatedStore {
    pub fn new() -> Self {
        Self { tables: Arc::new(Tables::default()), written: HashMap::new() }
    }

    pub fn commit(&mut self, gate: &Gate, changes: &Changes, now: Timestamp) {
        let mut writes = Write::shared(gate.shared(), changes);
        for review in changes.reviews.iter().filter_map(|id| gate.review(id)) {
            writes.extend(self.written.entry(review.id().clone()).or_default().update(review, report::summary, now));
        }
        at_once(self.tables.commit(&writes));
    }

    fn take_in(&mut self, StoredReview { review, written }: StoredReview) -> Review {
        self.written.insert(review.id().clone(), written);
        review
    }

    pub fn recall(&mut self, id: &ReviewId) -> Option<Review> {
        at_once(self.tables.review(id)).map(|stored| self.take_in(stored))
    }

    /// What a scheduler starts from.
    pub fn load(&mut self, now: Timestamp) -> Stored {
        let reviews = at_once(self.tables.open_reviews()).into_iter().map(|stored| self.take_in(stored)).collect();
        at_once(self.tables.around(reviews, now))
    }

    pub fn accounts(&self, since: Date, until: Date) -> Vec<Account> {
        at_once(self.tables.accounts(since, until))
    }
}
