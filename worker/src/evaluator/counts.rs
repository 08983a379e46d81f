//! Token counts, as providers write them.

use brake1_common::usage::Usage;
use serde_json::Value;

/// The pointers lead to the counts of input, output, cache reads, cache writes and hour-long cache writes.
type Pointers<'a> = [&'a str; 5];

pub const MESSAGES_API: Pointers<'static> = [
    "/input_tokens",
    "/output_tokens",
    "/cache_read_input_tokens",
    "/cache_creation_input_tokens",
    "/cache_creation/ephemeral_1h_input_tokens",
];

/// Counts are cumulative: each that `source` gives replaces the known one, and one that is null or missing does not.
pub fn overwrite(known: &mut Usage, source: &Value, pointers: Pointers<'_>) {
    let Usage { input, output, cache_read, cache_write, cache_write_1h, .. } = known;
    for (count, pointer) in [input, output, cache_read, cache_write, cache_write_1h].into_iter().zip(pointers) {
        *count = source.pointer(pointer).and_then(Value::as_u64).unwrap_or(*count);
    }
}

pub fn at(source: &Value, pointers: Pointers<'_>) -> Usage {
    let mut usage = Usage::default();
    overwrite(&mut usage, source, pointers);
    usage
}

pub const CHAT_COMPLETIONS: Pointers<'static> = [
    "/prompt_tokens",
    "/completion_tokens",
    "/prompt_tokens_details/cached_tokens",
    "/prompt_tokens_details/cache_write_tokens",
    "",
];

pub const RESPONSES_API: Pointers<'static> = [
    "/input_tokens",
    "/output_tokens",
    "/input_tokens_details/cached_tokens",
    "/input_tokens_details/cache_write_tokens",
    "",
];

/// OpenAI's protocols include the cached tokens in their count of the prompt. None if there is no such count.
pub fn of_openai(usage: &Value, pointers: Pointers<'_>) -> Option<Usage> {
    usage.pointer(pointers[0])?.as_u64()?;
    let counted = at(usage, pointers);
    // Some vendors count reasoning in the total alone.
    let output = counted.output.max(usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(counted.input));
    let input = counted.input.saturating_sub(counted.cache_read).saturating_sub(counted.cache_write);
    Some(Usage { input, output, ..counted })
}
