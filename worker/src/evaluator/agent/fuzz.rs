//! Whatever a model or a provider sends, nothing panics and no finding turns into a clean axis.

use std::{os::unix::process::ExitStatusExt as _, sync::Arc};

use brake1_common::{
    answer::Answer,
    fuzz::{config, mutations_of, text_of},
    ids::AxisId,
    instrument::Instrument,
    pool::LongCache,
    wire::Task,
};
use serde_json::{Value, json};

use super::{
    anthropic::Anthropic,
    chat_completions::ChatCompletions,
    features::Effort,
    flaw::read_answer,
    provider::{Provider, Response},
    responses::Responses,
};
use crate::{evaluator::claude_events::Events, process::Exit};

const PIECES: [&str; 12] =
    ["```", "```json\n", "\n", "{", "}", "[", "\"", "\\", "Here it is: ", "é", r#"{"axes": "#, "null"];

fn task() -> Task {
    let instrument = Instrument { axes: vec![AxisId::built_in("defects")], ..Instrument::default() };
    Task::Evaluate { slot: 1, instrument: Arc::new(instrument) }
}

fn answer() -> Value {
    let finding = json!({ "path": "a", "line": 1, "quote": "q", "reason": "r" });
    json!({ "axes": [{ "id": "defects", "basis": "all", "findings": [finding] }] })
}

fn findings_in(answer: &Answer) -> Option<usize> {
    matches!(answer, Answer::Axes(_)).then(|| answer.findings())
}

fn messages_stream() -> Value {
    let usage = json!({ "input_tokens": 5, "output_tokens": 1, "cache_creation": { "ephemeral_1h_input_tokens": 2 } });
    json!([
        { "type": "message_start", "message": { "id": "m", "model": "sonnet", "usage": usage } },
        { "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } },
        { "type": "content_block_delta", "index": 0, "delta": { "text": "t" } },
        { "type": "content_block_start", "index": 1, "content_block": { "type": "tool_use", "id": "c", "name": "read" } },
        { "type": "content_block_delta", "index": 1, "delta": { "partial_json": "{}" } },
        { "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": usage },
        { "type": "message_stop" },
    ])
}

fn chat_stream() -> Value {
    let call = json!({ "index": 0, "id": "c", "function": { "name": "read", "arguments": "{" } });
    json!([
        { "model": "m", "choices": [{ "delta": { "content": "t", "tool_calls": [call, call] } }] },
        { "choices": [{ "delta": {}, "finish_reason": "tool_calls" }] },
        { "choices": [], "usage": { "prompt_tokens": 5, "completion_tokens": 1, "prompt_tokens_details": { "cached_tokens": 3 } } },
    ])
}

fn responses_stream() -> Value {
    let call = json!({ "type": "function_call", "call_id": "c", "name": "read", "arguments": "{" });
    let message = json!({ "type": "message", "content": [{ "type": "output_text", "text": "t" }] });
    json!([
        { "type": "response.output_item.added", "item": message },
        { "type": "response.output_text.delta", "delta": "t" },
        { "type": "response.output_item.done", "item": message },
        { "type": "response.output_item.done", "item": call },
        { "type": "response.completed", "response": { "model": "m", "output": [call], "usage": { "input_tokens": 5 } } },
    ])
}

fn claude_code_output() -> Value {
    let wrapped = |event| json!({ "type": "stream_event", "event": event });
    let streamed = messages_stream().as_array().unwrap().iter().cloned().map(wrapped).collect();
    let end = vec![
        json!({ "type": "assistant", "message": { "id": "m", "model": "sonnet", "content": [] } }),
        json!({ "type": "result", "is_error": false, "structured_output": answer(), "modelUsage": { "m": { "inputTokens": 5 } } }),
    ];
    [streamed, end].concat().into()
}

fn is_whole(provider: &dyn Provider, events: &Value) -> bool {
    let mut response = Response::default();
    events.as_array().into_iter().flatten().for_each(|event| provider.read(event, &mut response));
    provider.content(&mut response.message);
    response.is_whole
}

proptest::proptest! {
    #![proptest_config(config())]

    #[test]
    fn fuzzed_answer_keeps_every_finding_or_is_no_answer(written in mutations_of(answer())) {
        if let Ok(read) = read_answer(&task(), &written.to_string()) {
            let listed = written["axes"].as_array().unwrap().iter().map(|axis| axis["findings"].as_array().unwrap().len());
            assert_eq!(findings_in(&read), Some(listed.sum()));
        }
    }

    #[test]
    fn fuzzed_wrapping_or_a_cut_never_makes_an_answer_clean(before in text_of(&PIECES), after in text_of(&PIECES), cut in 0..300_usize) {
        let text = format!("{before}{}{after}", answer());
        for text in [&text, &text[..text.floor_char_boundary(cut)]] {
            assert!(read_answer(&task(), text).ok().is_none_or(|read| findings_in(&read) == Some(1)));
        }
    }

    #[test]
    fn fuzzed_stream_is_whole_only_if_it_says_so(messages in mutations_of(messages_stream()), chat in mutations_of(chat_stream())) {
        let anthropic = Anthropic { effort: Effort::default(), long_cache: LongCache::default() };
        assert!(!is_whole(&anthropic, &messages) || messages.to_string().contains("message_stop"));
        assert!(!is_whole(&ChatCompletions { effort: Effort::default() }, &chat) || chat.to_string().contains("finish_reason"));
    }

    #[test]
    fn fuzzed_response_is_whole_only_if_it_says_so(events in mutations_of(responses_stream())) {
        assert!(!is_whole(&Responses { effort: Effort::default() }, &events) || events.to_string().contains("response.completed"));
    }

    #[test]
    fn fuzzed_claude_code_output_answers_only_without_an_error(events in mutations_of(claude_code_output())) {
        let mut read = Events::default();
        events.as_array().into_iter().flatten().for_each(|event| read.read(event.to_string().as_bytes()));
        let exit = Exit { status: std::process::ExitStatus::from_raw(0), stderr: String::new(), ended_for: None };
        let has_answered = findings_in(&read.outcome(&task(), Default::default(), exit).answer).is_some();
        assert!(!has_answered || events.to_string().contains(r#""is_error":false"#));
    }
}
