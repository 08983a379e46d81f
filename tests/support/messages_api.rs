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

    let tokens = body.len() as u64 / 4;
    let (input, cache_read, cache_write) = (7, tokens / 3, tokens - tokens / 3);
    model.bill([input, 1, cache_read, cache_write]);
    let id = uuid::Uuid::new_v4().simple().to_string();
    let mut message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant", "content": [],
        "model": if let Reply::AnswerAs(other, _) = first { json!(other) } else { request["model"].clone() },
        "usage": {
            "input_tokens": input, "output_tokens": 1,
            "cache_read_input_tokens": cache_read, "cache_creation_input_tokens": cache_write,
        },
    });
    if request["stream"] != true {
        let (block, stop_reason) = content(last.await, &id);
        model.bill([0, OUTPUT_TOKENS - 1, 0, 0]);
        (message["content"], message["stop_reason"]) = (json!([block]), stop_reason.into());
        message["usage"]["output_tokens"] = OUTPUT_TOKENS.into();
        return Json(message).into_response();
    }

    let (events, stream) = tokio::sync::mpsc::unbounded_channel::<Result<Event, Infallible>>();
    tokio::spawn(async move {
        let send = |kind: &str, mut data: Value| {
            data["type"] = kind.into();
            events.send(Ok(Event::default().event(kind).data(data.to_string()))).ok();
        };
        send("message_start", json!({ "message": message }));
        let (mut block, stop_reason) = tokio::select! {
            reply = last => match reply {
                Reply::Break => return send("error", json!({ "error": { "type": "overloaded_error", "message": "Overloaded" } })),
                reply => content(reply, &id),
            },
            () = events.closed() => return,
        };
        let delta = match block.get_mut("input") {
            Some(input) => {
                json!({ "type": "input_json_delta", "partial_json": std::mem::replace(input, json!({})).to_string() })
            }
            None => json!({ "type": "text_delta", "text": std::mem::replace(&mut block["text"], json!("")) }),
        };
        model.bill([0, OUTPUT_TOKENS - 1, 0, 0]);
        send("content_block_start", json!({ "index": 0, "content_block": block }));
        send("content_block_delta", json!({ "index": 0, "delta": delta }));
        send("content_block_stop", json!({ "index": 0 }));
        let usage = json!({ "output_tokens": OUTPUT_TOKENS });
        send("message_delta", json!({ "delta": { "stop_reason": stop_reason }, "usage": usage }));
        send("message_stop", json!({}));
    });
    Sse::new(UnboundedReceiverStream::new(stream)).into_response()
}

/// The response's one block, and its stop reason.
fn content(reply: Reply, id: &str) -> (Value, &'static str) {
    let tool = |name, input| json!({ "type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input });
    match reply {
        Reply::Answer(answer) | Reply::AnswerAs(_, answer) => (tool("StructuredOutput", answer), "tool_use"),
        Reply::Tool(name, input) => (tool(name, input), "tool_use"),
        Reply::Text(text) => (json!({ "type": "text", "text": text }), "end_turn"),
        reply => panic!("a response cannot hold {reply:?}"),
    }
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
