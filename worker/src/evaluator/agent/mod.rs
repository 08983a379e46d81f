//! brake1's own evaluator: a model, read-only tools over the pinned commit, and the loop between them.

mod anthropic;
mod endpoint;
mod flaw;
#[cfg(test)]
mod fuzz;
mod limits;
mod meter;
mod openai;
mod page;
mod provider;
mod requester;
mod tools;

use anyhow::Context as _;
use async_trait::async_trait;
use brake1_common::{
    answer::{Answer, Cause, Stop},
    pool::{ANTHROPIC_API_KEY, Pool, PoolKind},
    wire::Grant,
};
use tokio::time::sleep;

use self::{
    anthropic::Anthropic,
    endpoint::Endpoint,
    flaw::{Flaw, read_answer},
    meter::Meter,
    openai::OpenAi,
    provider::{Content, Conversation, End, Provider, Turn},
    requester::Requester,
    tools::Tools,
};
use super::{Evaluator, Examined, answer, secrets, stops};
use crate::{
    Controls, Outcome,
    workspace::{JobFiles, Needs},
};

pub const ANTHROPIC_URL: &str = "https://api.anthropic.com";

/// A model that goes round in circles needs a limit besides its allowance, since a pool may be priced at zero.
const MAX_TURNS: usize = 200;
/// With less than this left of the window, a model cannot usefully read on.
const BYTES_OF_A_TURN: usize = 6_000;

const CONCLUDE: &str = "This review has used nearly all that it may. Call no more tools, and give your answer now. \
    Leave out every axis that you have not carried out in full: it will be reviewed again. Do not call it \
    clean.";

pub struct Agent {
    provider: Box<dyn Provider>,
    endpoint: Endpoint,
}

impl Agent {
    pub fn anthropic(pool: &Pool, key: Option<&str>) -> anyhow::Result<Self> {
        let key = key.with_context(|| format!("set {ANTHROPIC_API_KEY}, or name another variable in `api_key_env`"))?;
        // `ANTHROPIC_BASE_URL` may name a gateway, so it applies only to the key in `ANTHROPIC_API_KEY`.
        let has_standard_key = pool.api_key_env.as_deref().is_none_or(|name| name == ANTHROPIC_API_KEY);
        let standard_url = secrets::variable("ANTHROPIC_BASE_URL").filter(|_| has_standard_key);
        let base_url = pool.base_url.as_deref().or(standard_url.as_deref()).unwrap_or(ANTHROPIC_URL);
        let headers = [("x-api-key", key), ("anthropic-version", "2023-06-01")];
        let provider = Box::new(Anthropic { effort: pool.effort.clone(), long_cache: pool.long_cache });
        Ok(Self { provider, endpoint: Endpoint::new(base_url, "v1/messages", &headers)? })
    }

    pub fn openai(pool: &Pool, key: Option<&str>) -> anyhow::Result<Self> {
        let bearer = key.map(|key| format!("Bearer {key}"));
        let header = bearer.as_deref().map(|bearer| ("authorization", bearer));
        let base_url = pool.base_url.as_deref().unwrap_or_default();
        let provider = Box::new(OpenAi { effort: pool.effort.clone() });
        Ok(Self { provider, endpoint: Endpoint::new(base_url, "chat/completions", header.as_slice())? })
    }

