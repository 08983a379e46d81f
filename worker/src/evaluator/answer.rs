//! The JSON that every kind of evaluator answers in.

use brake1_common::{
    answer::{self, Answer, AxisAnswer, Cause, Comparison, Found, Raised, Severity, Stop},
    ids::FindingId,
    text::first_number,
    wire::Task,
};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Deserialize;
use serde_json::Value;

/// An answer may be four times as long as a model can write in one response.
pub const MAX_BYTES: u64 = 2 << 20;

#[derive(Deserialize, JsonSchema)]
struct Axes {
    axes: Vec<WrittenAxis>,
}

/// `findings` must be there even when it is empty, or a misspelt key would read as a clean axis.
#[derive(Deserialize, JsonSchema)]
struct WrittenAxis {
    id: String,
    #[schemars(with = "String")]
    basis: Option<String>,
    findings: Vec<WrittenFinding>,
}

/// The schema asks for every field, but an incomplete finding is still read, since keeping it cannot pass a change.
#[derive(Deserialize, JsonSchema)]
struct WrittenFinding {
    #[schemars(with = "String")]
    path: Option<String>,
    #[schemars(with = "u32")]
    line: Option<Value>,
    #[schemars(with = "String")]
    quote: Option<String>,
    reason: String,
    #[schemars(with = "String")]
    title: Option<Value>,
    #[schemars(with = "WrittenSeverity")]
    severity: Option<Value>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "snake_case")]
#[expect(dead_code, reason = "it only describes the schema, since any other word is read as major")]
enum WrittenSeverity {
    Major,
    Minor,
}

#[derive(Deserialize, JsonSchema)]
struct Recurrences {
    recurrences: Vec<Recurrence>,
    #[schemars(with = "Vec<Vec<String>>")]
    same: Option<Vec<Vec<FindingId>>>,
}

#[derive(Deserialize, JsonSchema)]
struct Recurrence {
    #[schemars(with = "String")]
    finding: FindingId,
    #[schemars(with = "String")]
    repeats: FindingId,
}

impl From<WrittenFinding> for Raised {
    fn from(WrittenFinding { path, line, quote, reason, title, severity }: WrittenFinding) -> Self {
        // A line comes as 12, "L12", "12-14", [12, 14] or {"start": 12}.
        let line = line.and_then(|line| first_number(&line.to_string())).unwrap_or(0).max(1);
        let [title, severity] =
            [title, severity].map(|text| Some(text?.as_str()?.trim().to_owned()).filter(|text| !text.is_empty()));
        let is_minor = severity.is_some_and(|word| word.eq_ignore_ascii_case("minor"));
        let severity = if is_minor { Severity::Minor } else { Severity::Major };
        let (path, quote) = (path.unwrap_or_default(), quote.unwrap_or_default());
        Self { path, line, last_line: line, quote, title, severity, reason, found: Found::Nowhere }
    }
}

impl From<WrittenAxis> for AxisAnswer {
    fn from(WrittenAxis { id, basis, findings }: WrittenAxis) -> Self {
        Self { id, basis: basis.unwrap_or_default(), findings: findings.into_iter().map(Into::into).collect() }
    }
}

pub fn read_finding(written: &Value) -> Option<Raised> {
    WrittenFinding::deserialize(written).ok().map(Into::into)
}

pub fn read(task: &Task, written: &Value) -> Answer {
    let answer = match task {
        Task::Evaluate { .. } => {
            Axes::deserialize(written).map(|read| Answer::Axes(read.axes.into_iter().map(Into::into).collect()))
        }
        Task::Recurrence { .. } => Recurrences::deserialize(written).map(|read| {
            let recurrence = |Recurrence { finding, repeats }| answer::Recurrence { finding, repeats };
            let recurrences = read.recurrences.into_iter().map(recurrence).collect();
            Answer::Recurrences(Comparison { recurrences, same: read.same.unwrap_or_default() })
        }),
    };
    answer.unwrap_or_else(|error| {
        Answer::Stopped(Stop::new(Cause::InvalidAnswer, format!("not in the shape asked for: {error}")))
    })
}

/// Findings are counted by their keys, even in broken JSON. A key inside a string has escaped quotes and is skipped.
pub fn findings_spelled_in(text: &str) -> usize {
    let keys = |key| text.split(key).skip(1).filter(|rest| rest.trim_start().starts_with(':')).count();
    keys("\"quote\"").min(keys("\"reason\""))
}

/// An answer is refused if its text has more findings, outside the code fence or under a key that is given twice.
pub fn read_whole(task: &Task, written: &Value, text: &str) -> Answer {
    match read(task, written) {
        answer @ Answer::Axes(_) if answer.findings() < findings_spelled_in(text) => {
            Answer::Stopped(Stop::new(Cause::InvalidAnswer, "a finding is outside the answer, or a key is given twice"))
        }
        answer => answer,
    }
}

pub fn schema(task: &Task) -> Value {
    match task {
        Task::Evaluate { .. } => strict_schema::<Axes>(),
        Task::Recurrence { .. } => strict_schema::<Recurrences>(),
    }
}

fn strict_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(make_strict)).into_generator().into_root_schema_for::<T>().to_value()
}

/// Strict structured output may refuse other keywords, an optional property, or an object that allows more properties.
fn make_strict(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| matches!(keyword.as_str(), "type" | "properties" | "items" | "enum"));
    if let Some(Value::Object(properties)) = keywords.get("properties") {
        keywords.insert("required".into(), properties.keys().cloned().collect());
        keywords.insert("additionalProperties".into(), false.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schemas_are_exactly_what_providers_accept() {
        let axes = r#"{"type":"object","properties":{"axes":{"type":"array","items":
            {"type":"object","properties":{"id":{"type":"string"},"basis":{"type":"string"},
                "findings":{"type":"array","items":
                    {"type":"object","properties":{"path":{"type":"string"},"line":{"type":"integer"},
                        "quote":{"type":"string"},"reason":{"type":"string"},"title":{"type":"string"},
                        "severity":{"type":"string","enum":["major","minor"]}},
                    "required":["path","line","quote","reason","title","severity"],"additionalProperties":false}}},
            "required":["id","basis","findings"],"additionalProperties":false}}},
        "required":["axes"],"additionalProperties":false}"#;
        let recurrences = r#"{"type":"object","properties":{"recurrences":{"type":"array","items":
            {"type":"object","properties":{"finding":{"type":"string"},"repeats":{"type":"string"}},
            "required":["finding","repeats"],"additionalProperties":false}},
            "same":{"type":"array","items":{"type":"array","items":{"type":"string"}}}},
        "required":["recurrences","same"],"additionalProperties":false}"#;
        // The schemas are compared as text, since equal values may still differ in the order of their properties.
        assert_eq!(strict_schema::<Axes>().to_string(), axes.replace([' ', '\n'], ""));
        assert_eq!(strict_schema::<Recurrences>().to_string(), recurrences.replace([' ', '\n'], ""));
    }
}
