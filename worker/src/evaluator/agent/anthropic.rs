//! Anthropic's Messages API.

use brake1_common::{pool::LongCache, tools, usage::BYTES_PER_TOKEN, wire::Task};
use serde_json::{Value, json};

use super::{
    features::{Effort, Feature, Lacking},
    meter::ANSWER_TOKENS,
    provider::{
        Content, Conversation, End, Exchange, Provider, Response, ToolCall, append, stable_and_rest, text_at,
        tool_input,
    },
};
use crate::evaluator::{answer, counts, stops};

/// Thinking counts towards this limit. Only the tokens that are written are billed, or count towards a rate limit.
const MAX_TOKENS: u64 = 64_000;

/// A call's input gathers in this field while it streams.
const STREAMED_INPUT: &str = "partial_json";

pub struct Anthropic {
    pub effort: Effort,
    pub long_cache: LongCache,
}

impl Provider for Anthropic {
    fn protocol(&self) -> &'static str {
        "messages"
    }

    fn request(
        &self,
        conversation @ Conversation { grant, exchanges, .. }: &Conversation<'_>,
        lacking: &Lacking,
    ) -> Value {
        // Some servers refuse a request whose prompt and `max_tokens` together pass their window.
        let free = grant.window.0.saturating_sub(conversation.bytes() as u64 / BYTES_PER_TOKEN);
        let max_tokens = free.clamp(ANSWER_TOKENS, MAX_TOKENS);
        let mut request = json!({ "model": grant.model, "max_tokens": max_tokens, "stream": true });
        if lacking.allows(Feature::Schema) {
            request["output_config"]["format"] =
                json!({ "type": "json_schema", "schema": answer::schema(&grant.task) });
        }
        if let Some(effort) = self.effort.unless(lacking) {
            request["output_config"]["effort"] = json!(effort);
        }
        let opening = match &grant.task {
            Task::Recurrence { prompt, .. } => vec![text(prompt)],
            Task::Evaluate { instrument, .. } => {
                let mut mark = json!({ "type": "ephemeral" });
                if self.long_cache.applies(grant.round == 1) && lacking.allows(Feature::LongCache) {
                    mark["ttl"] = json!("1h");
                }
                let mark = lacking.allows(Feature::CacheMarks).then_some(&mark);
                let tool = |tool: tools::Definition| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema });
                request["tools"] = tools::definitions().map(tool).into_iter().collect();
                request["system"] = cached_up_to(instrument.stable.context, &instrument.context, mark).into();
                cached_up_to(instrument.stable.prompt, &instrument.prompt, mark)
            }
        };
        let mut messages = vec![json!({ "role": "user", "content": opening })];
        messages.extend(exchanges.iter().flat_map(|own| exchange(own, lacking)));
        // A recurrence check is one request that no other repeats, so a cache write would only add to its price.
        if matches!(grant.task, Task::Evaluate { .. }) && lacking.allows(Feature::CacheMarks) {
            // The provider looks only twenty blocks back from a mark, so the last request's mark stays as well.
            for message in messages.iter_mut().rev().step_by(2).take(2) {
                if let Some(block) = message["content"].as_array_mut().and_then(|blocks| blocks.last_mut()) {
                    block["cache_control"] = json!({ "type": "ephemeral" });
                }
            }
        }
        request["messages"] = messages.into();
        request
    }

    fn read(&self, event: &Value, response: &mut Response) {
        for usage in [&event["message"]["usage"], &event["usage"]].into_iter().filter(|usage| usage.is_object()) {
            counts::overwrite(response.usage.get_or_insert_default(), usage, counts::MESSAGES_API);
        }
        let blocks = response.message.as_array_mut();
        match (event["type"].as_str().unwrap_or_default(), blocks) {
            ("message_start", None) => {
                response.message = json!([]);
                response.model = event["message"]["model"].as_str().map(str::to_owned);
            }
            ("content_block_start", Some(blocks)) if event["content_block"].is_object() => {
                blocks.push(event["content_block"].clone());
            }
            ("content_block_delta", Some(blocks)) => {
                let index = event["index"].as_u64().and_then(|index| usize::try_from(index).ok());
                let Some(block) = index.and_then(|index| blocks.get_mut(index)) else { return };
                for field in ["text", "thinking", "signature", STREAMED_INPUT] {
                    if let Some(piece) = event["delta"].get(field) {
                        append(&mut block[field], piece);
                    }
                }
            }
            ("message_delta", Some(_)) => {
                let declined = stops::declined_in(&event["delta"]).map(End::Stopped);
                response.end = declined.or(event["delta"]["stop_reason"].as_str().map(end)).or(response.end.take());
            }
            ("message_stop", Some(_)) => response.is_whole = true,
            _ => {}
        }
    }

    fn content(&self, message: &mut Value) -> Content {
        let mut content = Content::default();
        let Some(blocks) = message.as_array_mut() else { return content };
        // The API refuses a blank text that it sent itself, but wants an empty thought back.
        blocks.retain(|block| block["type"] != "text" || !text_at(&block["text"]).trim().is_empty());
        for block in blocks {
            if let Some(streamed) = block.as_object_mut().and_then(|block| block.shift_remove(STREAMED_INPUT)) {
                block["input"] = tool_input(&text_at(&streamed));
            }
            if block["type"] == "text" {
                content.text += &text_at(&block["text"]);
            } else if block["type"] == "tool_use" {
                let (id, name) = (text_at(&block["id"]), text_at(&block["name"]));
                content.calls.push(ToolCall { id, name, input: block["input"].clone() });
            }
        }
        content
    }
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// A text is sent as two blocks, so that its stable start is found in the cache whatever becomes of the rest.
fn cached_up_to(stable_bytes: usize, whole: &str, mark: Option<&Value>) -> Vec<Value> {
    let block = |(part, is_stable)| match mark.filter(|_| is_stable) {
        Some(mark) => json!({ "type": "text", "text": part, "cache_control": mark }),
        None => text(part),
    };
    stable_and_rest(whole, stable_bytes).map(block).collect()
}

fn exchange(Exchange { message, results, note }: &Exchange, lacking: &Lacking) -> [Value; 2] {
    let is_sent = |block: &&Value| lacking.allows(Feature::Thoughts) || !text_at(&block["type"]).ends_with("thinking");
    let message = Vec::from_iter(message.as_array().into_iter().flatten().filter(is_sent));
    let results = results.iter().map(|(id, result)| {
        json!({ "type": "tool_result", "tool_use_id": id, "content": result.text, "is_error": result.is_error })
    });
    let reply: Vec<_> = results.chain(note.as_deref().map(text)).collect();
    [json!({ "role": "assistant", "content": message }), json!({ "role": "user", "content": reply })]
}

fn end(stop_reason: &str) -> End {
    match stop_reason {
        "end_turn" | "tool_use" | "stop_sequence" => End::Finished,
        "pause_turn" => End::Paused,
        "schema_enforcement_failed" => End::Void,
        "max_tokens" => End::cut_off(),
        "model_context_window_exceeded" => End::out_of_window(),
        other => End::other(other),
    }
}
