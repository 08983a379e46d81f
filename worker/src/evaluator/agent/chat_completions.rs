//! The Chat Completions protocol, kept to what gateways and local servers also understand.

use brake1_common::{
    tools::{self, ToolResult},
    wire::Task,
};
use serde_json::{Value, json};

use super::{
    features::{Effort, Feature, Lacking},
    provider::{Content, Conversation, End, Exchange, Provider, Response, ToolCall, append, text_at, tool_input},
};
use crate::evaluator::{answer, counts, stops};

pub struct ChatCompletions {
    pub effort: Effort,
}

impl Provider for ChatCompletions {
    fn protocol(&self) -> &'static str {
        "chat completions"
    }

    fn request(
        &self,
        Conversation { grant, exchanges, only_the_shape_is_left }: &Conversation<'_>,
        lacking: &Lacking,
    ) -> Value {
        let mut request = json!({ "model": grant.model, "stream": true });
        if lacking.allows(Feature::UsageInStream) {
            request["stream_options"] = json!({ "include_usage": true });
        }
        if let Some(effort) = self.effort.unless(lacking) {
            request["reasoning_effort"] = json!(effort);
        }
        let mut messages = match &grant.task {
            Task::Recurrence { prompt, .. } => vec![said("user", prompt)],
            Task::Evaluate { instrument, .. } => {
                let tool = |tool: tools::Definition| {
                    let function =
                        json!({ "name": tool.name, "description": tool.description, "parameters": tool.schema });
                    json!({ "type": "function", "function": function })
                };
                request["tools"] = tools::definitions().map(tool).into_iter().collect();
                vec![said("system", &instrument.context), said("user", &instrument.prompt)]
            }
        };
        // The schema is sent only at the end, since many servers let a model that has a schema call no tool.
        if *only_the_shape_is_left && lacking.allows(Feature::Schema) {
            let schema = json!({ "name": "answer", "strict": true, "schema": answer::schema(&grant.task) });
            request["response_format"] = json!({ "type": "json_schema", "json_schema": schema });
            if request.get("tools").is_some() {
                request["tool_choice"] = json!("none");
            }
        }
        messages.extend(exchanges.iter().flat_map(|own| exchange(own, lacking)));
        request["messages"] = messages.into();
        request
    }

    fn read(&self, chunk: &Value, response: &mut Response) {
        response.usage = counts::of_openai(&chunk["usage"], counts::CHAT_COMPLETIONS).or(response.usage);
        let Some(choice) = chunk["choices"].get(0) else { return };
        if response.message.is_null() {
            response.message = said("assistant", "");
            response.model = chunk["model"].as_str().map(str::to_owned);
        }
        let (message, delta) = (&mut response.message, &choice["delta"]);
        // Some vendors want the reasoning back beside the calls that it led to.
        for field in ["content", "reasoning_content", "refusal"] {
            if delta[field].as_str().is_some_and(|piece| !piece.is_empty()) {
                append(&mut message[field], &delta[field]);
            }
        }
        for piece in delta["reasoning_details"].as_array().into_iter().flatten().filter(|piece| piece.is_object()) {
            add_to_details(&mut message["reasoning_details"], piece);
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            add_to_calls(&mut message["tool_calls"], piece);
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            response.is_whole = true;
            response.end = Some(match reason {
                _ if message.get("refusal").is_some() => {
                    End::Stopped(stops::declined(&Value::Null, &message["refusal"]))
                }
                "stop" | "tool_calls" => End::Finished,
                "length" => End::cut_off(),
                "content_filter" => End::Stopped(stops::declined(&json!(reason), &Value::Null)),
                other => End::other(other),
            });
        }
    }

    fn content(&self, message: &mut Value) -> Content {
        let mut content = Content { text: text_at(&message["content"]), calls: Vec::new() };
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        for call in calls {
            call.as_object_mut().map(|call| call.shift_remove("index"));
            if text_at(&call["id"]).is_empty() {
                call["id"] = json!(format!("call_{}", uuid::Uuid::new_v4().simple()));
            }
            // Servers parse the calls that they are sent back, and fail on one that the model garbled.
            let input = tool_input(&text_at(&call["function"]["arguments"]));
            call["function"]["arguments"] = input.to_string().into();
            content.calls.push(ToolCall { id: text_at(&call["id"]), name: text_at(&call["function"]["name"]), input });
        }
        content
    }
}

fn said(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": text })
}

