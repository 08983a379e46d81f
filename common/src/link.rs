//! The channels between scheduler and worker. AMQP carries them in a fleet; embedded, they are joined directly.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use crate::{
    ids::{JobId, PoolName, WorkerId},
    wire::{ToScheduler, ToWorker},
};

/// Every sender repeats what goes unanswered, so a full channel drops a message instead of holding anyone up.
const CAPACITY: usize = 4096;

pub struct Inbound {
    pub messages: Vec<ToScheduler>,
    pub receipt: Receipt,
}

/// Tells the broker that a message has been dealt with. Dropped unused, it leaves the message to come again.
#[derive(Default)]
pub struct Receipt(pub(crate) Option<lapin::Acker>);

impl Receipt {
    pub async fn acknowledge(self) {
        if let Some(acker) = self.0 {
            // On a dead channel the broker redelivers, and a repeat is harmless.
            acker.ack(Default::default()).await.ok();
        }
    }
}

/// All that follows from one commit.
#[derive(Default)]
pub struct Outbound {
    pub jobs: Vec<(PoolName, JobId)>,
    pub replies: Vec<ToWorker>,
    /// The echo goes to the scheduler's own inbox.
    pub echo: Option<Timestamp>,
}

impl Outbound {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.replies.is_empty() && self.echo.is_none()
    }
}

/// A queued job, with the free place that it would run in.
pub struct Offer {
    pub job: JobId,
    pub pool: PoolName,
    pub place: OwnedSemaphorePermit,
    /// The worker drops this once the scheduler has answered the claim.
    pub unanswered: oneshot::Sender<()>,
}

pub struct SchedulerLink {
    pub inbox: mpsc::Receiver<Inbound>,
    pub outbox: mpsc::Sender<Outbound>,
}

pub struct WorkerLink {
    pub id: WorkerId,
    pub concurrency: watch::Sender<usize>,
    /// A worker that takes no more jobs closes this.
    pub places: Arc<Semaphore>,
    pub offers: mpsc::Receiver<Offer>,
    pub replies: mpsc::Receiver<Vec<ToWorker>>,
    pub outbox: mpsc::Sender<ToScheduler>,
}

/// The ends of a scheduler's link that its carrier holds.
pub(crate) struct SchedulerEnds {
    pub inbox: mpsc::Sender<Inbound>,
    pub outbox: mpsc::Receiver<Outbound>,
}

/// The ends of a worker's link that its carrier holds.
pub(crate) struct WorkerEnds {
    pub id: WorkerId,
    pub places: Arc<Semaphore>,
    pub offers: mpsc::Sender<Offer>,
    pub replies: mpsc::Sender<Vec<ToWorker>>,
    pub outbox: mpsc::Receiver<ToScheduler>,
}

impl SchedulerLink {
    /// The link of a scheduler that has no worker.
    pub fn detached() -> Self {
        Self::new().0
    }

    pub(crate) fn new() -> (Self, SchedulerEnds) {
        let (to_inbox, inbox) = mpsc::channel(CAPACITY);
        let (outbox, from_outbox) = mpsc::channel(CAPACITY);
        (Self { inbox, outbox }, SchedulerEnds { inbox: to_inbox, outbox: from_outbox })
    }
}

impl WorkerLink {
    /// Returns a function that raises the worker's places to a number, while the worker runs.
    pub fn widener(&self) -> impl Fn(usize) + use<> {
        let (concurrency, places) = (self.concurrency.clone(), self.places.clone());
        move |wanted| {
            concurrency.send_modify(|count| {
                let more = wanted.min(CAPACITY).saturating_sub(*count);
                places.add_permits(more);
                *count += more;
            });
        }
    }

    pub(crate) fn new(concurrency: usize) -> (Self, WorkerEnds) {
        let (id, concurrency) = (WorkerId(uuid::Uuid::new_v4()), concurrency.min(CAPACITY));
        let places = Arc::new(Semaphore::new(concurrency));
        let (to_offers, offers) = mpsc::channel(CAPACITY);
        let (to_replies, replies) = mpsc::channel(CAPACITY);
        let (outbox, from_outbox) = mpsc::channel(CAPACITY);
        let ends =
            WorkerEnds { id, places: places.clone(), offers: to_offers, replies: to_replies, outbox: from_outbox };
        (Self { id, concurrency: watch::Sender::new(concurrency), places, offers, replies, outbox }, ends)
    }
}

/// How often each side speaks up, so that one or two lost messages do not add up to a lease of silence.
pub fn beat_interval(lease: Duration) -> Duration {
    (lease / 5).clamp(Duration::from_millis(10), Duration::from_secs(1))
}

/// Joins a scheduler and a worker in one process. The future carries their messages until the scheduler has gone.
pub fn in_process(concurrency: usize) -> (SchedulerLink, WorkerLink, impl Future<Output = ()> + Send) {
    let (scheduler_link, SchedulerEnds { inbox, outbox: mut from_scheduler }) = SchedulerLink::new();
    let (worker_link, WorkerEnds { places, offers, replies, outbox: mut from_worker, .. }) =
        WorkerLink::new(concurrency);
    let carrier = async move {
        let mut queue = VecDeque::new();
        let deliver = |message| inbox.try_send(Inbound { messages: vec![message], receipt: Receipt::default() }).ok();
        loop {
            tokio::select! {
                outbound = from_scheduler.recv() => {
                    let Some(outbound) = outbound else { return };
                    for job in outbound.jobs {
                        queue.extend((!queue.contains(&job)).then_some(job));
                    }
                    replies.try_send(outbound.replies).ok();
                    outbound.echo.and_then(|sent_at| deliver(ToScheduler::Echo { sent_at }));
                }
                Some(message) = from_worker.recv() => drop(deliver(message)),
                Ok(place) = places.clone().acquire_owned(), if !queue.is_empty() => {
                    if let Some((pool, job)) = queue.pop_front() {
                        offers.try_send(Offer { job, pool, place, unanswered: oneshot::channel().0 }).ok();
                    }
                }
            }
        }
    };
    (scheduler_link, worker_link, carrier)
}
