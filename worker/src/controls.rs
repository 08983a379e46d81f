//! The line between a running job and its worker.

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
    /// Has the worker send a heartbeat now, since other jobs wait for the news.
    beat_now: Arc<Notify>,
}

impl Controls {
    pub(crate) fn new(cancel: CancellationToken, beat_now: Arc<Notify>) -> Self {
        Self { cancel, pulse: Arc::default(), beat_now }
    }

    fn pulse(&self) -> MutexGuard<'_, Pulse> {
        self.pulse.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All that the job has used so far.
    pub fn note_usage(&self, usage: Option<Usage>) {
        self.pulse().usage = usage;
    }

    /// A guess at the cost of all that the provider has given no count for.
    pub fn note_uncounted(&self, cost: Money) {
        self.pulse().uncounted = cost;
    }

    /// Lets the other slots of the round start.
    pub fn note_begun(&self) {
        if !std::mem::replace(&mut self.pulse().has_begun, true) {
            self.beat_now.notify_one();
        }
    }

    /// Asks the scheduler to start no job of this pool for a while.
    pub fn ease_off(&self, duration: Duration) {
        self.pulse().ease_off = Some(duration);
        self.beat_now.notify_one();
    }

    /// A request to ease off is passed on once, since it counts from when it is heard.
    pub(crate) fn take_pulse(&self) -> Pulse {
        let mut pulse = self.pulse();
        Pulse { ease_off: pulse.ease_off.take(), ..*pulse }
    }
}
