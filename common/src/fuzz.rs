//! What all the crates' fuzz tests share. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` set a run's length and seed.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, contextualize_config},
};
use serde_json::{Value, json};

pub fn config() -> Config {
    contextualize_config(Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

/// The text has the pieces of a syntax in any order, with the odd character between them.
pub fn text_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    let known = prop::sample::select(pieces).prop_map(String::from);
    let piece = prop_oneof![20 => known, 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

/// A mutation removes or repeats a few nodes, or replaces them by another node or by a value of another type.
pub fn mutations_of(valid: Value) -> impl Strategy<Value = Value> {
    let odd = json!([null, true, -1, u64::MAX, 1e300, "", "é\0", [], {}]).as_array().cloned().unwrap_or_default();
    prop::collection::vec(any::<[prop::sample::Index; 2]>(), 0..5).prop_map(move |edits| {
        let mut value = valid.clone();
        for [node, edit] in edits {
            let (pointers, count) = (pointers(&value, String::new()), odd.len());
            let (at, other) =
                (node.get(&pointers), value.pointer(edit.get::<String>(&pointers)).cloned().unwrap_or_default());
            match (value.pointer_mut(at), edit.index(count * 2).checked_sub(count)) {
                (Some(target), Some(kind)) => target.clone_from(&odd[kind]),
                (Some(Value::Array(items)), None) if !items.is_empty() && edit.index(count * 2) % 2 == 0 => {
                    drop(items.remove(node.index(items.len())))
                }
                (Some(Value::Array(items)), None) if !items.is_empty() => {
                    items.insert(node.index(items.len()), edit.get(items).clone())
                }
                (Some(Value::Object(fields)), None) if !fields.is_empty() => {
                    let mut position = 0..;
                    let gone = node.index(fields.len());
                    fields.retain(|_, _| position.next() != Some(gone));
                }
                (Some(target), None) => *target = other,
                (None, _) => {}
            }
        }
        value
    })
}

fn pointers(value: &Value, own: String) -> Vec<String> {
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    let fields = value.as_object().into_iter().flatten().map(|(key, field)| (key.clone(), field));
    let below: Vec<_> = items.chain(fields).flat_map(|(key, child)| pointers(child, format!("{own}/{key}"))).collect();
    [vec![own], below].concat()
}
