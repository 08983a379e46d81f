//! How the times that timers count from are corrected, so that no wait depends on what the wall clock has done.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy)]
pub enum Retiming {
    /// The clock has been set by this much, while the gate ran.
    Step(SignedDuration),
    /// The gate starts at this time, and the clock that stamped its records may have been ahead.
    Start(Timestamp),
}

impl Retiming {
    /// Corrects the time of something that has happened.
    pub fn past(self, time: &mut Timestamp) {
        self.due(time, Duration::ZERO);
    }

    /// Corrects the end of a wait that was never longer than this.
    pub fn due(self, time: &mut Timestamp, longest: Duration) {
        *time = match self {
            Self::Step(step) => time.saturating_add(step).unwrap_or(*time),
            Self::Start(now) => (*time).min(now + longest),
        };
    }
}
