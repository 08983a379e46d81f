//! The cause behind each of a provider's errors, and the stops that several kinds of evaluator share.

use std::{sync::LazyLock, time::Duration};

use brake1_common::{
    answer::{Cause, Stop},
    window::Window,
};
use regex::Regex;

/// Money that has run out comes as a 400, a 402 or a 429, and often only the words tell.
const ABOUT_MONEY: [&str; 7] = [
    "usage limit",
    "spend limit",
    "credit balance",
    "insufficient quota",
    "session limit",
    "weekly limit",
    "you've hit your",
];

/// Each server has its own words for a request that is longer than its window or than its whole rate limit.
const ABOUT_LENGTH: [&str; 11] = [
    "prompt is too long",
    "input is too long",
    "request too large",
    "context length exceeded",
    "maximum context length",
    "maximum prompt length",
    "exceeds the context window",
    "exceed context limit",
    "exceed context size",
    "exceeds the available context size",
    "exceeds the maximum number of tokens",
];

/// The limit in such a message, which also names the size of the request.
static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:> |length is |\bLimit |context size \(|tokens allowed \()(\d[\d,]*)")
        .expect("the pattern is valid")
});

/// A refusal may be in the terms of Anthropic's API, of OpenAI's, or of Claude Code.
pub struct Refusal<'a> {
    /// An error inside a stream has no status.
    pub status: Option<u64>,
    pub kind: &'a str,
    pub code: &'a str,
    pub message: &'a str,
}

impl Refusal<'_> {
    pub fn cause(&self) -> Cause {
        let words = [self.kind, self.code, self.message].join(" ").to_lowercase().replace('_', " ");
        let is_about_money = ABOUT_MONEY.iter().any(|phrase| words.contains(phrase));
        match (self.status, self.kind) {
            (Some(413), _) => Cause::TooLong,
            _ if ABOUT_LENGTH.iter().any(|phrase| words.contains(phrase)) => Cause::TooLong,
            (Some(402), _) | (_, "billing_error" | "insufficient_quota") => Cause::SpendLimit,
            (Some(400 | 429), _) | (_, "rate_limit" | "rate_limit_error") if is_about_money => Cause::SpendLimit,
            (Some(429), _) | (_, "rate_limit" | "rate_limit_error") => Cause::RateLimit,
            (None, _) if matches!(self.code, "rate_limit_exceeded" | "slow_down") => Cause::RateLimit,
            (Some(401 | 403), _) | (_, "authentication_failed" | "authentication_error" | "permission_error") => {
                Cause::Auth
            }
            (Some(300..400 | 404 | 405), _) | (_, "not_found_error") => Cause::Misconfigured,
            (Some(408 | 409 | 500..), _) | (_, "server_error" | "api_error" | "timeout_error" | "overloaded_error") => {
                Cause::Overloaded
            }
            _ => Cause::Other,
        }
    }
}

impl From<Refusal<'_>> for Stop {
    fn from(refusal: Refusal) -> Self {
        let cause = refusal.cause();
        let limit = LIMIT.captures(refusal.message).and_then(|found| found[1].replace(',', "").parse().ok());
        Self { window: limit.filter(|_| cause == Cause::TooLong).map(Window), ..Self::new(cause, refusal.message) }
    }
}

pub fn allowance_spent() -> Stop {
    Stop::new(Cause::Budget, "it reached the pool's `max_job_usd`")
}

pub fn cancelled() -> Stop {
    Stop::new(Cause::Interrupted, "it was told to stop")
}

pub fn timed_out(timeout: Duration) -> Stop {
    Stop::new(Cause::Timeout, format!("it took over {timeout:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_that_is_too_long_is_told_from_a_rate_limit_in_each_servers_words() {
        let stop = |status, code, message| Stop::from(Refusal { status: Some(status), kind: "", code, message });
        for (status, code, message, limit) in [
            (400, "", "prompt is too long: 208310 tokens > 200000 maximum", Some(200_000)),
            (400, "", "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", Some(200_000)),
            (
                400,
                "",
                "This model's maximum context length is 65536 tokens. However, you requested 81234",
                Some(65_536),
            ),
            (400, "context_length_exceeded", "Your input exceeds the context window of this model.", None),
            (400, "", "request (9000 tokens) exceeds the available context size (8192 tokens)", Some(8_192)),
            (429, "rate_limit_exceeded", "Request too large for m (TPM): Limit 30,000, Requested 57012.", Some(30_000)),
            (413, "", "", None),
        ] {
            let stop = stop(status, code, message);
            assert_eq!((stop.cause, stop.window), (Cause::TooLong, limit.map(Window)), "{message}");
        }
        let ordinary = stop(429, "rate_limit_exceeded", "Rate limit reached on tokens: Limit 30000, Used 29000");
        assert_eq!((ordinary.cause, ordinary.window), (Cause::RateLimit, None));
    }

    #[test]
    fn a_subscriptions_limit_is_no_short_rate_limit() {
        let message = "You've hit your session limit · resets 3:45pm";
        assert_eq!(Refusal { status: None, kind: "rate_limit", code: "", message }.cause(), Cause::SpendLimit);
    }
}
