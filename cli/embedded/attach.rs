//! What `review` and `stop` do about a background process: wait for one that runs, start one, or interrupt it.

use std::{ops::ControlFlow, path::Path, time::Duration};

use anyhow::bail;
use brake1_common::ids::{ReviewId, Sha};
use brake1_scheduler::{
    rules::review::{Actor, Move},
    view::{JobPhase, Phase, Status},
};
use jiff::Timestamp;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, interval_at},
};

use super::{
    Embedded, Home, LOCK_RETRY_DELAY, LOCK_TRIES,
    background::Order,
    channel::{Background, News},
    one,
};
use crate::{
    dirs::LockedDir,
    show::{self, Progress},
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// A command that waits on a background process.
struct Attached<'a> {
    embedded: &'a Embedded,
    home: &'a Path,
    id: &'a ReviewId,
    ctrl_c: Signal,
    progress: Progress,
    was_interrupted: bool,
}

impl Embedded {
    /// The result is always that of a process which this command has started, so it rests on this command's own binary,
    /// configuration and flags. A process that an earlier command started is waited for, and its jobs are not lost.
    pub(super) async fn run_review(&self, order: &Order, head: &Sha) -> anyhow::Result<Status> {
        let (home, id) = (&self.home_of(&order.review).await?, &order.review);
        let (ctrl_c, progress) = (signal(SignalKind::interrupt())?, Progress::after(Timestamp::now()));
        let mut attached = Attached { embedded: self, home, id, ctrl_c, progress, was_interrupted: false };
        let mut tries = 0..LOCK_TRIES;
        let lock = loop {
            if let Some(lock) = LockedDir::try_take(home)? {
                break lock;
            }
            match Background::running_in(home) {
                Some((earlier, review)) if review == *id => {
                    if let ControlFlow::Break(status) =
                        attached.wait_out(earlier, order.no_wait.then_some(head)).await?
                    {
                        return Ok(status);
                    }
                }
                Some((other, review)) if !other.has_caller() => tokio::select! {
                    () = wait_for_another(other, &review) => {}
                    // Ctrl-C ends only the wait, since the jobs are another review's.
                    _ = attached.ctrl_c.recv() => bail!("interrupted before the review began"),
                },
                _ if tries.next().is_none() => return Err(self.is_busy(home)),
                _ => tokio::time::sleep(LOCK_RETRY_DELAY).await,
            }
        };
        warn_of_a_failure(&lock).await;
        attached.await_result(Background::start(lock, order)?).await
    }

    /// Returns the status if a background process has made the move.
    pub(super) async fn stop_in_background(
        &self,
        id: &ReviewId,
        stop: (Move, Actor),
    ) -> anyhow::Result<Option<Status>> {
        let home = &self.home_of(id).await?;
        let Some((mut background, _)) = Background::running_in(home).filter(|(_, review)| review == id) else {
            return Ok(None);
        };
        background.interrupt(&Some(stop));
        background.end().await;
        Ok(Some(self.stored_status(home, id).await?).filter(|status| status.stopped))
    }

    /// The status with no read of the repository.
    async fn stored_status(&self, home: &Path, id: &ReviewId) -> anyhow::Result<Status> {
        let ask = async |handle: brake1_scheduler::writer::Handle| handle.last_status(id).await;
        self.ask(Home::Unlocked(home), async |store| one(store, id).await, ask).await
    }
}

pub(super) async fn warn_of_a_failure(home: &LockedDir) {
    if let Some(why) = Background::untold_failure(home).await {
        show::warning(&format!("the background process of the last `review` failed: {why}"));
    }
}

pub(super) async fn wait_for_another(mut other: Background, review: &ReviewId) {
    show::warning(&format!(
        "waiting for the jobs of {review} to finish; `brake1 stop --review {review}` stops them, and Ctrl-C ends this command"
    ));
    other.end().await;
}

enum Heard {
    News(News),
    Progress(Box<Status>),
    Gone,
}

impl Attached<'_> {
    async fn listen(&mut self, background: &mut Background) -> Heard {
        let mut ticks = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        loop {
            tokio::select! {
                news = background.next() => {
                    self.was_interrupted |= matches!(news, Some(News::Interrupted));
                    return news.map_or(Heard::Gone, Heard::News);
                }
                _ = self.ctrl_c.recv() => {
                    self.was_interrupted = true;
                    background.interrupt(&None);
                }
                // A new review is not in the store at first.
                _ = ticks.tick() => if let Ok(status) = self.embedded.stored_status(self.home, self.id).await {
                    if status.is_under_way() && !self.was_interrupted {
                        self.progress.show(&status);
                    }
                    return Heard::Progress(status.into());
                },
            }
        }
    }

    /// Goes on once the process has ended by itself. With `no_wait_at`, it is enough that it works on that head.
    async fn wait_out(
        &mut self,
        mut earlier: Background,
        no_wait_at: Option<&Sha>,
    ) -> anyhow::Result<ControlFlow<Status>> {
        let is_enough = |status: &Status| {
            let has_begun =
                status.has_job(JobPhase::Running) || matches!(status.state, Phase::Paused | Phase::WaitingCi);
            no_wait_at == Some(&status.head) && status.is_under_way() && has_begun
        };
        loop {
            match self.listen(&mut earlier).await {
                Heard::Progress(status) if is_enough(&status) => return Ok(ControlFlow::Break(*status)),
                Heard::Gone if self.was_interrupted => {
                    return self.embedded.read_status(self.home, self.id).await.map(ControlFlow::Break);
                }
                Heard::Gone => return Ok(ControlFlow::Continue(())),
                Heard::Progress(_) | Heard::News(_) => {}
            }
        }
    }

    async fn await_result(mut self, mut own: Background) -> anyhow::Result<Status> {
        loop {
            let heard = self.listen(&mut own).await;
            own.relay_log();
            match heard {
                Heard::News(News::Started(status) | News::Ended(status)) => {
                    if !self.was_interrupted {
                        self.progress.tell_stops(&status);
                    }
                    return Ok(*status);
                }
                Heard::News(News::Failed(why)) => bail!(why),
                Heard::Gone => {
                    bail!("the background process was killed, or crashed; `brake1 review` goes on from what it stored")
                }
                Heard::News(News::Interrupted) | Heard::Progress(_) => {}
            }
        }
    }
}
