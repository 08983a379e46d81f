//! What the scripted model's APIs have in common.

use std::convert::Infallible;

use axum::{
    http::StatusCode,
    response::{AppendHeaders, IntoResponse, Response, Sse, sse::Event},
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::Reply;

pub const OUTPUT_TOKENS: u64 = 400;

#[derive(Clone)]
pub struct Events(mpsc::UnboundedSender<Result<Event, Infallible>>);

impl Events {
    pub fn send(&self, event: Event) {
        self.0.send(Ok(event)).ok();
    }
}

/// A response whose events `write` sends. It is dropped when the client goes.
pub fn stream<F: Future<Output = ()> + Send + 'static>(write: impl FnOnce(Events) -> F) -> Response {
    let (sender, receiver) = mpsc::unbounded_channel();
    let writing = write(Events(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = writing => {}
            () = sender.closed() => {}
        }
    });
    Sse::new(UnboundedReceiverStream::new(receiver)).into_response()
}

/// A streamed text comes in more than one piece.
pub fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

/// A reply as the model's message.
pub struct Message {
    pub text: String,
    pub calls: Vec<(&'static str, Value)>,
    /// Unless it is the usual one.
    pub stop_reason: Option<&'static str>,
    pub tokens: u64,
}

impl Reply {
    /// An answer goes through `answer_tool` where the request has one.
    pub(crate) fn into_message(self, answer_tool: Option<&'static str>) -> Message {
        let (text, calls) = match (self, answer_tool) {
            (Self::Ends(reason, reply), _) => {
                return Message { stop_reason: Some(reason), ..reply.into_message(answer_tool) };
            }
            (Self::Thinks(tokens, reply), _) => return Message { tokens, ..reply.into_message(answer_tool) },
            (Self::Beside(text, reply), _) => return Message { text, ..reply.into_message(answer_tool) },
            (Self::Headers(_, reply), _) => return reply.into_message(answer_tool),
            (Self::Answer(answer) | Self::AnswerAs(_, answer), Some(tool)) => (String::new(), vec![(tool, answer)]),
            (Self::Answer(answer) | Self::AnswerAs(_, answer), None) => (answer.to_string(), Vec::new()),
            (Self::Tool(name, input), _) => (String::new(), vec![(name, input)]),
            (Self::Tools(calls), _) => (String::new(), calls),
            (Self::Text(text), _) => (text.to_owned(), Vec::new()),
            (Self::Raw(text), _) => (text, Vec::new()),
            (reply, _) => panic!("a message cannot hold {reply:?}"),
        };
        Message { text, calls, stop_reason: None, tokens: OUTPUT_TOKENS }
    }

    /// The response, where the reply is one that no model has a part in.
    pub(crate) fn outright(&self) -> Option<Response> {
        let status = |status: &u16| StatusCode::from_u16(*status).unwrap();
        match self {
            Self::Error(code, kind, message) => {
                let error = json!({ "type": "error", "error": { "type": kind, "message": message } });
                // A client's own retries would only slow a test down.
                Some((status(code), [("x-should-retry", "false")], axum::Json(error)).into_response())
            }
            Self::Http(code, body) => Some((status(code), body.clone()).into_response()),
            Self::Headers(_, reply) => Some(self.add_headers(reply.outright()?)),
            _ => None,
        }
    }

    pub(crate) fn add_headers(&self, mut response: Response) -> Response {
        let Self::Headers(headers, _) = self else { return response };
        headers.iter().for_each(|(name, _)| drop(response.headers_mut().remove(*name)));
        (AppendHeaders(headers.clone()), response).into_response()
    }

    pub(crate) fn model(&self, request: &Value) -> Value {
        if let Self::AnswerAs(other, _) = self { json!(other) } else { request["model"].clone() }
    }
}
