//! As much of Anthropic's Messages API as Claude Code and brake1's own evaluator need, with a simulated bill.

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response, sse::Event},
};
use serde_json::{Value, json};

use crate::{
    Bill, Job, Model, Reply, messages_rules,
    prompt_cache::{self, BYTES_PER_TOKEN},
    streaming::{self, Message, halves},
};

const ANSWER_TOOL: &str = "StructuredOutput";

pub async fn messages(State(model): State<Model>, headers: HeaderMap, body: String) -> Response {
    let request: Value = serde_json::from_str(&body).unwrap();
    let prefixes = prompt_cache::prefixes(&request);
    if let Some(rule) = messages_rules::broken_by(&request, &prefixes) {
        return Reply::Error(400, "invalid_request_error", rule).outright().unwrap();
    }
    let (context, prompt) = (text_of(&request["system"]), text_of(&request["messages"][0]["content"]));
    let (first, last) = model.ask(Job::of_api(request.clone(), headers, context, prompt));
    if let Some(response) = first.outright() {
        return response;
    }

    let (bill, writes) = model.cache.lock().unwrap().look_up(&prefixes);
    tokio::time::sleep(model.latency()).await;
    model.cache.lock().unwrap().begin(writes);
    model.bill(Bill { output: 1, ..bill });
    let mut message = json!({
        "id": format!("msg_{}", uuid::Uuid::new_v4().simple()), "type": "message", "role": "assistant", "content": [],
        "model": first.model(&request),
        "usage": {
            "input_tokens": bill.input, "output_tokens": 1,
            "cache_read_input_tokens": bill.cache_read, "cache_creation_input_tokens": bill.cache_write(),
            "cache_creation": {
                "ephemeral_5m_input_tokens": bill.cache_write_5m, "ephemeral_1h_input_tokens": bill.cache_write_1h,
            },
        },
    });
    let has_answer_tool = request["tools"].as_array().into_iter().flatten().any(|tool| tool["name"] == ANSWER_TOOL);
    let finish = move |reply: Reply| {
        let message = reply.into_message(has_answer_tool.then_some(ANSWER_TOOL));
        model.bill(Bill { output: message.tokens - 1, ..Bill::default() });
        (message.tokens, content(message))
    };
    if request["stream"] != true {
        let (tokens, (blocks, stop_reason)) = finish(last.await);
        (message["content"], message["stop_reason"]) = (blocks.into(), stop_reason.into());
        message["usage"]["output_tokens"] = tokens.into();
        return Json(message).into_response();
    }

    first.add_headers(streaming::stream(|events| async move {
        let send = |kind: &str, mut data: Value| {
            data["type"] = kind.into();
            events.send(Event::default().event(kind).data(data.to_string()));
        };
        send("message_start", json!({ "message": message }));
        send("ping", json!({}));
        let (tokens, (blocks, stop_reason)) = match last.await {
            Reply::Break => {
                return send("error", json!({ "error": { "type": "overloaded_error", "message": "Overloaded" } }));
            }
            Reply::Cut => return,
            Reply::Stall(bytes) => {
                send(
                    "content_block_start",
                    json!({ "index": 0, "content_block": { "type": "thinking", "thinking": "", "signature": "" } }),
                );
                send(
                    "content_block_delta",
                    json!({ "index": 0, "delta": { "type": "thinking_delta", "thinking": "t".repeat(bytes) } }),
                );
                return std::future::pending().await;
            }
            reply => finish(reply),
        };
        for (index, mut block) in blocks.into_iter().enumerate() {
            let deltas = take_deltas(&mut block);
            send("content_block_start", json!({ "index": index, "content_block": block }));
            deltas.into_iter().for_each(|delta| send("content_block_delta", json!({ "index": index, "delta": delta })));
            send("content_block_stop", json!({ "index": index }));
        }
        let usage = json!({ "output_tokens": tokens });
        let details =
            (stop_reason == "refusal").then(|| json!({ "type": "refusal", "category": "cyber", "explanation": null }));
        send(
            "message_delta",
            json!({ "delta": { "stop_reason": stop_reason, "stop_details": details }, "usage": usage }),
        );
        send("message_stop", json!({}));
    }))
}

/// The message's blocks and its stop reason. It thinks for as long as it is billed, and never twice the same.
fn content(Message { text, calls, stop_reason, tokens }: Message) -> (Vec<Value>, &'static str) {
    let id = || uuid::Uuid::new_v4().simple().to_string();
    let thinking = json!(id().repeat(tokens as usize * BYTES_PER_TOKEN / id().len()));
    let mut blocks =
        vec![json!({ "type": "thinking", "signature": messages_rules::signature(&thinking), "thinking": thinking })];
    blocks.extend((!text.is_empty()).then(|| json!({ "type": "text", "text": text })));
    let call = |(name, input): &_| json!({ "type": "tool_use", "id": format!("toolu_{}", id()), "name": name, "input": input });
    blocks.extend(calls.iter().map(call));
    (blocks, stop_reason.unwrap_or(if calls.is_empty() { "end_turn" } else { "tool_use" }))
}

/// Empties a block, and returns the deltas that fill it again.
fn take_deltas(block: &mut Value) -> Vec<Value> {
    let mut deltas = Vec::new();
    for field in ["thinking", "signature", "text"] {
        if let Some(Value::String(text)) = block.get_mut(field) {
            let text = std::mem::take(text);
            let pieces = if field == "signature" { &[text.as_str()][..] } else { &halves(&text) };
            deltas.extend(pieces.iter().map(|piece| json!({ "type": format!("{field}_delta"), field: piece })));
        }
    }
    if let Some(input) = block.get_mut("input") {
        let input = std::mem::replace(input, json!({})).to_string();
        deltas.extend(halves(&input).map(|piece| json!({ "type": "input_json_delta", "partial_json": piece })));
    }
    deltas
}

pub(crate) fn text_of(content: &Value) -> String {
    let blocks = content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect()
}
