//! Sends one job's requests: paces them, waits out transient failures, and keeps to the job's allowance.

use std::{sync::PoisonError, time::Duration};

use brake1_common::{
    answer::{Answer, Cause, Stop},
    instrument::Instrument,
    transcript::Turn,
    wire::{Grant, Task},
};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{
    Agent,
    endpoint::Failure,
    features::Lacking,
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
    lacking: Lacking,
    /// The response is kept here as it arrives, so that one which is cancelled halfway can still be counted.
    response: Response,
}

impl<'a> Requester<'a> {
    pub fn new(agent: &'a Agent, controls: &'a Controls, meter: Meter<'a>) -> Self {
        let lacking = agent.lacking.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self { agent, controls, meter, not_before: Instant::now(), lacking, response: Response::default() }
    }

    /// A request is repeated until its response is whole, so the caller never sees half a message.
    pub async fn ask(&mut self, conversation: &Conversation<'_>) -> Result<(Turn, End), Stop> {
        let mut body = self.agent.provider.request(conversation, &self.lacking).to_string();
        let (mut retries, mut wait_left) = (0, LONGEST_WAIT_IN_ALL);
        loop {
            if self.meter.is_spent() {
                return Err(stops::allowance_spent());
            }
            sleep_until(self.not_before).await;
            let Failure { stop, is_transient, is_cut_off, complaint } =
                match self.ask_once(&body, conversation.bytes()).await {
                    Ok(said) => {
                        self.agent.lacking.lock().unwrap_or_else(PoisonError::into_inner).learn(&self.lacking);
                        return Ok(said);
                    }
                    Err(failure) => failure,
                };
            if let Some(plainer) = complaint.and_then(|words| self.without_a_feature(conversation, &body, &words)) {
                body = plainer;
                continue;
            }
            if stop.cause == Cause::Other && !self.meter.has_begun() && conversation.exchanges.is_empty() {
                return Err(self.blame(conversation.grant, stop).await);
            }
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

    /// The request without a feature that the complaint names, if it has one. The rest of the job does without it too.
    fn without_a_feature(&mut self, conversation: &Conversation<'_>, body: &str, complaint: &str) -> Option<String> {
        let request = |lacking| (self.agent.provider.request(conversation, &lacking).to_string(), lacking);
        let (plainer, lacking) = self.lacking.after(complaint).map(request).find(|(plainer, _)| plainer != body)?;
        self.lacking = lacking;
        Some(plainer)
    }

    /// A first request was turned down for no known reason. If one with nothing of the change in it is too, so would
    /// every job's be, and the fault is the pool's.
    async fn blame(&mut self, grant: &Grant, stop: Stop) -> Stop {
        let (context, prompt) =
            ("This is a test of the connection.".into(), "Answer with an empty list of axes.".into());
        let task =
            Task::Evaluate { slot: 1, instrument: Instrument { context, prompt, ..Instrument::default() }.into() };
        let grant = &Grant { task, ..grant.clone() };
        let bare = Conversation { grant, exchanges: Vec::new(), only_the_shape_is_left: false };
        let body = self.agent.provider.request(&bare, &self.lacking).to_string();
        match self.ask_once(&body, bare.bytes()).await {
            Err(failure) if failure.stop.cause == Cause::Other => Stop::new(
                Cause::Misconfigured,
                format!(
                    "{}; any request gets that, so check the pool's `kind`, `model`, `base_url` and `headers`",
                    failure.stop.message
                ),
            ),
            _ => stop,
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