    async fn converse(
        &self,
        conversation: &mut Conversation<'_>,
        files: &JobFiles,
        requester: &mut Requester<'_>,
    ) -> Result<Answer, Stop> {
        let grant = conversation.grant;
        let mut tools = Tools::new(&grant.baseline, files);
        let (mut is_concluding, mut has_mended, mut findings_before_mending) = (false, false, 0);
        loop {
            let (mut message, end) = requester.ask(conversation).await?;
            let Content { text, calls } = match end {
                End::Stopped(stop) => return Err(stop),
                End::Void => Content::default(),
                End::Finished | End::Paused => self.provider.content(&mut message),
            };
            let is_empty = calls.is_empty() && text.trim().is_empty();

            if !calls.is_empty() || (matches!(end, End::Paused) && !is_empty) {
                if is_concluding {
                    return Err(unfinished("it went on when it was told to conclude"));
                }
                let free_bytes = requester.meter.free_bytes();
                let results = tools.run(calls, free_bytes).await?;
                let new_bytes = results.iter().map(|result| result.text.len()).sum();
                is_concluding = requester.meter.is_near_the_end(new_bytes)
                    || new_bytes + BYTES_OF_A_TURN > free_bytes
                    || conversation.turns.len() >= MAX_TURNS;
                let note = if is_concluding { Some(CONCLUDE) } else { results.is_empty().then_some("Go on.") };
                conversation.turns.push(Turn { message, results, note: note.map(str::to_owned) });
                continue;
            }

            let flaw = match read_answer(&grant.task, &text) {
                Ok(answer) if answer.findings() < findings_before_mending => {
                    return Err(Stop::new(Cause::InvalidAnswer, "its mended answer has lost a finding"));
                }
                Ok(answer) => return Ok(answer),
                Err(flaw) => flaw,
            };
            // Prose may well say that the work is not done, and no schema must turn that into a clean answer.
            let resembles_an_answer = text.contains("\"axes\"") || text.contains("\"recurrences\"");
            match flaw {
                // Asking again would press the model to call clean what it has not read.
                Flaw::LeftOut(axes) if is_concluding => return Err(unfinished(&format!("it did not finish {axes}"))),
                _ if is_concluding && !resembles_an_answer => return Err(unfinished("it gave no answer")),
                _ if has_mended => return Err(flaw.into_stop()),
                _ => (has_mended, findings_before_mending) = (true, answer::findings_spelled_in(&text)),
            }
            // An empty message cannot be sent back, so the same request is made again.
            if !is_empty {
                conversation.only_the_shape_is_left = resembles_an_answer && matches!(flaw, Flaw::Shape(_));
                conversation.turns.push(Turn { message, results: Vec::new(), note: Some(flaw.request_to_mend()) });
            }
        }
    }
}

#[async_trait]
impl Evaluator for Agent {
    async fn examine(&self, pool: &Pool) -> anyhow::Result<Examined> {
        let (beside, model) =
            (if pool.kind == PoolKind::OpenAi { "../models" } else { "models?limit=1000" }, &pool.model);
        let doubt = |why| Ok(Examined { detail: why, is_in_doubt: true });
        match self.endpoint.get(beside).await {
            Ok(models) if models["data"].as_array().into_iter().flatten().any(|own| own["id"] == *model) => {
                Ok(Examined { detail: format!("the provider takes the key, and offers {model}"), is_in_doubt: false })
            }
            Ok(_) => doubt(format!("the provider does not list {model}; unless that is an alias, correct `model`")),
            // A gateway need not have a route that lists models.
            Err(stop) if matches!(stop.cause, Cause::Misconfigured | Cause::Other) => {
                doubt(format!("the key was not checked, as the provider lists no models ({})", stop.message))
            }
            Err(stop) => anyhow::bail!(stop.message),
        }
    }

    fn needs(&self) -> Needs {
        Needs::Objects
    }

    async fn run(&self, grant: &Grant, files: &JobFiles, controls: &Controls) -> Outcome {
        let mut requester = Requester::new(self, controls, Meter::new(grant, controls));
        let mut conversation = Conversation { grant, turns: Vec::new(), only_the_shape_is_left: false };
        let answer = tokio::select! {
            biased;
            () = controls.cancel.cancelled() => Err(stops::cancelled()),
            answer = self.converse(&mut conversation, files, &mut requester) => answer,
            () = sleep(grant.timeout) => Err(stops::timed_out(grant.timeout)),
        };
        requester
            .meter
            .into_outcome(answer.unwrap_or_else(Answer::Stopped))
            .with_next_window(grant, conversation.bytes())
    }
}

fn unfinished(how: &str) -> Stop {
    Stop::new(
        Cause::Budget,
        format!("near the pool's `max_job_usd` or the model's window, or after {MAX_TURNS} turns, {how}"),
    )
}
