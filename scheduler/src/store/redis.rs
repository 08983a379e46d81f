//! The store of a fleet, and the lease that lets only one scheduler write to it.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context as _, anyhow, ensure};
use async_trait::async_trait;
use brake1_common::link::beat_interval;
use redis::{
    FromRedisValue, RedisResult, Script, ScriptInvocation,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use secrecy::{ExposeSecret as _, SecretString};
use tokio::sync::Mutex;

use super::{Fenced, PAGE, Scanned, Store, Table, Write};

const DEADLINE: Duration = Duration::from_secs(5);
/// Lua unpacks fewer than 8,000 values at once.
const WRITES_IN_A_COMMAND: usize = 1_000;

/// What the promises need of Redis.
const DURABLE: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("maxmemory-policy", "noeviction")];

/// Keys: the fencing number, the lease, the connection's number. The lease holds its holder's URL.
/// Returns a new fencing number, or 0 if it is held. The first comes from the clock, so that a Redis which has lost its
/// data does not hand out the last writer's again.
static ACQUIRE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('SET', KEYS[2], ARGV[2], 'NX', 'PX', ARGV[1])
         then redis.call('SET', KEYS[1], redis.call('TIME')[1] % 2000000000, 'NX')
             redis.call('DEL', KEYS[3]) return redis.call('INCR', KEYS[1]) end
         return 0",
    )
});

/// Sets how long the lease has left. It may have run out meanwhile: what counts is that nobody has taken it since.
static EXTEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
         redis.call('SET', KEYS[2], ARGV[3], 'PX', ARGV[2])
         return 1",
    )
});

