//! The store of a fleet, and the lease that lets only one scheduler write to it.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use anyhow::{Context as _, anyhow, ensure};
use async_trait::async_trait;
use brake1_common::link::beat_interval;
use redis::{
    AsyncCommands as _, Script,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use secrecy::{ExposeSecret as _, SecretString};

use super::{Fenced, Store, Table, Write};

const DEADLINE: Duration = Duration::from_secs(5);
const TABLES: [Table; 3] = [Table::OpenReviews, Table::ClosedReviews, Table::Outages];

/// What the promises need of Redis.
const DURABLE: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("maxmemory-policy", "noeviction")];

/// Keys: the fencing number, the lease. Returns a new fencing number, or 0 while the lease is held.
static ACQUIRE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('SET', KEYS[2], 1, 'NX', 'PX', ARGV[1]) then return redis.call('INCR', KEYS[1]) end return 0",
    )
});

/// Sets how long the lease has left. It may have run out meanwhile: what counts is that nobody has taken it since.
static EXTEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end redis.call('SET', KEYS[2], 1, 'PX', ARGV[2]) return 1",
    )
});

/// Keys: the fencing number, then the tables. Arguments: the writer's number, then table, key and value of each write.
static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
         for i = 2, #ARGV, 3 do
           local table = KEYS[tonumber(ARGV[i])]
           if ARGV[i + 2] == '' then redis.call('HDEL', table, ARGV[i + 1])
           else redis.call('HSET', table, ARGV[i + 1], ARGV[i + 2]) end
         end
         return 1",
    )
});

#[derive(Clone)]
pub struct RedisStore {
    connection: ConnectionManager,
    prefix: String,
    lease: Duration,
    /// 0 until the lease has been taken.
    fence: u64,
}

impl RedisStore {
    pub async fn connect(url: &SecretString, prefix: &str, lease: Duration) -> anyhow::Result<Self> {
        let client = redis::Client::open(url.expose_secret())
            .map_err(|_| anyhow!("the Redis URL is not of the form redis://user:password@host:6379/0"))?;
        let address = client.get_connection_info().addr().to_string();
        // The writer does the retrying, since only it knows when to give up.
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(DEADLINE))
            .set_response_timeout(Some(DEADLINE));
        let connect = async {
            let mut connection = ConnectionManager::new_with_config(client, config).await?;
            connection.ping::<String>().await.map(|_| connection)
        };
        let connection = connect.await.map_err(|error| {
            anyhow!("cannot use Redis at {address} ({error}); check that it runs, and the URL's password")
        })?;
        Ok(Self { connection, prefix: prefix.to_owned(), lease, fence: 0 })
    }

    /// The settings of the server under which a crash of it can lose what it has acknowledged.
    pub async fn durability_gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        for (name, needed) in DURABLE {
            let mut query = redis::cmd("CONFIG");
            let read =
                query.arg("GET").arg(name).query_async::<HashMap<String, String>>(&mut self.connection.clone()).await;
            match read.ok().and_then(|mut settings| settings.remove(name)) {
                Some(value) if value == needed => {}
                Some(value) => gaps.push(format!("Redis has `{name} {value}`; set it to `{needed}`")),
                None => gaps.push(format!("Redis does not tell its `{name}`; make sure that it is `{needed}`")),
            }
        }
        gaps
    }

    /// Waits for as long as another scheduler holds the lease.
    pub async fn acquire_lease(&mut self) -> anyhow::Result<()> {
        let mut acquire = ACQUIRE.key(self.key("fence"));
        acquire.key(self.key("lease")).arg(self.lease.as_millis() as u64);
        for waited in 0_u64.. {
            self.fence = acquire.invoke_async(&mut self.connection).await.context("cannot take the lease in Redis")?;
            if self.fence > 0 {
                break;
            }
            if waited == 1 {
                tracing::info!("another scheduler holds the lease; standing by until it lets go");
            }
            tokio::time::sleep(beat_interval(self.lease)).await;
        }
        Ok(())
    }

    /// Ends only once the lease is lost.
    pub async fn keep_lease(&self) -> Fenced {
        loop {
            tokio::time::sleep(beat_interval(self.lease)).await;
            if let Ok(false) = self.extend_lease(self.lease).await {
                return Fenced;
            }
        }
    }

    /// Spares the next scheduler the wait. If it fails, the lease runs out by itself.
    pub async fn release_lease(&self) {
        self.extend_lease(Duration::from_millis(1)).await.ok();
    }

    async fn extend_lease(&self, by: Duration) -> redis::RedisResult<bool> {
        let mut extend = EXTEND.key(self.key("fence"));
        extend.key(self.key("lease")).arg(self.fence).arg(by.as_millis() as u64);
        extend.invoke_async(&mut self.connection.clone()).await
    }

    /// The braces keep all keys in one slot of a cluster, which a script needs.
    fn key(&self, name: &str) -> String {
        format!("{{{}}}:{name}", self.prefix)
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn get(&self, table: Table, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.connection.clone().hget(self.key(table.name()), key).await.context("cannot read from Redis")
    }

    async fn all(&self, table: Table) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
        let records: HashMap<String, Vec<u8>> =
            self.connection.clone().hgetall(self.key(table.name())).await.context("cannot read from Redis")?;
        Ok(records.into_iter().collect())
    }

    async fn commit(&self, writes: &[Write]) -> anyhow::Result<()> {
        let mut commit = COMMIT.key(self.key("fence"));
        commit.key(&TABLES.map(|table| self.key(table.name()))).arg(self.fence);
        // Redis refuses a script for lack of memory only at its first write, and never refuses a deletion.
        let (puts, deletions): (Vec<_>, Vec<_>) = writes.iter().partition(|write| write.value.is_some());
        for Write { table, key, value } in puts.into_iter().chain(deletions) {
            let key_index = TABLES.iter().position(|own| own == table).unwrap_or_default() + 2;
            commit.arg(key_index).arg(key).arg(value.as_deref().unwrap_or_default());
        }
        let holds_lease: bool =
            commit.invoke_async(&mut self.connection.clone()).await.context("cannot write to Redis")?;
        ensure!(holds_lease, Fenced);
        Ok(())
    }
}
