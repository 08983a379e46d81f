//! Reads and writes of whole records and tables, and the records that all reviews share.

use anyhow::anyhow;
use brake1_common::{ids::PoolName, versioned::RECORDS};
use jiff::{Timestamp, ToSpan as _, civil::Date};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Month, Store, Summary, Table, Write, format_1,
    records::{self, Record as _},
};
use crate::rules::{
    Changes, Stored,
    money::{Account, day_of, open_days},
    review::{Review, Shared},
};

pub(super) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> anyhow::Result<T> {
    RECORDS.decode(bytes).map_err(|fault| anyhow!("the stored record {key} {fault}"))
}

impl Write {
    pub fn put(table: Table, key: &str, record: &impl Serialize) -> Self {
        Self { table, key: key.to_owned(), value: Some(RECORDS.encode(record)) }
    }

    pub fn delete(table: Table, key: &str) -> Self {
        Self { table, key: key.to_owned(), value: None }
    }

    /// The outages and the accounts that have changed.
    pub fn shared(shared: &Shared, changes: &Changes) -> Vec<Self> {
        let outage = |pool: &PoolName| match shared.pools.outage(pool) {
            Some(outage) => Self::put(Table::Outages, pool.as_str(), &records::Outage::of(outage)),
            None => Self::delete(Table::Outages, pool.as_str()),
        };
        let account = |account: &Account| {
            let (day, repo) = (account.key.day, &account.key.repo);
            Self::put(Table::Ledger(Month::of(day)), &format!("{day} {repo}"), &records::Account::of(account))
        };
        let accounts = changes.accounts.iter().filter_map(|key| shared.budgets.account(key));
        changes.pools.iter().map(outage).chain(accounts.map(account)).collect()
    }
}

impl dyn Store {
    pub(crate) async fn record<T: DeserializeOwned>(&self, table: Table, key: &str) -> anyhow::Result<Option<T>> {
        Ok(self.records_at(table, &[key]).await?.pop().flatten())
    }

    pub(crate) async fn records_at<T: DeserializeOwned>(
        &self,
        table: Table,
        keys: &[&str],
    ) -> anyhow::Result<Vec<Option<T>>> {
        let found = if keys.is_empty() { Vec::new() } else { self.get(table, keys).await? };
        keys.iter().zip(found).map(|(key, bytes)| bytes.map(|bytes| decode(key, &bytes)).transpose()).collect()
    }

    /// Reads a page at a time, so that neither the store nor this process has a whole table in memory as bytes.
    async fn walk(
        &self,
        table: Table,
        mut take: impl FnMut(String, &[u8]) -> anyhow::Result<()> + Send,
    ) -> anyhow::Result<()> {
        let (mut cursor, mut seen) = (None, std::collections::HashSet::new());
        loop {
            let (page, next) = self.scan(table, cursor).await?;
            page.into_iter()
                .filter(|(key, _)| seen.insert(key.clone()))
                .try_for_each(|(key, bytes)| take(key, &bytes))?;
            let Some(next) = next else { return Ok(()) };
            cursor = Some(next);
        }
    }

    /// What `pick` keeps of the table's records.
    pub(crate) async fn select<R: DeserializeOwned, T: Send>(
        &self,
        table: Table,
        mut pick: impl FnMut(String, R) -> Option<T> + Send,
    ) -> anyhow::Result<Vec<T>> {
        let mut picked = Vec::new();
        self.walk(table, |key, bytes| decode(&key, bytes).map(|record| picked.extend(pick(key, record)))).await?;
        Ok(picked)
    }

    pub(crate) async fn records<T: DeserializeOwned + Send>(&self, table: Table) -> anyhow::Result<Vec<(String, T)>> {
        self.select(table, |key, record| Some((key, record))).await
    }

    pub async fn accounts(&self, since: Date, until: Date) -> anyhow::Result<Vec<Account>> {
        let mut accounts = Vec::new();
        let mut take = |key: String, bytes: &[u8]| {
            let record = format_1::migrated::<records::Account>(&key, bytes, format_1::account);
            accounts.push(record.unwrap_or_else(|| decode(&key, bytes))?.value());
            Ok(())
        };
        for month in months(since, until) {
            self.walk(Table::Ledger(month), &mut take).await?;
        }
        accounts.retain(|account| (since..=until).contains(&account.key.day));
        Ok(accounts)
    }

    /// The summaries of reviews that came to rest after activity since that day. The last for each id is the true one.
    pub async fn summaries(
        &self,
        since: Date,
        today: Date,
        mut take: impl FnMut(Summary) + Send,
    ) -> anyhow::Result<()> {
        for month in months(since, today) {
            self.walk(Table::Summaries(month), |key, bytes| decode(&key, bytes).map(&mut take)).await?;
        }
        Ok(())
    }

    /// All that a gate needs around these reviews.
    pub async fn around(&self, reviews: Vec<Review>, now: Timestamp) -> anyhow::Result<Stored> {
        let outages = self.records::<records::Outage>(Table::Outages).await?.into_iter();
        let outages =
            outages.map(|(pool, outage)| Ok((pool.parse()?, outage.value()))).collect::<anyhow::Result<_>>()?;
        Ok(Stored { outages, accounts: self.open_accounts(now).await?, reviews })
    }

    pub async fn open_accounts(&self, now: Timestamp) -> anyhow::Result<Vec<Account>> {
        let (since, until) = open_days(day_of(now)).into_inner();
        self.accounts(since, until).await
    }
}

fn months(since: Date, until: Date) -> impl Iterator<Item = Month> {
    since.first_of_month().series(1.month()).take_while(move |day| *day <= until).map(Month::of)
}
