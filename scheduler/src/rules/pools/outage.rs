//! How a pool that says no is waited for: a pause, one probe, and a ramp back to its full width.

use std::time::Duration;

use brake1_common::{
    answer::{Cause, Stop},
    ids::JobId,
};
use jiff::Timestamp;

use crate::rules::retiming::Retiming;

const LONGEST_OWN_WAIT: Duration = Duration::from_mins(15);
/// A probe costs nothing, so even a provider that names next month is asked again daily.
const LONGEST_NAMED_WAIT: Duration = Duration::from_hours(24);
const SHORT_WAIT: Duration = Duration::from_mins(1);
/// A refusal this soon after a pause is the same outage, flapping.
const SHAKY_FOR: Duration = Duration::from_mins(15);
const UNTIL_RESUMED: Duration = Duration::from_hours(24 * 365 * 100);

/// An outage lasts from a pool's first refusal until it has run at its full width for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub stop: Stop,
    pub until: Timestamp,
    /// The waits grow with the number of refusals in a row.
    pub strikes: u32,
    /// How many jobs may run once the wait is over: one probe, then twice as many with each verdict.
    pub width: usize,
    /// A lone short rate limit says nothing about the provider's health.
    pub is_slight: bool,
    pub last_probe: Option<JobId>,
    /// The operator has been told of this cause.
    pub told: Option<Cause>,
    /// The operator has ended the pause.
    pub was_resumed: bool,
}

pub(super) fn growing_wait(first: Duration, earlier_failures: u32) -> Duration {
    first.max(Duration::from_millis(50)).saturating_mul(1 << earlier_failures.min(16)).min(LONGEST_OWN_WAIT)
}

/// Tells one of the operator's pauses from any other.
pub type PauseId = i64;

impl Outage {
    /// None unless the operator has paused the pool, and has not resumed it.
    pub fn pause_id(&self) -> Option<PauseId> {
        self.resume_at().is_none().then(|| self.until.as_millisecond())
    }

    /// The outage after the pool said no to a job that started at `started`. None if that changes nothing.
    pub(super) fn after(
        last: Option<&Self>,
        stop: &Stop,
        started: Timestamp,
        retry_delay: Duration,
        now: Timestamp,
    ) -> Option<Self> {
        let last = last.filter(|last| last.is_down() || last.is_shaky(now));
        let named = stop.retry_after.filter(|wait| !wait.is_zero()).map(|wait| now + wait.min(LONGEST_NAMED_WAIT));
        let mut strikes = last.map_or(0, |last| last.strikes);
        // Jobs that were under way together all meet the same refusal, which is one strike and not several.
        let same = last.filter(|last| started < last.until);
        if let Some(same) = same {
            let is_graver = stop.cause.needs_the_operator() && same.stop.cause.is_the_providers();
            if named.is_none_or(|until| until <= same.until) && !is_graver {
                return None;
            }
            strikes = strikes.saturating_sub(1);
        }
        let wait = growing_wait(retry_delay, strikes);
        // The clock's low digits are as good as random here, and keep the rules a function of their input.
        let jitter = wait * (now.subsec_microsecond().unsigned_abs() % 250) / 1000;
        // A provider that keeps naming no time at all must not keep a worker spawning.
        let least = now + Duration::from_millis(10 << strikes.min(7));
        let until = named.map_or(now + wait + jitter, |named| named.max(least));
        let is_short = stop.cause == Cause::RateLimit && named.is_some_and(|until| until <= now + SHORT_WAIT);
        Some(Self {
            stop: stop.clone(),
            until: same.map_or(until, |same| same.until.max(until)),
            strikes: strikes + 1,
            width: 1,
            is_slight: is_short && same.map_or(last.is_none(), |same| same.is_slight),
            last_probe: last.and_then(|last| last.last_probe.clone()),
            told: last.and_then(|last| last.told),
            was_resumed: false,
        })
    }

    pub(super) fn by_the_operator(stop: Stop, now: Timestamp) -> Self {
        let (stop, until) = (stop.shortened(), now + UNTIL_RESUMED);
        Self { stop, until, strikes: 1, width: 1, is_slight: false, last_probe: None, told: None, was_resumed: false }
    }

    /// Someone who has raised a limit knows better than the time that the provider named.
    pub(super) fn end_pause(&mut self, now: Timestamp) {
        (self.until, self.strikes, self.was_resumed) = (self.until.min(now), self.strikes.min(1), true);
    }

    pub(super) fn retime(&mut self, retiming: Retiming) {
        let of_the_provider = self.stop.retry_after.unwrap_or_default().clamp(LONGEST_OWN_WAIT * 2, LONGEST_NAMED_WAIT);
        let longest = if self.resume_at().is_some() { of_the_provider } else { UNTIL_RESUMED };
        retiming.due(&mut self.until, longest);
    }

    pub(super) fn is_paused(&self, now: Timestamp) -> bool {
        now < self.until
    }

    /// The pool is paused, or waits for its probe.
    pub(super) fn is_down(&self) -> bool {
        self.strikes > 0
    }

    pub(super) fn is_shaky(&self, now: Timestamp) -> bool {
        now < self.until + SHAKY_FOR
    }

    /// The operator's own pause has no such time.
    pub fn resume_at(&self) -> Option<Timestamp> {
        (self.stop.cause != Cause::OperatorsPause).then_some(self.until)
    }

    /// The operator has ended the pause, so nothing is known against the pool.
    pub(super) fn is_resumed(&self, now: Timestamp) -> bool {
        (self.was_resumed || self.stop.cause == Cause::OperatorsPause) && !self.is_paused(now)
    }

    pub(super) fn has_tried_since(&self, started: Timestamp) -> bool {
        started >= self.until
    }

    /// Lets more jobs run, since one that started after the pause has got through.
    pub(super) fn widen(&mut self, concurrency: usize) {
        let least = if self.is_slight { concurrency / 2 } else { 0 };
        (self.strikes, self.width) = (0, self.width.saturating_mul(2).max(least).min(concurrency));
    }

    /// An outage is news once, and once more if it turns out to need the operator.
    pub(super) fn take_news(&mut self) -> bool {
        let cause = self.stop.cause;
        let is_news = self.told.is_none_or(|told| cause.needs_the_operator() && !told.needs_the_operator());
        if is_news && !self.is_slight {
            self.told = Some(cause);
        }
        is_news && !self.is_slight
    }
}
