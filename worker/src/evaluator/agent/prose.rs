//! Finds the answer among whatever a model has written around it.

use std::{iter, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

/// Some chat templates open the block of thoughts themselves, and then only its end is in the text. A JSON string can hold
/// neither a line break nor a bare quotation mark, so the tag is then no part of an answer.
static THOUGHTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        r"(?s)\A(?:\s*<think(?:ing)?>.*?(?:</think(?:ing)?>|\z))+",
        r#"(</think(?:ing)?>)(?:\r?\n|\s*\z|\s*\{\s*"(?:axes|recurrences)")"#,
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

/// The text without the thoughts that some servers leave at its start. A tag further on may be quoted from the change.
/// So may an end that nothing has opened, and the text before that is returned first, as in doubt.
pub fn said(text: &str) -> (&str, &str) {
    let [block, end] = &*THOUGHTS;
    let is_unfenced = |at: &usize| text[..*at].matches("```").count().is_multiple_of(2);
    let lone_end = || Some(end.captures(text)?.get(1)?.end()).filter(is_unfenced);
    block.find(text).map_or_else(|| text.split_at(lone_end().unwrap_or(0)), |thoughts| ("", &text[thoughts.end()..]))
}

/// Each outermost JSON object with its text, and each `{` that starts none with the rest of the text.
fn objects(mut rest: &str) -> impl Iterator<Item = (serde_json::Result<Value>, &str)> {
    iter::from_fn(move || {
        let text = &rest[rest.find('{')?..];
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let object = values.next()?;
        let (span, skipped) =
            if object.is_ok() { (&text[..values.byte_offset()], values.byte_offset()) } else { (text, 1) };
        rest = &text[skipped..];
        Some((object, span))
    })
}

/// Every object in the text that has a `reason`, whatever holds it, each with the `id` of the object around it.
pub fn objects_with_a_reason(text: &str) -> Vec<(Option<String>, Value)> {
    fn collect(value: &Value, id: Option<&str>, found: &mut Vec<(Option<String>, Value)>) {
        match value {
            _ if value["reason"].is_string() => found.push((id.map(str::to_owned), value.clone())),
            Value::Array(items) => items.iter().for_each(|item| collect(item, id, found)),
            Value::Object(fields) => fields.values().for_each(|field| collect(field, value["id"].as_str(), found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    objects(text).filter_map(|(object, _)| object.ok()).for_each(|object| collect(&object, None, &mut found));
    found
}

pub struct Written {
    pub object: Value,
    /// More than a code fence stands around it.
    pub is_amid_prose: bool,
}

/// The one JSON object in the text that has this key.
pub fn object_with(key: &str, text: &str) -> Result<Written, String> {
    let is_answer = |(object, span): &(serde_json::Result<Value>, &str)| match object {
        Ok(object) => object.get(key).is_some(),
        Err(_) => span[1..].trim_start().starts_with(&format!("\"{key}\"")),
    };
    let mut answers = objects(text).filter(is_answer);
    match (answers.next(), answers.next()) {
        (Some((Ok(object), span)), None) => {
            let around = text.replacen(span, "", 1).to_lowercase().replace("```json", "").replace("```", "");
            Ok(Written { object, is_amid_prose: !around.trim().is_empty() })
        }
        (Some((Err(error), _)), None) => Err(format!("not valid JSON: {error}")),
        (Some(_), Some(_)) => Err("it holds more than one answer".into()),
        (None, _) => Err(format!("it holds no JSON object with `{key}`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = r#"{"axes": ["a <think> tag, and </think>"]}"#;

    fn is_amid_prose(text: &str) -> Option<bool> {
        let written = object_with("axes", said(&text.replace('@', ANSWER)).1).ok()?;
        assert_eq!(written.object.to_string(), ANSWER.replace(": ", ":"));
        Some(written.is_amid_prose)
    }

    #[test]
    fn one_answer_is_found_and_none_among_thoughts() {
        for alone in [
            "@",
            "Hm. {\"axes\": []}</think>@",
            "```JSON\r\n@\r\n```",
            "<think>{\"axes\": []}</think>@",
            "Hm.\n{\"axes\": []}\n</think>\n\n@",
        ] {
            assert_eq!(is_amid_prose(alone), Some(false), "{alone}");
        }
        for amid in [
            "Here: @",
            "It drops\n```\n</think>\n```\n@",
            "It adds\n```\n<think>\n```\n@",
            "@\nDone {mostly}.",
            "It strips `<think>` and ```rust\nfn a() {}\n``` so:\n```json\n@\n```",
        ] {
            assert_eq!(is_amid_prose(amid), Some(true), "{amid}");
        }
        for none in [
            "",
            "@@",
            "<think>{\"axes\": []}",
            "<think>\n{\"axes\": []}\n</think>",
            "{\"axes\": [ @",
            "Okay.\n<think>{\"axes\": []} No.</think>",
        ] {
            assert_eq!(is_amid_prose(none), None, "{none}");
        }
    }
}
