//! The store of embedded mode and `serve`.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Context as _;
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension as _, params};

use super::{PAGE, Scanned, Store, Table, Write};

const SETUP: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS records (
        kind TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, key)
    );
";

/// Readers may come and go. Whoever writes must hold the state directory's lock.
pub struct SqliteStore(Arc<Mutex<Connection>>);

impl SqliteStore {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(10))?;
            connection.execute_batch(SETUP)?;
            rusqlite::Result::<_>::Ok(Self(Arc::new(Mutex::new(connection))))
        };
        open().with_context(|| format!("cannot open the database {}", path.display()))
    }

    /// Stands in where nothing has been stored yet, so that reading leaves no file behind.
    pub fn empty() -> anyhow::Result<Self> {
        Self::open(Path::new(":memory:"))
    }

    async fn with<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let connection = self.0.clone();
        let run = move || query(&mut connection.lock().unwrap_or_else(PoisonError::into_inner));
        tokio::task::spawn_blocking(run).await?.context("the database failed")
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn get(&self, table: Table, keys: &[&str]) -> anyhow::Result<Vec<Option<Vec<u8>>>> {
        let keys: Vec<_> = keys.iter().map(ToString::to_string).collect();
        self.with(move |connection| {
            let snapshot = connection.transaction()?;
            let mut query = snapshot.prepare_cached("SELECT value FROM records WHERE kind = ? AND key = ?")?;
            keys.iter().map(|key| query.query_row(params![table.name(), key], |row| row.get(0)).optional()).collect()
        })
        .await
    }

    async fn scan(&self, table: Table, cursor: Option<String>) -> anyhow::Result<Scanned> {
        self.with(move |connection| {
            let sql = "SELECT key, value FROM records WHERE kind = ? AND key > ? ORDER BY key LIMIT ?";
            let (mut query, after) = (connection.prepare_cached(sql)?, cursor.unwrap_or_default());
            let rows =
                query.query_map(params![table.name(), after, PAGE as i64], |row| Ok((row.get(0)?, row.get(1)?)))?;
            let page: Vec<(String, _)> = rows.collect::<Result<_, _>>()?;
            let next = page.get(PAGE - 1).map(|(key, _)| key.clone());
            Ok((page, next))
        })
        .await
    }

    async fn commit(&self, writes: &[Write]) -> anyhow::Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let writes = writes.to_vec();
        self.with(move |connection| {
            let transaction = connection.transaction()?;
            for Write { table, key, value } in writes {
                match value {
                    Some(value) => transaction
                        .prepare_cached("INSERT OR REPLACE INTO records VALUES (?, ?, ?)")?
                        .execute(params![table.name(), key, value])?,
                    None => transaction
                        .prepare_cached("DELETE FROM records WHERE kind = ? AND key = ?")?
                        .execute(params![table.name(), key])?,
                };
            }
            transaction.commit()
        })
        .await
    }
}
