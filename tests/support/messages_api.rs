//! As much of Anthropic's Messages API as Claude Code needs. Its bill is simulated from the size of each request.

use std::convert::Infallible;

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use serde_json::{Value, json};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{Job, Model, Reply};

const OUTPUT_TOKENS: u64 = 400;

pub async fn messages(State(model): State<Model>, body: String) -> Response {
    let request: Value = serde_json::from_str(&body).unwrap();
    let (first, last) = model.ask(job(&request));
    if let Reply::Error(status, kind, message) = first {
        let error = json!({ "type": "error", "error": { "type": kind, "message": message } });
        // Claude Code's own retries would only slow a test down.
        return (StatusCode::from_u16(status).unwrap(), [("x-should-retry", "false")], Json(error)).into_response();
    }

    let (events, stream) = tokio::sync::mpsc::unbounded_channel::<Result<Event, Infallible>>();
    tokio::spawn(async move {
        let send = |kind: &str, mut data: Value| {
            data["type"] = kind.into();
            events.send(Ok(Event::default().event(kind).data(data.to_string()))).ok();
        };
        let tokens = body.len() as u64 / 4;
        let (input, cache_read, cache_write) = (7, tokens / 3, tokens - tokens / 3);
        model.bill([input, 1, cache_read, cache_write]);
        let usage = json!({
            "input_tokens": input, "output_tokens": 1,
            "cache_read_input_tokens": cache_read, "cache_creation_input_tokens": cache_write,
        });
        let answering = if let Reply::AnswerAs(other, _) = first { json!(other) } else { request["model"].clone() };
        let id = uuid::Uuid::new_v4().simple();
        let message = json!({ "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": answering, "content": [], "usage": usage });
        send("message_start", json!({ "message": message }));

        let reply = tokio::select! {
            reply = last => reply,
            () = events.closed() => return,
        };
        let tool = |name: &str, input: Value| {
            let block = json!({ "type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {} });
            (block, json!({ "type": "input_json_delta", "partial_json": input.to_string() }), "tool_use")
        };
        let (block, delta, stop_reason) = match reply {
            Reply::Answer(answer) | Reply::AnswerAs(_, answer) => tool("StructuredOutput", answer),
            Reply::Tool(name, input) => tool(name, input),
            Reply::Text(text) => {
                (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": text }), "end_turn")
            }
            reply => panic!("a stream cannot go on with {reply:?}"),
        };
        model.bill([0, OUTPUT_TOKENS - 1, 0, 0]);
        send("content_block_start", json!({ "index": 0, "content_block": block }));
        send("content_block_delta", json!({ "index": 0, "delta": delta }));
        send("content_block_stop", json!({ "index": 0 }));
        send(
            "message_delta",
            json!({ "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": OUTPUT_TOKENS } }),
        );
        send("message_stop", json!({}));
    });
    Sse::new(UnboundedReceiverStream::new(stream)).into_response()
}

fn job(request: &Value) -> Job {
    let messages = request["messages"].as_array().unwrap();
    let prompt = text_of(&messages[0]["content"]);
    let axes = prompt.rsplit_once("answer for each of: ").and_then(|(_, rest)| rest.split_once('.'));
    Job {
        is_recurrence: axes.is_none(),
        axes: axes.into_iter().flat_map(|(list, _)| list.split(", ")).map(str::to_owned).collect(),
        context: text_of(&request["system"]),
        turn: messages.iter().filter(|message| message["role"] == "assistant").count(),
        prompt,
        request: request.clone(),
        ..Job::default()
    }
}

fn text_of(content: &Value) -> String {
    let blocks = content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect()
}
