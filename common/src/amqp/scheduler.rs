//! The scheduler's side of the broker.

use std::collections::HashMap;

use anyhow::anyhow;
use lapin::types::{AMQPValue, FieldTable};
use tokio::sync::mpsc;

use super::{Broker, Kept, Message, PoolNames, Session, consume};
use crate::{
    link::{Inbound, Outbound, SchedulerLink},
    wire::{ToScheduler, ToWorker},
};

/// The prefetch bounds how many messages one commit can cover.
const PREFETCH: u16 = 256;
const UNCONFIRMED_AT_ONCE: usize = 4096;

impl Broker {
    /// `fence` is the fencing number of the scheduler's lease. The returned future connects, and reconnects, until
    /// the scheduler has gone.
    pub fn link_scheduler(
        &self,
        mut pools: PoolNames,
        fence: u64,
    ) -> (SchedulerLink, impl Future<Output = ()> + Send + use<>) {
        let (broker, (link, mut ends)) = (self.clone(), SchedulerLink::new());
        let carrier = async move {
            loop {
                let session = broker.connect_with_retries(&mut pools).await;
                let address = |outbound: Vec<Outbound>| broker.address(outbound);
                let ended = tokio::select! {
                    ended = session.publish_all(&mut ends.outbox, UNCONFIRMED_AT_ONCE, address) => ended,
                    ended = session.fill_inbox(&ends.inbox, fence) => ended,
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

    fn address(&self, outbound: Vec<Outbound>) -> Vec<Message> {
        let (mut by_worker, mut messages) = (HashMap::<_, Vec<ToWorker>>::new(), Vec::new());
        for Outbound { jobs, replies, echo } in outbound {
            replies.into_iter().for_each(|reply| by_worker.entry(reply.claim.worker).or_default().push(reply));
            messages.extend(jobs.iter().map(|(pool, job)| Message::new(self.jobs(pool), job, Kept::ForALease)));
            let echo = echo.map(|sent_at| [ToScheduler::Echo { sent_at }]);
            messages.extend(echo.map(|echo| Message::new(self.inbox(), &echo, Kept::ForALease)));
        }
        let replies =
            by_worker.into_iter().flat_map(|(to, all)| Message::batches(&self.replies(to), &all, |_| Kept::InMemory));
        replies.chain(messages).collect()
    }
}

impl Session {
    async fn fill_inbox(&self, inbox: &mpsc::Sender<Inbound>, fence: u64) -> anyhow::Result<()> {
        // Without a higher priority, the broker would share the inbox with a frozen predecessor until it noticed.
        let mut priority = FieldTable::default();
        priority.insert("x-priority".into(), AMQPValue::LongInt(i32::try_from(fence).unwrap_or(i32::MAX)));
        let channel = self.consuming.create_channel().await?;
        let mut consumer = consume(&channel, &self.broker.inbox(), PREFETCH, priority).await?;
        loop {
            let (messages, receipt) = self.receive(&mut consumer).await?;
            if inbox.send(Inbound { messages, receipt }).await.is_err() {
                // The scheduler has gone, and its last replies may still be on their way out.
                return std::future::pending().await;
            }
        }
    }
}
