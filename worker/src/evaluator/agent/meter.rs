//! Counts what a job has used, and compares that with its allowance and with the model's window.

use std::collections::BTreeSet;

use brake1_common::{
    answer::{Answer, Cause, Stop},
    models,
    transcript::Turn,
    usage::{BYTES_PER_TOKEN, Money, Usage},
    window::Window,
    wire::Grant,
};

use super::provider::Response;
use crate::{Controls, Outcome};

/// A model needs about this many tokens to think over and write its answer.
pub const ANSWER_TOKENS: u64 = 4_000;
/// No tokenizer packs ordinary text tighter than this, so a lower count means that the server cut the prompt.
const MOST_BYTES_PER_TOKEN: u64 = 8;
/// A server's window is a multiple of the first, so a count just under one is in doubt sooner.
const WINDOW_STEP: u64 = 4_096;
const JUST_UNDER: u64 = 16;
const USUAL_BYTES_PER_TOKEN: u64 = 4;
const SHORTEST_PROMPT_TO_DOUBT: usize = 16_000;

pub struct Meter<'a> {
    grant: &'a Grant,
    controls: &'a Controls,
    /// The request under way is counted apart from those that have ended, since each event replaces its count.
    ended: Usage,
    streaming: Usage,
    /// A guess stands in for missing counts. Its cost is held against the allowance and budgets, but not billed.
    guessed: Usage,
    /// The last response's usage, counted or guessed, predicts the cost of the next turn.
    last: Usage,
    /// What earlier runs have left to a job that goes on from their turns.
    left: Option<Money>,
    /// The tokens of those turns, until they have been sent again.
    resumed_tokens: u64,
    /// The size of the request that is under way.
    request_bytes: Option<usize>,
    has_begun: bool,
    models: BTreeSet<String>,
}

impl<'a> Meter<'a> {
    pub fn new(grant: &'a Grant, controls: &'a Controls) -> Self {
        let (ended, streaming, guessed, last, left, resumed_tokens, models) = Default::default();
        Self {
            grant,
            controls,
            ended,
            streaming,
            guessed,
            last,
            left,
            resumed_tokens,
            request_bytes: None,
            has_begun: false,
            models,
        }
    }

    pub fn resume(&mut self, turns: &[Turn]) {
        self.last = turns.last().and_then(|turn| turn.usage).unwrap_or_default();
        (self.left, self.resumed_tokens) = (self.grant.left_if_resumed, self.last.tokens());
        self.models.extend(turns.iter().filter_map(|turn| turn.model.clone()));
    }

    pub fn begin_request(&mut self, bytes: usize) {
        self.request_bytes = Some(bytes);
    }

    /// The meter observes every event, so that a job that is stopped in mid-stream is still counted.
    pub fn observe(&mut self, response: &Response) {
        if !response.message.is_null() {
            self.has_begun = true;
            self.controls.note_begun();
        }
        if let Some(usage) = response.usage.map(|usage| self.priced(usage)) {
            self.streaming = usage;
            self.controls.note_usage(Some(self.ended + usage));
        }
        self.models.extend(response.model.clone());
    }

    pub fn end_request(&mut self, response: &Response) {
        let Some(request_bytes) = self.request_bytes.take() else { return };
        self.ended = self.ended + std::mem::take(&mut self.streaming);
        let written = || tokens(response.message.to_string().len());
        let guess = match response.usage {
            Some(_) if response.is_whole => Usage::default(),
            // The count of what was written comes at the end, which a broken or cancelled stream never reaches.
            Some(usage) => Usage { output: written().saturating_sub(usage.output), ..Usage::default() },
            None if response.message.is_null() => return,
            None => Usage { input: tokens(request_bytes), output: written(), ..Usage::default() },
        };
        self.last = self.priced(response.usage.unwrap_or_default() + guess);
        self.guess(guess);
        self.excuse_a_cold_cache();
    }

    /// A pause that has outlasted the provider's cache is no fault of the job's, and must not end it early.
    fn excuse_a_cold_cache(&mut self) {
        let lost = std::mem::take(&mut self.resumed_tokens).saturating_sub(self.last.cache_read);
        let cache_write = lost.min(self.last.cache_write);
        let again = Usage { cache_write, input: (lost - cache_write).min(self.last.input), ..Usage::default() };
        self.left = self.left.map(|left| left + self.grant.price.of(&again));
    }

