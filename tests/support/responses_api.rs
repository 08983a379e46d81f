//! A streaming Responses API that stores nothing. Its bill is a fixed split of each request's size.

use axum::{
    extract::State,
    http::HeaderMap,
    response::{Response, sse::Event},
};
use serde_json::{Value, json};

use crate::{
    Job, Model, Reply,
    messages_api::text_of,
    streaming::{self, Message, halves},
};

const MOST_EXPLICIT_MARKS: usize = 3;

fn id(kind: &str) -> String {
    format!("{kind}_{}", uuid::Uuid::new_v4().simple())
}

/// The requests that the API refuses with a 400.
fn broken_by(request: &Value, input: &[Value]) -> Option<&'static str> {
    let of_type = |kind: &'static str| input.iter().filter(move |item| item["type"] == kind);
    let is_answered = |call: &Value| of_type("function_call_output").any(|own| own["call_id"] == call["call_id"]);
    let marks = input.iter().flat_map(|item| item["content"].as_array().into_iter().flatten());
    let rules = [
        (request["store"] != false, "this account stores nothing"),
        (of_type("reasoning").any(|item| item["encrypted_content"] != item["id"]), "an item was not found"),
        (
            of_type("reasoning").count() == 0 && input.iter().any(|item| item["id"].is_string()),
            "an item lacks its pair",
        ),
        (!of_type("function_call").all(is_answered), "a call has no output"),
        (
            marks.filter(|part| part["prompt_cache_breakpoint"].is_object()).count() > MOST_EXPLICIT_MARKS,
            "too many marks",
        ),
    ];
    rules.into_iter().find_map(|(is_broken, rule)| is_broken.then_some(rule))
}

pub async fn responses(State(model): State<Model>, headers: HeaderMap, body: String) -> Response {
    let mut request: Value = serde_json::from_str(&body).unwrap();
    let input = request["input"].as_array().unwrap().clone();
    if let Some(rule) = broken_by(&request, &input) {
        return Reply::Error(400, "invalid_request_error", rule).outright().unwrap();
    }
    let first_of = |role| input.iter().find(|item| item["role"] == role).map(|item| text_of(&item["content"]));
    let is_the_models = |item: &Value| {
        item["role"] == "assistant" || matches!(item["type"].as_str(), Some("reasoning" | "function_call"))
    };
    let turn = input.windows(2).filter(|pair| is_the_models(&pair[0]) && !is_the_models(&pair[1])).count();
    // Scenarios look for the conversation under one name, whatever the protocol.
    request["messages"] = request["input"].clone();
    let job =
        Job::of_api(request.clone(), headers, first_of("developer").unwrap_or_default(), first_of("user").unwrap());
    let (first, last) = model.ask(Job { turn, ..job });
    if let Some(response) = first.outright() {
        return response;
    }

    let name = first.model(&request);
    first.add_headers(streaming::stream(|events| async move {
        let send = |kind: &str, mut data: Value| {
            data["type"] = format!("response.{kind}").into();
            events.send(Event::default().event(format!("response.{kind}")).data(data.to_string()));
        };
        send("created", json!({ "response": { "model": name, "error": null, "usage": null } }));
        let thought = id("rs");
        let mut thought = json!({ "type": "reasoning", "id": thought, "summary": [], "encrypted_content": "cut short" });
        send("output_item.added", json!({ "item": thought }));
        let Message { text, calls, stop_reason, tokens } = match last.await {
            Reply::Break => return send("failed", json!({ "response": { "error": { "code": "server_error", "message": "No" } } })),
            Reply::Cut => return,
            Reply::Stall(_) => return std::future::pending().await,
            reply => reply.into_message(None),
        };
        thought["encrypted_content"] = thought["id"].clone();
        send("output_item.done", json!({ "item": thought }));
        if !text.is_empty() {
            halves(&text).into_iter().for_each(|piece| send("output_text.delta", json!({ "delta": piece })));
            let content = [json!({ "type": "output_text", "text": text, "annotations": [] })];
            let item = json!({ "type": "message", "id": id("msg"), "role": "assistant", "status": "completed", "phase": "final_answer", "content": content });
            send("output_item.done", json!({ "item": item }));
        }
        for (name, input) in calls {
            let item = json!({ "type": "function_call", "id": id("fc"), "call_id": id("call"), "name": name, "arguments": input.to_string(), "status": "completed" });
            send("function_call_arguments.delta", json!({ "delta": item["arguments"] }));
            send("output_item.done", json!({ "item": item }));
        }
        let (prompt, details) = model.bill_by_size(body.len(), tokens);
        let usage = json!({ "input_tokens": prompt, "output_tokens": tokens, "input_tokens_details": details });
        let incomplete = stop_reason.map(|reason| json!({ "reason": reason }));
        let kind = if incomplete.is_some() { "incomplete" } else { "completed" };
        send(kind, json!({ "response": { "model": name, "usage": usage, "incomplete_details": incomplete } }));
    }))
}
