//! The process that runs an embedded review's scheduler and worker. It outlives the command that started it, and then
//! finishes the round in hand and ends.

use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use brake1_common::{answer::Cause, ids::ReviewId, link};
use brake1_scheduler::{
    forge::github::Publisher,
    planner::Wanted,
    rules::review::Outcome,
    view::{JobPhase, Phase, Status},
    writer::{Handle, Scope, Writer},
};
use brake1_worker::{ReadyPools, Runner, Shutdown, Source, Workspace};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{
    Embedded, Home, Origin, Setup,
    channel::{Callers, News},
};
use crate::{dirs::LockedDir, signals::Signals};

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub setup: Setup,
    pub wanted: Wanted,
    pub review: ReviewId,
    pub no_wait: bool,
}

pub async fn run_in_background(folder: PathBuf) -> anyhow::Result<()> {
    let (callers, home, order) = Callers::connect(folder)?;
    let result = async { Embedded::set_up(order.setup.clone()).await?.run(&order, &home, &callers).await }.await;
    callers.finish(home, result);
    Ok(())
}

impl Embedded {
    /// Runs scheduler and worker until the review needs someone, or until an interrupt.
    async fn run(&self, order: &Order, home: &LockedDir, callers: &Callers) -> anyhow::Result<Status> {
        let (mut signals, id) = (Signals::listen()?, &order.review);
        let found = self.find(&self.name(&order.wanted).await?).await?;
        ensure!(found.opening.id == *id, "the branch has changed under the command; run it again");
        let _cache = if home.path == self.dirs.cache { None } else { Some(self.lock(&self.dirs.cache).await?) };
        let (settings, store) = (&self.config.settings, Home::Locked(home).store()?);
        // What the jobs of a process that was killed have cost counts against the budgets of this one.
        let mut killed = store.open_reviews().await?;
        killed.retain(|stored| stored.review.history().jobs.any_unaccounted());
        if !killed.is_empty() {
            self.ask(Home::Locked(home), async |_| Ok(killed), async |handle| handle.overview().await).await?;
        }
        let source = match &self.origin {
            Origin::Local(repo) => Source::Local(repo.repository().clone()),
            Origin::Pull { config, mirrors, .. } => Source::Remote(mirrors.clone(), config.own_credential()),
        };
        let runner = Runner::new(
            Workspace::open(&self.dirs.cache, source).await?,
            ReadyPools::new(&settings.pools, &self.config.dir),
        );
        let (scheduler_link, worker_link, carrier) = link::in_process(settings.concurrency());
        let scope = Scope::Review(Box::new(found));
        let (writer, handle) = Writer::load(self.planner.for_good(), store, scheduler_link, scope, None).await?;
        let publisher = match &self.origin {
            Origin::Pull { github, config, .. } if config.posts => Some(Publisher::new(github.clone(), handle.clone())),
            _ => None,
        };

        let (shutdown, stop_writer, was_interrupted) = <(Shutdown, CancellationToken, CancellationToken)>::default();
        let work = async {
            brake1_worker::serve(worker_link, runner, settings.lease, shutdown.clone()).await;
            // The last reports are in, so this account is complete.
            let _stop_writer = stop_writer.clone().drop_guard();
            // After Ctrl-C a plan may still be in the making, and only a pass is worth the wait for a fresh read.
            let status = handle.last_status(id).await?;
            let is_enough = was_interrupted.is_cancelled() && !status.state.lets_merge();
            let status = if is_enough { status } else { handle.status(id).await? };
            if let Some(publisher) = &publisher {
                publisher.publish(id).await.context("the review is stored, but not posted; run the command again")?;
            }
            anyhow::Ok(status)
        };
        let steer = async {
            let _end_the_worker = (shutdown.drain.clone().drop_guard(), shutdown.interrupt.clone().drop_guard());
            let stop = tokio::select! {
                followed = until_there_is_no_more_to_do(&handle, order, callers) => return followed,
                stop = callers.interrupt() => stop,
                () = signals.next() => None,
            };
            was_interrupted.cancel();
            callers.tell(&News::Interrupted);
            if let Some((made, actor)) = stop {
                // Whoever said `stop` makes the move again if it has not held, and so hears why.
                handle.make(id, made, actor).await.ok();
            }
            Ok(())
        };
        let schedule = async {
            let (written, ()) = tokio::join!(writer.run(stop_writer.clone()), carrier);
            written
        };
        let (status, followed, written) = tokio::join!(work, steer, schedule);
        written.and(followed)?;
        status
    }
}

async fn until_there_is_no_more_to_do(handle: &Handle, order: &Order, callers: &Callers) -> anyhow::Result<()> {
    let (id, mut has_caller, mut owes_start) = (&order.review, true, order.no_wait);
    let mut status = handle.status(id).await?;
    while status.is_under_way() && status.problem.is_none() {
        match &status.pause {
            Some(stop) if stop.cause == Cause::Auth => bail!("the credential was refused ({stop})"),
            Some(stop) if stop.cause.needs_the_operator() || stop.cause == Cause::Checkout => {
                bail!(stop.message.clone())
            }
            // No other command could resume the pool while this process has the lock.
            Some(stop) if stop.cause == Cause::OperatorsPause => break,
            _ => {}
        }
        let has_work =
            status.has_job(JobPhase::Waiting) || status.rounds.last().is_some_and(|own| own.outcome == Outcome::Open);
        let is_waiting = status.state != Phase::Evaluating || status.resume_at.is_some();
        if status.has_job(JobPhase::Running) {
            if std::mem::take(&mut owes_start) {
                callers.tell(&News::Started(status.clone().into()));
            }
        } else if (is_waiting && (order.no_wait || !has_caller)) || !(has_work || has_caller) {
            break;
        }
        status = tokio::select! {
            changed = handle.watch(id, Some(&status.revision)) => changed?,
            () = callers.have_left(), if has_caller => {
                has_caller = false;
                handle.unattend().await?;
                handle.last_status(id).await?
            }
        };
    }
    Ok(())
}