    fn allowance(&self) -> Money {
        self.left.into_iter().fold(self.grant.allowance, Ord::min)
    }

    /// Ends the request that was under way when the job was stopped, if there was one.
    pub fn abandon_request(&mut self, response: &Response) {
        if let Some(bytes) = self.request_bytes.take_if(|_| response.message.is_null()) {
            // The provider may have read the prompt, though nothing came back.
            self.guess(Usage { cache_write: tokens(bytes), ..Usage::default() });
        }
        self.end_request(response);
    }

    /// The usage of one request, with what its length adds to its price.
    fn priced(&self, usage: Usage) -> Usage {
        models::with_surcharge(usage, usage.prompt_tokens(), &self.grant.model, self.grant.price)
    }

    fn guess(&mut self, more: Usage) {
        self.guessed = self.guessed + self.priced(more);
        self.controls.note_uncounted(self.grant.price.of(&self.guessed));
    }

    /// The turn of the response that has just ended.
    pub fn turn(&self, Response { message, model, usage, .. }: Response) -> Turn {
        let usage = usage.map(|usage| self.priced(usage));
        let cost = self.grant.price.of(&usage.unwrap_or_default());
        Turn { message, model, usage, cost, free_bytes: self.free_bytes(), ..Turn::default() }
    }

    /// Until a response has begun, the job has nothing to lose by waiting in the queue.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    fn cost_with(&self, more: Usage) -> Money {
        self.grant.price.of(&(self.ended + self.guessed + more))
    }

    pub fn is_spent(&self) -> bool {
        self.cost_with(Usage::default()) >= self.allowance()
    }

    /// The end is near if, once `new_bytes` are sent, too little would be left for another turn and an answer.
    pub fn is_near_the_end(&self, new_bytes: usize) -> bool {
        let Usage { input, cache_read, cache_write, output, .. } = self.last;
        let again = Usage { input, cache_read: cache_read.saturating_add(cache_write), output, ..Usage::default() };
        let new = Usage { cache_write: tokens(new_bytes), output: ANSWER_TOKENS, ..Usage::default() };
        self.cost_with(self.priced(again) + self.priced(again + new)) >= self.allowance()
    }

    /// How many more bytes the model's window takes, with room kept for its answer.
    fn free_bytes(&self) -> usize {
        let free = self.grant.window.0.saturating_sub(self.last.tokens().saturating_add(ANSWER_TOKENS));
        usize::try_from(free.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX)
    }

    /// Some servers drop what does not fit their window, and only their count tells. A known model's provider does not.
    pub fn check_uncut(&self, response: &Response, prompt_bytes: usize) -> Result<(), Stop> {
        let counted = response.usage.map_or(0, |usage| usage.prompt_tokens());
        let is_in_doubt = prompt_bytes > SHORTEST_PROMPT_TO_DOUBT && models::window(&self.grant.model).is_none();
        let fills_a_window = counted.wrapping_neg() % WINDOW_STEP < JUST_UNDER;
        let bytes_per_token = if fills_a_window { USUAL_BYTES_PER_TOKEN } else { MOST_BYTES_PER_TOKEN };
        if is_in_doubt && (1..prompt_bytes as u64 / bytes_per_token).contains(&counted) {
            let message = format!(
                "the provider counted {counted} tokens in a prompt of {} KB, so it has cut it",
                prompt_bytes / 1_000
            );
            return Err(Stop { window: Some(Window(counted)), ..Stop::new(Cause::TooLong, message) });
        }
        Ok(())
    }

    pub fn into_outcome(self, answer: Answer) -> Outcome {
        let is_unknown = self.ended.tokens() == 0 && self.has_begun;
        let models = self.models.into_iter().collect();
        Outcome { answer, usage: (!is_unknown).then_some(self.ended), models, transcript: None }
    }
}

fn tokens(bytes: usize) -> u64 {
    bytes as u64 / BYTES_PER_TOKEN
}
