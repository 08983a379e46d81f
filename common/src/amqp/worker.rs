//! A worker's side of the broker.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context as _, anyhow};
use futures_util::{FutureExt as _, StreamExt as _, future::try_join_all, stream::FuturesUnordered};
use lapin::{
    Acker, Channel, Consumer,
    options::{BasicAckOptions, BasicNackOptions, QueueDeclareOptions},
    types::FieldTable,
};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{Broker, Kept, Message, PoolNames, RECONNECT_DELAY, Session, consume};
use crate::{
    ids::{PoolName, WorkerId},
    link::{Offer, WorkerEnds, WorkerLink},
    wire::{ToScheduler, ToWorker},
};

const REPLY_PREFETCH: u16 = 64;
/// A worker waits for each confirm, so that all that it has to say meanwhile goes in one message.
const UNCONFIRMED_AT_ONCE: usize = 1;
const WIDEST_WINDOW: usize = 1_024;

impl Broker {
    /// The returned future connects, and reconnects, until the worker has gone.
    pub fn link_worker(
        &self,
        mut pools: PoolNames,
        concurrency: usize,
    ) -> (WorkerLink, impl Future<Output = ()> + Send + use<>) {
        let (broker, (link, mut ends)) = (self.clone(), WorkerLink::new(concurrency));
        let carrier = async move {
            loop {
                let session = broker.connect_with_retries(&mut pools).await;
                let current = pools.borrow().clone();
                let ended = tokio::select! {
                    ended = session.carry_worker(&current, &mut ends) => ended,
                    Ok(()) = pools.changed() => Err(anyhow!("the pools have changed")),
                };
                session.close(&ended).await;
                if ended.is_ok() {
                    return;
                }
            }
        };
        (link, carrier)
    }
}

impl Session {
    async fn carry_worker(&self, pools: &[PoolName], ends: &mut WorkerEnds) -> anyhow::Result<()> {
        let kept = |batch: &[ToScheduler]| {
            let has_report = batch.iter().any(|message| matches!(message, ToScheduler::Report(_)));
            if has_report { Kept::Durably } else { Kept::ForALease }
        };
        let address = |messages: Vec<ToScheduler>| Message::batches(&self.broker.inbox(), &messages, kept);
        let replies_are_open = tokio::sync::Notify::new();
        let offers = async {
            // No job is claimed before the queue of replies is open, since the answer would be lost.
            replies_are_open.notified().await;
            try_join_all(pools.iter().map(|pool| self.offer_jobs(pool, &ends.places, &ends.offers))).await
        };
        tokio::select! {
            ended = self.publish_all(&mut ends.outbox, UNCONFIRMED_AT_ONCE, address) => ended,
            Err(failure) = self.pass_replies(ends.id, &ends.replies, &replies_are_open) => Err(failure),
            Err(failure) = offers => Err(failure),
        }
    }

    /// The queue of replies goes with the connection, so a grant never outlives the worker that it was for.
    async fn open_replies(&self, worker: WorkerId) -> lapin::Result<Consumer> {
        let (channel, queue) = (self.consuming.create_channel().await?, self.broker.replies(worker));
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        channel.queue_declare(queue.as_str().into(), exclusive, FieldTable::default()).await?;
        consume(&channel, &queue, REPLY_PREFETCH, FieldTable::default()).await
    }

    async fn pass_replies(
        &self,
        worker: WorkerId,
        to: &mpsc::Sender<Vec<ToWorker>>,
        are_open: &tokio::sync::Notify,
    ) -> anyhow::Result<()> {
        // The broker may not know yet that the last connection is dead. Heartbeats go out meanwhile.
        let mut from = loop {
            match self.open_replies(worker).await {
                Err(_) if self.consuming.status().connected() => tokio::time::sleep(RECONNECT_DELAY).await,
                opened => break opened?,
            }
        };
        are_open.notify_one();
        loop {
            let (replies, receipt) = self.receive(&mut from).await?;
            to.try_send(replies).ok();
            receipt.acknowledge().await;
        }
    }

