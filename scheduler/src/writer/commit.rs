//! Stores each batch in turn, and only then sends, acknowledges and answers what rests on it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use brake1_common::{
    answer::Answer as JobAnswer,
    ids::ClaimId,
    link::{Outbound, Receipt},
    own_stop::OwnStop,
    usage::Usage,
    wire::{Claim, Grant, Reply, Report, ToScheduler, ToWorker},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    handle::Handle,
    notifier::Notifier,
    requests::{Answer, Error},
};
use crate::{
    rules::{Command, reads::Subject},
    store::{Fenced, Write},
};

const STORE_RETRY_DELAY: Duration = Duration::from_millis(250);
const CREDENTIAL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(super) struct Health {
    pub store_failure: Option<String>,
    pub last_echo: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub writes: Vec<Write>,
    pub outbound: Outbound,
    pub partial_grants: Vec<PartialGrant>,
    pub receipts: Vec<Receipt>,
    answers: Vec<Box<dyn FnOnce() + Send>>,
    pub notifier: Option<Arc<Notifier>>,
}

/// A grant that is completed on the way out, so that the rules never have a credential or a transcript.
pub(super) struct PartialGrant {
    pub claim: Claim,
    pub grant: Arc<Grant>,
    pub pull: Option<Subject>,
    pub earlier_runs: Vec<ClaimId>,
}

impl Batch {
    pub fn answer<T: Send + 'static>(&mut self, to: Answer<T>, result: Result<T, Error>) {
        self.answers.push(Box::new(move || drop(to.send(result))));
    }
}

pub(super) struct Committer {
    pub handle: Handle,
    pub outbox: mpsc::Sender<Outbound>,
    pub health: watch::Sender<Health>,
    /// How many batches have been stored.
    pub committed: watch::Sender<u64>,
    /// A server waits for a store that fails. A command ends as soon as it hears of the failure.
    pub is_server: bool,
}

impl Committer {
    pub async fn run(self, mut batches: mpsc::Receiver<Batch>) -> anyhow::Result<()> {
        let mut grants = JoinSet::new();
        while let Some(batch) = batches.recv().await {
            self.commit(&batch.writes).await?;
            self.committed.send_modify(|count| *count += 1);
            if !batch.outbound.is_empty() {
                // What is dropped here is derived again from the state, or asked for again by its worker.
                self.outbox.try_send(batch.outbound).ok();
            }
            for grant in batch.partial_grants {
                grants.spawn(grant.send(self.handle.clone(), self.outbox.clone()));
            }
            batch.answers.into_iter().for_each(|answer| answer());
            batch.notifier.iter().for_each(|notifier| notifier.wake());
            for receipt in batch.receipts {
                receipt.acknowledge().await;
            }
            while let Some(sent) = grants.try_join_next() {
                sent?;
            }
        }
        Ok(())
    }

    /// Keeps trying while the store is down, and workers keep their reports meanwhile. It asks even with nothing to
    /// write, or a writer that has been replaced would call a report stored that it knows nothing of.
    async fn commit(&self, writes: &[Write]) -> anyhow::Result<()> {
        while let Err(error) = self.handle.store.commit(writes).await {
            if error.is::<Fenced>() {
                return Err(error);
            }
            if self.health.borrow().store_failure.is_none() {
                let mut failure = format!("{error:#}");
                if self.is_server {
                    tracing::warn!("{failure}; nothing moves until it can be stored");
                    failure += "; the scheduler keeps trying";
                }
                self.health.send_modify(|health| health.store_failure = Some(failure));
            }
            tokio::time::sleep(STORE_RETRY_DELAY).await;
        }
        if self.health.send_if_modified(|health| health.store_failure.take().is_some()) {
            tracing::info!("the store takes writes again");
        }
        Ok(())
    }
}

impl PartialGrant {
    async fn send(self, handle: Handle, outbox: mpsc::Sender<Outbound>) {
        let Self { claim, grant, pull, earlier_runs } = self;
        let earlier = match handle.store.joined_transcript(&earlier_runs).await {
            Ok(earlier) => earlier.filter(|earlier| !earlier.turns.is_empty()),
            Err(error) => return tracing::warn!("the worker of {} will have to ask again: {error:#}", claim.job),
        };
        let minted = async {
            let Some(subject) = &pull else { return Ok(None) };
            handle.planner().forge(subject)?.workers_credential(subject).await
        };
        let minted = tokio::time::timeout(CREDENTIAL_DEADLINE, minted).await.map_err(anyhow::Error::from).flatten();
        let send = |reply| {
            outbox.try_send(Outbound { replies: vec![ToWorker { claim: claim.clone(), reply }], ..Outbound::default() })
        };
        match minted {
            Ok(credential) => {
                drop(send(Reply::Grant(Arc::new(Grant { credential, earlier, ..Arc::unwrap_or_clone(grant) }))))
            }
            // Nothing has run, so the job is given back. The next read needs the same credential, and waits for it.
            Err(error) => {
                tracing::warn!("no credential for {}: {error:#}", claim.job);
                send(Reply::Refuse).ok();
                let report =
                    Report::new(claim, JobAnswer::Stopped(OwnStop::NoCredential.into()), Some(Usage::default()));
                handle.apply(Command::Receive(ToScheduler::Report(report))).await.ok();
            }
        }
    }
}
