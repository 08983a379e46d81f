//! Holds requests and replies against GitHub's own OpenAPI description.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
};

use serde_json::{Value, json};

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let path = crate::services::github_descriptions().join("generated/api.github.com.json");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
});
static OPERATIONS: LazyLock<Mutex<HashMap<String, Arc<Operation>>>> = LazyLock::new(Mutex::default);

pub struct Operation {
    pub status: u16,
    query: Vec<String>,
    request: Option<Schema>,
    reply: Schema,
}

struct Schema {
    source: Value,
    validator: jsonschema::Validator,
}

/// Follows references, and says `nullable` in a way that plain JSON Schema understands.
fn inlined(node: &Value) -> Value {
    match node {
        Value::Object(map) if node["$ref"].is_string() => {
            inlined(DESCRIPTION.pointer(&map["$ref"].as_str().unwrap()[1..]).unwrap())
        }
        Value::Object(map) => {
            let kept = map.iter().filter(|(key, _)| !matches!(key.as_str(), "example" | "examples"));
            let node: Value = kept.map(|(key, value)| (key.clone(), inlined(value))).collect();
            if node["nullable"] == true { json!({ "anyOf": [node, { "type": "null" }] }) } else { node }
        }
        Value::Array(items) => items.iter().map(inlined).collect(),
        other => other.clone(),
    }
}

impl Schema {
    fn of(content: &Value) -> Option<Self> {
        let source = inlined(content.pointer("/content/application~1json/schema")?);
        Some(Self {
            validator: jsonschema::draft4::options().should_validate_formats(false).build(&source).unwrap(),
            source,
        })
    }

    fn check(&self, value: &Value) -> Result<(), String> {
        self.validator
            .validate(value)
            .map_err(|error| format!("{:.300} at {}", error.to_string(), error.instance_path()))
    }
}

/// Adds blanks for the required fields that `given` lacks. A field that the description does not know is an error.
fn completed(schema: &Value, given: Option<&Value>) -> Result<Value, String> {
    if let Some([first, others @ ..]) = schema["allOf"].as_array().map(Vec::as_slice) {
        let mut merged = first.pointer("/anyOf/0").filter(|_| !others.is_empty()).unwrap_or(first).clone();
        for (key, property) in others.iter().filter_map(|other| other["properties"].as_object()).flatten() {
            merged["properties"][key] = property.clone();
        }
        return completed(&merged, given);
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        let is_null = given.is_none_or(Value::is_null) && choices.last().is_some_and(|last| last["type"] == "null");
        return if is_null { Ok(Value::Null) } else { completed(&choices[0], given) };
    }
    Ok(match (schema["type"].as_str(), given) {
        (Some("array"), Some(Value::Array(items))) => {
            items.iter().map(|item| completed(&schema["items"], Some(item))).collect::<Result<_, _>>()?
        }
        (Some("object"), None | Some(Value::Object(_))) => {
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let named =
                given.and_then(Value::as_object).into_iter().flat_map(|fields| fields.keys().map(String::as_str));
            let field = |key: &str| {
                let any = Some(&schema["additionalProperties"]).filter(|any| any["type"] == "string");
                // A label must have fields that the description does not define.
                if schema["properties"].get(key).is_none() && given.and_then(|given| given.get(key)).is_none() {
                    return Ok((key.to_owned(), Value::Null));
                }
                let known = schema["properties"]
                    .get(key)
                    .or(any)
                    .ok_or_else(|| format!("GitHub has no field `{key}` there"))?;
                Ok((key.to_owned(), completed(known, given.and_then(|given| given.get(key)))?))
            };
            required.chain(named).map(field).collect::<Result<_, String>>()?
        }
        (_, Some(given)) => given.clone(),
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        (Some("string"), None) => json!(""),
        (Some("array"), None) => json!([]),
        (Some("boolean"), None) => json!(false),
        (_, None) => json!(0),
    })
}

impl Operation {
    pub fn of(method: &str, route: &str) -> Arc<Self> {
        let build = || {
            let operation = &DESCRIPTION["paths"][route][method.to_lowercase()];
            let (status, reply) =
                operation["responses"].as_object().unwrap().iter().find(|(status, _)| status.starts_with('2')).unwrap();
            let parameters = inlined(&operation["parameters"]);
            let query = parameters.as_array().into_iter().flatten().filter(|parameter| parameter["in"] == "query");
            Arc::new(Self {
                status: status.parse().unwrap(),
                query: query.map(|parameter| parameter["name"].as_str().unwrap().to_owned()).collect(),
                request: Schema::of(&operation["requestBody"]),
                reply: Schema::of(reply).unwrap(),
            })
        };
        OPERATIONS.lock().unwrap().entry(format!("{method} {route}")).or_insert_with(build).clone()
    }

    pub fn check_request(&self, query: &HashMap<String, String>, body: &Value) -> Result<(), String> {
        if let Some(unknown) = query.keys().find(|name| !self.query.contains(name)) {
            return Err(format!("GitHub has no parameter `{unknown}` there"));
        }
        let Some(request) = &self.request else { return Ok(()) };
        let unknown = body
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys())
            .find(|key| request.source["properties"].get(key).is_none());
        unknown.map_or_else(|| request.check(body), |key| Err(format!("GitHub takes no field `{key}` there")))
    }

    pub fn reply(&self, partial: &Value) -> Result<Value, String> {
        let whole = completed(&self.reply.source, Some(partial))?;
        self.reply.check(&whole).map(|()| whole)
    }
}
