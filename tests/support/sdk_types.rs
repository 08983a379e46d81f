//! Holds a request against the types of its provider's own TypeScript SDK, as a JSON Schema that `tests/run` has made.

use serde_json::Value;

/// The types allow no field that they do not name.
#[track_caller]
pub fn assert_fits_the_sdk(kind: &str, request: &Value) {
    let file = crate::services::provider_schemas().join(format!("{kind}.json"));
    let schema = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let validator = jsonschema::validator_for(&schema).unwrap();
    if let Err(error) = validator.validate(request) {
        panic!("{kind}: {:.2000} at {}", error.to_string(), error.instance_path());
    }
    let mut misspelt = request.clone();
    misspelt["streem"] = true.into();
    assert!(!validator.is_valid(&misspelt), "the schema of {kind} allows anything");
}
