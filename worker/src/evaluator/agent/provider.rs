//! A conversation with a model, and what each provider's protocol must supply for one.

use brake1_common::{
    answer::{Cause, Stop},
    tools::ToolResult,
    usage::Usage,
    wire::Grant,
};
use serde_json::Value;

use super::features::Lacking;

pub trait Provider: Send + Sync {
    /// The messages of one protocol cannot be sent in another.
    fn protocol(&self) -> &'static str;

    /// A request names nothing of its slot, so that all slots of a round start with the same bytes.
    fn request(&self, conversation: &Conversation<'_>, lacking: &Lacking) -> Value;

    /// A response is built up from its stream, one event at a time.
    fn read(&self, event: &Value, response: &mut Response);

    /// Reading the text and calls of a whole message also makes the message fit to be sent back.
    fn content(&self, message: &mut Value) -> Content;
}

/// A conversation only ever grows: an edit to an earlier turn would lose the cache, and some models refuse it.
pub struct Conversation<'a> {
    pub grant: &'a Grant,
    pub exchanges: Vec<Exchange>,
    /// The model has done its work, and only has to put its answer in the right shape.
    pub only_the_shape_is_left: bool,
}

impl Conversation<'_> {
    /// The size of the text that the model must have before it. Providers may drop its own thoughts, so they are left out.
    pub fn bytes(&self) -> usize {
        let results = self.exchanges.iter().flat_map(|exchange| &exchange.results);
        self.grant.task.bytes() + results.map(|(_, result)| result.text.len()).sum::<usize>()
    }
}

/// One message of the model, with brake1's reply to it.
pub struct Exchange {
    /// The message stays in the provider's own form, since it is sent back.
    pub message: Value,
    /// Each result comes with the id of its call.
    pub results: Vec<(String, ToolResult)>,
    pub note: Option<String>,
}

#[derive(Default)]
pub struct Content {
    pub text: String,
    pub calls: Vec<ToolCall>,
}

pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub input: Value,
}

#[derive(Default)]
pub struct Response {
    /// The message is null until the response has begun.
    pub message: Value,
    pub model: Option<String>,
    pub usage: Option<Usage>,
    pub end: Option<End>,
    /// The provider has said that the message is whole. Without that, `end` counts for nothing.
    pub is_whole: bool,
}

pub enum End {
    /// The model has finished its message, with either an answer or calls.
    Finished,
    Paused,
    /// The provider could not keep the message to its schema, so nothing in it may be used.
    Void,
    Stopped(Stop),
}

impl End {
    pub fn cut_off() -> Self {
        Self::Stopped(Stop::new(Cause::InvalidAnswer, "its response was cut off at the model's limit"))
    }

    pub fn out_of_window() -> Self {
        Self::Stopped(Stop::new(Cause::TooLong, "its response ran into the end of the model's window"))
    }

    pub fn other(reason: &str) -> Self {
        Self::Stopped(Stop::new(Cause::InvalidAnswer, format!("its response ended with `{reason}`")))
    }
}

/// A streamed piece that is not text adds nothing, since providers send null for a field that has no news.
pub fn append(text: &mut Value, piece: &Value) {
    match (text, piece) {
        (Value::String(text), Value::String(piece)) => text.push_str(piece),
        (text, Value::String(_)) => *text = piece.clone(),
        _ => {}
    }
}

/// A text's stable start and its rest, each with whether it is the start. Blank ones are left out.
pub fn stable_and_rest(whole: &str, stable_bytes: usize) -> impl Iterator<Item = (&str, bool)> {
    let (stable, rest) = whole.split_at_checked(stable_bytes).unwrap_or(("", whole));
    [(stable, true), (rest, false)].into_iter().filter(|(text, _)| !text.trim().is_empty())
}

pub fn text_at(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// An input that is not a JSON object becomes an empty one, so that the tool tells the model what is missing.
pub fn tool_input(streamed: &str) -> Value {
    Value::Object(serde_json::from_str(streamed).unwrap_or_default())
}
