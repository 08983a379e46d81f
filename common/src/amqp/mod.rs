//! Carries the links over RabbitMQ: the queues, confirmed publishing and reconnection that both sides share.

mod scheduler;
mod worker;

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use futures_util::{StreamExt as _, TryStreamExt as _, future::BoxFuture, stream::FuturesUnordered};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer,
    message::Delivery,
    options::{BasicPublishOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
    uri::AMQPUri,
};
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::to_raw_value;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use crate::{
    ids::{PoolName, WorkerId},
    link::Receipt,
    versioned::MESSAGES,
};

/// A broker under a memory or disk alarm stops reading instead of refusing, so every wait on it needs an end.
const DEADLINE: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);
const HEARTBEAT_SECONDS: u16 = 10;
const TAKEN_AT_ONCE: usize = 1_024;
/// A batch ends with the item that takes it past this size, well short of the 16 MiB that RabbitMQ 4 takes.
const BATCH_BYTES: usize = 1 << 20;
const MALFORMED_KEPT: i32 = 1_000;
const MALFORMED_TOTAL: &str = "brake1_malformed_messages_total";

/// Each pool has a queue. When the pools change, a link connects anew.
pub type PoolNames = watch::Receiver<Vec<PoolName>>;

#[derive(Clone)]
pub struct Broker {
    uri: AMQPUri,
    prefix: String,
    lease: Duration,
}

struct Message {
    queue: String,
    body: Vec<u8>,
    kept: Kept,
}

#[derive(Clone, Copy)]
enum Kept {
    /// The message stays on disk until it is consumed.
    Durably,
    /// The sender repeats the message, so old copies need not pile up while nobody listens.
    ForALease,
    /// The message is for a worker's own queue, which may have gone with the worker.
    InMemory,
}

/// A session has two connections, since an alarm blocks the one that publishes and acknowledgements must still flow.
struct Session {
    broker: Broker,
    consuming: Connection,
    publishing: Connection,
    publisher: Channel,
}

impl Broker {
    pub fn new(url: &SecretString, prefix: &str, lease: Duration) -> anyhow::Result<Self> {
        // The parser's own message would repeat the URL, password and all.
        let mut uri: AMQPUri = (url.expose_secret().parse())
            .map_err(|_| anyhow!("the RabbitMQ URL is not of the form amqp://user:password@host:5672/vhost"))?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        metrics::describe_counter!(MALFORMED_TOTAL, "Queue messages that could not be read and were set aside.");
        metrics::counter!(MALFORMED_TOTAL).increment(0);
        Ok(Self { uri, prefix: prefix.to_owned(), lease })
    }

    fn inbox(&self) -> String {
        format!("{}.inbox", self.prefix)
    }

    fn malformed(&self) -> String {
        format!("{}.malformed", self.prefix)
    }

    fn jobs(&self, pool: &PoolName) -> String {
        format!("{}.jobs.{pool}", self.prefix)
    }

    fn replies(&self, worker: WorkerId) -> String {
        format!("{}{}", self.replies_prefix(), worker.0)
    }

    fn replies_prefix(&self) -> String {
        format!("{}.worker.", self.prefix)
    }

    /// A service connects once at its start, so that a broker that is down or a wrong URL is reported at once.
    pub async fn check(&self, pools: &[PoolName]) -> anyhow::Result<()> {
        self.connect(pools).await?.close(&Ok(())).await;
        Ok(())
    }

    /// A broker under an alarm still takes connections, so this has it confirm a message with nothing in it.
    pub async fn takes_messages(&self) -> bool {
        let Ok(session) = self.connect(&[]).await else { return false };
        let confirmed = session.send(Message::new(self.inbox(), &[(); 0], Kept::ForALease)).await.await;
        session.close(&Ok(())).await;
        confirmed.is_ok()
    }

