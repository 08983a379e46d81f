//! How a worker cancels a running job, and how the job tells the worker of its progress.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use brake1_common::{
    usage::{Money, Usage},
    wire::Pulse,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Controls {
    pub cancel: CancellationToken,
    pulse: Arc<Mutex<Pulse>>,
    /// A job asks for an early heartbeat when other jobs wait for its news.
    beat_now: Arc<Notify>,
}

impl Controls {
    pub(crate) fn new(cancel: CancellationToken, beat_now: Arc<Notify>) -> Self {
        Self { cancel, pulse: Arc::default(), beat_now }
    }

    fn pulse(&self) -> MutexGuard<'_, Pulse> {
        self.pulse.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Usage is cumulative, so each note replaces the last.
    pub fn note_usage(&self, usage: Option<Usage>) {
        self.pulse().usage = usage;
    }

    /// The cost is a guess, for the tokens that the provider did not count.
    pub fn note_uncounted(&self, cost: Money) {
        self.pulse().uncounted = cost;
    }

    /// The round's other slots wait until the first response has put the prompt in the provider's cache.
    pub fn note_begun(&self) {
        if !std::mem::replace(&mut self.pulse().has_begun, true) {
            self.beat_now.notify_one();
        }
    }

    pub fn note_fetched(&self) {
        self.pulse().has_fetched = true;
    }

    /// The scheduler then gives the job to another worker, in case the fault is this one's.
    pub fn note_cut_off(&self) {
        self.pulse().is_cut_off = true;
    }

    /// The scheduler then starts no job of this pool for `duration`.
    pub fn ease_off(&self, duration: Duration) {
        self.pulse().ease_off = Some(duration);
        self.beat_now.notify_one();
    }

    /// A request to ease off is passed on only once, since each repeat would start its wait again.
    pub(crate) fn take_pulse(&self) -> Pulse {
        let mut pulse = self.pulse();
        Pulse { ease_off: pulse.ease_off.take(), ..*pulse }
    }
}
