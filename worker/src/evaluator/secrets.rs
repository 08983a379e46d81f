//! The variables that a pool names, whose values must not come back out of a job.

use std::env;

use anyhow::bail;
use brake1_common::{
    answer::{Answer, Cause, Stop},
    pool::{ANTHROPIC_API_KEY, Pool, PoolKind},
    text::for_each_text,
    transcript::Transcript,
};
use serde::{Serialize, de::DeserializeOwned};

pub const OPENAI_API_KEY: &str = "OPENAI_API_KEY";
/// The values of these could well be in a change too. Any other header may hold a key.
const PUBLIC_HEADERS: [&str; 7] =
    ["accept", "anthropic-beta", "anthropic-version", "content-", "http-referer", "user-agent", "x-title"];
/// Shorter values are switches and the like, and hiding them would garble every message.
const SHORTEST_SECRET: usize = 8;

pub struct Secrets {
    pub api_key: Option<String>,
    /// A variable of `pass_env` that is not set is left out.
    pub passed: Vec<(String, String)>,
    in_headers: Vec<String>,
}

impl Secrets {
    pub fn of(pool: &Pool) -> anyhow::Result<Self> {
        let passed = pool.pass_env.iter().filter_map(|name| Some((name.clone(), env::var(name).ok()?)));
        let is_secret = |name: &str| !PUBLIC_HEADERS.iter().any(|start| name.starts_with(start));
        let in_headers = pool.headers.iter().filter(|(name, _)| is_secret(name));
        let in_headers = in_headers.flat_map(|(_, value)| value.split(' ')).map(str::to_owned).collect();
        Ok(Self { api_key: api_key(pool)?, passed: passed.collect(), in_headers })
    }

    /// Secrets are matched line by line, since a message quotes only some lines of a program's output.
    fn lines(&self) -> impl Iterator<Item = &str> {
        let passed = self.passed.iter().filter(|(name, _)| name != "USER").map(|(_, value)| value);
        let lines = passed.chain(&self.api_key).chain(&self.in_headers).flat_map(|value| value.lines().map(str::trim));
        lines.filter(|line| line.len() >= SHORTEST_SECRET)
    }

    pub fn redacted(&self, text: String) -> String {
        self.lines().fold(text, |text, secret| text.replace(secret, "[redacted]"))
    }

    /// An answer is queued, stored and shown, and a failing program or provider likes to print its key.
    pub fn redact(&self, answer: &mut Answer) {
        match answer {
            Answer::Stopped(stop) => stop.message = self.redacted(std::mem::take(&mut stop.message)),
            Answer::Axes(axes) => {
                *answer = self.all_redacted(&*axes).map_or_else(
                    || Answer::Stopped(Stop::new(Cause::Other, "its answer cannot be redacted")),
                    |(axes, _)| Answer::Axes(axes),
                );
            }
            Answer::Recurrences(_) => {}
        }
    }

    /// A transcript that had a secret in it is no longer what the model said, so it can only be shown.
    pub fn kept_out_of(&self, transcript: Transcript) -> Option<Transcript> {
        let (mut transcript, had_a_secret) = self.all_redacted(&transcript)?;
        if had_a_secret {
            transcript.give_up_resuming();
            transcript.tools = None;
        }
        Some(transcript)
    }

    /// Redacts every text, whichever field holds it, and tells whether any has changed.
    fn all_redacted<T: Serialize + DeserializeOwned>(&self, value: &T) -> Option<(T, bool)> {
        let (mut written, mut has_changed) = (serde_json::json!(value), false);
        for_each_text(&mut written, &mut |text| {
            if self.lines().any(|secret| text.contains(secret)) {
                (*text, has_changed) = (self.redacted(std::mem::take(text)), true);
            }
        });
        Some((serde_json::from_value(written).ok()?, has_changed))
    }
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn api_key(pool: &Pool) -> anyhow::Result<Option<String>> {
    let Some(name) = &pool.api_key_env else {
        return Ok(match pool.kind {
            PoolKind::Anthropic | PoolKind::ClaudeCode => variable(ANTHROPIC_API_KEY),
            PoolKind::OpenAiResponses if pool.base_url.is_none() => variable(OPENAI_API_KEY),
            _ => None,
        });
    };
    match variable(name) {
        Some(key) => Ok(Some(key)),
        // A value that cannot be a variable's name may be the key itself, so the message does not repeat it.
        None if name.contains('-') => bail!("`api_key_env` must name an environment variable, not hold the key"),
        None => bail!("set the environment variable {name}, which `api_key_env` names"),
    }
}