/// Some servers refuse a user's message straight after a tool's, so a note goes at the end of the last result.
fn exchange(Exchange { message, results, note }: &Exchange, lacking: &Lacking) -> Vec<Value> {
    let mut message = message.clone();
    if let Some(fields) = message.as_object_mut().filter(|_| !lacking.allows(Feature::Thoughts)) {
        fields.retain(|name, _| !name.starts_with("reasoning"));
    }
    let result =
        |(id, result): &(String, ToolResult)| json!({ "role": "tool", "tool_call_id": id, "content": result.text });
    let mut replies: Vec<_> = results.iter().map(result).collect();
    match (note, replies.last_mut()) {
        (Some(note), Some(last)) => append(&mut last["content"], &format!("\n\n[{note}]").into()),
        (Some(note), None) => replies.push(said("user", note)),
        (None, _) => {}
    }
    [vec![message], replies].concat()
}

/// OpenRouter streams a thought in pieces and its signature last, and wants the thought back whole.
fn add_to_details(details: &mut Value, piece: &Value) {
    let Some(all) = details.as_array_mut() else { return *details = json!([piece]) };
    let continues = |last: &&mut Value| {
        let is_open = last["type"] != "reasoning.encrypted" && text_at(&last["signature"]).is_empty();
        is_open && (&last["type"], &last["index"]) == (&piece["type"], &piece["index"])
    };
    let Some(last) = all.last_mut().filter(continues) else { return all.push(piece.clone()) };
    for (name, value) in piece.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match name.as_str() {
            "text" | "summary" => append(&mut last[name], value),
            _ => last[name] = value.clone(),
        }
    }
}

/// A piece belongs to the last call with its index. Some servers give no index, or always the same, but a new id.
fn add_to_calls(calls: &mut Value, piece: &Value) {
    if calls.is_null() {
        *calls = json!([]);
    }
    let Some(calls) = calls.as_array_mut() else { return };
    let id = text_at(&piece["id"]);
    let continues = |call: &Value| call["index"] == piece["index"] && (id.is_empty() || call["id"] == id);
    let at = calls.iter().rposition(continues).unwrap_or_else(|| {
        calls.push(json!({ "index": piece["index"], "id": id, "type": "function", "function": { "name": "" } }));
        calls.len() - 1
    });
    let (call, function) = (&mut calls[at], &piece["function"]);
    // Gemini keeps a signature here, and refuses a call that comes back without it.
    if let Some(extra) = piece.get("extra_content") {
        call["extra_content"] = extra.clone();
    }
    if call["function"]["name"] == "" {
        append(&mut call["function"]["name"], &function["name"]);
    }
    match &function["arguments"] {
        whole @ Value::Object(_) => call["function"]["arguments"] = whole.to_string().into(),
        piece => append(&mut call["function"]["arguments"], piece),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(pieces: &[Value]) -> Vec<(String, Value)> {
        let (provider, mut response) = (ChatCompletions { effort: Effort::default() }, Response::default());
        for piece in pieces {
            provider.read(&json!({ "choices": [{ "delta": { "tool_calls": [piece] } }] }), &mut response);
        }
        let calls = provider.content(&mut response.message).calls;
        assert!(calls.iter().all(|call| !call.id.is_empty()));
        calls.into_iter().map(|call| (call.name, call.input)).collect()
    }

    #[test]
    fn pieces_of_a_thought_are_joined_and_encrypted_ones_kept_apart() {
        let thought =
            |text, signature| json!({ "type": "reasoning.text", "index": 0, "text": text, "signature": signature });
        let (encrypted, mut details) = (json!({ "type": "reasoning.encrypted", "index": 0, "data": "d" }), Value::Null);
        let pieces = [thought("a", ""), thought("b", ""), thought("", "s"), encrypted.clone(), encrypted.clone()];
        pieces.iter().for_each(|piece| add_to_details(&mut details, piece));
        assert_eq!(details, json!([thought("ab", "s"), encrypted, encrypted]));
    }

    #[test]
    fn signature_of_a_call_is_sent_back() {
        let mut calls = Value::Null;
        add_to_calls(&mut calls, &json!({ "id": "a", "extra_content": { "signature": "s" } }));
        assert_eq!(calls[0]["extra_content"]["signature"], "s");
    }

    #[test]
    fn calls_are_told_apart_by_index_or_by_id() {
        let expected = [("read".to_owned(), json!({ "path": "a" })), ("list".to_owned(), json!({}))];
        let interleaved = [
            json!({ "index": 0, "function": { "name": "read", "arguments": "{\"path\":" } }),
            json!({ "index": 1, "function": { "name": "list", "arguments": "{garbled" } }),
            json!({ "index": 0, "function": { "name": "read", "arguments": "\"a\"}" } }),
        ];
        assert_eq!(calls(&interleaved), expected);
        let unnumbered = [
            json!({ "id": "a", "function": { "name": "read", "arguments": { "path": "a" } } }),
            json!({ "id": "b", "function": { "name": "list" } }),
        ];
        assert_eq!(calls(&unnumbered), expected);
    }
}
