//! A Messages API that costs the machine next to nothing, and keeps count of how long its requests were open.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse as _, Response},
    routing::post,
};
use bstr::ByteSlice as _;
use futures_util::{StreamExt as _, stream};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub const TURNS: usize = 3;

pub struct Provider {
    turn: Duration,
    overloads: f64,
    rng: Mutex<fastrand::Rng>,
    began: Mutex<Vec<Instant>>,
}

impl Provider {
    /// Each turn takes this long, and this share of requests gets a 529. Returns its URL too.
    pub fn start(runtime: &Runtime, turn: Duration, overloads: f64) -> (Arc<Self>, String) {
        let provider =
            Arc::new(Self { turn, overloads, rng: fastrand::Rng::with_seed(1).into(), began: Mutex::default() });
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().route("/v1/messages", post(respond)).layer(DefaultBodyLimit::disable());
        runtime.spawn(axum::serve(listener, routes.with_state(provider.clone())).into_future());
        (provider, url)
    }

    /// How many requests were open on average, from the first fifth of them to the last.
    pub fn mean_open(&self) -> f64 {
        let began = self.began.lock().unwrap();
        let (from, to) = (began[began.len() / 5], began[began.len() * 4 / 5]);
        let open = began.iter().map(|at| (*at + self.turn).min(to).saturating_duration_since((*at).max(from)));
        open.sum::<Duration>().div_duration_f64(to - from)
    }
}

fn event(data: Value) -> Result<String, std::convert::Infallible> {
    Ok(format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap()))
}

/// The model reads a file, searches, and then calls every axis clean.
fn block(body: &[u8]) -> (Value, Value, &'static str) {
    let call = |id: usize, name: &str, input: Value| {
        let start = json!({ "type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {} });
        (start, json!({ "type": "input_json_delta", "partial_json": input.to_string() }), "tool_use")
    };
    match body.find_iter(r#""role":"assistant""#).count() {
        0 => call(0, "read", json!({ "path": "src/module_199.rs" })),
        1 => call(1, "search", json!({ "pattern": "value_17 = revised" })),
        _ => {
            let listed = body.rsplit_once_str("answer for each of: ").unwrap().1.split_once_str(".").unwrap().0;
            let axes =
                listed.split_str(", ").map(|id| json!({ "id": id.to_str().unwrap(), "basis": "read", "findings": [] }));
            let text = json!({ "axes": Vec::from_iter(axes) }).to_string();
            (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": text }), "end_turn")
        }
    }
}

async fn respond(State(provider): State<Arc<Provider>>, body: Bytes) -> Response {
    if provider.rng.lock().unwrap().f64() < provider.overloads {
        let error = json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } });
        return (StatusCode::from_u16(529).unwrap(), error.to_string()).into_response();
    }
    provider.began.lock().unwrap().push(Instant::now());
    let (start, delta, stop_reason) = block(&body);
    let usage = json!({ "input_tokens": 1, "cache_read_input_tokens": body.len() / 4, "output_tokens": 1 });
    let message = json!({ "role": "assistant", "model": "claude-sonnet-5-6", "content": [], "usage": usage });
    let rest = [
        json!({ "type": "content_block_start", "index": 0, "content_block": start }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": 500 } }),
        json!({ "type": "message_stop" }),
    ];
    let later = async move {
        tokio::time::sleep(provider.turn).await;
        stream::iter(rest)
    };
    let events =
        stream::iter([json!({ "type": "message_start", "message": message })]).chain(stream::once(later).flatten());
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events.map(event))).into_response()
}
