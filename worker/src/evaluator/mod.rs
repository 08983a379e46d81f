//! What answers a job: brake1's own agent, Claude Code, or any command.

mod agent;
mod answer;
mod claude_code;
mod claude_events;
mod command;
mod counts;
mod launcher;
mod secrets;
pub mod stops;

use std::path::Path;

use async_trait::async_trait;
use brake1_common::{
    pool::{Pool, PoolKind},
    wire::Grant,
};

use self::{agent::Agent, claude_code::ClaudeCode, command::AnyCommand, launcher::Launcher, secrets::Secrets};
use crate::{
    Controls, Outcome,
    workspace::{JobFiles, Needs},
};

#[async_trait]
pub trait Evaluator: Send + Sync {
    fn needs(&self) -> Needs;

    async fn run(&self, grant: &Grant, files: &JobFiles, controls: &Controls) -> Outcome;

    /// An examination tells whether a job could run, as far as that is possible without spending.
    async fn examine(&self, pool: &Pool) -> anyhow::Result<Examined>;
}

pub struct Examined {
    pub detail: String,
    /// A pool is in doubt when no fault was found but not everything could be tested.
    pub is_in_doubt: bool,
}

pub async fn examine(pool: &Pool, config_dir: &Path) -> anyhow::Result<Examined> {
    let ReadyPool { evaluator, secrets } = ReadyPool::new(pool, config_dir)?;
    match evaluator.examine(pool).await {
        Ok(examined) => Ok(Examined { detail: secrets.redacted(examined.detail), ..examined }),
        Err(fault) => Err(anyhow::anyhow!(secrets.redacted(format!("{fault:#}")))),
    }
}

/// A pool's secrets stay beside its evaluator, so that they can be kept out of its answers.
pub struct ReadyPool {
    pub evaluator: Box<dyn Evaluator>,
    pub secrets: Secrets,
}

impl ReadyPool {
    pub fn new(pool: &Pool, config_dir: &Path) -> anyhow::Result<Self> {
        let secrets = Secrets::of(pool)?;
        let (key, launcher) = (secrets.api_key.as_deref(), || Launcher::new(pool, &secrets, config_dir));
        let evaluator: Box<dyn Evaluator> = match pool.kind {
            PoolKind::Anthropic => Box::new(Agent::anthropic(pool, key)?),
            PoolKind::OpenAi => Box::new(Agent::openai(pool, key)?),
            PoolKind::OpenAiResponses => Box::new(Agent::openai_responses(pool, key)?),
            PoolKind::ClaudeCode => Box::new(ClaudeCode(launcher()?)),
            PoolKind::Command => Box::new(AnyCommand(launcher()?)),
        };
        Ok(Self { evaluator, secrets })
    }
}
