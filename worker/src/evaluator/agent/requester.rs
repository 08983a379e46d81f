//! Sends one job's requests: paces them, waits out transient failures, and keeps to the job's allowance.

use std::time::Duration;

use brake1_common::{
    answer::{Answer, Cause, Stop},
    transcript::Turn,
};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{
    Agent,
    endpoint::Failure,
    meter::Meter,
    provider::{Conversation, End, Response},
};
use crate::{Controls, Outcome, evaluator::stops};

/// The waits double, and all of them together end well before the conversation leaves the provider's cache.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const MAX_RETRIES: u32 = 8;
const RETRIES_AT_THE_START: u32 = 2;
const LONGEST_WAIT_IN_ALL: Duration = Duration::from_mins(4);

pub struct Requester<'a> {
    agent: &'a Agent,
    controls: &'a Controls,
    pub meter: Meter<'a>,
    not_before: Instant,
    /// The response is kept here as it arrives, so that one which is cancelled halfway can still be counted.
    response: Response,
}

impl<'a> Requester<'a> {
    pub fn new(agent: &'a Agent, controls: &'a Controls, meter: Meter<'a>) -> Self {
        Self { agent, controls, meter, not_before: Instant::now(), response: Response::default() }
    }

    /// A request is repeated until its response is whole, so the caller never sees half a message.
    pub async fn ask(&mut self, conversation: &Conversation<'_>) -> Result<(Turn, End), Stop> {
        let body = self.agent.provider.request(conversation).to_string();
        let (mut retries, mut wait_left) = (0, LONGEST_WAIT_IN_ALL);
        loop {
            if self.meter.is_spent() {
                return Err(stops::allowance_spent());
            }
            sleep_until(self.not_before).await;
            let Failure { stop, is_transient, is_cut_off } = match self.ask_once(&body, conversation.bytes()).await {
                Ok(said) => return Ok(said),
                Err(failure) => failure,
            };
            let backoff = || (FIRST_WAIT * (1 << retries)).mul_f64(1.0 + fastrand::f64() / 2.0);
            let wait = stop.retry_after.unwrap_or_else(backoff);
            // A job with no work to keep soon goes back to the scheduler, which waits for the whole pool at once.
            let most_retries = if self.meter.has_begun() {
                MAX_RETRIES
            } else if stop.is_brief() {
                RETRIES_AT_THE_START
            } else {
                0
            };
            if !is_transient || retries >= most_retries || wait > wait_left {
                if is_cut_off {
                    self.controls.note_cut_off();
                }
                return Err(stop);
            }
            tracing::info!("asking again in {wait:.1?}: {}", stop.cause.words());
            if stop.cause == Cause::RateLimit {
                self.controls.ease_off(wait);
            }
            self.not_before = self.not_before.max(Instant::now() + wait);
            (retries, wait_left) = (retries + 1, wait_left - wait);
        }
    }

    pub fn into_outcome(mut self, answer: Answer) -> Outcome {
        self.meter.abandon_request(&self.response);
        self.meter.into_outcome(answer)
    }

    async fn ask_once(&mut self, body: &str, prompt_bytes: usize) -> Result<(Turn, End), Failure> {
        self.meter.begin_request(body.len());
        let streamed = self.stream(body).await;
        let mut response = std::mem::take(&mut self.response);
        self.meter.end_request(&response);
        self.meter.check_uncut(&response, prompt_bytes)?;
        match response.end.take() {
            // A stream that breaks after the message loses only the count of tokens, which is no reason to pay again.
            Some(end) if response.is_whole => Ok((self.meter.turn(response), end)),
            _ => Err(streamed.err().unwrap_or_else(|| Failure::broken_stream("it ended before the response did"))),
        }
    }

    async fn stream(&mut self, body: &str) -> Result<(), Failure> {
        let events = self.agent.endpoint.post(body.to_owned()).await?;
        if let Some(wait) = events.ease_off() {
            self.controls.ease_off(wait);
            self.not_before = Instant::now() + wait;
        }
        let on_event = |event: &Value| {
            self.agent.provider.read(event, &mut self.response);
            self.meter.observe(&self.response);
        };
        events.read(on_event).await
    }
}
