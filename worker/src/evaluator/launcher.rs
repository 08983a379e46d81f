//! A pool's program and environment, worked out once for all of its jobs.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::Path,
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::Context as _;
use brake1_common::{
    pool::{ANTHROPIC_API_KEY, Pool, PoolKind},
    wire::Grant,
};

use super::Secrets;
use crate::{process::Spawn, workspace::JobFiles};

pub struct Launcher {
    pool: Pool,
    command: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl Launcher {
    pub fn new(pool: &Pool, secrets: &Secrets, config_dir: &Path) -> anyhow::Result<Self> {
        // The evaluator runs in the change's checkout, where a relative path would find the change's own files.
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(env::split_paths(&inherited).filter(|dir| dir.is_absolute()))?;
        let mut command = vec![find_program(pool, &path, config_dir)?];
        command.extend(pool.command[1..].iter().map(|argument| {
            let beside_config = config_dir.join(argument);
            if beside_config.is_file() { beside_config.into() } else { argument.into() }
        }));

        let key_name = pool.api_key_env.as_deref().filter(|_| pool.kind == PoolKind::Command);
        let key = secrets.api_key.clone().map(|key| (key_name.unwrap_or(ANTHROPIC_API_KEY).to_owned(), key));
        let is_basic = |name: &OsStr| {
            name.to_str().is_some_and(|name| ["HOME", "LANG", "LANGUAGE"].contains(&name) || name.starts_with("LC_"))
        };
        let basic = env::vars_os().filter(|(name, _)| is_basic(name));
        let named = secrets.passed.iter().cloned().chain(key).map(|(name, value)| (name.into(), value.into()));
        Ok(Self { pool: pool.clone(), command, env: basic.chain(named).chain([("PATH".into(), path)]).collect() })
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn program(&self) -> &OsStr {
        &self.command[0]
    }

    pub fn variable(&self, wanted: &str) -> Option<&str> {
        self.env.iter().find(|(name, _)| name == wanted)?.1.to_str()
    }

    /// A question about the program itself, such as `--help`, is asked outside any checkout.
    pub async fn ask(&self, args: &[&str], more_env: &[(&str, &str)]) -> anyhow::Result<Output> {
        let mut command = tokio::process::Command::new(self.program());
        command.args(&self.command[1..]).args(args).env_clear().envs(self.env.clone()).envs(more_env.iter().copied());
        let output = command.current_dir("/").stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(Duration::from_secs(30), output).await.context("no answer in 30 seconds");
        output.and_then(|output| Ok(output?)).with_context(|| format!("cannot run {}", self.program().display()))
    }

    pub fn spawn<'a>(&self, grant: &Grant, files: &'a JobFiles, input: Vec<u8>, max_output_bytes: u64) -> Spawn<'a> {
        let (command, env) = (self.command.clone(), self.env.clone());
        Spawn { command, env, files, input, timeout: grant.timeout, max_output_bytes }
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
        _ => format!("cannot find an executable `{program}`; correct the pool's `command`"),
    })
}
