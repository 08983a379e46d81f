//! Keeps one credential inside GitHub's limits, and away once GitHub has said no.

use std::{collections::VecDeque, time::Duration};

use axum::http::{HeaderMap, StatusCode};
use brake1_common::clock;
use jiff::Timestamp;

const MINUTE: Duration = Duration::from_secs(60);

/// At most so many requests may be made in any window of that length.
struct Limit(usize, Duration);

/// Of the 900 points a minute, a read takes 1 and a write 5.
const READS: [Limit; 1] = [Limit(590, MINUTE)];
/// GitHub asks for a second between writes, and allows 500 an hour. Every write is taken to count.
const WRITES: [Limit; 2] = [Limit(1, Duration::from_secs(1)), Limit(490, Duration::from_hours(1))];

#[derive(Default)]
pub struct Pace {
    reads: VecDeque<Timestamp>,
    writes: VecDeque<Timestamp>,
    blocked_until: Option<Timestamp>,
    /// This counts the refusals in a row that named no time.
    strikes: u32,
}

impl Pace {
    /// Takes a turn now, or says when there will be one.
    pub fn take_turn(&mut self, is_write: bool, now: Timestamp) -> Result<(), Timestamp> {
        let (made, limits) = if is_write { (&mut self.writes, &WRITES[..]) } else { (&mut self.reads, &READS[..]) };
        let free_at = |Limit(count, window): &Limit| Some(made[made.len().checked_sub(*count)?] + *window);
        match limits.iter().filter_map(free_at).chain(self.blocked_until).max() {
            Some(turn) if now < turn => Err(turn),
            _ => {
                made.push_back(now);
                made.drain(..made.len().saturating_sub(READS[0].0.max(WRITES[1].0)));
                Ok(())
            }
        }
    }

    /// Less than half of the hour's writes and of the minute's reads have been made. What can wait uses only these.
    pub fn has_requests_to_spare(&self, now: Timestamp) -> bool {
        let is_half_free = |made: &VecDeque<Timestamp>, Limit(count, window): &Limit| {
            made.iter().filter(|made| now < **made + *window).count() < count / 2
        };
        is_half_free(&self.writes, &WRITES[1]) && is_half_free(&self.reads, &READS[0])
    }

    /// Returns until when GitHub is to be left alone, if this response is one of its two kinds of rate limit.
    pub fn observe(
        &mut self,
        status: StatusCode,
        headers: &HeaderMap,
        body: &str,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok();
        let reset =
            number("x-ratelimit-reset").and_then(|at| Timestamp::from_second(at.into()).ok()).map(clock::steady_at);
        let reset = reset.filter(|_| number("x-ratelimit-remaining") == Some(0)).map(|at| at.min(now + 61 * MINUTE));
        let retry_after =
            number("retry-after").map(|seconds| now + Duration::from_secs(seconds.into()).min(61 * MINUTE));
        let names_a_limit = || retry_after.or(reset).is_some() || body.to_lowercase().contains("rate limit");
        if status == StatusCode::TOO_MANY_REQUESTS || (status == StatusCode::FORBIDDEN && names_a_limit()) {
            let growing = now + MINUTE * (1 << self.strikes.min(5));
            self.strikes += u32::from(retry_after.or(reset).is_none());
            self.blocked_until = self.blocked_until.max(retry_after.or(reset).or(Some(growing)));
            return self.blocked_until;
        }
        self.strikes = 0;
        self.blocked_until = self.blocked_until.max(reset);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn writes_stay_inside_the_hourly_limit() {
        let (mut pace, mut now, mut written) = (Pace::default(), START, Vec::new());
        while written.len() < 1_200 {
            match pace.take_turn(true, now) {
                Ok(()) => written.push(now),
                Err(turn) => now = turn,
            }
        }
        assert!(written.windows(2).all(|pair| pair[0] + Duration::from_secs(1) <= pair[1]));
        assert!(written.windows(501).all(|span| span[0] + 60 * MINUTE <= span[500]));
    }

    #[test]
    fn what_can_wait_leaves_half_of_the_writes_and_of_the_reads() {
        for (is_write, half, gap) in [(true, 245, Duration::from_secs(1)), (false, 295, Duration::ZERO)] {
            let (mut pace, mut made) = (Pace::default(), 0);
            while pace.has_requests_to_spare(START + gap * made) {
                pace.take_turn(is_write, START + gap * made).unwrap();
                made += 1;
            }
            assert_eq!(made, half);
            assert!(pace.has_requests_to_spare(START + 65 * MINUTE));
        }
    }

    #[test]
    fn each_kind_of_refusal_is_waited_out_for_its_own_time() {
        let wait = |pace: &mut Pace, status, headers: &[(&'static str, &str)], body| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let until = pace.observe(StatusCode::from_u16(status).unwrap(), &headers, body, START)?;
            Some(until.round(jiff::Unit::Second).unwrap().as_second())
        };
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "900")];
        assert_eq!(wait(&mut Pace::default(), 403, &[("retry-after", "7"), spent[0], spent[1]], ""), Some(7));
        assert_eq!(wait(&mut Pace::default(), 403, &spent, ""), Some(900));
        assert_eq!(wait(&mut Pace::default(), 403, &[], "Resource not accessible"), None);
        let pace = &mut Pace::default();
        assert_eq!([403, 429].map(|status| wait(pace, status, &[], "a secondary rate limit")), [Some(60), Some(120)]);
        assert!(pace.take_turn(false, START + MINUTE).is_err());
    }
}
