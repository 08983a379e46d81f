//! brake1's own evaluator: a model, read-only tools over the pinned commit, and the dialogue between them.

mod anthropic;
mod dialogue;
mod endpoint;
mod flaw;
#[cfg(test)]
mod fuzz;
mod limits;
mod meter;
mod openai;
mod provider;
mod requester;

use anyhow::Context as _;
use async_trait::async_trait;
use brake1_common::{
    answer::{Answer, Cause},
    pool::{ANTHROPIC_API_KEY, Pool, PoolKind},
    wire::Grant,
};
use tokio::time::sleep;

use self::{
    anthropic::Anthropic, dialogue::Dialogue, endpoint::Endpoint, meter::Meter, openai::OpenAi, provider::Provider,
    requester::Requester,
};
use super::{Evaluator, Examined, secrets, stops};
use crate::{
    Controls, Outcome,
    workspace::{JobFiles, Needs},
};

pub const ANTHROPIC_URL: &str = "https://api.anthropic.com";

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
        let mut dialogue = Dialogue::new(&*self.provider, grant, files.repository());
        let answer = tokio::select! {
            biased;
            () = controls.cancel.cancelled() => Err(stops::cancelled()),
            answer = dialogue.hold(&mut requester) => answer,
            () = sleep(grant.timeout) => Err(stops::timed_out(grant.timeout)),
        };
        let (sent_bytes, may_resume) = (dialogue.bytes(), answer.as_ref().is_err_and(|stop| stop.cause.lets_resume()));
        let outcome = requester.into_outcome(answer.unwrap_or_else(Answer::Stopped));
        Outcome { transcript: Some(dialogue.into_transcript(may_resume)), ..outcome }
            .with_next_window(grant, sent_bytes)
    }
}
