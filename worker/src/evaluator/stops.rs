//! The cause behind each of a provider's errors, and the stops that several kinds of evaluator share.

use std::{sync::LazyLock, time::Duration};

use brake1_common::{
    answer::{Cause, Stop},
    text,
    window::Window,
};
use regex::Regex;
use serde_json::Value;

/// A stop's message is cut short, and what follows the provider's words must still fit.
const LONGEST_QUOTE: usize = 400;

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

/// A request that is turned down for its content. OpenAI and Azure say so in a code, Anthropic and OpenRouter in words.
const POLICY_CODES: [&str; 5] =
    ["content_filter", "content_policy_violation", "invalid_prompt", "cyber_policy", "bio_policy"];
const ABOUT_POLICY: [&str; 2] = ["content filtering policy", "input was flagged"];

/// A key that is refused with a 400.
const ABOUT_THE_KEY: [&str; 3] = ["api key not valid", "api key expired", "organization has been disabled"];

/// What a 400 says of a fault that every job would meet, and how the operator mends it.
const ABOUT_THE_POOL: [(&[&str], &str); 5] = [
    (&["anthropic-workspace-id"], r#"give the pool `headers = { anthropic-workspace-id = "wrkspc_…" }`"#),
    (&["anthropic-version", "anthropic-beta"], "check the pool's `headers`"),
    (&["/v1/responses"], r#"give the pool `kind = "openai-responses"`"#),
    (&["reasoning effort", "reasoning.effort", "config.effort", "effort parameter"], "change the pool's `effort`"),
    (
        &["model identifier", "not a valid model", "invalid model", "unknown model", "model not found"],
        "check the pool's `model`",
    ),
];

/// The limit in such a message, which also names the size of the request.
static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:> |length is |\bLimit |context size \(|tokens allowed \()(\d[\d,]*)")
        .expect("the pattern is valid")
});

/// A request that the provider has turned down. It may be in the terms of Anthropic's API, of OpenAI's, or of Claude Code.
#[derive(Default)]
pub struct Rejection<'a> {
    /// An error inside a stream has no status.
    pub status: Option<u64>,
    pub kind: &'a str,
    pub code: &'a str,
    /// The field of the request that is at fault.
    pub param: &'a str,
    pub message: &'a str,
}

impl Rejection<'_> {
    /// All that it says, in lower case and with spaces for underscores.
    pub fn words(&self) -> String {
        [self.kind, self.code, self.param, self.message].join(" ").to_lowercase().replace('_', " ")
    }

    /// The provider finds fault with what the request holds.
    pub fn is_of_the_request(&self) -> bool {
        // OpenAI answers a thought that it cannot read with a 404.
        let is_of_an_item = self.message.contains("not persisted");
        is_of_an_item || self.status.map_or(self.kind == "invalid_request_error", |status| matches!(status, 400 | 422))
    }

    /// How the operator mends a fault of the request that every job would meet, if it is a known one.
    pub fn remedy(&self) -> Option<&'static str> {
        let words = self.words();
        let known = ABOUT_THE_POOL.iter().find(|(phrases, _)| phrases.iter().any(|phrase| words.contains(phrase)));
        known.filter(|_| self.is_of_the_request()).map(|(_, remedy)| *remedy)
    }

    pub fn cause(&self) -> Cause {
        let words = self.words();
        let is_about_money = ABOUT_MONEY.iter().any(|phrase| words.contains(phrase));
        match (self.status, self.kind) {
            (Some(413), _) => Cause::TooLong,
            _ if ABOUT_LENGTH.iter().any(|phrase| words.contains(phrase)) => Cause::TooLong,
            _ if POLICY_CODES.contains(&self.code) || ABOUT_POLICY.iter().any(|phrase| words.contains(phrase)) => {
                Cause::Refusal
            }
            _ if self.code == "insufficient_quota" => Cause::SpendLimit,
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
            _ if ABOUT_THE_KEY.iter().any(|phrase| words.contains(phrase)) => Cause::Auth,
            _ if self.remedy().is_some() => Cause::Misconfigured,
            _ => Cause::Other,
        }
    }
}

impl From<Rejection<'_>> for Stop {
    fn from(rejection: Rejection) -> Self {
        let cause = rejection.cause();
        let limit = LIMIT.captures(rejection.message).and_then(|found| found[1].replace(',', "").parse().ok());
        let remedy = rejection.remedy().filter(|_| cause == Cause::Misconfigured);
        let message = text::join([whole_words(rejection.message)].into_iter().chain(remedy), "; ");
        if cause == Cause::Refusal {
            return declined(&Some(rejection.code).filter(|code| !code.is_empty()).into(), &message.into());
        }
        Self { window: limit.filter(|_| cause == Cause::TooLong).map(Window), ..Self::new(cause, message) }
    }
}

/// A key in the message is redacted later, which needs it to be whole.
fn whole_words(message: &str) -> &str {
    let start = &message[..message.floor_char_boundary(LONGEST_QUOTE)];
    if start == message { message } else { start.trim_end_matches(|c: char| c.is_ascii_graphic()).trim_end() }
}

/// Each of the two is the provider's, and either may be missing.
pub fn declined(category: &Value, explanation: &Value) -> Stop {
    let category = category.as_str().map(|category| format!(" ({category})")).unwrap_or_default();
    let explanation = explanation.as_str().map(|explanation| format!(": {explanation}")).unwrap_or_default();
    Stop::new(Cause::Refusal, format!("the model declined the task{category}{explanation}"))
}

/// The stop that a `message_delta` of the Messages API tells of, if the model has declined.
pub fn declined_in(delta: &Value) -> Option<Stop> {
    let details = &delta["stop_details"];
    (delta["stop_reason"] == "refusal").then(|| declined(&details["category"], &details["explanation"]))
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
        let stop = |status, code, message| {
            Stop::from(Rejection { status: Some(status), code, message, ..Rejection::default() })
        };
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
    fn filter_that_turns_down_a_change_is_no_fault_of_the_pool() {
        for (status, message) in
            [(400, "Output blocked by content filtering policy"), (403, "Your input was flagged for x")]
        {
            assert_eq!(Rejection { status: Some(status), message, ..Rejection::default() }.cause(), Cause::Refusal);
        }
    }

    #[test]
    fn long_message_is_not_cut_in_the_middle_of_a_key() {
        let message = &format!("{}sk-scripted-not-a-real-key", "word ".repeat(78));
        assert!(!Stop::from(Rejection { message, ..Rejection::default() }).message.contains("sk-"));
    }

    #[test]
    fn a_subscriptions_limit_is_no_short_rate_limit() {
        let message = "You've hit your session limit · resets 3:45pm";
        assert_eq!(Rejection { kind: "rate_limit", message, ..Rejection::default() }.cause(), Cause::SpendLimit);
    }
}
