//! The cause behind each of a provider's errors, and the stops that several kinds of evaluator share.

use std::time::Duration;

use brake1_common::answer::{Cause, Stop};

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
    fn a_subscriptions_limit_is_no_short_rate_limit() {
        let message = "You've hit your session limit · resets 3:45pm";
        assert_eq!(Refusal { status: None, kind: "rate_limit", code: "", message }.cause(), Cause::SpendLimit);
    }
}
