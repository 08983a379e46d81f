//! Reads Claude Code's `stream-json` output: what it has said and used so far, and how it ended.

use std::collections::{BTreeSet, HashMap};

use brake1_common::{
    answer::{Answer, Cause, Stop},
    transcript::{Call, Returned, Transcript, Turn},
    usage::{BYTES_PER_TOKEN, Price, Usage},
    wire::Task,
};
use serde_json::Value;

use super::{
    answer, counts,
    stops::{self, Rejection},
};
use crate::{job::Outcome, process::Exit};

const ANSWER_TOOL: &str = "StructuredOutput";

#[derive(Default)]
pub struct Events {
    /// Each response is kept with its id, so that it is counted only once.
    responses: Vec<(Value, Turn)>,
    /// The place of each call among the responses, by its id.
    calls: HashMap<String, (usize, usize)>,
    /// The bytes that were streamed for responses which never got their count of output.
    uncounted_bytes: usize,
    streamed_bytes: usize,
    last_has_ended: bool,
    last_answers: bool,
    models: BTreeSet<String>,
    /// Claude Code has its own name for each error of the provider, and the last one is kept.
    error: Option<String>,
    /// The model has declined, and has not been asked again with more success.
    declined: Option<Stop>,
    result: Option<Value>,
}

impl Events {
    pub fn read(&mut self, line: &[u8]) {
        let Ok(event) = serde_json::from_slice::<Value>(line) else { return };
        let streamed = &event["event"];
        match (event["type"].as_str(), streamed["type"].as_str()) {
            (Some("stream_event"), Some("message_start")) => self.begin(&streamed["message"]),
            (Some("stream_event"), Some("content_block_start")) => {
                self.last_answers |= streamed["content_block"]["name"] == ANSWER_TOOL;
            }
            (Some("stream_event"), Some("content_block_delta")) => {
                let pieces = ["text", "thinking", "partial_json"].map(|field| streamed["delta"][field].as_str());
                self.streamed_bytes += pieces.into_iter().flatten().map(str::len).sum::<usize>();
            }
            (Some("stream_event"), Some("message_delta")) => {
                self.last_has_ended = true;
                // Claude Code ends a stream that it abandons with an event of its own, which has no reason and no count.
                if streamed["delta"]["stop_reason"].is_string() {
                    self.streamed_bytes = 0;
                    self.declined = stops::declined_in(&streamed["delta"]);
                }
                if let Some((_, turn)) = self.responses.last_mut() {
                    counts::overwrite(turn.usage.get_or_insert_default(), &streamed["usage"], counts::MESSAGES_API);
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
                self.add_content(&event["message"]);
            }
            (Some("user"), _) => blocks(&event["message"]).for_each(|block| self.add_result(block)),
            (Some("result"), _) => self.result = Some(event),
            _ => {}
        }
    }

    fn begin(&mut self, message: &Value) {
        let usage = Some(counts::at(&message["usage"], counts::MESSAGES_API));
        let model = message["model"].as_str().map(str::to_owned);
        self.responses.push((message["id"].clone(), Turn { usage, model, ..Turn::default() }));
        self.uncounted_bytes += std::mem::take(&mut self.streamed_bytes);
        (self.last_has_ended, self.last_answers) = (false, false);
    }

    /// Claude Code repeats a message's id for each of its blocks.
    fn add_content(&mut self, message: &Value) {
        let Some(index) = self.responses.iter().rposition(|(id, _)| *id == message["id"]) else { return };
        let turn = &mut self.responses[index].1;
        for block in blocks(message) {
            turn.text += block["text"].as_str().unwrap_or_default();
            if let (Some(id), Some(name)) = (block["id"].as_str(), block["name"].as_str()) {
                self.calls.insert(id.to_owned(), (index, turn.calls.len()));
                turn.calls.push(Call { name: name.to_owned(), input: block["input"].clone(), result: None });
            }
        }
    }

    fn add_result(&mut self, block: &Value) {
        if let Some(&(response, call)) = block["tool_use_id"].as_str().and_then(|id| self.calls.get(id)) {
            let text = block["content"].as_str().map_or_else(|| block["content"].to_string(), str::to_owned);
            self.responses[response].1.calls[call].result = Some(Returned::of(&text, block["is_error"] == true));
        }
    }

    /// A guess at the output of the responses that broke or were cancelled.
    pub fn uncounted(&self) -> Usage {
        Usage { output: (self.uncounted_bytes + self.streamed_bytes) as u64 / BYTES_PER_TOKEN, ..Usage::default() }
    }

    /// The last response is left out while it may yet end the job with a verdict.
    pub fn usage_without_an_answer(&self) -> Usage {
        let may_answer = self.last_answers || !self.last_has_ended;
        self.responses.iter().rev().skip(may_answer.into()).filter_map(|(_, turn)| turn.usage).sum()
    }

    /// The result's total misses a stream that broke, but only that total has Claude Code's own requests.
    pub fn usage(&self) -> Option<Usage> {
        let streamed: Usage = self.responses.iter().filter_map(|(_, turn)| turn.usage).sum();
        let total = self.result.as_ref().and_then(|result| result["modelUsage"].as_object());
        let total = total.map(|models| models.values().map(model_usage).sum::<Usage>());
        // The total also has a guess at the output of an abandoned stream, which must not pass for a count.
        let total =
            total.map(|total| Usage { output: if self.uncounted().output > 0 { 0 } else { total.output }, ..total });
        total.map(|total| total.latest(streamed)).or((!self.responses.is_empty()).then_some(streamed))
    }

    pub fn outcome(self, task: &Task, price: Price, exit: Exit) -> Outcome {
        let usage = self.usage();
        // A failure can call itself a success, so an answer needs both no error and a structured output.
        let answered = |result: &&Value| result["is_error"] == false && result["structured_output"].is_object();
        let answer = match (self.result.as_ref().filter(answered), &self.result) {
            (Some(result), _) => answer::read(task, &result["structured_output"]),
            (None, _) if let Some(stop) = self.declined => Answer::Stopped(stop),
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
        // Claude Code words its own errors as messages, which use no tokens.
        let turns = self.responses.into_iter().filter_map(|(_, turn)| {
            Some(Turn { cost: price.of(&turn.usage.filter(|usage| usage.tokens() > 0)?), ..turn })
        });
        let transcript = Some(Transcript { turns: turns.collect(), ..Transcript::default() });
        Outcome { answer, usage, models: self.models.into_iter().collect(), transcript }
    }
}

fn blocks(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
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
    match Stop::from(Rejection { status, kind: error.unwrap_or_default(), message, ..Rejection::default() }) {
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
