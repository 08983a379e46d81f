//! The scheduler's side of the broker.

use tokio::sync::mpsc;

use super::{Broker, Kept, Message, Session, consume};
use crate::{
    ids::PoolName,
    link::{Inbound, Outbound, SchedulerLink},
};

/// Bounds how many messages one commit can cover.
const PREFETCH: u16 = 256;

impl Broker {
    /// Fails if the broker is down now. After that the future reconnects, until the scheduler has gone.
    pub async fn link_scheduler(
        &self,
        pools: Vec<PoolName>,
    ) -> anyhow::Result<(SchedulerLink, impl Future<Output = ()> + Send + use<>)> {
        let mut session = self.connect(&pools).await?;
        let (link, mut ends) = SchedulerLink::new();
        let carrier = async move {
            // A scheduler sends its first echo once it holds the lease. A standby must not take the writer's mail.
            while ends.outbox.recv().await.is_some_and(|outbound| !matches!(outbound, Outbound::Echo(_))) {}
            loop {
                let ended = tokio::select! {
                    ended = session.publish_all(&mut ends.outbox, |outbound| session.broker.address(outbound)) => ended,
                    ended = session.fill_inbox(&ends.inbox) => ended,
                };
                match ended {
                    Ok(()) => return session.close().await,
                    Err(failure) => session = session.reconnect(&pools, failure).await,
                }
            }
        };
        Ok((link, carrier))
    }

    fn address(&self, outbound: Outbound) -> Message {
        match outbound {
            Outbound::Job { pool, job } => Message::new(self.jobs(&pool), &job, Kept::ForALease),
            Outbound::Reply(message) => Message::new(self.replies(message.claim.worker), &message, Kept::InMemory),
            Outbound::Echo(echo) => Message::new(self.inbox(), &echo, Kept::ForALease),
        }
    }
}

impl Session {
    async fn fill_inbox(&self, inbox: &mpsc::Sender<Inbound>) -> anyhow::Result<()> {
        let channel = self.channel(PREFETCH).await?;
        let mut consumer = consume(&channel, &self.broker.inbox()).await?;
        loop {
            let (message, receipt) = self.receive(&mut consumer).await?;
            if inbox.send(Inbound { message, receipt }).await.is_err() {
                // The scheduler has gone, and its last replies may still be on their way out.
                return std::future::pending().await;
            }
        }
    }
}
