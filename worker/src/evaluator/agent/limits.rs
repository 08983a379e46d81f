//! What a response's headers say about when to ask again.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use reqwest::header::HeaderMap;

/// A pool eases off when less than the first share of a limit is left, and waits until the second is.
const NEARLY_USED_UP: f64 = 0.1;
const ROOM_AGAIN: f64 = 0.2;
/// Limits are by the minute. A longer wait comes of a wrong clock, or of a daily limit that easing off cannot help.
const LONGEST_EASE_OFF: Duration = Duration::from_mins(1);

pub struct Limits<'a> {
    pub headers: &'a HeaderMap,
    pub now: Timestamp,
}

impl Limits<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.text(name)?.parse().ok()
    }

    fn until(&self, time: Timestamp) -> Duration {
        time.duration_since(self.now).try_into().unwrap_or_default()
    }

    /// Providers write a wait as seconds, as a length of time such as `6m0s`, or as a date in either of two formats.
    fn wait(&self, name: &str) -> Option<Duration> {
        let text = self.text(name)?;
        let seconds = Duration::try_from_secs_f64(text.parse().unwrap_or(f64::NAN)).ok();
        let length = || text.parse::<SignedDuration>().ok()?.try_into().ok();
        let date = || text.parse().or_else(|_| rfc2822::DateTimeParser::new().parse_timestamp(text)).ok();
        seconds.or_else(length).or_else(|| Some(self.until(date()?)))
    }

    /// The provider's own advice on retrying outranks what the status implies.
    pub fn should_retry(&self) -> Option<bool> {
        self.text("x-should-retry")?.parse().ok()
    }

    pub fn is_subscription_spent(&self) -> bool {
        self.text("anthropic-ratelimit-unified-status") == Some("rejected")
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let renewal = || {
            let epoch = self.text("anthropic-ratelimit-unified-reset").filter(|_| self.is_subscription_spent())?;
            Some(self.until(Timestamp::from_second(epoch.parse().ok()?).ok()?))
        };
        let milliseconds = || Duration::try_from_secs_f64(self.number("retry-after-ms")? / 1e3).ok();
        renewal().or_else(milliseconds).or_else(|| self.wait("retry-after"))
    }

    /// Anthropic's limit of input tokens a minute, if next to none of it is used. Waiting then makes no more room.
    pub fn unused_input_limit(&self) -> Option<u64> {
        let [limit, remaining] =
            ["limit", "remaining"].map(|part| self.number(&format!("anthropic-ratelimit-input-tokens-{part}")));
        (remaining? >= limit? * (1.0 - NEARLY_USED_UP)).then_some(limit? as u64)
    }

    /// A pool waits long enough that no limit runs out, and not at all while each limit has room.
    pub fn ease_off(&self) -> Option<Duration> {
        let anthropic = ["requests", "tokens", "input-tokens", "output-tokens"]
            .map(|kind| self.refill(|part| format!("anthropic-ratelimit-{kind}-{part}")));
        let openai = ["requests", "tokens"].map(|kind| self.refill(|part| format!("x-ratelimit-{part}-{kind}")));
        let longest = anthropic.into_iter().chain(openai).flatten().max();
        longest.filter(|wait| !wait.is_zero()).map(|wait| wait.min(LONGEST_EASE_OFF))
    }

    /// A limit is a bucket that refills evenly, and is full at its reset.
    fn refill(&self, header: impl Fn(&str) -> String) -> Option<Duration> {
        let left = self.number(&header("remaining"))? / self.number(&header("limit"))?;
        let until_full = self.wait(&header("reset"))?;
        (0.0..NEARLY_USED_UP).contains(&left).then(|| until_full.mul_f64((ROOM_AGAIN - left) / (1.0 - left)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(read: fn(&Limits<'_>) -> Option<Duration>, headers: &[(&str, &str)]) -> Option<f64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        read(&Limits { headers: &headers, now: "2027-01-01T00:00:00Z".parse().unwrap() }).map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn retry_after_is_read_in_each_of_its_forms() {
        let retry_after = |name, value| seconds(|limits| limits.retry_after(), &[(name, value)]);
        assert_eq!(retry_after("retry-after", "7"), Some(7.0));
        assert_eq!(retry_after("retry-after", "Fri, 01 Jan 2027 00:01:30 GMT"), Some(90.0));
        assert_eq!(retry_after("retry-after-ms", "250"), Some(0.25));
        for nonsense in ["-1", "1e400", "NaN", "soon"] {
            assert_eq!(retry_after("retry-after", nonsense), None, "{nonsense}");
        }
    }

    #[test]
    fn only_a_limit_that_is_nearly_used_up_eases_off() {
        let anthropic = |remaining, reset| {
            let headers = [
                ("anthropic-ratelimit-input-tokens-limit", "100000"),
                ("anthropic-ratelimit-input-tokens-remaining", remaining),
                ("anthropic-ratelimit-input-tokens-reset", reset),
            ];
            seconds(|limits| limits.ease_off(), &headers)
        };
        assert_eq!(anthropic("0", "2027-01-01T00:01:00Z"), Some(12.0));
        assert_eq!(anthropic("10000", "2027-01-01T00:01:00Z"), None);
        assert_eq!(anthropic("0", "2026-12-31T23:59:00Z"), None);

        let openai = |limit, reset| {
            let headers = [
                ("x-ratelimit-limit-requests", limit),
                ("x-ratelimit-remaining-requests", "0"),
                ("x-ratelimit-reset-requests", reset),
            ];
            seconds(|limits| limits.ease_off(), &headers)
        };
        assert_eq!((openai("60", "1m0s"), openai("60", "6m0s")), (Some(12.0), Some(60.0)));
        assert_eq!((openai("60", "500ms"), openai("0", "1s")), (Some(0.1), None));
    }
}
