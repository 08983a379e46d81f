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
use tokio::{sync::mpsc, time::timeout};

use crate::{
    ids::{PoolName, WorkerId},
    link::Receipt,
};

/// A broker under a memory or disk alarm stops reading instead of refusing, so every wait on it needs an end.
const DEADLINE: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);
const HEARTBEAT_SECONDS: u16 = 10;
const UNCONFIRMED_AT_ONCE: usize = 256;
const MALFORMED_KEPT: i32 = 1_000;
const MALFORMED_TOTAL: &str = "brake1_malformed_messages_total";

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
    /// On disk until it is consumed.
    Durably,
    /// Its sender repeats it, so old copies need not pile up while nobody listens.
    ForALease,
    /// For a worker's own queue, which may have gone with the worker.
    InMemory,
}

/// Two connections, since an alarm blocks the one that publishes and acknowledgements must still flow.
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
        format!("{}.worker.{}", self.prefix, worker.0)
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
    /// Replaces a session that failed, however long that takes.
    async fn reconnect(self, pools: &[PoolName], failure: anyhow::Error) -> Self {
        tracing::warn!("lost RabbitMQ, reconnecting: {failure:#}");
        let broker = self.broker.clone();
        self.close().await;
        loop {
            tokio::time::sleep(RECONNECT_DELAY).await;
            match broker.connect(pools).await {
                Ok(session) => {
                    tracing::info!("reconnected to RabbitMQ");
                    return session;
                }
                Err(error) => tracing::debug!("{error:#}"),
            }
        }
    }

    async fn close(self) {
        let close = async |connection: &Connection| {
            timeout(Duration::from_secs(1), connection.close(200, "done".into())).await.ok();
        };
        tokio::join!(close(&self.consuming), close(&self.publishing));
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

    async fn channel(&self, prefetch: u16) -> lapin::Result<Channel> {
        let channel = self.consuming.create_channel().await?;
        channel.basic_qos(prefetch, Default::default()).await?;
        Ok(channel)
    }

    /// Ends when the messages do, or at the first that the broker does not confirm.
    async fn publish_all<T>(
        &self,
        outbox: &mut mpsc::Receiver<T>,
        address: impl Fn(T) -> Message,
    ) -> anyhow::Result<()> {
        let mut unconfirmed = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(confirmed) = unconfirmed.next() => confirmed?,
                next = outbox.recv(), if unconfirmed.len() < UNCONFIRMED_AT_ONCE => match next {
                    Some(next) => {
                        let confirm = self.send(address(next)).await;
                        unconfirmed.push(confirm);
                    }
                    None => return unconfirmed.try_collect().await,
                },
            }
        }
    }

    /// Sends at once, in order. The future that it returns waits for the broker's confirm.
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

    /// The next message that can be read. Others are set aside for the operator.
    async fn receive<T: DeserializeOwned>(&self, consumer: &mut Consumer) -> anyhow::Result<(T, Receipt)> {
        loop {
            let delivery = consumer.next().await.context("the broker cancelled the consumer")??;
            match serde_json::from_slice(&delivery.data) {
                Ok(message) => return Ok((message, Receipt(Some(delivery.acker)))),
                Err(error) => self.set_aside(delivery, &error).await?,
            }
        }
    }

    async fn set_aside(&self, delivery: Delivery, error: &serde_json::Error) -> anyhow::Result<()> {
        let queue = self.broker.malformed();
        // The error's text could quote the message, and nobody knows what that holds.
        let (from, at) = (&delivery.routing_key, error.column());
        tracing::warn!("a message on {from} is malformed at byte {at}; moving it to {queue}");
        self.send(Message { queue, body: delivery.data, kept: Kept::Durably }).await.await?;
        metrics::counter!(MALFORMED_TOTAL).increment(1);
        Receipt(Some(delivery.acker)).acknowledge().await;
        Ok(())
    }
}

impl Message {
    fn new(queue: String, body: &impl Serialize, kept: Kept) -> Self {
        Self { queue, body: serde_json::to_vec(body).expect("messages hold only strings and numbers"), kept }
    }
}

async fn consume(channel: &Channel, queue: &str) -> lapin::Result<Consumer> {
    channel.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default()).await
}