    async fn connect_with_retries(&self, pools: &mut PoolNames) -> Session {
        loop {
            let current = pools.borrow_and_update().clone();
            match self.connect(&current).await {
                Ok(session) => {
                    tracing::info!("connected to RabbitMQ");
                    return session;
                }
                Err(error) => tracing::debug!("{error:#}"),
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    async fn connect(&self, pools: &[PoolName]) -> anyhow::Result<Session> {
        let connect = async {
            let open = || Connection::connect_uri(self.uri.clone(), ConnectionProperties::default());
            let (consuming, publishing) = (open().await?, open().await?);
            let publisher = publishing.create_channel().await?;
            publisher.confirm_select(Default::default()).await?;
            let session = Session { broker: self.clone(), consuming, publishing, publisher };
            for queue in pools.iter().map(|pool| self.jobs(pool)).chain([self.inbox()]) {
                session.declare_quorum(&queue, None).await?;
            }
            session.declare_quorum(&self.malformed(), Some(MALFORMED_KEPT)).await?;
            anyhow::Ok(session)
        };
        let (host, port) = (&self.uri.authority.host, self.uri.authority.port);
        timeout(DEADLINE, connect).await.unwrap_or_else(|_| Err(anyhow!("no answer"))).map_err(|error| {
            anyhow!("cannot use RabbitMQ at {host}:{port} ({error}); check that it runs, and the URL's user and vhost")
        })
    }
}

impl Session {
    async fn close(self, ended: &anyhow::Result<()>) {
        let close = async |connection: &Connection| {
            timeout(Duration::from_secs(1), connection.close(200, "done".into())).await.ok();
        };
        tokio::join!(close(&self.consuming), close(&self.publishing));
        if let Err(failure) = ended {
            tracing::warn!("reconnecting to RabbitMQ: {failure:#}");
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    async fn declare_quorum(&self, queue: &str, max_length: Option<i32>) -> lapin::Result<()> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        if let Some(max_length) = max_length {
            arguments.insert("x-max-length".into(), AMQPValue::LongInt(max_length));
        }
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.publisher.queue_declare(queue.into(), durable, arguments).await.map(drop)
    }

    /// Publishing ends when the outbox closes, or at the first message that the broker does not confirm.
    async fn publish_all<T>(
        &self,
        outbox: &mut mpsc::Receiver<T>,
        unconfirmed_at_once: usize,
        address: impl Fn(Vec<T>) -> Vec<Message>,
    ) -> anyhow::Result<()> {
        let mut unconfirmed = FuturesUnordered::new();
        loop {
            let mut taken = Vec::new();
            tokio::select! {
                Some(confirmed) = unconfirmed.next() => confirmed?,
                count = outbox.recv_many(&mut taken, TAKEN_AT_ONCE), if unconfirmed.len() < unconfirmed_at_once => {
                    if count == 0 {
                        return unconfirmed.try_collect().await;
                    }
                    // The messages are sent together, so that they leave in one write and are stored with one sync.
                    let sent: FuturesUnordered<_> = address(taken).into_iter().map(|one| self.send(one)).collect();
                    unconfirmed.extend(sent.collect::<Vec<_>>().await);
                }
            }
        }
    }

    /// The message is sent at once, and the returned future waits for the broker's confirm.
    async fn send(&self, message: Message) -> BoxFuture<'static, anyhow::Result<()>> {
        const TRANSIENT: u8 = 1;
        const PERSISTENT: u8 = 2;
        let json = BasicProperties::default().with_content_type("application/json".into());
        let (mandatory, properties) = match message.kept {
            Kept::Durably => (true, json.with_delivery_mode(PERSISTENT)),
            Kept::ForALease => {
                let expiration = self.broker.lease.as_millis().to_string();
                (true, json.with_delivery_mode(PERSISTENT).with_expiration(expiration.into()))
            }
            Kept::InMemory => (false, json.with_delivery_mode(TRANSIENT)),
        };
        let options = BasicPublishOptions { mandatory, ..Default::default() };
        let queue = message.queue;
        let publish =
            self.publisher.basic_publish("".into(), queue.as_str().into(), options, &message.body, properties);
        let sent = timeout(DEADLINE, publish).await;
        Box::pin(async move {
            let confirm = sent.context("the broker is not reading")??;
            match timeout(DEADLINE, confirm).await.context("no confirm from the broker")?? {
                Confirmation::Ack(None) => Ok(()),
                Confirmation::Ack(Some(_)) => bail!("the queue {queue} is gone"),
                _ => bail!("the broker refused a message for {queue}"),
            }
        })
    }

    async fn receive<T: DeserializeOwned>(&self, consumer: &mut Consumer) -> anyhow::Result<(T, Receipt)> {
        loop {
            let delivery = consumer.next().await.context("the broker cancelled the consumer")??;
            if let Some(message) = self.read(&delivery).await? {
                return Ok((message, Receipt(Some(delivery.acker))));
            }
        }
    }

    /// A message that cannot be read is set aside for the operator, as it is.
    async fn read<T: DeserializeOwned>(&self, delivery: &Delivery) -> anyhow::Result<Option<T>> {
        let fault = match MESSAGES.decode(&delivery.data) {
            Ok(message) => return Ok(Some(message)),
            Err(fault) => fault,
        };
        let (queue, from) = (self.broker.malformed(), delivery.routing_key.as_str());
        // A grant can carry a credential, which must never be in a durable message.
        if from.starts_with(&self.broker.replies_prefix()) {
            tracing::warn!("a message on {from} {fault}; dropping it");
        } else {
            tracing::warn!("a message on {from} {fault}; moving it to {queue}");
            self.send(Message { queue, body: delivery.data.clone(), kept: Kept::Durably }).await.await?;
        }
        metrics::counter!(MALFORMED_TOTAL).increment(1);
        delivery.acker.ack(Default::default()).await?;
        Ok(None)
    }
}

impl Message {
    fn new(queue: String, body: &impl Serialize, kept: Kept) -> Self {
        Self { queue, body: MESSAGES.encode(body), kept }
    }

    /// Items are sent in as few arrays as their size allows, since the broker's cost is by the message.
    fn batches<T: Serialize>(queue: &str, items: &[T], kept: impl Fn(&[T]) -> Kept) -> Vec<Self> {
        let (mut messages, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (count, item) in (1..).zip(items) {
            let json = to_raw_value(item).expect("messages hold only strings and numbers");
            bytes += json.get().len();
            batch.push(json);
            if bytes >= BATCH_BYTES || count == items.len() {
                messages.push(Self::new(queue.to_owned(), &batch, kept(&items[count - batch.len()..count])));
                (batch, bytes) = (Vec::new(), 0);
            }
        }
        messages
    }
}

async fn consume(channel: &Channel, queue: &str, prefetch: u16, arguments: FieldTable) -> lapin::Result<Consumer> {
    channel.basic_qos(prefetch, Default::default()).await?;
    channel.basic_consume(queue.into(), "".into(), Default::default(), arguments).await
}