/// Keys: the fencing number, the tables, the connection's number. Arguments: the writer's fencing number; a command,
/// its table and its counted arguments, for each run of writes; and the connection's number, which keeps a commit that
/// was given up from landing later.
static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
         if #ARGV == 2 then return 1 end
         if tonumber(ARGV[#ARGV]) < tonumber(redis.call('GET', KEYS[#KEYS]) or 0)
         then return redis.error_reply('stale') end
         redis.call('SET', KEYS[#KEYS], ARGV[#ARGV])
         local i = 2
         while i < #ARGV do
           local last = i + 2 + tonumber(ARGV[i + 2])
           redis.call(ARGV[i], KEYS[tonumber(ARGV[i + 1])], unpack(ARGV, i + 3, last))
           i = last + 1
         end
         return 1",
    )
});

pub struct Gap {
    pub advice: String,
    /// A managed Redis may not tell its settings, and then the gap is only suspected.
    pub is_certain: bool,
}

#[derive(Clone)]
pub struct RedisStore {
    client: redis::Client,
    /// The connection is numbered by how many came before it.
    connection: Arc<Mutex<(u64, ConnectionManager)>>,
    prefix: String,
    lease: Duration,
    /// The fencing number is 0 until the lease has been taken.
    fence: u64,
    /// Where standbys reach this scheduler.
    own_url: String,
}

/// The writer does the retrying, since only it knows when to give up.
fn connection_config() -> ConnectionManagerConfig {
    let config = ConnectionManagerConfig::new().set_number_of_retries(0);
    config.set_connection_timeout(Some(DEADLINE)).set_response_timeout(Some(DEADLINE))
}

impl RedisStore {
    pub async fn connect(url: &SecretString, prefix: &str, lease: Duration) -> anyhow::Result<Self> {
        let client = redis::Client::open(url.expose_secret())
            .map_err(|_| anyhow!("the Redis URL is not of the form redis://user:password@host:6379/0"))?;
        let address = client.get_connection_info().addr().to_string();
        let connection =
            Arc::new(Mutex::new((0, ConnectionManager::new_lazy_with_config(client.clone(), connection_config())?)));
        let store = Self { client, connection, prefix: prefix.to_owned(), lease, fence: 0, own_url: String::new() };
        store.query::<String>(&redis::cmd("PING")).await.map_err(|error| {
            anyhow!("cannot use Redis at {address} ({error}); check that it runs, and the URL's password")
        })?;
        Ok(store)
    }

    /// The client waits on a connection that has gone silent for as long as the kernel does, so that is replaced here.
    async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        call: impl FnOnce(u64, ConnectionManager) -> F,
    ) -> RedisResult<T> {
        let (number, connection) = self.connection.lock().await.clone();
        let result = call(number, connection).await;
        let mut current = self.connection.lock().await;
        if result.as_ref().is_err_and(redis::RedisError::is_timeout) && current.0 == number {
            *current = (number + 1, ConnectionManager::new_lazy_with_config(self.client.clone(), connection_config())?);
        }
        result
    }

    async fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        self.call(|_, mut connection| async move { command.query_async(&mut connection).await }).await
    }

    async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.call(|_, mut connection| async move { script.invoke_async(&mut connection).await }).await
    }

    /// The settings of the server under which a crash of it can lose what it has acknowledged.
    pub async fn durability_gaps(&self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        let mut note = |is_certain, advice| gaps.push(Gap { advice, is_certain });
        for (name, needed) in DURABLE {
            let read = self.query::<HashMap<String, String>>(redis::cmd("CONFIG").arg("GET").arg(name)).await;
            match read.ok().and_then(|mut settings| settings.remove(name)) {
                Some(value) if value == needed => {}
                Some(value) => note(true, format!("Redis has `{name} {value}`; set it to `{needed}`")),
                None => note(false, format!("Redis does not tell its `{name}`; make sure that it is `{needed}`")),
            }
        }
        let replication = self.query::<redis::InfoDict>(redis::cmd("INFO").arg("replication")).await;
        if replication.is_ok_and(|info| info.get::<u32>("connected_slaves") > Some(0)) {
            note(false, "Redis has replicas, which lag behind it; make sure that nothing fails over to one".into());
        }
        gaps
    }

    /// Waits for as long as another scheduler holds the lease. Returns the fencing number.
    pub async fn acquire_lease(&mut self, own_url: &str) -> u64 {
        self.own_url = own_url.to_owned();
        let mut acquire = ACQUIRE.key(self.key("fence"));
        acquire.key(self.key("lease")).key(self.key("connection")).arg(self.lease.as_millis() as u64).arg(own_url);
        for waited in 0_u64.. {
            // A standby outlasts an outage of Redis.
            self.fence = self
                .invoke(&acquire)
                .await
                .inspect_err(|error| tracing::debug!("cannot take the lease: {error}"))
                .unwrap_or(0);
            if self.fence > 0 {
                break;
            }
            if waited == 1 {
                tracing::info!("another scheduler holds the lease; standing by until it lets go");
            }
            tokio::time::sleep(beat_interval(self.lease)).await;
        }
        self.fence
    }

    /// The URL of the scheduler that holds the lease.
    pub(crate) async fn lease_holder(&self) -> RedisResult<Option<String>> {
        self.query(&redis::Cmd::get(self.key("lease"))).await
    }

    /// A standby says that it could take over, which holds for a lease.
    pub async fn offer_to_take_over(&self) {
        self.query::<()>(&redis::Cmd::pset_ex(self.key("standby"), 1, self.lease.as_millis() as u64)).await.ok();
    }

    pub async fn has_standby(&self) -> bool {
        self.query(&redis::Cmd::exists(self.key("standby"))).await.unwrap_or(false)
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

    async fn extend_lease(&self, by: Duration) -> RedisResult<bool> {
        let mut extend = EXTEND.key(self.key("fence"));
        extend.key(self.key("lease")).arg(self.fence).arg(by.as_millis() as u64).arg(&self.own_url);
        self.invoke(&extend).await
    }

    /// The braces keep all keys in one slot of a cluster, which a script needs.
    fn key(&self, name: &str) -> String {
        format!("{{{}}}:{name}", self.prefix)
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn get(&self, table: Table, keys: &[&str]) -> anyhow::Result<Vec<Option<Vec<u8>>>> {
        self.query(redis::cmd("HMGET").arg(self.key(&table.name())).arg(keys)).await.context("cannot read from Redis")
    }

    async fn scan(&self, table: Table, cursor: Option<String>) -> anyhow::Result<Scanned> {
        let mut scan = redis::cmd("HSCAN");
        scan.arg(self.key(&table.name())).arg(cursor.as_deref().unwrap_or("0")).arg("COUNT").arg(PAGE);
        let (next, page): (String, _) = self.query(&scan).await.context("cannot read from Redis")?;
        Ok((page, Some(next).filter(|next| next != "0")))
    }

    async fn commit(&self, writes: &[Write]) -> anyhow::Result<()> {
        let mut commit = COMMIT.key(self.key("fence"));
        commit.arg(self.fence);
        // Redis refuses a script for lack of memory only at its first write, and never refuses a deletion.
        let (kind, mut writes) = (|write: &&Write| (write.value.is_none(), write.table), Vec::from_iter(writes));
        writes.sort_by_key(kind);
        let runs =
            writes.chunk_by(|one, other| kind(one) == kind(other)).flat_map(|run| run.chunks(WRITES_IN_A_COMMAND));
        for (key_number, run) in (2..).zip(runs) {
            let (command, words) = if run[0].value.is_some() { ("HSET", run.len() * 2) } else { ("HDEL", run.len()) };
            commit.key(self.key(&run[0].table.name())).arg(command).arg(key_number).arg(words);
            for write in run {
                commit.arg(&write.key).arg(write.value.as_deref());
            }
        }
        commit.key(self.key("connection"));
        let send = |number, mut connection| async move { commit.arg(number).invoke_async(&mut connection).await };
        let holds_lease: bool = self.call(send).await.context("cannot write to Redis")?;
        ensure!(holds_lease, Fenced);
        Ok(())
    }
}
