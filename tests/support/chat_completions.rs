//! A streaming Chat Completions endpoint. Its bill is a fixed split of each request's size, with no cache behind it.

use axum::{
    extract::State,
    http::HeaderMap,
    response::{Response, sse::Event},
};
use serde_json::{Value, json};

use crate::{
    Job, Model, Reply,
    streaming::{self, Message, OUTPUT_TOKENS, halves},
};

pub async fn completions(State(model): State<Model>, headers: HeaderMap, body: String) -> Response {
    let request: Value = serde_json::from_str(&body).unwrap();
    let first_of = |role: &str| {
        let message = request["messages"].as_array().unwrap().iter().find(|message| message["role"] == role);
        message.and_then(|message| message["content"].as_str()).unwrap_or_default().to_owned()
    };
    let (first, last) = model.ask(Job::of_api(request.clone(), headers, first_of("system"), first_of("user")));
    if let Some(response) = first.outright() {
        return response;
    }

    let name = first.model(&request);
    first.add_headers(streaming::stream(|events| async move {
        let send = |data: Value| events.send(Event::default().data(data.to_string()));
        let choice = |delta: Value, finish_reason: Option<&str>| {
            send(json!({ "model": name, "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }] }));
        };
        choice(json!({ "role": "assistant", "content": null }), None);
        let Message { text, calls, stop_reason, .. } = match last.await {
            Reply::Break => return send(json!({ "error": { "type": "server_error", "message": "Overloaded" } })),
            Reply::Cut => return,
            reply => reply.into_message(None),
        };
        for piece in ["Hm", "m."] {
            choice(json!({ "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": piece }] }), None);
        }
        halves(&text).into_iter().for_each(|piece| choice(json!({ "content": piece }), None));
        for (index, (name, input)) in calls.iter().enumerate() {
            let id = format!("call_{}", uuid::Uuid::new_v4().simple());
            choice(json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name } }] }), None);
            for piece in halves(&input.to_string()) {
                choice(json!({ "tool_calls": [{ "index": index, "function": { "arguments": piece } }] }), None);
            }
        }
        choice(json!({}), stop_reason.or(Some(if calls.is_empty() { "stop" } else { "tool_calls" })));

        let (tokens, details) = model.bill_by_size(body.len(), OUTPUT_TOKENS);
        if request["stream_options"]["include_usage"] == true {
            let usage =
                json!({ "prompt_tokens": tokens, "completion_tokens": OUTPUT_TOKENS, "prompt_tokens_details": details });
            send(json!({ "choices": [], "usage": usage }));
        }
        events.send(Event::default().data("[DONE]"));
    }))
}
