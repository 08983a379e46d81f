//! Claude Code as an evaluator, started so that it runs and loads nothing of the checkout.

use async_trait::async_trait;
use brake1_common::{
    answer::{Answer, Cause, Stop},
    models,
    pool::{ANTHROPIC_API_KEY, Pool},
    text,
    wire::{Grant, Task},
};
use tokio::fs;

use super::{
    Evaluator, Examined, Launcher,
    agent::{ANTHROPIC_URL, Agent},
    answer,
    claude_events::Events,
    stops,
};
use crate::{
    Controls, Outcome,
    process::{self, Spawn},
    workspace::{JobFiles, Needs},
};

/// Claude Code's output repeats every file that it reads. The allowance ends a job long before either limit does.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_TURNS: &str = "300";

/// A Claude Code that lacks one of these flags refuses to start, and no flag is ever left out to suit it.
const SAFETY_FLAGS: [&str; 6] = [
    // Unrestricted, Claude Code obeys the checkout's settings, which can run hooks and send the key to any host.
    "--restricted",
    "--strict-mcp-config",
    "--disable-slash-commands",
    "--no-session-persistence",
    "--permission-mode",
    "dontAsk",
];

const ENVIRONMENT: [(&str, &str); 4] = [
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    // Claude Code would otherwise read and send any @path in the prompt, and so in the diff.
    ("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1"),
    // The attribution header would make the cached prefix differ between jobs.
    ("CLAUDE_CODE_ATTRIBUTION_HEADER", "0"),
    // The scheduler waits out longer outages, for all jobs at once.
    ("CLAUDE_CODE_MAX_RETRIES", "2"),
];

pub struct ClaudeCode(pub Launcher);

#[async_trait]
impl Evaluator for ClaudeCode {
    async fn examine(&self, pool: &Pool) -> anyhow::Result<Examined> {
        let help = self.0.ask(&["--help"], &ENVIRONMENT).await?.stdout;
        let help = String::from_utf8_lossy(&help);
        if let Some(flag) = SAFETY_FLAGS.into_iter().find(|flag| !help.contains(flag)) {
            anyhow::bail!("this Claude Code lacks {flag}; upgrade it (`claude update`)");
        }
        if let Some(key) = self.0.variable(ANTHROPIC_API_KEY) {
            let passed = self.0.variable("ANTHROPIC_BASE_URL").map(str::to_owned);
            // The key goes only where Claude Code would send it, whatever this process has in its environment.
            let base_url = pool.base_url.clone().or(passed).or_else(|| Some(ANTHROPIC_URL.to_owned()));
            return Agent::anthropic(&Pool { base_url, ..pool.clone() }, Some(key))?.examine(pool).await;
        }
        let is_signed_in = self.0.ask(&["auth", "status"], &ENVIRONMENT).await?.status.success();
        anyhow::ensure!(
            is_signed_in,
            "Claude Code is not signed in; run `claude auth login`, or set {ANTHROPIC_API_KEY}"
        );
        Ok(Examined { detail: "Claude Code is recent enough, and signed in".into(), is_in_doubt: false })
    }

    fn needs(&self) -> Needs {
        Needs::SharedCheckout
    }

    async fn run(&self, grant: &Grant, files: &JobFiles, controls: &Controls) -> Outcome {
        let spawn = match spawn(&self.0, grant, files).await {
            Ok(spawn) => spawn,
            Err(error) => return Stop::new(Cause::Checkout, format!("cannot write the job's files: {error}")).into(),
        };
        let (mut events, stop, mut is_spent) = (Events::default(), controls.cancel.child_token(), false);
        let on_line = |line: &[u8]| {
            events.read(line);
            controls.note_usage(events.usage());
            if events.usage().is_some_and(|usage| usage.tokens() > 0) {
                controls.note_begun();
            }
            if grant.price.of(&events.usage_without_an_answer()) >= grant.allowance {
                is_spent = true;
                stop.cancel();
            }
        };
        let mut outcome = match process::run(spawn, &stop, on_line).await {
            Ok(exit) => {
                controls.note_uncounted(grant.price.of(&events.uncounted()));
                events.outcome(&grant.task, grant.price, exit).with_next_window(grant, grant.task.bytes())
            }
            Err(stop) => stop.into(),
        };
        if is_spent && matches!(outcome.answer, Answer::Stopped(_)) {
            outcome.answer = Answer::Stopped(stops::allowance_spent());
        }
        outcome
    }
}

async fn spawn<'a>(launcher: &Launcher, grant: &Grant, files: &'a JobFiles) -> std::io::Result<Spawn<'a>> {
    let mut spawn = launcher.spawn(grant, files, Vec::new(), MAX_OUTPUT_BYTES);
    let (pool, schema) = (launcher.pool(), answer::schema(&grant.task).to_string());
    let mut add = |args: &[&str]| spawn.command.extend(args.iter().map(Into::into));
    add(&["-p", "--model", &grant.model, "--json-schema", &schema]);
    add(&["--output-format", "stream-json", "--verbose", "--include-partial-messages"]);
    add(&["--max-turns", MAX_TURNS]);
    // Claude Code counts at list prices, so at any other price its own limit would end a job too early or too late.
    if models::list_price(&grant.model) == Some(grant.price) {
        add(&["--max-budget-usd", &grant.allowance.usd().to_string()]);
    }
    add(&SAFETY_FLAGS);
    if let Some(effort) = &pool.effort {
        add(&["--effort", effort]);
    }
    match &grant.task {
        Task::Recurrence { prompt, .. } => {
            add(&["--tools", ""]);
            spawn.input = prompt.clone().into();
        }
        Task::Evaluate { instrument, .. } => {
            add(&["--tools", "Read,Grep,Glob"]);
            let context = files.scratch().join("context.md");
            fs::write(&context, &instrument.context).await?;
            spawn.command.extend(["--append-system-prompt-file".into(), context.into()]);
            spawn.input = instrument.prompt.clone().into();
            if let Some(attachments) = files.attachments() {
                spawn.input.extend(format!("The attachments are in {}\n", attachments.display()).bytes());
                spawn.command.extend(["--add-dir".into(), attachments.into()]);
            }
        }
    }

    spawn.env.extend(ENVIRONMENT.map(|(name, value)| (name.into(), value.into())));
    spawn.env.extend(pool.base_url.iter().map(|url| ("ANTHROPIC_BASE_URL".into(), url.into())));
    let headers = text::join(pool.headers.iter().map(|(name, value)| format!("{name}: {value}")), "\n");
    spawn.env.extend((!headers.is_empty()).then(|| ("ANTHROPIC_CUSTOM_HEADERS".into(), headers.into())));
    // Claude Code needs the user's home only when it is signed in and has no key.
    if launcher.variable(ANTHROPIC_API_KEY).is_some() {
        let home = files.scratch().join("home");
        fs::create_dir(&home).await?;
        spawn.env.push(("HOME".into(), home.into()));
    }
    Ok(spawn)
}
