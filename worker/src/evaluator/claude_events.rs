//! Reads Claude Code's `stream-json` output: what it has used so far, and how it ended.

use std::collections::BTreeSet;

use brake1_common::{
    answer::{Answer, Cause, Stop},
    usage::Usage,
    wire::Task,
};
use serde_json::Value;

use super::{
    answer, counts,
    stops::{self, Refusal},
};
use crate::{job::Outcome, process::Exit};

const ANSWER_TOOL: &str = "StructuredOutput";

#[derive(Default)]
pub struct Transcript {
    /// Each response is kept with its id, so that it is counted only once.
    responses: Vec<(Value, Usage)>,
    last_has_ended: bool,
    last_answers: bool,
    models: BTreeSet<String>,
    /// Claude Code has its own name for each error of the provider, and the last one is kept.
    error: Option<String>,
    result: Option<Value>,
}

impl Transcript {
    pub fn read(&mut self, line: &[u8]) {
        let Ok(event) = serde_json::from_slice::<Value>(line) else { return };
        let streamed = &event["event"];
        match (event["type"].as_str(), streamed["type"].as_str()) {
            (Some("stream_event"), Some("message_start")) => self.begin(&streamed["message"]),
            (Some("stream_event"), Some("content_block_start")) => {
                self.last_answers |= streamed["content_block"]["name"] == ANSWER_TOOL;
            }
            (Some("stream_event"), Some("message_delta")) => {
                self.last_has_ended = true;
                if let Some((_, response)) = self.responses.last_mut() {
                    counts::overwrite(response, &streamed["usage"], counts::MESSAGES_API);
                }
            }
            (Some("assistant"), _) => {
                // The result lists usage under the model that was asked for, so only a message names the real one.
                self.models.extend(event["message"]["model"].as_str().map(str::to_owned));
                // After a broken stream Claude Code asks again without streaming, so this response may be new.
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
        self.responses.push((message["id"].clone(), counts::at(&message["usage"], counts::MESSAGES_API)));
        (self.last_has_ended, self.last_answers) = (false, false);
    }

    /// The last response is left out while it may yet end the job with a verdict.
    pub fn usage_without_an_answer(&self) -> Usage {
        let may_answer = self.last_answers || !self.last_has_ended;
        self.responses.iter().rev().skip(may_answer.into()).map(|(_, usage)| *usage).sum()
    }

    /// The result's total misses a stream that broke, but only that total has Claude Code's own requests.
    pub fn usage(&self) -> Option<Usage> {
        let streamed: Usage = self.responses.iter().map(|(_, usage)| *usage).sum();
        let total = self.result.as_ref().and_then(|result| result["modelUsage"].as_object());
        let total = total.map(|models| models.values().map(model_usage).sum::<Usage>());
        total.map(|total| total.latest(streamed)).or((!self.responses.is_empty()).then_some(streamed))
    }

    pub fn outcome(self, task: &Task, exit: Exit) -> Outcome {
        let usage = self.usage();
        // A failure can call itself a success, so an answer needs both no error and a structured output.
        let answered = |result: &&Value| result["is_error"] == false && result["structured_output"].is_object();
        let answer = match (self.result.as_ref().filter(answered), &self.result) {
            (Some(result), _) => answer::read(task, &result["structured_output"]),
            (None, Some(result)) if exit.ended_for.is_none() => {
                Answer::Stopped(match failure(result, self.error.as_deref()) {
                    // The prompt did fit if the model has answered once, and dividing it would not be the cure.
                    stop if stop.cause == Cause::TooLong && usage.is_some_and(|usage| usage.tokens() > 0) => {
                        Stop::new(Cause::Other, stop.message)
                    }
                    stop => stop,
                })
            }
            (None, _) => Answer::Stopped(refused_flag(&exit.stderr).unwrap_or_else(|| exit.into_stop())),
        };
        Outcome { answer, usage, models: self.models.into_iter().collect() }
    }
}

fn model_usage(usage: &Value) -> Usage {
    let hour = "/cacheCreationEphemeral1hInputTokens";
    counts::at(usage, ["/inputTokens", "/outputTokens", "/cacheReadInputTokens", "/cacheCreationInputTokens", hour])
}

fn failure(result: &Value, error: Option<&str>) -> Stop {
    let subtype = result["subtype"].as_str().unwrap_or_default();
    let message = result["result"].as_str().filter(|message| !message.is_empty()).unwrap_or(subtype);
    if subtype == "error_max_budget_usd" {
        return stops::allowance_spent();
    }
    // Without an error the message is the model's own text, which must not be able to pause a pool.
    if result["is_error"] == false {
        return Stop::new(Cause::InvalidAnswer, format!("it ended without an answer: {message}"));
    }
    let status = result["api_error_status"].as_u64();
    match Stop::from(Refusal { status, kind: error.unwrap_or_default(), code: "", message }) {
        Stop { cause: Cause::Auth, .. } => {
            Stop::new(Cause::Auth, format!("{message}; check the pool's API key, or sign in to Claude Code"))
        }
        stop => stop,
    }
}

fn refused_flag(stderr: &str) -> Option<Stop> {
    let complaint = stderr.lines().find(|line| line.contains("unknown option") || line.starts_with("error: option"))?;
    let fix = "upgrade it (`claude update`), as brake1 does not run it with fewer safeguards";
    Some(Stop::new(Cause::Misconfigured, format!("Claude Code said \"{complaint}\"; {fix}")))
}
