//! Acts on hints: opens the reviews of new pull requests, and has the others read.

use std::{sync::Arc, time::Duration};

use brake1_common::{clock::steady, ids::Sha};
use futures_util::{StreamExt as _, stream};
use tokio::sync::{Notify, Semaphore, mpsc};

use super::{GitHub, Hint, Publisher, Repo, api::Limited, backlog::Backlog};
use crate::{
    planner::Forge as _,
    rules::{Command, review::Refusal},
    store::{Table, Write},
    writer::{Error, Handle},
};

const HINTS_AT_ONCE: usize = 8;
const WAITING_HINTS: usize = 10_000;
/// GitHub waits ten seconds for an answer.
const STORE_DEADLINE: Duration = Duration::from_secs(5);

pub struct Intake {
    pub(super) github: Arc<GitHub>,
    pub(super) handle: Handle,
    pub(super) publisher: Arc<Publisher>,
    /// Each hint comes with its key in the store.
    hints: mpsc::Sender<(String, Hint)>,
    /// A hint takes one of these while it is followed.
    places: Semaphore,
    pub(super) sweep_now: Notify,
    pub(super) backlog: Backlog,
}

impl Intake {
    /// The future sweeps and takes hints, and ends only if the store fails at the start.
    pub fn start(
        github: Arc<GitHub>,
        handle: Handle,
        publisher: Arc<Publisher>,
    ) -> (Arc<Self>, impl Future<Output = anyhow::Result<()>>) {
        let (hints, mut received) = mpsc::channel(WAITING_HINTS);
        let (places, sweep_now, backlog) = (Semaphore::new(HINTS_AT_ONCE), Notify::new(), Backlog::default());
        let intake = Arc::new(Self { github, handle, publisher, hints, places, sweep_now, backlog });
        let this = intake.clone();
        let run = async move {
            let left_over = stream::iter(this.handle.store.records::<Hint>(Table::Hints).await?);
            let hints = left_over.chain(stream::poll_fn(|cx| received.poll_recv(cx)));
            let take = hints.for_each_concurrent(WAITING_HINTS, |(key, hint)| this.take(key, hint));
            tokio::join!(take, this.sweep_for_ever(), this.work_off_backlog());
            Ok(())
        };
        (intake, run)
    }

    pub(crate) async fn store(&self, hint: Hint) -> anyhow::Result<()> {
        let permit = self.hints.try_reserve()?;
        let key = uuid::Uuid::new_v4().to_string();
        tokio::time::timeout(STORE_DEADLINE, self.handle.store.commit(&[Write::put(Table::Hints, &key, &hint)]))
            .await??;
        permit.send((key, hint));
        Ok(())
    }

    /// A hint waits out a rate limit. After any other failure it is dropped, since a sweep finds whatever it was about.
    async fn take(&self, key: String, hint: Hint) {
        loop {
            let place = self.places.acquire().await;
            let Err(error) = self.follow(hint.clone()).await else { break };
            drop(place);
            let Some(Limited(until)) = error.downcast_ref() else {
                tracing::warn!("leaving an event to the next sweep: {error:#}");
                self.sweep_now.notify_one();
                break;
            };
            tokio::time::sleep(steady().duration_until(*until).try_into().unwrap_or_default()).await;
        }
        self.handle.store.commit(&[Write::delete(Table::Hints, &key)]).await.ok();
    }

    async fn follow(&self, hint: Hint) -> anyhow::Result<()> {
        match hint {
            Hint::Sweep => self.sweep_now.notify_one(),
            Hint::Pull { repo, .. }
            | Hint::Ci { repo, .. }
            | Hint::Rerun { repo, .. }
            | Hint::MergeGroup { repo, .. }
                if !self.github.may_read(&repo.name) => {}
            Hint::Pull { repo, number } => self.read_or_open(&repo, number).await?,
            Hint::Ci { repo, head } => self.handle.apply(Command::NoteCi { repo: repo.id, head }).await?,
            Hint::Rerun { repo, head } => self.rerun(repo.id, head).await?,
            Hint::MergeGroup { repo, head, branch } => self.announce_group(&repo, &branch, head).await?,
        }
        Ok(())
    }

    /// The Re-run button buys no new round: it reads everything afresh and posts the result again.
    async fn rerun(&self, repo: u64, head: Sha) -> anyhow::Result<()> {
        let sharing = self.handle.sharing_head(repo, head.clone()).await?;
        for id in &sharing {
            self.handle.status(id).await?;
        }
        self.publisher.post_again(repo, head, sharing).await
    }

    pub(super) async fn read_or_open(&self, repo: &Repo, number: u64) -> anyhow::Result<()> {
        self.github.remember(repo.clone());
        let subject = self.github.subject_of(repo, number);
        match self.handle.apply(Command::Read(subject.review_id())).await {
            Err(Error::Refused(Refusal::NoSuchReview(_))) => {}
            known => return Ok(known?),
        }
        let Some(position) = self.github.locate(&subject, None).await? else { return Ok(()) };
        if position.below().is_some() {
            // The layers below may be dormant.
            self.sweep_now.notify_one();
        }
        match self.handle.open_pull_request(subject, position).await {
            // Callers tell a rate limit by the type of GitHub's own error.
            Err(Error::Invalid(error)) => Err(error),
            opened => Ok(opened?),
        }
    }
}