    /// The broker may send no more jobs than there are free places, so one never waits here while another worker idles.
    async fn offer_jobs(
        &self,
        pool: &PoolName,
        places: &Arc<Semaphore>,
        offers: &mpsc::Sender<Offer>,
    ) -> anyhow::Result<()> {
        let channel = self.consuming.create_channel().await?;
        let mut deliveries = Deliveries::default();
        let mut answers = FuturesUnordered::new();
        let mut subscription = None::<Subscription>;
        loop {
            let is_subscribed = subscription.is_some();
            let next = subscription.as_mut().map(|open| open.consumer.next());
            tokio::select! {
                Ok(()) = places.acquire().map(|place| place.map(drop)), if !is_subscribed => {
                    // The window is half of the free places, so that it still fits while a burst of jobs starts.
                    let window = (places.available_permits() / 2).clamp(1, WIDEST_WINDOW);
                    let from = consume(&channel, &self.broker.jobs(pool), window as u16, FieldTable::default()).await?;
                    subscription = Some(Subscription { consumer: from, window, is_cancelled: false });
                    deliveries.last_old_tag = deliveries.unanswered.keys().next_back().copied().unwrap_or(0);
                }
                Some(delivery) = futures_util::future::OptionFuture::from(next) => {
                    if delivery.is_none() && subscription.take_if(|ended| ended.is_cancelled).is_some() {
                        continue;
                    }
                    let delivery = delivery.context("the broker cancelled the consumer")??;
                    let Some(job) = self.read(&delivery).await? else { continue };
                    if let Ok(place) = places.clone().try_acquire_owned() {
                        let (unanswered, answer) = oneshot::channel();
                        let tag = delivery.delivery_tag;
                        deliveries.unanswered.insert(tag, delivery.acker);
                        answers.push(answer.map(move |_| tag));
                        offers.try_send(Offer { job, pool: pool.clone(), place, unanswered }).ok();
                    } else {
                        // A job of another pool took the last place, or the worker takes no more.
                        unsubscribe_if(&channel, &mut subscription, |_| true).await?;
                        delivery.acker.nack(BasicNackOptions { requeue: true, ..Default::default() }).await?;
                    }
                }
                Some(first) = answers.next() => {
                    let ready = std::iter::from_fn(|| answers.next().now_or_never().flatten());
                    let answered = deliveries.take([first].into_iter().chain(ready));
                    let in_window = deliveries.unanswered.range(deliveries.last_old_tag + 1..).count();
                    let room = places.available_permits() + in_window;
                    let is_misfit = |window| room < window || (room / 4 >= window && window < WIDEST_WINDOW);
                    unsubscribe_if(&channel, &mut subscription, is_misfit).await?;
                    deliveries.acknowledge(answered).await?;
                }
                else => return Ok(()),
            }
        }
    }
}

struct Subscription {
    consumer: Consumer,
    /// The broker sends this many jobs before it waits for an acknowledgement.
    window: usize,
    is_cancelled: bool,
}

/// A cancelled subscription's stream goes on until the deliveries that were under way have come.
async fn unsubscribe_if(
    channel: &Channel,
    subscription: &mut Option<Subscription>,
    should: impl FnOnce(usize) -> bool,
) -> lapin::Result<()> {
    if let Some(Subscription { consumer, window, is_cancelled: is_cancelled @ false }) = subscription
        && should(*window)
    {
        *is_cancelled = true;
        channel.basic_cancel(consumer.tag(), Default::default()).await?;
    }
    Ok(())
}

/// A delivery is kept, by its tag, until the scheduler has answered the claim to its job.
#[derive(Default)]
struct Deliveries {
    unanswered: BTreeMap<u64, Acker>,
    /// Deliveries up to this tag came through an earlier subscription, and do not count against the present window.
    last_old_tag: u64,
}

impl Deliveries {
    fn take(&mut self, tags: impl Iterator<Item = u64>) -> BTreeMap<u64, Acker> {
        tags.filter_map(|tag| self.unanswered.remove_entry(&tag)).collect()
    }

    /// All deliveries before the first unanswered one are acknowledged in one frame.
    async fn acknowledge(&self, mut answered: BTreeMap<u64, Acker>) -> lapin::Result<()> {
        let overtaking = answered.split_off(self.unanswered.keys().next().unwrap_or(&u64::MAX));
        if let Some((_, last)) = answered.pop_last() {
            last.ack(BasicAckOptions { multiple: true }).await?;
        }
        for acker in overtaking.into_values() {
            acker.ack(Default::default()).await?;
        }
        Ok(())
    }
}
