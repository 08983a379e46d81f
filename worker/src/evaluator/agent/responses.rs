//! OpenAI's Responses API, with nothing stored at the provider.

use brake1_common::{models, tools, wire::Task};
use serde_json::{Value, json};

use super::{
    features::{Effort, Feature, Lacking},
    provider::{
        Content, Conversation, End, Exchange, Provider, Response, ToolCall, append, stable_and_rest, text_at,
        tool_input,
    },
};
use crate::evaluator::{answer, counts, stops};

/// Deltas gather in an item of this type until their own item is whole, so that a broken stream can be sized.
const STREAMING: &str = "streaming";

pub struct Responses {
    pub effort: Effort,
}

impl Provider for Responses {
    fn protocol(&self) -> &'static str {
        "responses"
    }

    fn request(
        &self,
        Conversation { grant, exchanges, only_the_shape_is_left }: &Conversation<'_>,
        lacking: &Lacking,
    ) -> Value {
        let mut request = json!({ "model": grant.model, "stream": true, "store": false });
        if lacking.allows(Feature::EncryptedThoughts) {
            request["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(effort) = self.effort.unless(lacking) {
            request["reasoning"] = json!({ "effort": effort });
        }
        // OpenAI counts the schema into the cached prefix. Other servers may let a model that has one call no tool.
        if (models::is_openais(&grant.model) || *only_the_shape_is_left) && lacking.allows(Feature::Schema) {
            let schema = answer::schema(&grant.task);
            request["text"]["format"] =
                json!({ "type": "json_schema", "name": "answer", "strict": true, "schema": schema });
        }
        let is_marked = lacking.allows(Feature::CacheMarks);
        // An implicit mark follows the newest message. A recurrence check is never repeated, so it gets no mark at all.
        let (mut input, cache_mode) = match &grant.task {
            Task::Recurrence { prompt, .. } => (vec![said("user", prompt, 0)], "explicit"),
            Task::Evaluate { instrument, .. } => {
                let tool = |tools::Definition { name, description, schema }| json!({ "type": "function", "name": name, "description": description, "parameters": schema, "strict": false });
                request["tools"] = tools::definitions().map(tool).into_iter().collect();
                let stable = if is_marked { instrument.stable } else { Default::default() };
                let context = said("developer", &instrument.context, stable.context);
                (vec![context, said("user", &instrument.prompt, stable.prompt)], "implicit")
            }
        };
        if is_marked {
            request["prompt_cache_options"] = json!({ "mode": cache_mode });
        }
        input.retain(|message| message["content"] != json!([]));
        input.extend(exchanges.iter().flat_map(|own| exchange(own, lacking)));
        request["input"] = input.into();
        request
    }

    /// A response is created before its prompt has been read, so it counts as begun only with its first item.
    fn read(&self, event: &Value, response: &mut Response) {
        let (kind, whole) = (event["type"].as_str().unwrap_or_default(), &event["response"]);
        response.model = whole["model"].as_str().map(str::to_owned).or(response.model.take());
        let ends = matches!(kind, "response.completed" | "response.incomplete");
        if response.message.is_null() && (ends || kind.starts_with("response.output_item")) {
            response.message = json!([]);
        }
        let Some(items) = response.message.as_array_mut() else { return };
        if kind.ends_with(".delta") {
            match items.last_mut().filter(|item| item["type"] == STREAMING) {
                Some(item) => append(&mut item["text"], &event["delta"]),
                None => items.push(json!({ "type": STREAMING, "text": event["delta"] })),
            }
        } else if kind == "response.output_item.done" && event["item"].is_object() {
            items.pop_if(|item| item["type"] == STREAMING);
            items.push(event["item"].clone());
        } else if ends {
            items.pop_if(|item| item["type"] == STREAMING);
            if items.is_empty() {
                items.extend(whole["output"].as_array().into_iter().flatten().filter(|item| item.is_object()).cloned());
            }
            response.end = Some(end(kind == "response.completed", whole, items));
            (response.usage, response.is_whole) = (counts::of_openai(&whole["usage"], counts::RESPONSES_API), true);
        }
    }

    fn content(&self, message: &mut Value) -> Content {
        let mut content = Content::default();
        for item in message.as_array_mut().into_iter().flatten() {
            if item["type"] == "function_call" {
                let input = tool_input(&text_at(&item["arguments"]));
                // Some servers parse the calls that they are sent back, and fail on one that the model garbled.
                item["arguments"] = input.to_string().into();
                content.calls.push(ToolCall { id: text_at(&item["call_id"]), name: text_at(&item["name"]), input });
            } else if item["type"] == "message" {
                content.text.extend((!content.text.is_empty()).then_some("\n"));
                content.text.extend(parts(item).map(|part| text_at(&part["text"])));
            }
        }
        content
    }
}

fn parts(item: &Value) -> impl Iterator<Item = &Value> {
    item["content"].as_array().into_iter().flatten()
}

/// The stable start of the text is marked for the cache, so that it is found there whatever becomes of the rest.
fn said(role: &str, text: &str, stable_bytes: usize) -> Value {
    let part = |(text, is_stable)| match is_stable {
        true => json!({ "type": "input_text", "text": text, "prompt_cache_breakpoint": { "mode": "explicit" } }),
        false => json!({ "type": "input_text", "text": text }),
    };
    json!({ "type": "message", "role": role, "content": Vec::from_iter(stable_and_rest(text, stable_bytes).map(part)) })
}

fn exchange(Exchange { message, results, note }: &Exchange, lacking: &Lacking) -> Vec<Value> {
    let mut items = message.as_array().cloned().unwrap_or_default();
    if !lacking.allows(Feature::Thoughts) {
        items.retain(|item| item["type"] != "reasoning");
        // The provider refuses an item whose id ties it to a thought that is missing.
        items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| drop(item.shift_remove("id")));
    }
    let results = results
        .iter()
        .map(|(id, result)| json!({ "type": "function_call_output", "call_id": id, "output": result.text }));
    items.into_iter().chain(results).chain(note.iter().map(|note| said("user", note, 0))).collect()
}

fn end(is_completed: bool, whole: &Value, items: &[Value]) -> End {
    let reason = &whole["incomplete_details"]["reason"];
    match (items.iter().flat_map(parts).find(|part| part["type"] == "refusal"), reason.as_str()) {
        (Some(part), _) => End::Stopped(stops::declined(&Value::Null, &part["refusal"])),
        (None, Some("content_filter")) => End::Stopped(stops::declined(reason, &Value::Null)),
        (None, Some("max_output_tokens")) => End::cut_off(),
        (None, None) if is_completed => End::Finished,
        (None, other) => End::other(other.unwrap_or("incomplete")),
    }
}
