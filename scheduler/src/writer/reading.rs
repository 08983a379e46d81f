//! Runs the reads of the forge beside the writer, a limited number at once, and those that someone waits for first.

use std::sync::Arc;

use brake1_common::ids::ReviewId;
use foldhash::HashMap;
use tokio::{
    sync::{Semaphore, oneshot},
    task::{JoinError, JoinSet},
};

use crate::{
    planner::Planner,
    rules::{Command, reads::Read, review::Reading},
    store::Store,
};

const AT_ONCE: usize = 32;
/// One repository that hangs must not take every permit.
const AT_ONCE_IN_A_REPOSITORY: usize = 8;

/// Reads the forge for the rules.
#[async_trait::async_trait]
pub trait Reader: Send + Sync {
    async fn read(&self, read: Read, store: Arc<dyn Store>) -> Reading;
}

#[async_trait::async_trait]
impl Reader for Planner {
    async fn read(&self, read: Read, store: Arc<dyn Store>) -> Reading {
        Planner::read(self, read, &[store]).await
    }
}

/// Routine reads may take only half of the permits, so that no other read queues behind them.
struct Permits {
    any: Semaphore,
    routine: Semaphore,
}

impl Permits {
    fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { any: Semaphore::new(count), routine: Semaphore::new(count / 2) })
    }
}

pub(super) struct Reads {
    permits: Arc<Permits>,
    repository_permits: HashMap<String, Arc<Permits>>,
    /// A routine read stops giving way when its entry here is dropped.
    routine: HashMap<ReviewId, oneshot::Sender<()>>,
    running: JoinSet<(ReviewId, Reading)>,
}

impl Reads {
    pub fn new() -> Self {
        let (repository_permits, routine, running) = Default::default();
        Self { permits: Permits::new(AT_ONCE), repository_permits, routine, running }
    }

    pub fn start(&mut self, read: Read, reader: Arc<dyn Reader>, store: Arc<dyn Store>) {
        let own = self.repository_permits.entry(read.subject.repo.clone());
        let (own, all) = (own.or_insert_with(|| Permits::new(AT_ONCE_IN_A_REPOSITORY)).clone(), self.permits.clone());
        let (gives_way, hurry) = oneshot::channel();
        self.routine.extend(read.is_routine.then(|| (read.review.clone(), gives_way)));
        self.running.spawn(async move {
            let _as_routine = tokio::select! {
                biased;
                _ = hurry => None,
                permits = async { (own.routine.acquire().await, all.routine.acquire().await) } => Some(permits),
            };
            let _permits = (own.any.acquire().await, all.any.acquire().await);
            (read.review.clone(), reader.read(read, store).await)
        });
    }

    /// Someone waits for the review's next read, which cannot begin until this one has ended.
    pub fn hurry(&mut self, id: &ReviewId) {
        self.routine.remove(id);
    }

    pub async fn next(&mut self) -> Option<Result<Command, JoinError>> {
        let ended = self.running.join_next().await?;
        Some(ended.map(|ended| self.take(ended)))
    }

    pub fn try_next(&mut self) -> Option<Result<Command, JoinError>> {
        let ended = self.running.try_join_next()?;
        Some(ended.map(|ended| self.take(ended)))
    }

    fn take(&mut self, (id, reading): (ReviewId, Reading)) -> Command {
        self.routine.remove(&id);
        Command::TakeReading(id, Box::new(reading))
    }
}
