//! A pool's program and environment, settled once, and the secrets in it that must not come back out.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::Path,
};

use anyhow::{Context as _, bail};
use brake1_common::{
    answer::Answer,
    pool::{Pool, PoolKind},
    wire::Grant,
};

use crate::{process::Spawn, workspace::Desk};

pub const ANTHROPIC_API_KEY: &str = "ANTHROPIC_API_KEY";

/// Shorter values are switches and the like, and hiding them would garble every message.
const SHORTEST_SECRET: usize = 8;

pub struct Launcher {
    pool: Pool,
    command: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    secrets: Vec<String>,
}

impl Launcher {
    pub fn new(pool: &Pool, config_dir: &Path) -> anyhow::Result<Self> {
        // The evaluator runs in the change's checkout, where a relative path would find the change's own files.
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(env::split_paths(&inherited).filter(|dir| dir.is_absolute()))?;
        let mut command = vec![find_program(pool, &path, config_dir)?];
        command.extend(pool.command[1..].iter().map(|argument| {
            let beside_config = config_dir.join(argument);
            if beside_config.is_file() { beside_config.into() } else { argument.into() }
        }));

        let mut named: Vec<(String, String)> =
            pool.pass_env.iter().filter_map(|name| Some((name.clone(), env::var(name).ok()?))).collect();
        named.extend(api_key(pool)?);
        // Line by line, since a message holds only some lines of a program's output.
        let lines = named.iter().filter(|(name, _)| name != "USER").flat_map(|(_, value)| value.lines().map(str::trim));
        let secrets = lines.filter(|line| line.len() >= SHORTEST_SECRET).map(str::to_owned).collect();

        let is_basic = |name: &OsStr| {
            name.to_str().is_some_and(|name| ["HOME", "LANG", "LANGUAGE"].contains(&name) || name.starts_with("LC_"))
        };
        let basic = env::vars_os().filter(|(name, _)| is_basic(name));
        let named = named.into_iter().map(|(name, value)| (name.into(), value.into()));
        Ok(Self {
            pool: pool.clone(),
            command,
            env: basic.chain(named).chain([("PATH".into(), path)]).collect(),
            secrets,
        })
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn passes(&self, variable: &str) -> bool {
        self.env.iter().any(|(name, _)| name == variable)
    }

    pub fn spawn<'a>(&self, grant: &Grant, desk: &'a Desk, input: Vec<u8>, max_output_bytes: u64) -> Spawn<'a> {
        let (command, env) = (self.command.clone(), self.env.clone());
        Spawn {
            command,
            env,
            dir: desk.dir(),
            overlay: desk.overlay(),
            input,
            timeout: grant.timeout,
            max_output_bytes,
        }
    }

    /// An answer is queued, stored and shown, and a failing program likes to print its key.
    pub fn redact(&self, answer: &mut Answer) {
        let redact = |text: &mut String| {
            for secret in &self.secrets {
                *text = text.replace(secret, "[redacted]");
            }
        };
        match answer {
            Answer::Stopped(stop) => redact(&mut stop.message),
            Answer::Recurrences(_) => {}
            Answer::Axes(axes) => {
                for axis in axes {
                    let findings = axis
                        .findings
                        .iter_mut()
                        .flat_map(|raised| [&mut raised.path, &mut raised.quote, &mut raised.reason]);
                    findings.chain([&mut axis.id, &mut axis.basis]).for_each(redact);
                }
            }
        }
    }
}

fn find_program(pool: &Pool, path: &OsStr, config_dir: &Path) -> anyhow::Result<OsString> {
    let program = &pool.command[0];
    let found = which::which_in(program, Some(path), config_dir).ok().map(Into::into);
    found.with_context(|| match pool.kind {
        PoolKind::ClaudeCode => format!(
            "cannot find `{program}`; install Claude Code (`npm install -g @anthropic-ai/claude-code`) and sign in or \
             set {ANTHROPIC_API_KEY}, or try `brake1 demo`, which needs no model"
        ),
        PoolKind::Command => format!("cannot find an executable `{program}`; correct the pool's `command`"),
    })
}

/// The variable that the evaluator reads its key from, and the key.
fn api_key(pool: &Pool) -> anyhow::Result<Option<(String, String)>> {
    let value_of = |name: &str| env::var(name).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    let key = match (&pool.api_key_env, pool.kind) {
        (Some(name), _) => match value_of(name) {
            Some(key) => Some(key),
            // What is no variable's name may be the key itself, written in the wrong place.
            None if name.contains('-') => bail!("`api_key_env` must name an environment variable, not hold the key"),
            None => bail!("set the environment variable {name}, which `api_key_env` names"),
        },
        (None, PoolKind::ClaudeCode) => value_of(ANTHROPIC_API_KEY),
        (None, PoolKind::Command) => None,
    };
    let name = pool.api_key_env.as_deref().filter(|_| pool.kind == PoolKind::Command).unwrap_or(ANTHROPIC_API_KEY);
    Ok(key.map(|key| (name.to_owned(), key)))
}
