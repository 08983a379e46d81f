//! brake1's own evaluator: a model, read-only tools over the pinned commit, and the dialogue between them.

mod anthropic;
mod chat_completions;
mod dialogue;
mod drafts;
mod endpoint;
mod features;
mod flaw;
#[cfg(test)]
mod fuzz;
mod limits;
mod meter;
mod prose;
mod provider;
mod requester;
mod responses;

use std::sync::Mutex;

use anyhow::Context as _;
use async_trait::async_trait;
use brake1_common::{
    answer::{Answer, Cause},
    models,
    pool::{ANTHROPIC_API_KEY, Pool, PoolKind},
    wire::Grant,
};
use tokio::time::sleep;

use self::{
    anthropic::Anthropic,
    chat_completions::ChatCompletions,
    dialogue::Dialogue,
    endpoint::{Endpoint, Failure},
    features::{Effort, Lacking},
    meter::Meter,
    provider::Provider,
    requester::Requester,
    responses::Responses,
};
use super::{
    Evaluator, Examined,
    secrets::{self, OPENAI_API_KEY},
    stops,
};
use crate::{
    Controls, Outcome,
    workspace::{JobFiles, Needs},
};

pub const ANTHROPIC_URL: &str = "https://api.anthropic.com";
const OPENAI_URL: &str = "https://api.openai.com/v1";

pub struct Agent {
    provider: Box<dyn Provider>,
    endpoint: Endpoint,
    /// What earlier jobs have found the endpoint to lack.
    lacking: Mutex<Lacking>,
}

impl Agent {
    pub fn anthropic(pool: &Pool, key: Option<&str>) -> anyhow::Result<Self> {
        let key = key.with_context(|| format!("set {ANTHROPIC_API_KEY}, or name another variable in `api_key_env`"))?;
        // `ANTHROPIC_BASE_URL` may name a gateway, so it applies only to the key in `ANTHROPIC_API_KEY`.
        let has_standard_key = pool.api_key_env.as_deref().is_none_or(|name| name == ANTHROPIC_API_KEY);
        let standard_url = secrets::variable("ANTHROPIC_BASE_URL").filter(|_| has_standard_key);
        let base_url = pool.base_url.as_deref().or(standard_url.as_deref()).unwrap_or(ANTHROPIC_URL);
        let headers = [("x-api-key", key), ("anthropic-version", "2023-06-01")];
        let provider = Anthropic { effort: effort(pool), long_cache: pool.long_cache };
        Ok(Self::new(provider, Endpoint::new(base_url, "v1/messages", &headers, &pool.headers)?))
    }

    pub fn openai(pool: &Pool, key: Option<&str>) -> anyhow::Result<Self> {
        Ok(Self::new(ChatCompletions { effort: effort(pool) }, openais_endpoint(pool, "chat/completions", key)?))
    }

    pub fn openai_responses(pool: &Pool, key: Option<&str>) -> anyhow::Result<Self> {
        let has_key = key.is_some() || pool.base_url.is_some();
        anyhow::ensure!(has_key, "set {OPENAI_API_KEY}, or name another variable in `api_key_env`");
        Ok(Self::new(Responses { effort: effort(pool) }, openais_endpoint(pool, "responses", key)?))
    }

    fn new(provider: impl Provider + 'static, endpoint: Endpoint) -> Self {
        Self { provider: Box::new(provider), endpoint, lacking: Mutex::default() }
    }
}

fn effort(pool: &Pool) -> Effort {
    Effort { level: pool.effort.clone(), is_assumed: pool.effort_is_assumed }
}

fn openais_endpoint(pool: &Pool, path: &str, key: Option<&str>) -> anyhow::Result<Endpoint> {
    let bearer = key.map(|key| format!("Bearer {key}"));
    let header = bearer.as_deref().map(|bearer| ("authorization", bearer));
    Endpoint::new(pool.base_url.as_deref().unwrap_or(OPENAI_URL), path, header.as_slice(), &pool.headers)
}

#[async_trait]
impl Evaluator for Agent {
    async fn examine(&self, pool: &Pool) -> anyhow::Result<Examined> {
        let model = &pool.model;
        let beside = match pool.kind {
            PoolKind::OpenAi => "../models",
            PoolKind::OpenAiResponses => "models",
            _ => "models?limit=1000",
        };
        let doubt = |why| Ok(Examined { detail: why, is_in_doubt: true });
        if pool.kind == PoolKind::OpenAi && models::list_price(model).is_some() && models::is_openais(model) {
            let remedy =
                format!(r#"OpenAI gives {model} no tools through Chat Completions; set `kind = "openai-responses"`"#);
            anyhow::ensure!(pool.base_url.as_deref().is_none_or(|url| !url.starts_with(OPENAI_URL)), remedy);
            return doubt(remedy + ", unless this endpoint translates");
        }
        match self.endpoint.get(beside).await {
            Ok(models) if models["data"].as_array().into_iter().flatten().any(|own| own["id"] == *model) => {
                Ok(Examined { detail: format!("the provider takes the key, and offers {model}"), is_in_doubt: false })
            }
            Ok(_) => doubt(format!("the provider does not list {model}; unless that is an alias, correct `model`")),
            // A cloud or a gateway need not have a route that lists models.
            Err(Failure { stop, complaint, .. })
                if stop.cause == Cause::Other || (stop.cause == Cause::Misconfigured && complaint.is_none()) =>
            {
                doubt(format!("the key was not checked, as the provider lists no models ({})", stop.message))
            }
            Err(failure) => anyhow::bail!(failure.stop.message),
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
