//! Reads Claude Code's `stream-json` output: what it has used so far, and how it ended.

use std::collections::BTreeSet;

use brake1_common::{
    answer::{Answer, Cause, Stop},
    usage::Usage,
    wire::Task,
};
use serde_json::Value;

use super::answer;
use crate::{job::Outcome, process::Exit};

#[derive(Default)]
pub struct Transcript {
    /// Each response of the model that has begun, with its id.
    responses: Vec<(Value, Usage)>,
    models: BTreeSet<String>,
    /// Claude Code's own name for the last error of the provider.
    error: Option<String>,
    result: Option<Value>,
}

impl Transcript {
    pub fn read(&mut self, line: &[u8]) {
        let Ok(event) = serde_json::from_slice::<Value>(line) else { return };
        let streamed = &event["event"];
        match (event["type"].as_str(), streamed["type"].as_str()) {
            (Some("stream_event"), Some("message_start")) => self.begin(&streamed["message"]),
            (Some("stream_event"), Some("message_delta")) => {
                if let Some((_, response)) = self.responses.last_mut() {
                    *response = response.latest(api_usage(&streamed["usage"]));
                }
            }
            (Some("assistant"), _) => {
                // The result books usage under the model that was asked for, so only this tells which one answered.
                self.models.extend(event["message"]["model"].as_str().map(str::to_owned));
                // After a broken stream, Claude Code asks again without one.
                if self.responses.iter().all(|(id, _)| *id != event["message"]["id"]) {
                    self.begin(&event["message"]);
                }
                self.error = event["error"].as_str().map(str::to_owned);
            }
            (Some("result"), _) => self.result = Some(event),
            _ => {}
        }
    }

    fn begin(&mut self, message: &Value) {
        self.responses.push((message["id"].clone(), api_usage(&message["usage"])));
    }

    /// The result's account misses a stream that broke, and only it knows of Claude Code's own requests.
    pub fn usage(&self) -> Option<Usage> {
        let streamed: Usage = self.responses.iter().map(|(_, usage)| *usage).sum();
        let booked = self.result.as_ref().and_then(|result| result["modelUsage"].as_object());
        let booked = booked.map(|models| models.values().map(model_usage).sum::<Usage>());
        booked.map(|booked| booked.latest(streamed)).or((!self.responses.is_empty()).then_some(streamed))
    }

    pub fn outcome(self, task: &Task, exit: Exit) -> Outcome {
        let usage = self.usage();
        // A failure can call itself a success, so nothing less than both of these is an answer.
        let answered = |result: &&Value| result["is_error"] == false && result["structured_output"].is_object();
        let answer = match (self.result.as_ref().filter(answered), &self.result) {
            (Some(result), _) => answer::read(task, &result["structured_output"]),
            (None, Some(result)) if exit.ended_for.is_none() => Answer::Stopped(failure(result, self.error.as_deref())),
            (None, _) => Answer::Stopped(refused_flag(&exit.stderr).unwrap_or_else(|| exit.into_stop())),
        };
        Outcome { answer, usage, models: self.models.into_iter().collect() }
    }
}

fn usage_from(source: &Value, pointers: [&str; 5]) -> Usage {
    let [input, output, cache_read, cache_write, cache_write_1h] =
        pointers.map(|pointer| source.pointer(pointer).and_then(Value::as_u64).unwrap_or(0));
    Usage { input, output, cache_read, cache_write, cache_write_1h }
}

fn api_usage(usage: &Value) -> Usage {
    let hour = "/cache_creation/ephemeral_1h_input_tokens";
    usage_from(
        usage,
        ["/input_tokens", "/output_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens", hour],
    )
}

fn model_usage(usage: &Value) -> Usage {
    let hour = "/cacheCreationEphemeral1hInputTokens";
    usage_from(usage, ["/inputTokens", "/outputTokens", "/cacheReadInputTokens", "/cacheCreationInputTokens", hour])
}

fn failure(result: &Value, error: Option<&str>) -> Stop {
    let subtype = result["subtype"].as_str().unwrap_or_default();
    let message = result["result"].as_str().filter(|message| !message.is_empty()).unwrap_or(subtype);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.to_lowercase().contains(phrase));
    let is_about_money = says(&["usage limit", "spend limit", "credit balance"]);
    let cause = match (result["api_error_status"].as_u64(), error.unwrap_or_default()) {
        _ if subtype == "error_max_budget_usd" => {
            return Stop::new(Cause::Budget, "it reached the pool's `max_job_usd`");
        }
        // The text is the model's own here, and must not be able to pause a pool.
        _ if result["is_error"] == false => {
            return Stop::new(Cause::InvalidAnswer, format!("it ended without an answer: {message}"));
        }
        (Some(402), _) | (_, "billing_error") => Cause::SpendLimit,
        (Some(400 | 429), _) if is_about_money => Cause::SpendLimit,
        (Some(429), _) | (_, "rate_limit") => Cause::RateLimit,
        (Some(401 | 403), _) | (_, "authentication_failed") => {
            return Stop::new(Cause::Auth, format!("{message}; check the pool's API key, or sign in to Claude Code"));
        }
        (Some(404), _) => Cause::Misconfigured,
        (Some(408 | 500..), _) | (_, "server_error") => Cause::Overloaded,
        _ => Cause::Other,
    };
    Stop::new(cause, message)
}

fn refused_flag(stderr: &str) -> Option<Stop> {
    let complaint = stderr.lines().find(|line| line.contains("unknown option") || line.starts_with("error: option"))?;
    let fix = "upgrade it (`claude update`), as brake1 does not run it with fewer safeguards";
    Some(Stop::new(Cause::Misconfigured, format!("Claude Code said \"{complaint}\"; {fix}")))
}
