//! Any program as an evaluator: one JSON object in, one out.

use std::time::Duration;

use async_trait::async_trait;
use brake1_common::{
    answer::{Answer, Cause, Stop},
    pool::Pool,
    text,
    usage::Usage,
    window::Window,
    wire::{Grant, Task},
};
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::{Evaluator, Examined, Launcher, answer};
use crate::{
    Controls, Outcome,
    process::{self, Exit},
    workspace::{JobFiles, Needs},
};

pub struct AnyCommand(pub Launcher);

#[async_trait]
impl Evaluator for AnyCommand {
    async fn examine(&self, _: &Pool) -> anyhow::Result<Examined> {
        Ok(Examined { detail: format!("{} is there, and was not run", self.0.program().display()), is_in_doubt: false })
    }

    fn needs(&self) -> Needs {
        Needs::OwnCheckout
    }

    async fn run(&self, grant: &Grant, files: &JobFiles, controls: &Controls) -> Outcome {
        let input = format!("{}\n", request(grant, files)).into_bytes();
        let mut output = Vec::new();
        let spawn = self.0.spawn(grant, files, input, answer::MAX_BYTES);
        match process::run(spawn, &controls.cancel, |line| output.extend_from_slice(line)).await {
            Ok(exit) => outcome(&grant.task, &text::decode(&output), exit).with_next_window(grant, grant.task.bytes()),
            Err(stop) => stop.into(),
        }
    }
}

fn request(grant: &Grant, files: &JobFiles) -> Value {
    let mut request = match &grant.task {
        Task::Evaluate { slot, instrument } => json!({
            "task": "evaluate", "slot": slot, "context": instrument.context, "prompt": instrument.prompt,
            "axes": instrument.axes, "attachments": files.attachments().map(|dir| dir.to_string_lossy().into_owned()),
        }),
        Task::Recurrence { prompt, findings, settled } => {
            json!({ "task": "recurrence", "prompt": prompt, "findings": findings, "settled": settled })
        }
    };
    for (key, value) in [
        ("round", json!(grant.round)),
        ("attempt", json!(grant.attempt)),
        ("head", json!(grant.baseline.head)),
        ("base", json!(grant.baseline.base)),
        ("model", json!(grant.model)),
        ("max_usd", json!(grant.allowance.usd())),
    ] {
        request[key] = value;
    }
    request
}

/// A program may pass on its model's code fence, with a sentence before it.
fn unfenced(output: &str) -> &str {
    let fenced = || output.split_once("```")?.1.split_once('\n')?.1.rsplit_once("```").map(|(inside, _)| inside);
    if output.trim_start().starts_with('{') { output } else { fenced().unwrap_or(output) }
}

/// A program's usage and its pool's refusal count however the program ended. A verdict needs a clean exit.
fn outcome(task: &Task, output: &str, exit: Exit) -> Outcome {
    let parsed = serde_json::from_str::<Value>(unfenced(output));
    let written = parsed.as_ref().unwrap_or(&Value::Null);
    let was_cut = exit.ended_for.as_ref().is_some_and(|stop| stop.cause == Cause::InvalidAnswer);
    let answer = match (&parsed, stopped(&written["stopped"])) {
        (_, Some(stop)) if exit.ended_for.is_none() => Answer::Stopped(stop),
        (Ok(written), None) if exit.status.success() && !was_cut => match answer::read_whole(task, written, output) {
            Answer::Stopped(stop) => Answer::Stopped(exit.ended_for.unwrap_or(stop)),
            answer => answer,
        },
        (Err(error), _) if exit.status.success() && exit.ended_for.is_none() => {
            Answer::Stopped(Stop::new(Cause::InvalidAnswer, format!("its output is not one JSON object: {error}")))
        }
        _ => Answer::Stopped(exit.into_stop()),
    };
    let usage =
        Some(&written["usage"]).filter(|usage| names_a_kind(usage)).and_then(|usage| Usage::deserialize(usage).ok());
    // A request that was refused for its length has cost nothing.
    let usage = usage.or(matches!(&answer, Answer::Stopped(stop) if stop.cause == Cause::TooLong).then(Usage::default));
    let models = written["model"].as_str().map(str::to_owned).into_iter().collect();
    Outcome { answer, usage, models, transcript: None }
}

/// Usage under other names, such as `input_tokens`, is unknown and not zero.
fn names_a_kind(usage: &Value) -> bool {
    Usage::default().by_kind().iter().any(|(kind, _)| usage.get(kind).is_some())
}

fn stopped(written: &Value) -> Option<Stop> {
    let name = written["cause"].as_str().unwrap_or_default();
    let message = written["message"].as_str().or(written.as_str()).unwrap_or_default();
    let causes = [
        Cause::RateLimit,
        Cause::SpendLimit,
        Cause::Overloaded,
        Cause::Auth,
        Cause::Budget,
        Cause::Timeout,
        Cause::TooLong,
        Cause::Refusal,
    ];
    let stop = match causes.into_iter().find(|cause| cause.name() == name) {
        Some(cause) => Stop::new(cause, message),
        None => Stop::new(Cause::Other, format!("{name} {message}").trim()),
    };
    let retry_after = written["retry_after"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (!written.is_null()).then_some(Stop { retry_after, window: written["limit"].as_u64().map(Window), ..stop })
}
