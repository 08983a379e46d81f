//! Time that no one can set. Every timer runs on it, so that a step of the wall clock neither ends nor prolongs a wait.

use std::{sync::LazyLock, time::Duration};

use jiff::{SignedDuration, Timestamp};
use nix::time::ClockId;

/// A smaller difference between the two clocks can come of reading one after the other.
const SMALLEST_STEP: SignedDuration = SignedDuration::from_secs(1);

/// This clock goes on while a laptop sleeps, as a provider's does.
#[cfg(target_os = "linux")]
const UPTIME: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const UPTIME: ClockId = ClockId::CLOCK_MONOTONIC;

fn uptime() -> Duration {
    UPTIME.now().expect("the system has this clock").into()
}

/// What the wall clock would show if it had not been set since this process first asked.
pub fn steady() -> Timestamp {
    static BOOTED_AT: LazyLock<Timestamp> = LazyLock::new(|| Timestamp::now() - uptime());
    *BOOTED_AT + uptime()
}

/// The steady time at which the wall clock will show this.
pub fn steady_at(wall: Timestamp) -> Timestamp {
    steady().saturating_add(Timestamp::now().duration_until(wall)).unwrap_or(Timestamp::MAX)
}

/// A wall clock that takes a step only when its owner has moved its timers along.
#[derive(Default)]
pub struct Clock {
    offset: SignedDuration,
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        steady() + self.offset
    }

    /// How far the system's clock has been set away from this one, if it has.
    pub fn step(&self) -> Option<SignedDuration> {
        Some(self.now().duration_until(Timestamp::now())).filter(|step| step.abs() >= SMALLEST_STEP)
    }

    pub fn take(&mut self, step: SignedDuration) {
        self.offset += step;
    }
}
