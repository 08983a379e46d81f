//! The variables that a pool names, whose values must not come back out of a job.

use std::env;

use anyhow::bail;
use brake1_common::{
    answer::{Answer, Cause, Stop},
    pool::{ANTHROPIC_API_KEY, Pool, PoolKind},
    text::for_each_text,
};

/// Shorter values are switches and the like, and hiding them would garble every message.
const SHORTEST_SECRET: usize = 8;

pub struct Secrets {
    pub api_key: Option<String>,
    /// A variable of `pass_env` that is not set is left out.
    pub passed: Vec<(String, String)>,
}

impl Secrets {
    pub fn of(pool: &Pool) -> anyhow::Result<Self> {
        let passed = pool.pass_env.iter().filter_map(|name| Some((name.clone(), env::var(name).ok()?)));
        Ok(Self { api_key: api_key(pool)?, passed: passed.collect() })
    }

    /// Secrets are matched line by line, since a message quotes only some lines of a program's output.
    fn lines(&self) -> impl Iterator<Item = &str> {
        let passed = self.passed.iter().filter(|(name, _)| name != "USER").map(|(_, value)| value);
        let lines = passed.chain(&self.api_key).flat_map(|value| value.lines().map(str::trim));
        lines.filter(|line| line.len() >= SHORTEST_SECRET)
    }

    pub fn redacted(&self, text: String) -> String {
        self.lines().fold(text, |text, secret| text.replace(secret, "[redacted]"))
    }

    /// An answer is queued, stored and shown, and a failing program or provider likes to print its key.
    pub fn redact(&self, answer: &mut Answer) {
        match answer {
            Answer::Stopped(stop) => stop.message = self.redacted(std::mem::take(&mut stop.message)),
            // Every text is redacted, whichever field holds it. Those with fixed values are too short to be a secret.
            Answer::Axes(axes) => {
                let mut written = serde_json::json!(axes);
                for_each_text(&mut written, &mut |text| *text = self.redacted(std::mem::take(text)));
                *answer = serde_json::from_value(written).map_or_else(
                    |_| Answer::Stopped(Stop::new(Cause::Other, "its answer cannot be redacted")),
                    Answer::Axes,
                );
            }
            Answer::Recurrences(_) => {}
        }
    }
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn api_key(pool: &Pool) -> anyhow::Result<Option<String>> {
    let Some(name) = &pool.api_key_env else {
        let is_anthropic = matches!(pool.kind, PoolKind::Anthropic | PoolKind::ClaudeCode);
        return Ok(variable(ANTHROPIC_API_KEY).filter(|_| is_anthropic));
    };
    match variable(name) {
        Some(key) => Ok(Some(key)),
        // A value that cannot be a variable's name may be the key itself, so the message does not repeat it.
        None if name.contains('-') => bail!("`api_key_env` must name an environment variable, not hold the key"),
        None => bail!("set the environment variable {name}, which `api_key_env` names"),
    }
}
